// NEML2's log: a level for each channel, and one sink for the process. It needs no torch.
//
// NEML2_LOGS, a list such as "all=info,newton=debug", outranks the program's defaults. In either,
// a channel's own level outranks that of all. What neither sets is at Level::Warning.
#pragma once

#include <functional>
#include <string>

#include "neml2/csrc/detail/errors.h"

namespace neml2::aoti::log {

enum class Level { Silent, Warning, Info, Debug };
enum class Channel { Newton, Linear, Substep, Model, Tensor, Driver };

NEML2_API const char* level_name(Level level);
NEML2_API const char* channel_name(Channel channel);
/// These ignore case, and return false for a word that they do not know.
NEML2_API bool parse_level(const std::string& word, Level& level);
NEML2_API bool parse_channel(const std::string& word, Channel& channel);

NEML2_API Level effective_level(Channel channel);
NEML2_API bool enabled(Channel channel, Level level);
NEML2_API void set_default_level(Level level);
NEML2_API void set_default_level(Channel channel, Level level);
NEML2_API void reset_defaults();
/// Reads NEML2_LOGS again, and throws FatalError if it is malformed. The first use reads it too.
NEML2_API void apply_env();

/// Gets whole lines. Without one, Info goes to stdout and the rest to stderr.
using Sink = std::function<void(Level, const std::string&)>;
NEML2_API void set_sink(Sink sink);
NEML2_API void reset_sink();

NEML2_API std::string format(Channel channel, Level level, const std::string& message);
NEML2_API void emit(Channel channel, Level level, const std::string& message);
NEML2_API void begin_solve(Channel channel, const std::string& label);
NEML2_API void end_solve(Channel channel, const std::string& label);

} // namespace neml2::aoti::log
