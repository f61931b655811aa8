#include "history/steps.h"

#include <cmath>
#include <ctime>
#include <map>
#include <mutex>

#include "errors.h"
#include "threads.h"

namespace neml2aot::core::history {
namespace {

// A tape keeps its rows up to this many numbers, which is 128 MB.
constexpr int64_t most_numbers_kept = 1 << 24;

void write(const std::vector<Tie>& ties, const double* row, int64_t step, int64_t test) {
  for (const Tie& tie : ties) {
    double* to = tie.at(step, test);
    for (int64_t c = 0; c < tie.size; ++c)
      to[c] = row[tie.offset + c];
  }
}

class Stepper {
public:
  Stepper(const Plan& plan, std::vector<Test>& tests, int64_t until, bool writes_results,
          std::vector<Trail>* trails)
      : plan_(plan), tests_(tests), until_(until), writes_results_(writes_results), trails_(trails),
        strain_(plan.strain < 0 ? 0 : plan.slots[plan.strain].offset),
        stress_(plan.stress < 0 ? 0 : plan.slots[plan.stress].offset),
        forward_(plan, NEML2AOT_FORWARD), balancer_(plan), rows_(tests.size() * plan.width) {}

  void run(Watch& watch) {
    const int64_t width = plan_.width;
    std::vector<Test*> busy;
    for (Test& test : tests_) {
      double* row = rows_.data() + busy.size() * width;
      std::copy(test.row.begin(), test.row.end(), row);
      start_trail(test);
      if (propose(test, row))
        busy.push_back(&test);
    }
    forward_.aim(rows_.data(), width, rows_.data(), width);
    while (!busy.empty()) {
      watch.check();
      const bool all_solved = forward_.run(busy.size());
      // From the end, so that the row that fills a gap has had its turn.
      for (size_t i = busy.size(); i--;) {
        double* row = rows_.data() + i * width;
        if (!respond(*busy[i], row, all_solved || !forward_.status[i])) {
          busy[i] = busy.back();
          busy.pop_back();
          if (i < busy.size())
            std::copy_n(rows_.data() + busy.size() * width, width, row);
        }
      }
    }
  }

private:
  int64_t end_of(const Test& test) const { return std::min(until_, plan_.lengths[test.index] - 1); }

  Part next_part(const Test& test) const {
    const int64_t parts = plan_.parts(test.step + 1, test.index);
    return {test.step + 1, 1.0 / double(parts - test.parts_done), 1.0 / double(parts)};
  }

  /// Puts the test's next evaluation in `row`. Returns false if it needs no more.
  bool propose(Test& test, double* row) {
    while (test.step < end_of(test) && test.failure.empty()) {
      const int64_t step = test.step + 1;
      const Vector target =
          plan_.begin(plan_.values, test.row.data(), row, next_part(test), test.index);
      if (plan_.strain < 0)
        return true;
      const uint8_t control = plan_.control(step, test.index);
      if (test.secant.guess(control, six(&test.row[strain_]), target, row + strain_) || !control)
        return true;
      take_care(test, row);
    }
    return false;
  }

  bool respond(Test& test, double* row, bool solved) {
    auto verdict = solved ? Secant::balanced : Secant::lost;
    if (solved && plan_.control(test.step + 1, test.index))
      verdict = test.secant.judge(six(row + stress_), row + strain_);
    if (verdict == Secant::again)
      return true;
    verdict == Secant::balanced ? accept(test, row, next_part(test), true) : take_care(test, row);
    return propose(test, row);
  }

