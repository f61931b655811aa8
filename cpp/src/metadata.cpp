#include "metadata.h"

#include <cfloat>
#include <cmath>
#include <filesystem>

#include <nlohmann/json.hpp>

#include "errors.h"
#include "files.h"

namespace neml2aot::core {
namespace {

using Json = nlohmann::json;

constexpr int64_t max_size = int64_t(1) << 30;

void require(bool condition, const std::string& what) {
  if (!condition)
    throw std::invalid_argument(what);
}

int64_t bounded(const Json& value, int64_t least, int64_t most = max_size) {
  require(value.is_number_integer() && value >= least && value <= most, "a size is out of range");
  return value;
}

std::vector<int64_t> shape_of(const Json& value, int64_t least = 1) {
  require(value.is_array() && value.size() <= 32, "a shape is not a short list");
  std::vector<int64_t> shape;
  for (const auto& extent : value)
    shape.push_back(bounded(extent, least));
  return shape;
}

int64_t product(const std::vector<int64_t>& shape) {
  int64_t size = 1;
  for (const int64_t extent : shape)
    require((size *= extent) <= max_size, "a variable is too large");
  return size;
}

template <class T>
int index_of(const std::vector<T>& items, const std::string& name) {
  for (size_t i = 0; i < items.size(); ++i)
    if (items[i].name == name)
      return int(i);
  throw std::invalid_argument("there is no " + in_quotes(name));
}

Variable read_variable(const Json& json) {
  Variable v;
  v.name = json.at("name");
  v.type = json.at("var_type");
  v.shape = shape_of(json.at("sub_batch_shape"));
  v.sub_batch_ndim = int32_t(v.shape.size());
  for (const int64_t extent : shape_of(json.at("base_shape")))
    v.shape.push_back(extent);
  v.size = product(v.shape);
  v.has_sites = json.value("has_sites", false);
  require(!v.has_sites || v.sub_batch_ndim, "a variable with sites has no sub-batch axis");
  if (json.contains("reduction")) {
    v.reduction = json["reduction"].at("mean") ? 2 : 1;
    v.reduction_axis = int32_t(bounded(json["reduction"].at("axis"), -64, 64));
  }
  return v;
}

Variable read_parameter(const Json& json) {
  Variable v = read_variable(json);
  v.batch_shape = shape_of(json.at("batch_shape"));
  json.at("values").get_to(v.values);
  require(int64_t(v.values.size()) == v.size * product(v.batch_shape), "values do not fit a shape");
  return v;
}

Variable read_block(const Json& json, const std::vector<Variable>& outputs,
                    const std::vector<Variable>& sources) {
  Variable v;
  v.output = index_of(outputs, json.at("output"));
  v.wrt = index_of(sources, json.at("wrt"));
  v.constant = json.at("constant").get<bool>();
  v.name = outputs[v.output].name + ":" + sources[v.wrt].name;
  v.shape = outputs[v.output].shape;
  v.shape.insert(v.shape.end(), sources[v.wrt].shape.begin(), sources[v.wrt].shape.end());
  v.size = product(v.shape);
  return v;
}

Segment read_segment(const Json& json) {
  Segment segment{json.at("name"), {}};
  if (json.contains("solver_config")) {
    const Json& config = json["solver_config"];
    auto& solver = segment.solver.emplace();
    for (const char* name :
         {"atol", "rtol", "miters", "ls_max_iters", "ls_cutback", "ls_c", "substep_del_tol"})
      solver.set(name, config.at(name));
    solver.set("ls_strong_wolfe", config.at("ls_type") == "STRONG_WOLFE");
  }
  return segment;
}

Build read_build(const Json& json) {
  Build build;
  build.device = json.at("device");
  build.dtype = json.at("dtype");
  build.engine = json.at("engine");
  build.cpu_target = json.value("cpu_target", "");
  build.version = json.value("version", "");
  build.padded = json.value("padded", false);
  require(build.dtype == "float64" || build.dtype == "float32", "unknown dtype");
  if (build.engine != "kernel")
    build.chunk = bounded(json.at("chunk"), 1, 1 << 24);
  for (const auto& file : json.at("files")) {
    const std::filesystem::path path = file.at("path").get<std::string>();
    require(path.is_relative() && std::count(path.begin(), path.end(), "..") == 0,
            "a file lies outside the folder");
    build.files.push_back({path, uint64_t(bounded(file.at("size"), 0, INT64_MAX)),
                           uint32_t(bounded(file.at("crc32"), 0, UINT32_MAX))});
  }
  return build;
}

/// Resolves names to indices. The engine checks each graph's widths when it calls it.
class ScheduleReader {
public:
  ScheduleReader(const Json& json, const Metadata& metadata) {
    for (const auto& [name, size] : json.at("state").items()) {
      slots_[name] = int(schedule.sizes.size());
      schedule.sizes.push_back(bounded(size, 1));
    }
    for (const auto& graph : json.at("graphs")) {
      graphs_[graph.at("name")] = int(schedule.graphs.size());
      schedule.graphs.push_back({shape_of(graph.at("inputs")), bounded(graph.at("output"), 1)});
    }
    schedule.files = schedule.graphs.size();
    schedule.inputs = ports(json.at("inputs"), metadata.lists[NEML2AOT_INPUTS]);
    schedule.parameters = ports(json.at("parameters"), metadata.lists[NEML2AOT_PARAMETERS]);
    schedule.outputs = ports(json.at("outputs"), metadata.lists[NEML2AOT_OUTPUTS]);
    for (const auto& step : json.at("steps"))
      schedule.steps.push_back(read_step(step, metadata));
  }

