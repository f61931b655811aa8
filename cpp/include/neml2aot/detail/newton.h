// Newton's method and substepping, written once for every engine.
//
// A value V holds one number for each of several points: a SIMD pack, one scalar on a GPU, or an
// array for compiled graphs. Include the header that defines its operations first. Every decision
// is made by point, so a result does not depend on its neighbours.
#pragma once

#include <cmath>

#include "neml2aot/detail/job.h"

namespace neml2aot::detail {

/// docs/models.md gives the rules, and models/newton.py follows them too. A system offers, for the
/// points of a mask:
///   residual             the squared norm of r(u)
///   reference            what that was before the guess was improved, or 0
///   switch_branches      changes each complementarity whose other side is negative; says where
///   step                 solves for the full step du
///   is_small(tolerance)  whether each unknown's step is within that share of it
///   advance, finish      u += du, or root = u + du
/// and, for a point in trouble:
///   bound                the sum of the bounds on the round-off of r; it also notes u and r
///   cap(ceiling)         from now on, no bound that is not zero here counts above that
///   denoise              sets to zero each r within its bound; gives the sum of those left
///   merit                the squared norm of r, with each residual over its bound
///   alignment            the product of r with the r noted, weighted likewise
///   snap                 makes a step that takes an unknown next to zero end there
///   move(alpha)          u = (the u noted) + alpha du
///   exchange, stay       swaps u with root, which starts as the guess; or root = u
template <class System, class V = typename System::Value, class Mask = typename System::Mask>
struct Newton {
  /// The full steps after which a point is late, and the lengths that it then tries.
  static constexpr int patience = 6, trials = 9;

  /// A merit counts in bounds on round-off, squared. A change of less than this says nothing.
  static constexpr double quiet_merit = 1e4;

  /// The round-off of float32 is above this, and that of float64 below.
  static constexpr double coarse = 1e-10;

  System& system;
  const SolverOptions& o;
  Mask active, late = except(active, active), doubled = late;
  // The squared norm of r, and what it was a step ago.
  V r2 = system.residual(active), before = r2;
  // A late point keeps a full step that leaves r2 below this, whatever the merit says.
  V allowed = all(0);

  NEML2AOT_INLINE V all(double x) const { return system.constant(x); }
  NEML2AOT_INLINE static V larger(const V& a, const V& b) { return select(less(a, b), b, a); }
  NEML2AOT_INLINE static double larger_number(double a, double b) { return a < b ? b : a; }
  NEML2AOT_INLINE double tolerance() const { return larger_number(1e-3 * o.step_tol, o.roundoff); }

  /// Returns each point's reason for failing, or 0.
  NEML2AOT_INLINE V run(History* history) {
    const V reason = iterate(history);
    const Mask helped = both(either(late, doubled), equal(reason, all(0)));
    if (!any(helped))
      return reason;
    if (o.roundoff > coarse)
      polish(helped);
    return select(false_roots(helped), all(NEML2AOT_FALSE_ROOT), reason);
  }

  NEML2AOT_INLINE V iterate(History* history) {
    switch_branches();
    before = r2;
    // A float32 residual cannot fall as far as a file asks. The test of the step makes up for it.
    const double share = larger_number(o.rtol, 128 * o.roundoff);
    const V goal =
        larger(all(share * share) * larger(r2, system.reference()), all(o.atol * o.atol));
    const int overdue = o.max_iterations / 2 < patience ? o.max_iterations / 2 : patience;
    V reason = all(0);
    Mask stuck = late;
    for (int iteration = 0;; ++iteration) {
      const Mask troubled = iteration >= overdue ? active : either(stuck, not_finite());
      const Mask entering = except(troubled, late);
      if (any(entering))
        take_care(entering, stuck);
      record(history, iteration);
      const Mask broken = not_finite();
      reason = select(broken, all(NEML2AOT_RESIDUAL_NOT_FINITE), reason);
      active = except(active, broken);

      // At the first iterate nothing is known of progress.
      const Mask stalls = iteration ? less_equal(all(0.25) * before, r2) : except(late, late);
      const Mask small = stops(goal, stalls);
      if (!any(active))
        return reason;
      if (iteration >= o.max_iterations)
        return select(active, all(NEML2AOT_TOO_MANY_ITERATIONS), reason);
      // One large residual can put the goal above others that are diverging, which is no noise.
      const Mask is_level = both(less_equal(r2, goal), less_equal(r2, all(100) * before));
      stuck = both(both(active, stalls), either(small, is_level));
      before = r2;
      move(o.max_trials > 1 ? active : both(active, late));
      switch_branches();
    }
  }

