#include "artifact/files.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <fstream>
#include <mutex>

#include "errors.h"

namespace neml2aot::core {

std::string read_file(const std::filesystem::path& path) {
  std::error_code error;
  const auto size = std::filesystem::file_size(path, error);
  if (error)
    bad_artifact(path.string() + ": " + error.message());
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), size))
    bad_artifact(path.string() + ": cannot be read");
  return bytes;
}

// zlib has this too, but hosts would then have to link the same zlib as we do.
uint32_t crc32(std::string_view bytes) {
  static constexpr auto table = [] {
    std::array<uint32_t, 256> entries{};
    for (uint32_t i = 0; i < 256; ++i) {
      entries[i] = i;
      for (int bit = 0; bit < 8; ++bit)
        entries[i] = (entries[i] >> 1) ^ (entries[i] & 1 ? 0xEDB88320u : 0);
    }
    return entries;
  }();
  uint32_t crc = ~0u;
  for (const unsigned char byte : bytes)
    crc = table[(crc ^ byte) & 0xFF] ^ (crc >> 8);
  return ~crc;
}

// The loader has a lock of its own, but a host's thread sanitizer cannot see it.
static std::mutex loader;

Library::Library(const std::string& name, std::string_view bytes)
    : descriptor_(memfd_create("neml2aot", MFD_CLOEXEC)),
      path_("/proc/self/fd/" + std::to_string(descriptor_)) {
  const std::lock_guard lock(loader);
  std::string problem;
  if (descriptor_ < 0 || write(descriptor_, bytes.data(), bytes.size()) != ssize_t(bytes.size()))
    problem = std::generic_category().message(errno);
  else if (!(handle_ = dlopen(path_.c_str(), RTLD_NOW | RTLD_LOCAL)))
    problem = dlerror();
  if (!handle_) {
    close(descriptor_);
    bad_artifact(name + " cannot be loaded on this machine: " + problem);
  }
}

Library::~Library() {
  const std::lock_guard lock(loader);
  dlclose(handle_);
  // The loader knows a library by its path. If this one stays resident, its descriptor must not be
  // reused, or the next kernel would resolve to this code.
  if (void* resident = dlopen(path_.c_str(), RTLD_NOW | RTLD_NOLOAD))
    dlclose(resident);
  else
    close(descriptor_);
}

void* Library::symbol(const char* name) const { return dlsym(handle_, name); }

} // namespace neml2aot::core
