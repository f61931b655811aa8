#include "history_plan.h"

#include <cmath>
#include <set>

#include "guard.h"

namespace neml2aot::core::history {
namespace {

/// The name of what `x~n` was a step earlier, or nothing if the name is not of that form.
std::string source_of(const std::string& name) {
  const size_t mark = name.rfind('~');
  if (mark == name.npos || mark + 1 == name.size() || name.size() - mark > 9 ||
      name.find_first_not_of("0123456789", mark + 1) != name.npos)
    return "";
  const int lag = std::stoi(name.substr(mark + 1));
  return !lag ? "" : name.substr(0, mark) + (lag > 1 ? "~" + std::to_string(lag - 1) : "");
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
    strain = model.find(NEML2AOT_INPUTS, given(call.strain, "history->strain"));
    stress = model.find(NEML2AOT_OUTPUTS, given(call.stress, "history->stress")) + inputs;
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
    if (i < inputs && (i == strain || prescribed.count(slot.name)))
      driven_.push_back(i), slot.source = -1;
    else if (slot.source >= 0)
      for (int64_t c = 0; c < slot.size; ++c)
        feeds.emplace_back(slot.offset + c, slots[slot.source].offset + c);
    else if (i < inputs || i >= inputs + outputs)
      unprovided_.push_back(i);
  }

  values = tie(call.arrays);
  add_stored_parameters();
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
    const std::string name = source_of(slots[i].name);
    if (name.empty() || (i >= inputs && i < inputs + outputs))
      continue;
    first_parameter = slots.size();
    int source = variable(name);
    if (source < 0 && !source_of(name).empty())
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

Vector Plan::begin(const Arrays& arrays, const double* before, double* row, int64_t step,
                   int64_t test, double share, int64_t direction) const {
  const auto between = [&](double from, double to) {
    return share == 1 ? to : from + share * (to - from);
  };
  for (const auto& [to, from] : feeds)
    row[to] = before[from];
  for (const int slot : unprovided_)
    std::fill_n(row + slots[slot].offset, slots[slot].size, 0);
  for (const Tie& tie : arrays.driven)
    for (int64_t c = 0; c < tie.size; ++c)
      row[tie.offset + c] = between(before[tie.offset + c], tie.value(c, step, test, direction));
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
