// Tangents and the adjoint of a history, as sweeps over the rows of its tape.
//
// Each row of a test becomes several points of one product: one for each direction, and one for
// each component under stress control. Those tell how the free strains must move to hold the
// stress.
#include <cmath>
#include <utility>

#include "errors.h"
#include "history/steps.h"

namespace neml2aot::core::history {
namespace {

using Numbers = std::vector<double>;
using Span = Eigen::Map<Eigen::VectorXd>;

/// A row of one test of a group.
struct Visit {
  int64_t member, test, row, first_point;
  Part mark;
  Control control;
};

[[noreturn]] void fail(const Visit& visit, const std::string& reason) {
  throw Exception(NEML2AOT_POINTS_FAILED, "test " + std::to_string(visit.test) +
                                              " has no derivative at step " +
                                              std::to_string(visit.mark.step) + ": " + reason);
}

/// Blocks of derivatives at the rows of a group's tests. They do not depend on the tangents, so a
/// test's next rows share one call.
class Blocks {
public:
  Blocks(const Plan& plan, int32_t mode, int32_t list, int64_t members)
      : plan_(plan), list_(plan.model.list(list)), members_(members), caller_(plan, mode),
        offsets_(list_.size(), -1) {
    caller_.results.resize(list_.size());
  }

  /// Returns the block's place among a row's numbers, or -1 if it was not compiled.
  int64_t want(int output, int wrt) {
    for (size_t i = 0; i < list_.size(); ++i)
      if (list_[i].output == output && list_[i].wrt == wrt)
        return offsets_[i] = std::exchange(width_, width_ + list_[i].size);
    return -1;
  }

  /// A trail's rows must be asked for in order, from row 1.
  const double* at(const Visit& visit, const Trail& trail) {
    const int64_t ahead = std::clamp<int64_t>((1 << 19) / (members_ * width_ + 1), 1, 32),
                  place = (visit.row - 1) % ahead;
    numbers_.resize(members_ * ahead * width_), unused_.resize(ahead * plan_.state_width);
    double* first = numbers_.data() + visit.member * ahead * width_;
    if (!place)
      compute(visit, trail, first, std::min<int64_t>(ahead, trail.marks.size() - visit.row));
    return first + place * width_;
  }

private:
  void compute(Visit visit, const Trail& trail, double* to, int64_t rows) {
    for (size_t i = 0; i < list_.size(); ++i)
      if (offsets_[i] >= 0)
        caller_.results[i] = {to + offsets_[i], list_[i].size, width_, 1};
    caller_.aim(&trail.rows[visit.row * plan_.width], plan_.width, unused_.data(),
                plan_.state_width);
    if (caller_.run(rows))
      return;
    for (int64_t i = 0; !caller_.status[i];)
      visit.mark = trail.marks[visit.row + ++i];
    fail(visit, caller_.reason);
  }

  const Plan& plan_;
  const std::vector<Variable>& list_;
  const int64_t members_;
  Caller caller_;
  std::vector<int64_t> offsets_;
  int64_t width_ = 0;
  Numbers numbers_, unused_;
};

/// What the two sweeps share. The derivatives of a test's present row are in `carried`.
class Sweep {
protected:
  Sweep(const Plan& plan, const Arrays& arrays, const Group& group, int directions, int32_t mode)
      : plan(plan), arrays(arrays), group(group), directions(directions), width(plan.state_width),
        strain(plan.strain < 0 ? 0 : plan.slots[plan.strain].offset),
        stress(plan.stress < 0 ? 0 : plan.slots[plan.stress].offset),
        most_points(group.count * (directions + 6)), caller(plan, mode),
        carried(group.count * directions * width),
        values(group.count > 1 ? most_points * plan.width : 0), unused(most_points * width),
        is_active(plan.slots.size()) {
    find_active();
  }

