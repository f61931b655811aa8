#include "artifact/schedule.h"

#include "artifact/json.h"
#include "artifact/metadata.h"

namespace neml2aot::core {
namespace {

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

  /// Format 1 does not list the tensors, so there each variable counts as one.
  std::vector<Unknown> unknowns(const Json& step, const Slots& variables) const {
    std::vector<Unknown> found;
    int64_t begin = 0, tensors = 0;
    for (const int slot : variables) {
      const int64_t size = schedule.sizes[slot];
      const int64_t tensor =
          step.contains("unknown_tensors") ? bounded(step["unknown_tensors"].at(tensors), 1) : size;
      require(size % tensor == 0, "the tensors do not fit the unknowns");
      const auto is = [&](const char* key) {
        return step.contains(key) && step[key].at(found.size());
      };
      found.push_back(
          {begin, begin + size, tensor, is("integrated"), is("integrated") || is("switches")});
      begin += size;
      tensors += size / tensor;
    }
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
    step.unknowns = unknowns(json, step.writes);
    if (json.contains("residual_tensors"))
      step.residual_tensors = parts(json["residual_tensors"], width(step.writes));
    step.share = json.contains("share") ? slots_.at(json["share"]) : -1;
    step.overstresses = bounded(json.value("overstresses", Json(0)), 0, width(step.writes));
    step.bound = graph(json, "bound");
    if (json.contains("branches")) {
      step.branches = slots_.at(json["branches"]);
      require(schedule.sizes[step.branches] == width(step.writes) && !step.residual_tensors.empty(),
              "the branches do not fit the unknowns");
    }
    step.jacobian = graph(json, "jacobian");
    if (json.contains("diagonal")) {
      for (const auto& index : json["diagonal"])
        step.diagonal.push_back(bounded(index, 0, schedule.graphs.at(step.jacobian).output - 1));
      require(int64_t(step.diagonal.size()) == width(step.writes), "a diagonal has the wrong size");
    }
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

} // namespace

Schedule read_schedule(const Json& json, const Metadata& metadata) {
  return ScheduleReader(json, metadata).schedule;
}

} // namespace neml2aot::core
