#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <mutex>
#include <sstream>

#include "neml2/csrc/aoti/log.h"
#include "neml2/csrc/detail/Compiled.h"

namespace neml2::detail {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

fs::path new_folder() {
  std::string name = fs::temp_directory_path() / "neml2aot-XXXXXX";
  if (!mkdtemp(name.data()))
    throw aoti::FatalError("cannot make the folder " + name + ": " + std::strerror(errno));
  return name;
}

/// The one that was installed with this library, which lies in
/// <environment>/lib/pythonX.Y/site-packages/neml2aot/lib; or else the one on PATH.
std::string compiler() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&compiler), &library)) {
    const auto beside = fs::path(library.dli_fname).parent_path() / "../../../../../bin";
    if (access((beside / "neml2-compile").c_str(), X_OK) == 0)
      return beside / "neml2-compile";
  }
  return "neml2-compile";
}

/// With no shell. Returns whether it succeeded; what it prints goes to `log`.
bool run(Words command, const fs::path& log) {
  std::vector<char*> arguments;
  for (auto& word : command)
    arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_TRUNC,
                                   0600);
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &files, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  if (error)
    throw aoti::FatalError("cannot run " + command[0] + ": " + std::strerror(error) +
                           ". Put it on PATH, or compile the model beforehand and load its stub.");
  int status = 1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

std::string text_of(const fs::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str().substr(0, text.str().find_last_not_of('\n') + 1);
}

} // namespace

// By delegating, the folder is removed even if this throws.
Compiled::Compiled(const fs::path& input_file, const std::string& model_name,
                   const std::string& device_type, const Words& load)
    : Compiled(new_folder()) {
  static std::mutex mutex;
  static Words earlier;
  const std::lock_guard lock(mutex);
  Words extensions = earlier;
  for (const auto& name : load) {
    const std::string whole = fs::exists(name) ? fs::absolute(name).string() : name;
    if (!std::count(extensions.begin(), extensions.end(), whole))
      extensions.push_back(whole);
  }
  Words command{compiler(), fs::absolute(input_file), "--model=" + model_name};
  command.insert(command.end(), {"--parameter=*", "--derivative=:", "--device=" + device_type});
  command.insert(command.end(), {"--allow-python", "--quiet", "--no-stub"});
  command.push_back("--output-dir=" + (folder_ / "out").string());
  for (const auto& name : extensions)
    command.push_back("--load=" + name);
  Words kernel_alone = command;
  kernel_alone.push_back("--emit=kernel");

  using namespace aoti::log;
  emit(Channel::Model, Level::Info, "compiling [" + model_name + "] of " + input_file.string());
  // Graphs take minutes, so they are built only if the compile says that a kernel will not do.
  const fs::path log = folder_ / "log";
  if (!run(kernel_alone, log) &&
      !(text_of(log).find("pt2") != std::string::npos && run(command, log)))
    throw aoti::FatalError("neml2-compile failed: " + text_of(log));
  if (const std::string notes = text_of(log); !notes.empty())
    emit(Channel::Model, Level::Warning, notes);
  earlier = extensions;
}

Compiled::~Compiled() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

fs::path Compiled::artifact() const {
  for (const auto& entry : fs::directory_iterator(folder_ / "out"))
    if (fs::exists(entry.path() / "metadata.json"))
      return entry.path();
  throw aoti::FatalError("neml2-compile wrote no artifact");
}

} // namespace neml2::detail
