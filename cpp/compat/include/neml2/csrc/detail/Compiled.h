// An input file, compiled by running neml2-compile. This is all of libneml2_eager.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "neml2/csrc/detail/errors.h"

namespace neml2::detail {

/// The artifact has every parameter and every derivative. It is deleted with this object.
class NEML2_API Compiled {
public:
  Compiled(const std::filesystem::path& input_file, const std::string& model_name,
           const std::string& device_type, const std::vector<std::string>& load);
  Compiled(const Compiled&) = delete;
  ~Compiled();

  std::filesystem::path artifact() const;

private:
  explicit Compiled(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::filesystem::path folder_;
};

} // namespace neml2::detail
