// What the readers of metadata.json share.
#pragma once

#include <stdexcept>

#include <nlohmann/json.hpp>

#include "artifact/metadata.h"

namespace neml2aot::core {

using Json = nlohmann::json;

constexpr int64_t max_size = int64_t(1) << 30;

inline void require(bool condition, const std::string& what) {
  if (!condition)
    throw std::invalid_argument(what);
}

inline int64_t bounded(const Json& value, int64_t least, int64_t most = max_size) {
  require(value.is_number_integer() && value >= least && value <= most, "a size is out of range");
  return value;
}

inline std::vector<int64_t> shape_of(const Json& value, int64_t least = 1) {
  require(value.is_array() && value.size() <= 32, "a shape is not a short list");
  std::vector<int64_t> shape;
  for (const auto& extent : value)
    shape.push_back(bounded(extent, least));
  return shape;
}

Schedule read_schedule(const Json& json, const Metadata& metadata);

} // namespace neml2aot::core
