#include "artifact/stub.h"

#include <algorithm>
#include <mutex>

#include <nmhit/nmhit.h>

#include "errors.h"

namespace neml2aot::core {
namespace {

// nmhit's time grows faster than the nesting depth, which cannot exceed this count.
constexpr size_t max_blocks = 2000;

/// Refuses what would crash nmhit: an include may form a cycle, and deep nesting overflows it.
void screen(const std::string& name, const std::string& text) {
  size_t blocks = 0, i = text.find("!include");
  const auto refuse = [&](const std::string& why) {
    const auto line = 1 + std::count(text.begin(), text.begin() + i, '\n');
    bad_artifact(name + ":" + std::to_string(line) + ": " + why);
  };
  // Even in a quote or comment, so that nothing hangs on our reading those just as nmhit does.
  if (i != std::string::npos)
    refuse("a stub read from C or C++ cannot hold !include. Name the artifact folder instead.");
  for (i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '[' && text.compare(i, 2, "[]") != 0) {
      const size_t end = std::min(text.find(']', i), text.size());
      blocks += 1 + std::count(text.begin() + i, text.begin() + end, '/');
      if (text.find_first_of("'\"#!", i) < end)
        refuse("this block name cannot be read");
      i = end;
    } else if (text.compare(i, 2, "${") == 0) {
      for (int depth = 0; ++i < text.size() && (depth += (text[i] == '{') - (text[i] == '}'));) {
      }
    } else if (c == '#') {
      i = std::min(text.find('\n', i), text.size());
    } else if (c == '\'' || c == '"') {
      const std::string quote(text.compare(i, 3, std::string(3, c)) == 0 ? 3 : 1, c);
      const size_t end = text.find(quote, i + quote.size());
      if (end == std::string::npos)
        refuse("this quote is never closed");
      i = end + quote.size() - 1;
    } else {
      blocks += c == '/';
    }
    if (blocks > max_blocks)
      bad_artifact(name + ": has more than " + std::to_string(max_blocks) + " blocks");
  }
}

/// Read raw, since nmhit crashes on a cycle of ${} references.
std::string literal(const std::string& name, nmhit::Node& block, const char* option) {
  const auto* field = dynamic_cast<nmhit::Field*>(block.find(option));
  if (!field)
    return "";
  if (field->raw_val().find("${") != std::string::npos)
    bad_artifact(name + ":" + std::to_string(field->line()) + ": " + option +
                 " cannot use ${} in a stub read from C or C++");
  return block.param<std::string>(option);
}

} // namespace

std::filesystem::path artifact_path(const std::string& name, std::string text, const char* model) {
  if (text.rfind("\xEF\xBB\xBF", 0) == 0)
    text.erase(0, 3);
  if (text.find('\0') != std::string::npos)
    bad_artifact(name + ": is not UTF-8 text");
  screen(name, text);
  static std::mutex parser; // nmhit does not promise to be reentrant
  const std::lock_guard lock(parser);
  std::vector<std::string> paths;
  std::string names;
  try {
    const auto root = nmhit::parse_text(text);
    for (auto* section : root->children(nmhit::NodeType::Section))
      if (section->path() == "Models")
        for (auto* block : section->children(nmhit::NodeType::Section))
          if (literal(name, *block, "type") == "AOTIModel") {
            names += (names.empty() ? "" : ", ") + block->path();
            if (!model || block->path() == model)
              paths.push_back(literal(name, *block, "artifact_path"));
          }
  } catch (const nmhit::Error& error) {
    bad_artifact(name + ": " + error.what());
  }
  if (paths.size() != 1 && !names.empty())
    bad_argument(name + ": " +
                 (model ? "exactly one AOTIModel must be named " + in_quotes(model)
                        : "name the model to load") +
                 " (it has: " + names + ")");
  if (paths.size() != 1 || paths[0].empty())
    bad_artifact(name + ": a stub needs an AOTIModel with an artifact_path");
  return paths[0];
}

} // namespace neml2aot::core