  /// Takes one part alone, and halves each piece of it that fails.
  void take_care(Test& test, double* row) {
    const int64_t step = test.step + 1, parts = plan_.parts(step, test.index);
    const int64_t whole = plan_.indivisible.empty() ? int64_t(1) << plan_.call.max_cuts : 1;
    const Control control(plan_.control(step, test.index));
    for (int64_t done = 0, length = whole; done < whole;) {
      const int64_t left = (parts - test.parts_done) * whole - done;
      const Part part{step, double(length) / double(left), double(length) / double(parts * whole)};
      const Vector target = plan_.begin(plan_.values, test.row.data(), row, part, test.index);
      if (control.count)
        six(row + strain_) += control.mask.cwiseProduct(six(&test.row[strain_]));
      if (balancer_.solve(row, control, target, test.secant)) {
        done += length;
        accept(test, row, part, done == whole);
        length = done & -done; // the largest power of two that divides it
      } else if (length /= 2; !length) {
        test.failure = balancer_.reason;
        if (plan_.call.max_cuts && !plan_.indivisible.empty())
          test.failure += " The step was not cut, since " + plan_.indivisible + ".";
        std::copy_n(row, plan_.width, test.row.begin());
        return;
      }
      if (length < whole)
        test.secant.forget_path();
    }
  }

  void accept(Test& test, const double* row, Part part, bool ends_part) {
    if (plan_.strain >= 0)
      test.secant.accept(six(row + strain_) - six(&test.row[strain_]));
    std::copy_n(row, plan_.state_width, test.row.begin());
    record(test, part);
    test.parts_done += ends_part;
    if (part.share < 1)
      return;
    ++test.step;
    test.parts_done = 0;
    if (!writes_results_)
      return;
    write(plan_.values.results, row, test.step, test.index);
    if (plan_.call.reached)
      plan_.call.reached[test.index] = test.step + 1;
  }

  void start_trail(const Test& test) {
    if (!trails_)
      return;
    Trail& trail = (*trails_)[&test - tests_.data()];
    const int64_t count = std::max<int64_t>(0, end_of(test) - test.step) + 1;
    trail.rows.clear(), trail.marks.clear();
    trail.rows.reserve(count * plan_.width), trail.marks.reserve(count);
    record(test, {test.step});
  }

  void record(const Test& test, Part mark) {
    if (!trails_)
      return;
    Trail& trail = (*trails_)[&test - tests_.data()];
    trail.rows.insert(trail.rows.end(), test.row.begin(), test.row.end());
    trail.marks.push_back(mark);
  }

  const Plan& plan_;
  std::vector<Test>& tests_;
  const int64_t until_;
  const bool writes_results_;
  std::vector<Trail>* trails_;
  const int64_t strain_, stress_;
  Caller forward_;
  Balancer balancer_;
  std::vector<double> rows_;
};

Test at_start(const Plan& plan, int64_t index) {
  Test test{index, 0, 0, std::vector<double>(plan.width), {}, {}};
  plan.start(plan.values, test.row.data(), index);
  if (plan.width > plan.state_width)
    for (const Tie& tie : plan.values.parameters)
      std::copy_n(tie.at(0, index), tie.size, &test.row[tie.offset]);
  write(plan.values.results, test.row.data(), 0, index);
  if (plan.call.reached)
    plan.call.reached[index] = 1;
  return test;
}

/// As many as fill a kernel's packs and stay in the cache. Graphs want all that they can get.
int64_t group_size(const Plan& plan) {
  const int64_t threads = std::max(1, plan.call.threads);
  if (!plan.model.engine->grain())
    return std::max<int64_t>(1, most_numbers_kept / 16 / (plan.full_width + 1));
  return std::clamp<int64_t>((plan.call.tests + threads - 1) / threads, 1,
                             plan.state_width > 1000 ? 8 : 64);
}

void check_written(const Plan& plan, const std::vector<Tie>& ties, bool by_step) {
  for (const Tie& tie : ties)
    if ((plan.call.tests > 1 && !tie.series.test_stride) ||
        (by_step && plan.call.steps > 1 && !tie.series.step_stride))
      bad_argument(in_quotes(tie.series.name) + " is written to, but has a zero stride");
}

} // namespace

void Watch::check() {
  if (!call_.interrupted)
    return;
  if (std::this_thread::get_id() == caller_) {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    const double now = double(time.tv_sec) + 1e-9 * double(time.tv_nsec);
    if (now > asked_ + 0.1)
      asked_ = now, ended_ = call_.interrupted(call_.context);
  }
  if (ended_)
    throw Exception(NEML2AOT_FAILURE, "the history was interrupted");
}

void advance(const Plan& plan, Watch& watch, std::vector<Test>& tests, int64_t until,
             bool writes_results, std::vector<Trail>* trails) {
  if (trails)
    trails->resize(tests.size());
  Stepper(plan, tests, until, writes_results, trails).run(watch);
}

} // namespace neml2aot::core::history

