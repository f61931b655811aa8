// The time loop of a history, and the tape that it leaves for the derivatives.
#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "history/balance.h"

namespace neml2aot::core::history {

/// All that a test's later steps depend on, so that a copy goes on with the same bits.
struct Test {
  int64_t index, step = 0, parts_done = 0;
  std::vector<double> row;
  Secant secant;
  std::string failure;
};

/// The rows of one test over some steps: that from which they start, then one for each step, or for
/// each part of a step that was divided.
struct Trail {
  std::vector<double> rows;
  std::vector<Part> marks;
};

/// Lets the caller end a call, on all its threads.
class Watch {
public:
  explicit Watch(const neml2aot_history& call) : call_(call) {}
  void check();

private:
  const neml2aot_history& call_;
  const std::thread::id caller_ = std::this_thread::get_id();
  std::atomic<bool> ended_{false};
  double asked_ = 0;
};

/// Takes each test on to the step `until`, or to its end or its failure. Each goes at its own pace,
/// so that every call of the model is full. `trails` may be null.
void advance(const Plan& plan, Watch& watch, std::vector<Test>& tests, int64_t until,
             bool writes_results, std::vector<Trail>* trails);

/// Tests that are taken through the model together, by one thread.
struct Group {
  int64_t first, count;
  /// A history that fits the memory keeps its rows. A longer one keeps the tests as they were at
  /// the start of each stretch, and takes the steps again when it needs them.
  std::vector<Trail> trails;
  std::vector<std::vector<Test>> checkpoints;
};

} // namespace neml2aot::core::history

struct neml2aot_tape {
  using Group = neml2aot::core::history::Group;
  using Trails = std::vector<neml2aot::core::history::Trail>;
  using Watch = neml2aot::core::history::Watch;

  /// Runs the history.
  neml2aot_tape(const neml2aot_model& model, const neml2aot_history& call, bool records);

  void each_group(const std::function<void(size_t group, Watch&)>& work) const;
  size_t stretches(const Group& group) const {
    return std::max<size_t>(1, group.checkpoints.size());
  }
  /// The rows of a stretch: those that were kept, or else new ones in `scratch`.
  const Trails& trails(const Group& group, size_t stretch, Watch& watch, Trails& scratch) const;

  void tangents(int32_t directions, const neml2aot_history_arrays& arrays) const;
  void adjoint(int32_t directions, const neml2aot_history_arrays& arrays) const;

  const neml2aot::core::history::Plan plan;
  int64_t stretch_steps;
  std::vector<Group> groups;
};