  Schedule schedule;

private:
  Slots slots(const Json& names) const {
    Slots found;
    for (const auto& name : names)
      found.push_back(slots_.at(name));
    return found;
  }

  int64_t width(const Slots& list) const {
    int64_t total = 0;
    for (const int slot : list)
      total += schedule.sizes[slot];
    return total;
  }

  Slots ports(const Json& names, const std::vector<Variable>& variables) const {
    const Slots found = slots(names);
    require(found.size() == variables.size(), "the schedule does not fit the variables");
    for (size_t i = 0; i < found.size(); ++i)
      require(schedule.sizes[found[i]] == variables[i].size, "a slot has the wrong size");
    return found;
  }

  static std::vector<int64_t> parts(const Json& sizes, int64_t total) {
    std::vector<int64_t> found;
    for (const auto& size : sizes)
      total -= found.emplace_back(bounded(size, 1));
    require(total == 0, "the tensors do not fit the unknowns");
    return found;
  }

  int graph(const Json& json, const char* role) const {
    return json.contains(role) ? graphs_.at(json[role]) : -1;
  }

  std::optional<Krylov> krylov(const Json& step, const char* key) const {
    if (!step.contains(key))
      return std::nullopt;
    const Json& json = step[key];
    return Krylov{json.at("method") == "GMRES",
                  int(bounded(json.at("restart"), 1)),
                  int(bounded(json.at("max_its"), 0)),
                  int(bounded(json.at("cache_max_its"), 0)),
                  json.at("abs_tol"),
                  json.at("rel_tol"),
                  json.at("cache_strategy"),
                  graph(json, "precond_setup"),
                  graph(json, "precond_apply")};
  }

  std::vector<std::optional<Step::Block>> blocks(const Json& list) const {
    std::vector<std::optional<Step::Block>> found;
    for (const auto& block : list)
      if (found.emplace_back(); !block.is_null())
        found.back() = {slots_.at(block.at(0)), slots_.at(block.at(1))};
    return found;
  }