  /// The stopping rule. It takes the points that have their root out of `active`, and returns
  /// where the step is small, among those that are under the goal or stall.
  NEML2AOT_INLINE Mask stops(const V& goal, const Mask& stalls) {
    const bool some_are_late = any(both(active, late));
    V left = r2;
    if (some_are_late || o.max_trials > 1)
      system.bound(active);
    if (some_are_late) {
      const Mask quiet = both(active, late);
      const V sum = system.denoise(quiet);
      left = select(quiet, sum * sum, left);
      const Mask exact = both(quiet, equal(sum, all(0)));
      system.stay(exact);
      active = except(active, exact);
    }
    system.step(active);
    const Mask is_low = both(active, less_equal(left, goal));
    Mask small = either(is_low, both(active, stalls));
    if (any(small))
      small = both(small, system.is_small(tolerance()));
    // Round-off from the others would keep an unknown from a root of zero for ever.
    if (some_are_late)
      system.snap(tolerance(), both(active, late));
    const Mask done = both(is_low, small);
    if (any(done)) {
      system.finish(done);
      active = except(active, done);
    }
    return small;
  }

  /// High on a steep law the Jacobian is singular to round-off, and a step can throw the unknowns
  /// so far that all later ones look small. At a root the residual is close to linear far beyond
  /// the last step, on one side at least. At a false one it explodes on both.
  NEML2AOT_INLINE Mask false_roots(const Mask& helped) {
    const Mask points = both(helped, less(all(0), r2));
    const double reach = 2 + 1 / std::sqrt(tolerance());
    const V noise = system.bound(points);
    const V limit = all(reach * reach * reach * reach) * r2 + noise * noise;
    // This step is from the residual as it is, with its noise.
    system.residual(points);
    system.step(points);
    Mask explodes = points;
    for (int side = 1; side >= -1 && any(explodes); side -= 2) {
      move_to(all(side * reach), explodes);
      explodes = except(explodes, less(r2, limit));
    }
    // The tangents need what these two computed at the root.
    move_to(all(0), points);
    system.step(points);
    return explodes;
  }

  /// A bound on round-off is a worst case, and in float32 it can hide an error in the second digit.
  /// So steps from the residual as it is go on, as long as each halves it.
  NEML2AOT_INLINE void polish(const Mask& helped) {
    Mask points = helped;
    for (int count = 0; count < patience && any(points); ++count) {
      system.bound(points);
      system.residual(points);
      system.step(points);
      const V start = system.merit();
      move_to(all(1), points);
      const Mask better = both(points, less(system.merit(), all(0.25) * start));
      move_to(select(better, all(1), all(0)), points);
      system.stay(better);
      points = better;
    }
    system.step(helped);
  }

  /// A point that was getting nowhere starts again. Noise may take only half the digits of the
  /// terms at the guess, or any residual would pass once the unknowns had run away.
  NEML2AOT_INLINE void take_care(const Mask& points, const Mask& stuck) {
    const Mask goes_on = o.max_trials > 1 ? points : both(points, either(stuck, less(r2, before)));
    // Full steps that were working may go on, through valleys in which a search would crawl.
    if (o.max_trials <= 1)
      allowed = select(both(points, less(r2, before)), r2, allowed);
    system.exchange(points);
    system.residual(points);
    system.cap(all(1 / std::sqrt(o.roundoff)) * system.bound(points), points);
    system.exchange(goes_on);
    r2 = select(points, system.residual(points), r2);
    late = either(late, points);
    switch_branches();
  }

