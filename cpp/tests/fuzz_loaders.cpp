// A libFuzzer target for the parsers. The first byte picks one, and the rest is its file.
#include <cstdio>
#include <random>

#include "artifact/files.h"
#include "artifact/metadata.h"
#include "artifact/parameters.h"
#include "artifact/stub.h"
#include "errors.h"

using namespace neml2aot::core;

/// With the checksum made right, so that a mutation reaches the code behind it.
static std::string signed_again(std::string text) {
  const size_t at = sizeof "{\n  \"checksum\": \"" - 1, rest = text.find('\n', at + 8);
  if (rest == std::string::npos)
    return text;
  char sum[9];
  std::snprintf(sum, sizeof sum, "%08x", crc32(std::string_view(text).substr(rest + 1)));
  return text.replace(at, 8, sum);
}

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

/// Changing bytes mostly breaks the syntax, so two times in three a whole value or line changes.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  static const char* const values[] = {
      "0",         "-1",         "1e999",       "0.5",     "1073741824", "18446744073709551615",
      "null",      "true",       "[]",          "{}",      "[[]]",       "[1073741824, 1073741824]",
      "\"\"",      "\"../x\"",   "''",          "'''a'''", "${a}",       "a/b",
      "\"a\" 'b'", "!include x", "[./a] [../]", "[a/] []"};
  std::mt19937 random(seed);
  if (size < 2 || random() % 3 == 0)
    return LLVMFuzzerMutate(data, size, most);
  std::string text(data, data + size);
  const bool whole_line = random() % 3 == 0;
  const auto pick = [&] {
    const size_t end = std::min(text.find('\n', 1 + random() % (size - 1)), size),
                 begin = text.find_last_of(whole_line ? "\n" : "\n:=", end - 1) + 1;
    return std::pair(begin, end - begin - (begin < end && text[end - 1] == ','));
  };
  const auto [at, length] = pick();
  const auto [from, count] = pick();
  text.replace(at, length,
               whole_line || random() % 2 ? text.substr(from, count)
                                          : values[random() % std::size(values)]);
  return text.copy(reinterpret_cast<char*>(data), most);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (!size)
    return 0;
  const std::string text(data + 1, data + size);
  try {
    if (data[0] == 'M')
      parse_metadata("metadata.json", signed_again(text));
    else if (data[0] == 'P')
      parse_safetensors(text);
    else
      artifact_path("stub.i", text, data[0] == 'S' ? nullptr : "model");
  } catch (const neml2aot::Exception&) {
    // A refusal. Any other exception is a finding.
  }
  return 0;
}
