// NEML2's compiled model. Its methods are those of detail::Facade.
#pragma once

#include "neml2/csrc/detail/Facade.h"

namespace neml2::aoti {

class Model : public detail::Facade {
public:
  explicit Model(const std::filesystem::path& artifact_root, at::Device device = at::kCPU,
                 at::ScalarType dtype = at::kDouble)
      : Facade(std::in_place, [&] {
          return std::make_unique<neml2aot::aoti::Model>(artifact_root, device, dtype);
        }) {}

private:
  friend class DispatchedModel;
};

} // namespace neml2::aoti