  /// Only the derivatives that can matter are asked for, so only those need be compiled.
  void find_active() {
    std::vector<bool> varies(plan.slots.size());
    for (const auto* ties : {&arrays.driven, &arrays.start, &arrays.parameters})
      for (const Tie& tie : *ties)
        if (tie.series.data || tie.slot == plan.strain)
          varies[tie.slot] = true;
    std::fill_n(varies.begin() + plan.inputs, plan.outputs, true);
    for (int i = 0; i < plan.first_parameter; ++i)
      for (int from = plan.slots[i].source; from >= 0; from = plan.slots[from].source)
        varies[i] = varies[i] || varies[from];
    is_active = varies;
    std::fill_n(is_active.begin() + plan.inputs, plan.outputs, false);
    for (const Slot& slot : plan.slots)
      if (slot.source >= plan.inputs && slot.source < plan.inputs + plan.outputs)
        is_active[slot.source] = true;
    for (const Tie& tie : arrays.results)
      is_active[tie.slot] = varies[tie.slot];
    if (plan.stress >= 0)
      is_active[plan.stress] = true;
  }

  /// Buffers over the active ones of some slots.
  void spread(neml2aot_buffer* buffers, int first, int count, const Numbers& rows, int64_t stride) {
    for (int i = 0; i < count; ++i)
      if (is_active[first + i])
        buffers[i] = over(plan.slots[first + i], rows.data(), stride);
  }

  static int64_t longest(const std::vector<Trail>& trails) {
    size_t most = 0;
    for (const Trail& trail : trails)
      most = std::max(most, trail.marks.size());
    return most;
  }

  /// Lays out the points for each test that has such a row.
  void gather(const std::vector<Trail>& trails, int64_t row) {
    visits.clear();
    points = 0;
    for (int64_t member = 0; member < group.count; ++member) {
      const Trail& trail = trails[member];
      if (row >= int64_t(trail.marks.size()))
        continue;
      const int64_t test = group.first + member;
      const Part mark = trail.marks[row];
      visits.push_back({member, test, row, points, mark, Control(plan.control(mark.step, test))});
      points += directions + visits.back().control.count;
    }
  }

  /// The model's product at every point, each with the values of its row.
  void multiply(const std::vector<Trail>& trails) {
    for (const Visit& visit : visits) {
      const double* from = &trails[visit.member].rows[visit.row * plan.width];
      if (group.count == 1)
        caller.aim(from, 0, unused.data(), width);
      else
        for (int i = 0; i < directions + visit.control.count; ++i)
          std::copy_n(from, plan.width, &values[(visit.first_point + i) * plan.width]);
    }
    if (group.count > 1)
      caller.aim(values.data(), plan.width, unused.data(), width);
    if (caller.run(points))
      return;
    const int64_t point = std::find_if(caller.status.begin(), caller.status.end(),
                                       [](int32_t code) { return code != 0; }) -
                          caller.status.begin();
    const auto holds = [&](const Visit& visit) { return visit.first_point <= point; };
    fail(*std::find_if(visits.rbegin(), visits.rend(), holds), caller.reason);
  }

  Matrix inverse(const Visit& visit, const Matrix& tangent) const {
    const Matrix result = visit.control.inverse(tangent);
    if (!std::isfinite(result.sum()))
      fail(visit, "the stress does not fix the strain there, as at a limit load");
    return result;
  }

  double* carried_by(int64_t member, int direction) {
    return &carried[(member * directions + direction) * width];
  }

  const Plan& plan;
  const Arrays& arrays;
  const Group& group;
  const int directions;
  const int64_t width, strain, stress, most_points;
  Caller caller;
  Numbers carried, values, unused;
  std::vector<bool> is_active;
  std::vector<Visit> visits;
  int64_t points = 0;
};

class Tangents : Sweep {
public:
  Tangents(const Plan& plan, const Arrays& arrays, const Group& group, int directions)
      : Sweep(plan, arrays, group, directions, NEML2AOT_JVP),
        by_input_(plan, NEML2AOT_JACOBIAN, NEML2AOT_INPUT_BLOCKS, group.count),
        by_parameter_(plan, NEML2AOT_PARAM_JACOBIAN, NEML2AOT_PARAMETER_BLOCKS, group.count),
        rows_(most_points * width), targets_(most_points),
        first_output_(plan.slots[plan.inputs].offset) {
    spread(caller.seeds.data(), 0, plan.inputs, rows_, width);
    spread(caller.results.data(), plan.inputs, plan.outputs, rows_, width);
    has_seeds_ = std::count(is_active.begin(), is_active.begin() + plan.inputs, true);
    for (int i = 0; i < plan.outputs; ++i)
      output_size_ += plan.slots[plan.inputs + i].size;
    find_terms();
    find_entries();
    for (int64_t member = 0; member < group.count; ++member)
      for (int d = 0; d < directions; ++d) {
        plan.start(arrays, carried_by(member, d), group.first + member, d);
        write(carried_by(member, d), 0, group.first + member, d);
      }
  }

