#include "artifact/parameters.h"

#include <cstring>

#include <nlohmann/json.hpp>

#include "errors.h"

namespace neml2aot::core {
namespace {

using Json = nlohmann::json;

[[noreturn]] void damaged() { bad_argument("it is damaged, or is not a safetensors file"); }

template <class T>
T read_at(const char* bytes) { // little-endian, as every supported CPU
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

uint64_t at_most(const Json& value, uint64_t most) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() > most)
    damaged();
  return value;
}

Array read_array(const std::string& name, const Json& entry, std::string_view data) {
  const std::string dtype = entry.at("dtype");
  if (dtype != "F64" && dtype != "F32")
    bad_argument(in_quotes(name) + " has the dtype " + dtype + ", but must be F64 or F32");
  const uint64_t end = at_most(entry.at("data_offsets").at(1), data.size()),
                 begin = at_most(entry["data_offsets"].at(0), end), item = dtype == "F64" ? 8 : 4;
  Array array;
  uint64_t size = item;
  for (const Json& extent : entry.at("shape").get_ref<const Json::array_t&>())
    size *= array.shape.emplace_back(at_most(extent, size ? data.size() / size : INT32_MAX));
  if (size != end - begin)
    damaged();
  for (const char* p = data.data() + begin; p < data.data() + end; p += item)
    array.values.push_back(item == 8 ? read_at<double>(p) : read_at<float>(p));
  return array;
}

} // namespace

std::map<std::string, Array> parse_safetensors(std::string_view bytes) try {
  if (bytes.size() < 8 || read_at<uint64_t>(bytes.data()) > bytes.size() - 8)
    damaged();
  const std::string_view text = bytes.substr(8, read_at<uint64_t>(bytes.data()));
  const Json header = Json::parse(text);
  std::map<std::string, Array> arrays;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>())
    if (name != "__metadata__")
      arrays[name] = read_array(name, entry, bytes.substr(8 + text.size()));
  return arrays;
} catch (const Json::exception&) {
  damaged();
}

} // namespace neml2aot::core