  Step read_step(const Json& json, const Metadata& metadata) {
    static const std::map<std::string, Step::Kind> kinds{{"forward", Step::forward},
                                                         {"loop", Step::loop},
                                                         {"implicit", Step::implicit},
                                                         {"kernel", Step::kernel}};
    Step step{};
    step.kind = kinds.at(json.at("kind"));
    step.segment = int(bounded(json.at("segment"), 0, int64_t(metadata.segments.size()) - 1));
    step.graph = step.kind == Step::kernel ? int(schedule.files++) : graphs_.at(json.at("graph"));
    step.reads = slots(json.at("reads"));
    step.writes = slots(json.at("writes"));
    if (json.contains("tangent")) {
      step.tangent = graphs_.at(json["tangent"].at("graph"));
      step.tangent_reads = slots(json["tangent"].at("reads"));
      step.tangent_writes = slots(json["tangent"].at("writes"));
    }
    if (step.kind == Step::loop) {
      step.trips = int(bounded(json.at("trips"), 0));
      step.guard = json.contains("guard") ? slots_.at(json["guard"]) : -1;
    }
    if (step.kind == Step::kernel) {
      step.blocks[0] = blocks(json.at("derivatives"));
      step.blocks[1] = blocks(json.at("parameter_derivatives"));
    }
    if (step.kind != Step::implicit)
      return step;
    require(metadata.segments[step.segment].solver.has_value(), "a segment has no solver_config");
    step.guesses = slots(json.at("guesses"));
    require(width(step.guesses) == width(step.writes), "the guesses do not fit the unknowns");
    if (json.contains("unknown_tensors")) {
      step.unknown_tensors = parts(json["unknown_tensors"], width(step.writes));
      step.residual_tensors = parts(json.at("residual_tensors"), width(step.writes));
    }
    if (json.contains("branches")) {
      step.branches = slots_.at(json["branches"]);
      require(schedule.sizes[step.branches] == width(step.writes) && !step.unknown_tensors.empty(),
              "the branches do not fit the unknowns");
    }
    step.jacobian = graph(json, "jacobian");
    step.solve = graph(json, "solve");
    step.matvec = graph(json, "matvec");
    step.krylov = krylov(json, "krylov");
    step.input_krylov = krylov(json, "input_krylov");
    step.parameter_krylov = krylov(json, "parameter_krylov");
    if (json.contains("substeps")) {
      const Json& substeps = json["substeps"];
      step.level = int(bounded(substeps.at("level"), 1, 50));
      step.carry = slots_.at(substeps.at("carry"));
      step.span = slots_.at(substeps.at("span"));
      step.first_carry = slots(substeps.at("first_carry"));
      require(schedule.sizes[step.span] == 2 && schedule.sizes[step.carry] == width(step.writes) &&
                  width(step.first_carry) == width(step.writes),
              "the substep slots have the wrong sizes");
    }
    return step;
  }

