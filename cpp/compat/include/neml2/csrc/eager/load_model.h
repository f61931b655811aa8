// Loads a model from its source file.
#pragma once

#include "neml2/csrc/eager/Model.h"

namespace neml2::eager {

inline Model load_model(const std::filesystem::path& source, const std::string& block,
                        const std::vector<std::string>& leaves = {}) {
  return Model(source, block, std::nullopt, leaves);
}

} // namespace neml2::eager