  void sweep(const std::vector<Trail>& trails, Watch& watch) {
    for (int64_t row = 1, end = longest(trails); row < end; ++row) {
      watch.check();
      gather(trails, row);
      for (const Visit& visit : visits)
        seed(visit);
      if (has_seeds_ && entries_.empty())
        multiply(trails);
      for (const Visit& visit : visits) {
        if (!entries_.empty())
          apply_jacobian(visit, trails[visit.member]);
        if (!terms_.empty())
          add_terms(visit, trails[visit.member]);
        combine(visit);
      }
    }
  }

private:
  /// One column of a block of derivatives by a parameter, and its weight in a direction.
  struct Term {
    int direction;
    int64_t from, stride, to, size;
    double weight;
  };

  void find_terms() {
    terms_.resize(arrays.parameters.empty() ? 0 : group.count);
    for (const Tie& tie : arrays.parameters)
      for (int output = 0; output < plan.outputs; ++output) {
        const Slot& slot = plan.slots[plan.inputs + output];
        if (!is_active[plan.inputs + output])
          continue;
        const int64_t block = by_parameter_.want(output, tie.slot - plan.first_parameter);
        if (const std::string pair = slot.name + ":" + tie.series.name; block < 0)
          bad_argument("the derivative " + in_quotes(pair) + " was not compiled. Add -d " + pair);
        for (int64_t member = 0; member < group.count; ++member)
          for (int d = 0; d < directions; ++d)
            for (int64_t c = 0; c < tie.size; ++c)
              if (const double weight = tie.value(c, 0, group.first + member, d); weight != 0)
                terms_[member].push_back({d, block + c, tie.size, slot.offset, slot.size, weight});
      }
  }

  /// Each point of a product solves the step again, and a Jacobian solves it once. That is the
  /// cheaper up to about four columns a point. Otherwise there are no entries.
  void find_entries() {
    if (first_output_ > 4 * (directions + (plan.strain < 0 ? 0 : 5)))
      return;
    for (int o = 0; o < plan.outputs; ++o)
      for (int i = 0; is_active[plan.inputs + o] && i < plan.inputs; ++i) {
        const Slot &output = plan.slots[plan.inputs + o], &input = plan.slots[i];
        if (!is_active[i])
          continue;
        // The product will name a block that is missing.
        if (by_input_.want(o, i) < 0)
          return entries_.clear();
        for (int64_t r = 0; r < output.size; ++r)
          for (int64_t c = 0; c < input.size; ++c)
            entries_.push_back((input.offset + c) * output_size_ + output.offset - first_output_ +
                               r);
      }
    jacobian_.setZero(output_size_, first_output_);
  }

  void apply_jacobian(const Visit& visit, const Trail& trail) {
    const double* blocks = by_input_.at(visit, trail);
    for (const int64_t entry : entries_)
      jacobian_.data()[entry] = *blocks++;
    Eigen::Map<Eigen::MatrixXd> rows(row_of(visit, 0), width, directions + visit.control.count);
    auto outputs = rows.middleRows(first_output_, output_size_);
    outputs.leftCols(directions).noalias() +=
        jacobian_ * rows.topLeftCorner(first_output_, directions);
    for (int i = 0; i < visit.control.count; ++i)
      outputs.col(directions + i) = jacobian_.col(strain + visit.control.free[i]);
  }

  void add_terms(const Visit& visit, const Trail& trail) {
    const double* blocks = by_parameter_.at(visit, trail);
    for (const Term& term : terms_[visit.member]) {
      double* to = row_of(visit, term.direction) + term.to;
      for (int64_t c = 0; c < term.size; ++c)
        to[c] += term.weight * blocks[term.from + c * term.stride];
    }
  }

