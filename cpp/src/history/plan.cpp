#include "history/plan.h"

#include <cmath>
#include <set>

#include "api/guard.h"

namespace neml2aot::core::history {
namespace {

std::string look_up(const std::map<std::string, std::string>& table, const std::string& key) {
  const auto found = table.find(key);
  return found == table.end() ? "" : found->second;
}

Load load_of(const std::string& kind) {
  return kind == "value"       ? Load::value
         : kind == "rate"      ? Load::rate
         : kind == "increment" ? Load::increment
                               : Load::unknown;
}

std::vector<neml2aot_series> checked(const neml2aot_series_list& list) {
  if (list.count <= 0)
    return {};
  std::vector<neml2aot_series> all(given(list.items, "a list of series"), list.items + list.count);
  std::set<std::string> names;
  for (const neml2aot_series& series : all) {
    if (!names.insert(given(series.name, "the name of a series")).second)
      bad_argument(in_quotes(series.name) + " is in one list twice");
    given(series.data, ("the data of " + in_quotes(series.name)).c_str());
  }
  return all;
}

} // namespace

Matrix Control::inverse(const Matrix& tangent) const {
  // Gauss-Jordan on the free part alone, which takes a third of the time of Eigen's 6 by 6 LU.
  Eigen::Matrix<double, 6, 12, Eigen::RowMajor> rows = decltype(rows)::Zero();
  for (int i = 0; i < count; ++i) {
    rows.row(i).head<6>() = tangent.row(free[i]);
    rows(i, 6 + free[i]) = 1;
  }
  for (int i = 0; i < count; ++i) {
    const int column = free[i];
    for (int other = i + 1; other < count; ++other)
      if (std::abs(rows(other, column)) > std::abs(rows(i, column)))
        rows.row(i).swap(rows.row(other));
    rows.row(i) *= 1 / rows(i, column);
    for (int other = 0; other < count; ++other)
      if (const double factor = rows(other, column); other != i && factor != 0)
        rows.row(other) -= factor * rows.row(i);
  }
  Matrix result = Matrix::Zero();
  for (int i = 0; i < count; ++i)
    result.row(free[i]) = rows.row(i).tail<6>();
  return result;
}

Plan::Plan(const neml2aot_model& loaded, const neml2aot_history& history)
    : model(loaded), call(history), inputs(model.list(NEML2AOT_INPUTS).size()),
      outputs(model.list(NEML2AOT_OUTPUTS).size()),
      parameters(model.list(NEML2AOT_PARAMETERS).size()) {
  if (model.single_precision() ||
      (model.build->device == "cuda" && model.build->engine == "kernel"))
    bad_argument("a history needs a float64 model on the CPU");
  if (call.tests < 0 || call.steps < 1 || call.max_cuts < 0 || call.max_cuts > 40)
    bad_argument("a history needs tests >= 0, steps >= 1, and max_cuts from 0 to 40");
  for (int64_t test = 0; test < call.tests; ++test)
    if (lengths.push_back(call.lengths ? call.lengths[test] : call.steps);
        lengths.back() < 1 || lengths.back() > call.steps)
      bad_argument("the length of test " + std::to_string(test) + " must be from 1 to " +
                   std::to_string(call.steps));

  for (const int list : {NEML2AOT_INPUTS, NEML2AOT_OUTPUTS})
    for (const Variable& v : model.list(list)) {
      if (v.reduction)
        bad_argument(in_quotes(v.name) + " is a sum over the batch, which a history cannot form");
      add_slot(v.name, v.size);
    }
  add_lags();
  first_parameter = slots.size();
  state_width = full_width;
  for (const Variable& v : model.list(NEML2AOT_PARAMETERS))
    add_slot(v.name, v.size);

  if (call.control) {
    const auto named = [&](const char* name, const std::string& role) {
      const std::string found = name ? name : look_up(model.metadata.roles, role);
      if (!name && found.empty())
        bad_argument("history->" + role + " is a null pointer, and no variable has that role");
      return found;
    };
    strain = model.find(NEML2AOT_INPUTS, named(call.strain, "strain"));
    stress = model.find(NEML2AOT_OUTPUTS, named(call.stress, "stress")) + inputs;
    if (slots[strain].size != 6 || slots[stress].size != 6)
      bad_argument("mixed control needs a strain and a stress of six numbers at each point");
    const auto& blocks = model.list(NEML2AOT_INPUT_BLOCKS);
    if (std::none_of(blocks.begin(), blocks.end(), [&](const Variable& block) {
          return block.output == stress - inputs && block.wrt == strain;
        }))
      bad_argument("mixed control needs the tangent. Compile with -d " + slots[stress].name + ":" +
                   slots[strain].name);
  }
  std::set<std::string> prescribed;
  for (const neml2aot_series& series : checked(call.arrays.prescribed))
    prescribed.insert(series.name);
  for (const neml2aot_series& series : checked(call.arrays.initial))
    initial_names_.push_back(series.name);
  for (int i = 0; i < first_parameter; ++i) {
    Slot& slot = slots[i];
    const std::string kind = i < inputs ? look_up(model.metadata.loads, slot.name) : "";
    if (i < inputs && (i == strain || prescribed.count(slot.name))) {
      driven_.push_back(i);
      slot.source = -1;
      slot.load = load_of(kind);
      if (slot.load == Load::unknown)
        indivisible = "the model's [roles] do not say whether " + in_quotes(slot.name) +
                      " is one of its values, rates or increments";
    } else if (!kind.empty()) {
      bad_argument("nothing provides " + in_quotes(slot.name) + ". Prescribe it, even as 0.");
    } else if (slot.source >= 0) {
      for (int64_t c = 0; c < slot.size; ++c)
        feeds.emplace_back(slot.offset + c, slots[slot.source].offset + c);
    } else if (i < inputs || i >= inputs + outputs) {
      guesses_.push_back(i);
    }
  }

  values = tie(call.arrays);
  add_stored_parameters();
  add_stored_start();
  check_steps();
  const auto varies = [](const Tie& tie) { return tie.series.test_stride != 0; };
  const bool any = std::any_of(values.parameters.begin(), values.parameters.end(), varies);
  width = any && call.tests > 1 ? full_width : state_width;
}

void Plan::add_slot(const std::string& name, int64_t size) {
  slots.push_back({name, full_width, size});
  full_width += size;
}

/// A model that reads x~2 and not x~1 still needs a place for that.
void Plan::add_lags() {
  for (int i = 0; i < int(slots.size()); ++i) {
    const std::string name = look_up(model.metadata.history, slots[i].name);
    if (name.empty() || (i >= inputs && i < inputs + outputs))
      continue;
    first_parameter = slots.size();
    int source = variable(name);
    if (source < 0 && model.metadata.history.count(name))
      source = slots.size(), add_slot(name, slots[i].size);
    if (source >= 0 && slots[source].size != slots[i].size)
      bad_argument(in_quotes(slots[i].name) + " and " + in_quotes(name) + " differ in size");
    slots[i].source = source;
  }
}

/// Afterwards there is a tie for each parameter, in the model's order.
void Plan::add_stored_parameters() {
  std::vector<Tie> all(parameters);
  for (const Tie& tie : values.parameters)
    all[tie.slot - first_parameter] = tie;
  for (int i = 0; i < parameters; ++i) {
    const Variable& v = model.list(NEML2AOT_PARAMETERS)[i];
    const int64_t stored = v.values.size() / v.size;
    if (all[i].series.data)
      continue;
    if (stored != 1 && stored != call.tests)
      bad_argument(in_quotes(v.name) + " has values for " + std::to_string(stored) +
                   " points, but the history has " + std::to_string(call.tests) + " tests");
    all[i] = tie_to(first_parameter + i, {v.name.c_str(), const_cast<double*>(v.values.data()),
                                          v.size, 0, stored == 1 ? 0 : v.size, 0});
  }
  values.parameters = all;
}

/// For each output that the caller does not start.
void Plan::add_stored_start() {
  for (int i = 0; i < outputs; ++i) {
    const Variable& v = model.list(NEML2AOT_OUTPUTS)[i];
    if (v.initial.empty())
      continue;
    std::vector<double>& numbers = stored_start_.emplace_back();
    while (int64_t(numbers.size()) < v.size)
      numbers.insert(numbers.end(), v.initial.begin(), v.initial.end());
    const neml2aot_series series{v.name.c_str(), numbers.data(), int64_t(numbers.size()), 0, 0, 0};
    const auto starts = [&](const Tie& tie) { return tie.slot == inputs + i; };
    if (std::none_of(values.start.begin(), values.start.end(), starts)) {
      if (v.has_sites && v.initial.size() != size_t(v.size) &&
          v.size / v.shape[0] % v.initial.size())
        bad_argument(in_quotes(v.name) + " has a start for another number of sites");
      values.start.push_back(tie_to(inputs + i, series));
    }
    if (inputs + i == stress && !values.stress.series.data)
      values.stress = tie_to(stress, series);
  }
}

void Plan::check_steps() const {
  const std::string name = look_up(model.metadata.roles, "time");
  const Tie *time = nullptr, *old_time = nullptr;
  for (const Tie& tie : values.driven)
    if (slots[tie.slot].name == name)
      time = &tie;
    else if (!name.empty() && look_up(model.metadata.history, slots[tie.slot].name) == name)
      old_time = &tie;
  for (int64_t test = 0; test < call.tests; ++test)
    for (int64_t step = 1; step < lengths[test]; ++step) {
      const auto place = [&] {
        return "step " + std::to_string(step) + " of test " + std::to_string(test);
      };
      if (time &&
          *time->at(step, test) < *(old_time ? old_time->at(step, test) : time->at(step - 1, test)))
        bad_argument("the time runs backwards at " + place());
      if (const int64_t count = parts(step, test); count < 1 || count >= 1 << 23)
        bad_argument(place() + " cannot have " + std::to_string(count) + " parts");
      else if (count > 1 && !indivisible.empty())
        bad_argument("a step cannot be divided, since " + indivisible);
    }
}

int Plan::find(const std::string& name, int begin, int end) const {
  for (int i = begin; i < end; ++i)
    if (slots[i].name == name)
      return i;
  return -1;
}

/// An input with the name of an output is only a solver's first guess.
int Plan::variable(const std::string& name) const {
  const int slot = find(name, inputs, first_parameter);
  return slot >= 0 ? slot : find(name, 0, inputs);
}

Tie Plan::tie_to(int slot, const neml2aot_series& series) const {
  if (slot < 0)
    bad_argument("the model has no input or output " + in_quotes(series.name));
  if (series.size != slots[slot].size)
    bad_argument(in_quotes(series.name) + " has " + std::to_string(slots[slot].size) +
                 " numbers at each point, but its series has " + std::to_string(series.size));
  return {slot, slots[slot].offset, series.size, series};
}

Arrays Plan::tie(const neml2aot_history_arrays& lists) const {
  Arrays arrays;
  const auto add_to_start = [&](const neml2aot_series& series) {
    arrays.start.push_back(tie_to(variable(series.name), series));
    if (const int slot = find(series.name, 0, inputs);
        slot >= 0 && slot != arrays.start.back().slot)
      arrays.start.push_back(tie_to(slot, series));
  };
  for (const int slot : driven_)
    arrays.driven.push_back({slot, slots[slot].offset, slots[slot].size, {}});
  for (const neml2aot_series& series : checked(lists.prescribed)) {
    const auto place = std::find(driven_.begin(), driven_.end(), find(series.name, 0, inputs));
    const bool is_stress = stress >= 0 && slots[stress].name == series.name;
    if (is_stress)
      arrays.stress = tie_to(stress, series);
    if (place != driven_.end())
      arrays.driven[place - driven_.begin()] = tie_to(*place, series);
    else if (!is_stress)
      bad_argument(in_quotes(series.name) + " is not an input that the history prescribes");
    if (!std::count(initial_names_.begin(), initial_names_.end(), series.name))
      add_to_start(series);
  }
  for (const neml2aot_series& series : checked(lists.initial))
    add_to_start(series);
  for (const neml2aot_series& series : checked(lists.parameters))
    arrays.parameters.push_back(
        tie_to(first_parameter + model.find(NEML2AOT_PARAMETERS, series.name), series));
  arrays.results = tie_results(lists.results);
  return arrays;
}

std::vector<Tie> Plan::tie_results(const neml2aot_series_list& list) const {
  std::vector<Tie> ties;
  for (const neml2aot_series& series : checked(list))
    ties.push_back(tie_to(variable(series.name), series));
  return ties;
}

void Plan::start(const Arrays& arrays, double* row, int64_t test, int64_t direction) const {
  std::fill_n(row, state_width, 0);
  for (const Tie& tie : arrays.start)
    for (int64_t c = 0; c < tie.size; ++c)
      row[tie.offset + c] += tie.value(c, 0, test, direction);
}

Vector Plan::begin(const Arrays& arrays, const double* before, double* row, Part part, int64_t test,
                   int64_t direction) const {
  const int64_t step = part.step;
  const auto between = [&](double from, double to) {
    return part.share == 1 ? to : from + part.share * (to - from);
  };
  for (const auto& [to, from] : feeds)
    row[to] = before[from];
  for (const int slot : guesses_)
    std::fill_n(row + slots[slot].offset, slots[slot].size, 0);
  for (const Tie& tie : arrays.driven) {
    const Load load = slots[tie.slot].load;
    for (int64_t c = 0; c < tie.size; ++c) {
      const double end = tie.value(c, step, test, direction);
      row[tie.offset + c] = load == Load::value ? between(before[tie.offset + c], end)
                                                : part.weights(load).second * end;
    }
  }
  Vector target = Vector::Zero();
  // What is prescribed for the other kind of control may be anything, even NaN.
  for (int c = 0, bits = control(step, test); bits; ++c, bits >>= 1)
    if (bits & 1) {
      row[slots[strain].offset + c] = 0;
      target[c] =
          between(before[slots[stress].offset + c], arrays.stress.value(c, step, test, direction));
    }
  return target;
}

Caller::Caller(const Plan& plan, int32_t mode)
    : plan_(plan), mode_(mode), inputs_(plan.inputs), outputs_(plan.outputs) {
  for (const Tie& tie : plan.values.parameters)
    parameters_.push_back(shared(tie.series.data, tie.size));
  if (mode == NEML2AOT_JVP)
    seeds.resize(plan.inputs), results.resize(plan.outputs);
  else if (mode == NEML2AOT_VJP)
    seeds.resize(plan.outputs), results.resize(plan.inputs + plan.parameters);
}

void Caller::aim(const double* from, int64_t from_stride, double* to, int64_t to_stride) {
  for (int i = 0; i < plan_.inputs; ++i)
    inputs_[i] = over(plan_.slots[i], from, from_stride);
  for (int i = 0; i < plan_.outputs; ++i)
    outputs_[i] = over(plan_.slots[plan_.inputs + i], to, to_stride);
  for (int i = 0; plan_.width > plan_.state_width && i < plan_.parameters; ++i)
    parameters_[i] = over(plan_.slots[plan_.first_parameter + i], from, from_stride);
}

bool Caller::run(int64_t points) {
  status.resize(points);
  neml2aot_call call = make_call(mode_, points);
  call.inputs = buffers(inputs_), call.parameters = buffers(parameters_);
  call.outputs = buffers(outputs_), call.seeds = buffers(seeds), call.results = buffers(results);
  call.status = status.data();
  try {
    plan_.model.evaluate(call);
    return true;
  } catch (const Exception& error) {
    if (!error.recoverable())
      throw;
    // Its count of points means nothing to the caller of a history.
    reason = error.what();
    reason.erase(0, reason.find_first_of(":,") + 2);
    return false;
  }
}

} // namespace neml2aot::core::history
