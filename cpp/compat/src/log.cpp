#include "neml2/csrc/aoti/log.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <sstream>

namespace neml2::aoti::log {
namespace {

constexpr std::array channels{"newton", "linear", "substep", "model", "tensor", "driver"};
constexpr std::array levels{"silent", "warning", "info", "debug"};
constexpr std::array tags{"slnt", "warn", "info", "dbg"};

/// A level for each channel, and then one for all.
using Layer = std::array<std::optional<Level>, channels.size() + 1>;

struct Store {
  std::mutex mutex;
  std::optional<Layer> environment;
  Layer defaults;
  Sink sink;
};

/// Never destroyed: a host may log, or its sink's target may be gone, while statics are.
Store& store() {
  static Store& the = *new Store;
  return the;
}

std::string folded(const std::string& text) {
  std::string word;
  for (const unsigned char c : text)
    if (!std::isspace(c))
      word += char(std::tolower(c));
  return word;
}

template <class Names, class Enum>
bool find(const Names& names, const std::string& word, Enum& found) {
  const auto place = std::find(names.begin(), names.end(), folded(word));
  if (place != names.end())
    found = Enum(place - names.begin());
  return place != names.end();
}

Layer read_environment() {
  const char* text = std::getenv("NEML2_LOGS");
  std::istringstream entries(folded(text ? text : ""));
  Layer layer;
  for (std::string entry; std::getline(entries, entry, ',');) {
    if (entry.empty())
      continue;
    const std::size_t sign = entry.find('=');
    const std::string name = entry.substr(0, sign);
    Channel channel = Channel(channels.size());
    Level level;
    if (sign == entry.npos || !parse_level(entry.substr(sign + 1), level) ||
        !(name == "all" || parse_channel(name, channel)))
      throw FatalError("NEML2_LOGS: '" + entry + "' is not of the form newton=debug or all=info");
    layer[std::size_t(channel)] = level;
  }
  return layer;
}

template <class Change>
void locked(Change change) {
  const std::lock_guard lock(store().mutex);
  change(store());
}

} // namespace

const char* level_name(Level level) { return levels.at(std::size_t(level)); }
const char* channel_name(Channel channel) { return channels.at(std::size_t(channel)); }

bool parse_level(const std::string& word, Level& level) {
  return find(levels, word, level) || find(std::array{"0", "1", "2", "3"}, word, level) ||
         find(std::array{"off", "warn"}, word, level);
}

bool parse_channel(const std::string& word, Channel& channel) {
  return find(channels, word, channel);
}

Level effective_level(Channel channel) {
  Store& the = store();
  const std::lock_guard lock(the.mutex);
  if (!the.environment)
    the.environment = read_environment();
  for (const Layer& layer : {*the.environment, the.defaults})
    for (const auto& level : {layer.at(std::size_t(channel)), layer.back()})
      if (level)
        return *level;
  return Level::Warning;
}

bool enabled(Channel channel, Level level) { return effective_level(channel) >= level; }

void set_default_level(Level level) { set_default_level(Channel(channels.size()), level); }

void set_default_level(Channel channel, Level level) {
  locked([&](Store& the) { the.defaults.at(std::size_t(channel)) = level; });
}

void reset_defaults() {
  locked([](Store& the) { the.defaults = {}; });
}

void apply_env() {
  locked([](Store& the) { the.environment = read_environment(); });
}

void set_sink(Sink sink) {
  locked([&](Store& the) { the.sink.swap(sink); });
}

void reset_sink() { set_sink(nullptr); }

std::string format(Channel channel, Level level, const std::string& message) {
  char head[32];
  std::snprintf(head, sizeof head, "[neml2:%-7s][%-4s] ", channel_name(channel),
                tags.at(std::size_t(level)));
  return head + message;
}

void emit(Channel channel, Level level, const std::string& message) {
  if (!enabled(channel, level))
    return;
  // A copy, so that the sink may itself use the log.
  Sink sink;
  locked([&](Store& the) { sink = the.sink; });
  const std::string line = format(channel, level, message);
  if (sink)
    return sink(level, line);
  std::FILE* stream = level == Level::Info ? stdout : stderr;
  std::fprintf(stream, "%s\n", line.c_str());
  std::fflush(stream);
}

void begin_solve(Channel channel, const std::string& label) {
  emit(channel, Level::Info, "---- begin " + label + " ----");
}

void end_solve(Channel channel, const std::string& label) {
  emit(channel, Level::Info, "---- end " + label + " ----");
}

} // namespace neml2::aoti::log