  double* row_of(const Visit& visit, int point) {
    return &rows_[(visit.first_point + point) * width];
  }

  void seed(const Visit& visit) {
    std::fill_n(row_of(visit, 0), (directions + visit.control.count) * width, 0);
    for (int d = 0; d < directions; ++d)
      targets_[visit.first_point + d] = plan.begin(arrays, carried_by(visit.member, d),
                                                   row_of(visit, d), visit.mark, visit.test, d);
    for (int i = 0; i < visit.control.count; ++i)
      row_of(visit, directions + i)[strain + visit.control.free[i]] = 1;
  }

  void combine(const Visit& visit) {
    const Control& control = visit.control;
    Matrix compliance = Matrix::Zero();
    for (int i = 0; i < control.count; ++i)
      compliance.col(control.free[i]) = six(row_of(visit, directions + i) + stress);
    if (control.count)
      compliance = inverse(visit, compliance);
    for (int d = 0; d < directions; ++d) {
      double* row = row_of(visit, d);
      if (control.count) {
        const Vector moved = compliance * (targets_[visit.first_point + d] - six(row + stress));
        six(row + strain) += moved;
        for (int i = 0; i < control.count; ++i)
          Span(row + first_output_, output_size_) +=
              moved[control.free[i]] *
              Span(row_of(visit, directions + i) + first_output_, output_size_);
      }
      std::copy_n(row, width, carried_by(visit.member, d));
      if (visit.mark.share == 1)
        write(row, visit.mark.step, visit.test, d);
    }
  }

  void write(const double* row, int64_t step, int64_t test, int direction) const {
    for (const Tie& tie : arrays.results) {
      double* to = tie.at(step, test, direction);
      for (int64_t c = 0; c < tie.size; ++c)
        to[c] = row[tie.offset + c];
    }
  }

  Blocks by_input_, by_parameter_;
  Numbers rows_;
  std::vector<Vector> targets_;
  std::vector<std::vector<Term>> terms_; // by member
  std::vector<int64_t> entries_;         // the place in `jacobian_` of each number of the blocks
  Eigen::MatrixXd jacobian_;
  int64_t first_output_, output_size_ = 0;
  bool has_seeds_;
};

class Adjoint : Sweep {
public:
  Adjoint(const Plan& plan, const Arrays& arrays, const Group& group, int directions)
      : Sweep(plan, arrays, group, directions, NEML2AOT_VJP), full_(plan.full_width),
        seeds_(most_points * width), gradients_(most_points * full_) {
    spread(caller.seeds.data(), plan.inputs, plan.outputs, seeds_, width);
    spread(caller.results.data(), 0, plan.inputs, gradients_, full_);
    spread(caller.results.data() + plan.inputs, plan.first_parameter, plan.parameters, gradients_,
           full_);
  }

  void sweep(const std::vector<Trail>& trails, Watch& watch) {
    for (int64_t row = longest(trails) - 1; row > 0; --row) {
      watch.check();
      gather(trails, row);
      for (const Visit& visit : visits)
        seed(visit);
      multiply(trails);
      for (const Visit& visit : visits)
        combine(visit);
    }
  }

  void finish() {
    for (int64_t member = 0; member < group.count; ++member)
      for (int d = 0; d < directions; ++d) {
        add_weights(carried_by(member, d), 0, group.first + member, d);
        for (const Tie& tie : arrays.start)
          add_to(tie, 0, group.first + member, d, 1, carried_by(member, d));
      }
  }

private:
  void add_weights(double* row, int64_t step, int64_t test, int direction) const {
    for (const Tie& tie : arrays.results) {
      const double* from = tie.at(step, test, direction);
      for (int64_t c = 0; c < tie.size; ++c)
        row[tie.offset + c] += from[c];
    }
  }

  static void add_to(const Tie& tie, int64_t step, int64_t test, int direction, double factor,
                     const double* row) {
    for (int64_t c = 0; tie.series.data && c < tie.size; ++c)
      tie.at(step, test, direction)[c] += factor * row[tie.offset + c];
  }

