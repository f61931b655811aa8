// Parameter sets in the safetensors format, as Python's `save_parameters` writes them.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace neml2aot::core {

struct Array {
  std::vector<int64_t> shape;
  std::vector<double> values;
};

/// Throws a bad argument unless every tensor is F64 or F32 and lies within the bytes.
std::map<std::string, Array> parse_safetensors(std::string_view bytes);

} // namespace neml2aot::core
