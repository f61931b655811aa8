#pragma once

#include <filesystem>
#include <string>

namespace neml2aot::core {

/// The `artifact_path` of an AOTIModel in a stub's text, or of its only one if `model` is null.
/// Nothing in the text is evaluated.
std::filesystem::path artifact_path(const std::string& name, std::string text, const char* model);

} // namespace neml2aot::core