using namespace neml2aot;
using namespace neml2aot::core::history;

neml2aot_tape::neml2aot_tape(const neml2aot_model& model, const neml2aot_history& call,
                             bool records)
    : plan(model, call), stretch_steps(call.steps) {
  const std::vector<Tie> last = plan.tie_results(call.last);
  check_written(plan, plan.values.results, true);
  check_written(plan, last, false);
  int64_t rows = 0;
  for (int64_t test = 0; test < call.tests; ++test)
    for (int64_t step = 0; step < plan.lengths[test]; ++step)
      rows += step ? plan.parts(step, test) : 1;
  const bool keeps_rows = records && rows * plan.width <= most_numbers_kept;
  // A checkpoint takes about four rows. At this spacing they take as much as one stretch's rows.
  if (records && !keeps_rows)
    stretch_steps = 2 * int64_t(std::sqrt(call.steps));
  for (int64_t first = 0, size = group_size(plan); first < call.tests; first += size)
    groups.push_back({first, std::min(size, call.tests - first), {}, {}});

  std::mutex mutex;
  std::map<int64_t, std::string> failures;
  each_group([&](size_t index, Watch& watch) {
    Group& group = groups[index];
    std::vector<Test> tests;
    for (int64_t i = 0; i < group.count; ++i)
      tests.push_back(at_start(plan, group.first + i));
    for (int64_t step = 0; step < std::max<int64_t>(1, call.steps - 1); step += stretch_steps) {
      if (records && !keeps_rows)
        group.checkpoints.push_back(tests);
      advance(plan, watch, tests, step + stretch_steps, true, keeps_rows ? &group.trails : nullptr);
    }
    for (const Test& test : tests) {
      write(last, test.row.data(), 0, test.index);
      const int64_t length = plan.lengths[test.index];
      for (int64_t step = test.step + 1; step < length; ++step)
        for (const Tie& tie : plan.values.results)
          std::fill_n(tie.at(step, test.index), tie.size, NAN);
      if (const std::lock_guard lock(mutex); !test.failure.empty())
        failures[test.index] = "step " + std::to_string(test.step + 1) + " of " +
                               std::to_string(length - 1) + ": " + test.failure;
    }
  });
  if (failures.empty())
    return;
  const auto& [first, reason] = *failures.begin();
  const std::string which = std::to_string(failures.size()) + " of " + std::to_string(call.tests) +
                            " tests failed. The first is test " + std::to_string(first) + ", at ";
  throw Exception(NEML2AOT_POINTS_FAILED, call.tests > 1 ? which + reason : reason);
}

void neml2aot_tape::each_group(const std::function<void(size_t, Watch&)>& work) const {
  Watch watch(plan.call);
  std::atomic<size_t> next{0};
  const auto share = [&] {
    for (size_t i; (i = next++) < groups.size();)
      work(i, watch);
  };
  const size_t threads = std::min<size_t>(std::max(1, plan.call.threads), groups.size());
  threads > 1 && plan.model.engine->grain() ? core::run_together(threads - 1, share) : share();
}

const neml2aot_tape::Trails& neml2aot_tape::trails(const Group& group, size_t stretch, Watch& watch,
                                                   Trails& scratch) const {
  if (group.checkpoints.empty())
    return group.trails;
  std::vector<Test> tests = group.checkpoints[stretch];
  advance(plan, watch, tests, (stretch + 1) * stretch_steps, false, &scratch);
  return scratch;
}