  void seed(const Visit& visit) {
    double* seeds = &seeds_[visit.first_point * width];
    for (int d = 0; d < directions; ++d, seeds += width) {
      if (visit.mark.share == 1)
        add_weights(carried_by(visit.member, d), visit.mark.step, visit.test, d);
      std::copy_n(carried_by(visit.member, d), width, seeds);
    }
    std::fill_n(seeds, visit.control.count * width, 0);
    for (int i = 0; i < visit.control.count; ++i, seeds += width)
      seeds[stress + visit.control.free[i]] = 1;
  }

  /// The transpose of the tangents' `combine`, and then that of `Plan::begin`.
  void combine(const Visit& visit) {
    const Control& control = visit.control;
    const int64_t step = visit.mark.step;
    const double share = visit.mark.share;
    double* gradients = &gradients_[visit.first_point * full_];
    double* of_stress = gradients + directions * full_;
    Matrix compliance = Matrix::Zero();
    for (int i = 0; i < control.count; ++i)
      compliance.col(control.free[i]) = six(of_stress + i * full_ + strain);
    if (control.count)
      compliance = inverse(visit, compliance);
    for (int d = 0; d < directions; ++d) {
      double *total = gradients + d * full_, *before = carried_by(visit.member, d);
      // The outputs' part comes along, and is not read again.
      Span(total, width) += Span(before, width);
      std::fill_n(before, width, 0);
      if (control.count) {
        const Vector target = compliance * six(total + strain);
        for (int i = 0; i < control.count; ++i)
          Span(total, full_) -= target[control.free[i]] * Span(of_stress + i * full_, full_);
        six(total + strain) -= control.mask.cwiseProduct(six(total + strain));
        six(before + stress) = (1 - share) * target;
        if (arrays.stress.series.data)
          six(arrays.stress.at(step, visit.test, d)) += share * target;
      }
      for (const auto& [to, from] : plan.feeds)
        before[from] += total[to];
      for (const Tie& tie : arrays.driven) {
        const auto [of_before, of_end] = visit.mark.weights(plan.slots[tie.slot].load);
        add_to(tie, step, visit.test, d, of_end, total);
        if (of_before != 0)
          Span(before + tie.offset, tie.size) += of_before * Span(total + tie.offset, tie.size);
      }
      for (const Tie& tie : arrays.parameters)
        add_to(tie, 0, visit.test, d, 1, total);
      // The model writes only what is active, and the rest must be zero for the next point here.
      std::fill_n(total, full_, 0);
    }
  }

  const int64_t full_;
  Numbers seeds_, gradients_;
};

void check_written(const Plan& plan, int32_t directions, const std::vector<Tie>& ties) {
  if (directions < 1)
    bad_argument("there must be at least one direction");
  for (const Tie& tie : ties)
    if (tie.series.data && ((plan.call.tests > 1 && !tie.series.test_stride) ||
                            (directions > 1 && !tie.series.direction_stride)))
      bad_argument(in_quotes(tie.series.name) + " is written to, but has a zero stride");
}

} // namespace
} // namespace neml2aot::core::history

using namespace neml2aot::core::history;

void neml2aot_tape::tangents(int32_t directions, const neml2aot_history_arrays& given) const {
  const Arrays arrays = plan.tie(given);
  check_written(plan, directions, arrays.results);
  each_group([&](size_t index, Watch& watch) {
    const Group& group = groups[index];
    Tangents tangents(plan, arrays, group, directions);
    Trails scratch;
    for (size_t stretch = 0; stretch < stretches(group); ++stretch)
      tangents.sweep(trails(group, stretch, watch, scratch), watch);
  });
}

void neml2aot_tape::adjoint(int32_t directions, const neml2aot_history_arrays& given) const {
  const Arrays arrays = plan.tie(given);
  for (const auto& ties : {arrays.driven, arrays.start, arrays.parameters, {arrays.stress}})
    check_written(plan, directions, ties);
  each_group([&](size_t index, Watch& watch) {
    const Group& group = groups[index];
    Adjoint adjoint(plan, arrays, group, directions);
    Trails scratch;
    for (size_t stretch = stretches(group); stretch--;)
      adjoint.sweep(trails(group, stretch, watch, scratch), watch);
    adjoint.finish();
  });
}