  std::map<std::string, int> slots_, graphs_;
};

/// The second line holds the checksum of all that follows it.
void verify(const std::string& text) {
  const std::string opening = "{\n  \"checksum\": \"";
  const size_t rest = text.find('\n', opening.size());
  char expected[9];
  require(text.rfind(opening, 0) == 0 && rest != std::string::npos, "it has no checksum");
  std::snprintf(expected, sizeof expected, "%08x", crc32(std::string_view(text).substr(rest + 1)));
  require(text.compare(opening.size(), 8, expected) == 0, "it does not match its checksum");
}

Metadata read(const std::string& name, const std::string& text) {
  // Copying or comparing JSON recurses, so depth is limited while parsing.
  const Json json = Json::parse(text, [](int depth, Json::parse_event_t, Json&) {
    require(depth < 32, "it is nested too deeply");
    return true;
  });
  // Before the checksum, which a later format may compute differently.
  if (const int64_t version = bounded(json.at("format_version"), 1); version > format_version)
    bad_artifact(name + " has format version " + std::to_string(version) +
                 ", which is newer than this runtime's " + std::to_string(format_version) +
                 ". Upgrade neml2aot or compile the model again.");
  verify(text);

  Metadata metadata;
  auto& [inputs, outputs, parameters, input_blocks, parameter_blocks] = metadata.lists;
  for (const auto& item : json.at("inputs"))
    inputs.push_back(read_variable(item));
  for (const auto& item : json.at("outputs"))
    outputs.push_back(read_variable(item));
  for (const auto& item : json.at("parameters"))
    parameters.push_back(read_parameter(item));
  for (const auto& list : metadata.lists)
    for (const Variable& v : list)
      if (v.has_sites) {
        require(!metadata.sites || metadata.sites == v.shape[0], "the numbers of sites differ");
        metadata.sites = v.shape[0];
      }
  for (const auto& item : json.at("derivatives"))
    input_blocks.push_back(read_block(item, outputs, inputs));
  for (const auto& item : json.at("parameter_derivatives"))
    parameter_blocks.push_back(read_block(item, outputs, parameters));
  if (!json.at("pinned_batch").is_null())
    metadata.pinned_batch = shape_of(json["pinned_batch"], 0);
  for (const auto& item : json.at("segments"))
    metadata.segments.push_back(read_segment(item));
  for (const auto& item : json.at("builds")) {
    Build& build = metadata.builds.emplace_back(read_build(item));
    if (build.engine != "kernel") {
      const Json& owner = item.contains("schedule") ? item : json;
      build.schedule = ScheduleReader(owner.at("schedule"), metadata).schedule;
    }
    require(build.files.size() == (build.schedule ? build.schedule->files : 1),
            "a build lacks files");
  }
  return metadata;
}

} // namespace

Metadata parse_metadata(const std::string& name, const std::string& text) {
  try {
    return read(name, text);
  } catch (const std::exception& error) {
    const auto* ours = dynamic_cast<const Exception*>(&error);
    if (ours && ours->status() == NEML2AOT_BAD_ARTIFACT)
      throw;
    bad_artifact(name + " is damaged or was not written by neml2aot (" + error.what() +
                 "). Compile the model again.");
  }
}

void set_sites(Metadata& metadata, int64_t sites) {
  if (sites == metadata.sites)
    return;
  auto& lists = metadata.lists;
  for (auto& list : lists)
    for (Variable& v : list)
      if (v.has_sites) {
        v.size = v.size / metadata.sites * sites;
        v.shape[0] = sites;
        v.batch_shape.clear();
        v.values.clear();
        if (v.size > max_size)
          bad_argument(in_quotes(v.name) + " would be too large with so many sites");
      }
  for (const int side : {0, 1})
    for (Variable& block : lists[NEML2AOT_INPUT_BLOCKS + side]) {
      const Variable &output = lists[NEML2AOT_OUTPUTS][block.output],
                     &source = lists[side ? NEML2AOT_PARAMETERS : NEML2AOT_INPUTS][block.wrt];
      block.shape = output.shape;
      block.shape.insert(block.shape.end(), source.shape.begin(), source.shape.end());
      block.size = output.size * source.size;
    }
  metadata.sites = sites;
}

void SolverConfig::set(const std::string& name, double value) {
  static const std::map<std::string, std::pair<double, double>> ranges{
      {"atol", {0, DBL_MAX}}, {"rtol", {0, DBL_MAX}},     {"substep_del_tol", {0, DBL_MAX}},
      {"miters", {0, 1e9}},   {"ls_max_iters", {0, 1e9}}, {"ls_cutback", {DBL_MIN, DBL_MAX}},
      {"ls_c", {0, DBL_MAX}}, {"ls_strong_wolfe", {0, 1}}};
  const auto range = ranges.find(name);
  if (range == ranges.end())
    bad_argument("there is no solver option " + in_quotes(name));
  if (!(value >= range->second.first && value <= range->second.second))
    bad_argument("the solver option " + in_quotes(name) + " cannot be " + std::to_string(value));
  options[name] = value;
}

detail::SolverOptions SolverConfig::resolve(bool single_precision) const {
  // Tolerances written for float64 lie below the round-off of float32.
  const double epsilon = single_precision ? FLT_EPSILON : DBL_EPSILON;
  const double floor = single_precision ? 1e-5 : 0;
  // With the residual test so loose, the accuracy rests on the step test, which gets no such floor.
  return {options.at("atol"),
          std::max(options.at("rtol"), floor),
          std::clamp(options.at("substep_del_tol"), single_precision ? epsilon : 0, 1e15),
          64 * epsilon,
          options.at("ls_cutback"),
          options.at("ls_c"),
          int32_t(options.at("miters")),
          int32_t(options.at("ls_max_iters")) - 1, // as NEML2 counts them
          int32_t(options.at("ls_strong_wolfe"))};
}

} // namespace neml2aot::core
