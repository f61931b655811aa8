// Loads a model from its source file.
#pragma once

#include "neml2/csrc/eager/Model.h"

namespace neml2::eager {

inline Model load_model(const std::filesystem::path& input_file, const std::string& model_name,
                        const std::vector<std::string>& load = {}) {
  return Model(input_file, model_name, std::nullopt, load);
}

} // namespace neml2::eager