  /// Takes the full step. The points that search halve it until the merit falls or, if that falls
  /// slowly, as it does down a steep power, double it while that helps and falls short of the
  /// root.
  NEML2AOT_INLINE void move(const Mask& searching) {
    const V start = any(searching) ? V(system.merit()) : r2;
    system.advance(active);
    r2 = select(active, system.residual(active), r2);
    if (!any(searching))
      return;
    V alpha = all(1), best = system.merit();
    allowed = all(0.25) * allowed;
    const Mask falls = is_enough(best, alpha, start);
    Mask shorten = except(searching, either(falls, less(r2, allowed)));
    Mask lengthen = both(both(searching, falls), less(all(0.04) * start + all(quiet_merit), best));
    for (int trial = 1; trial < (o.max_trials > 1 ? o.max_trials : trials); ++trial) {
      const Mask trying = either(shorten, lengthen);
      if (!any(trying))
        break;
      const V tried = select(shorten, alpha * all(1 / o.cutback), alpha + alpha);
      move_to(tried, trying);
      const V merit = system.merit();
      const Mask helps = both(less(merit, best), less(all(0), system.alignment()));
      const Mask overshot = except(lengthen, helps);
      if (any(overshot)) {
        move_to(alpha, overshot);
        lengthen = except(lengthen, overshot);
      }
      alpha = select(either(shorten, lengthen), tried, alpha);
      best = merit;
      shorten = except(shorten, is_enough(merit, alpha, start));
    }
    doubled = either(doubled, less(all(1), alpha));
  }

  NEML2AOT_INLINE Mask is_enough(const V& merit, const V& alpha, const V& start) const {
    return less_equal(merit, start - all(o.decrease) * alpha * start + all(quiet_merit));
  }

  NEML2AOT_INLINE void move_to(const V& alpha, const Mask& points) {
    system.move(alpha, points);
    r2 = select(points, system.residual(points), r2);
  }

  NEML2AOT_INLINE void switch_branches() {
    const Mask switched = system.switch_branches(active);
    if (any(switched))
      r2 = select(switched, system.residual(switched), r2);
  }

  NEML2AOT_INLINE Mask not_finite() const { return except(active, is_finite(r2)); }

  NEML2AOT_INLINE void record(History* history, int iteration) const {
    if (history && iteration < History::capacity && lane(select(active, all(1), all(0)), 0) != 0) {
      history->squares[iteration] = lane(r2, 0);
      history->count = iteration + 1;
    }
  }
};

/// Solves over the step [0, 1], halving a point's span where it fails, at most `level` times.
/// Beyond the above, a system offers:
///   stage(start, end)   sets the span of the next solve
///   accept(mask)        carries the solution, and its tangents, to the next span
///   restart(mask)       guesses the carried solution
template <class System, class V = typename System::Value, class Mask>
NEML2AOT_INLINE V substep(System& system, const SolverOptions& o, int level, Mask active,
                          History* history) {
  const auto all = [&](double x) -> V { return system.constant(x); };
  const V zero = all(0), one = all(1), shortest = all(1.0 / double(int64_t(1) << level));
  V start = zero, span = one, result = zero;
  while (any(active)) {
    system.stage(start, start + span);
    const V reason = Newton<System>{system, o, active}.run(history);
    const Mask solved = both(active, equal(reason, zero)), failed = except(active, solved);
    if (any(solved))
      system.accept(solved);
    start = select(solved, start + span, start);
    span = select(failed, span * all(0.5), span);
    const Mask given_up = both(failed, less(span, shortest));
    result = select(given_up, reason, result);
    active = both(except(active, given_up), less(start, one));
    // A finished half finishes its parent too if it was the second.
    for (Mask grow = both(solved, active); any(grow);) {
      const V parents = start / (span + span);
      grow = both(grow, equal(floor(parents), parents));
      span = select(grow, span + span, span);
    }
    system.restart(active);
  }
  return result;
}

} // namespace neml2aot::detail
