// Reading an artifact's files, and loading code from the very bytes that were checked.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace neml2aot::core {

std::string read_file(const std::filesystem::path& path);

/// As zlib's.
uint32_t crc32(std::string_view bytes);

/// A shared library held in memory, so that nothing that later happens to its file can harm it.
class Library {
public:
  Library(const std::string& name, std::string_view bytes);
  Library(const Library&) = delete;
  ~Library();
  void* symbol(const char* name) const;

private:
  int descriptor_;
  std::string path_;
  void* handle_ = nullptr;
};

} // namespace neml2aot::core
