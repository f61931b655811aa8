// The layout of a history. A test at one step is a row of numbers: the model's inputs, its outputs,
// the lags that it only passes on, and the parameters if they differ between tests.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <deque>

#include "model.h"
#include "neml2aot/history.h"
#include "neml2aot/neml2aot.hpp"

namespace neml2aot::core::history {

using Vector = Eigen::Matrix<double, 6, 1>;
using Matrix = Eigen::Matrix<double, 6, 6>;
using Buffers = std::vector<neml2aot_buffer>;

/// The components that are under stress control.
struct Control {
  uint8_t bits = 0;
  int count = 0, free[6] = {};
  Vector mask = Vector::Zero();

  explicit Control(uint8_t given = 0) : bits(given) {
    for (int c = 0; c < 6; ++c)
      if (bits >> c & 1)
        free[count++] = c, mask[c] = 1;
  }

  /// The inverse of a tangent's free part, among zeros.
  Matrix inverse(const Matrix& tangent) const;
};

/// How a load moves within a step.
enum class Load { value, rate, increment, unknown };

/// Some of a step: its `share` of what was left of the step, and its `length` beside the whole.
struct Part {
  int64_t step;
  double share = 1, length = 1;

  /// A load at its end is so much of that before it, and so much of that at the end of the step.
  std::pair<double, double> weights(Load load) const {
    if (load == Load::value)
      return {1 - share, share};
    return {0, load == Load::increment ? length : 1};
  }
};

/// A variable's place in a row.
struct Slot {
  std::string name;
  int64_t offset, size;
  int source = -1; // the slot of the step before that it takes its value from
  Load load = Load::unknown;
};

/// One of the caller's arrays, tied to a slot. With no data it stands for zeros.
struct Tie {
  int slot = -1;
  int64_t offset = 0, size = 0;
  neml2aot_series series{};

  double* at(int64_t step, int64_t test, int64_t direction = 0) const {
    return series.data + step * series.step_stride + test * series.test_stride +
           direction * series.direction_stride;
  }
  double value(int64_t c, int64_t step, int64_t test, int64_t direction = 0) const {
    return series.data ? at(step, test, direction)[c] : 0;
  }
};

/// Values or derivatives. `driven` has each input that the history prescribes, `stress` the targets
/// of mixed control, and `start` what makes up step 0.
struct Arrays {
  std::vector<Tie> driven, start, parameters, results;
  Tie stress;
};

/// A checked call.
class Plan {
public:
  Plan(const neml2aot_model& model, const neml2aot_history& call);

  Arrays tie(const neml2aot_history_arrays& given) const;
  std::vector<Tie> tie_results(const neml2aot_series_list& given) const;

  uint8_t control(int64_t step, int64_t test) const {
    return call.control
               ? call.control[step * call.control_step_stride + test * call.control_test_stride] &
                     63
               : 0;
  }

  int64_t parts(int64_t step, int64_t test) const {
    return call.parts ? call.parts[step * call.parts_step_stride + test * call.parts_test_stride]
                      : 1;
  }

  /// Sets the inputs of `row` to those at the end of a part that starts from the row `before`, and
  /// gives the stress there. Both are linear, so this serves for tangents too.
  Vector begin(const Arrays& arrays, const double* before, double* row, Part part, int64_t test,
               int64_t direction = 0) const;
  /// Sets the variables of step 0.
  void start(const Arrays& arrays, double* row, int64_t test, int64_t direction = 0) const;

  const neml2aot_model& model;
  neml2aot_history call;
  std::vector<int64_t> lengths;
  /// The inputs, the outputs, the lags that are passed on, then the parameters.
  std::vector<Slot> slots;
  int inputs, outputs, first_parameter, parameters;
  int strain = -1, stress = -1;
  int64_t state_width = 0, full_width = 0, width = 0;
  /// For each number that is fed back, its place and that of its source.
  std::vector<std::pair<int64_t, int64_t>> feeds;
  Arrays values;
  /// Why no step can be divided, if so.
  std::string indivisible;

private:
  void add_slot(const std::string& name, int64_t size);
  void add_lags();
  void add_stored_parameters();
  void add_stored_start();
  void check_steps() const;
  int find(const std::string& name, int begin, int end) const;
  int variable(const std::string& name) const;
  Tie tie_to(int slot, const neml2aot_series& series) const;

  std::vector<int> driven_, guesses_;
  std::vector<std::string> initial_names_;
  std::deque<std::vector<double>> stored_start_;
};

/// Calls the model on rows.
class Caller {
public:
  Caller(const Plan& plan, int32_t mode);

  /// Takes the inputs from rows that are `stride` apart, and puts the outputs in others.
  void aim(const double* from, int64_t from_stride, double* to, int64_t to_stride);
  /// Returns whether all points got through. If not, `status` tells which, and `reason` why.
  bool run(int64_t points);

  Buffers seeds, results;
  std::vector<int32_t> status;
  std::string reason;

private:
  const Plan& plan_;
  int32_t mode_;
  Buffers inputs_, parameters_, outputs_;
};

/// A buffer over one slot of some rows.
inline neml2aot_buffer over(const Slot& slot, const double* rows, int64_t stride) {
  return {const_cast<double*>(rows) + slot.offset, slot.size, stride, 1};
}

inline Eigen::Map<Vector> six(double* numbers) { return Eigen::Map<Vector>(numbers); }
inline Eigen::Map<const Vector> six(const double* numbers) {
  return Eigen::Map<const Vector>(numbers);
}

} // namespace neml2aot::core::history
