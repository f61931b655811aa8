// The Newton system of a generated kernel. The generated struct `S` has the code of each role, and
// says which cells of the workspace take a role's arguments and hold its answer.
#pragma once

#include <cfloat>

#include "neml2aot/detail/newton.h"
#include "neml2aot/kernel/dense.h"
#include "neml2aot/kernel/powers.h"

namespace neml2aot::detail {

NEML2AOT_INLINE Mask nonzero(const V& flag) { return invert(equal(flag, splat(0))); }

/// The state of one pack of points on its way through the segments.
struct Pack {
  V *w, *first_direction;
  int directions, record;
  const Job* job;
  V status;

  NEML2AOT_INLINE Mask healthy() const { return equal(status, splat(0)); }
  NEML2AOT_INLINE void fail(const Mask& mask, const V& code) {
    status = select(both(mask, healthy()), code, status);
  }
  /// Chooses a way for the pack. The points of the other kind get a status of -1 if they are
  /// quick, or -2. A quick pack costs so little that it is worth taking for a few of them.
  NEML2AOT_INLINE bool is_quick(const Mask& holds) {
    const Mask quick = both(healthy(), holds), slow = except(healthy(), holds);
    if (!any(slow) || !any(quick))
      return !any(slow);
    int count = 0;
    for (int i = 0; i < lanes; ++i)
      count += lane(quick, i) != 0;
    const bool chosen = 4 * count >= lanes;
    fail(chosen ? slow : quick, splat(chosen ? -2 : -1));
    return chosen;
  }
  template <class Body>
  NEML2AOT_INLINE void each_direction(Body body) {
    for (int k = 0; k < directions; ++k)
      body(first_direction + k * record);
  }
};

/// In place of `if constexpr`, since the hosts' sources include this and are C++14.
template <bool>
struct Flag {};

template <class S>
struct System {
  using Value = V;
  using Mask = detail::Mask;
  Pack& pack;

  NEML2AOT_INLINE V constant(double x) const { return splat(x); }
  NEML2AOT_INLINE V answer() const { return pack.w[S::answer]; }
  NEML2AOT_INLINE Pack& at(const Mask& mask) const {
    pack.w[S::mask] = select(mask, splat(1), splat(0));
    return pack;
  }

  NEML2AOT_INLINE V reference() const { return pack.w[S::reference]; }
  NEML2AOT_INLINE V residual(const Mask&) {
    S::on_residual(pack);
    return answer();
  }
  NEML2AOT_INLINE Mask switch_branches(const Mask& mask) {
    return switch_branches(mask, Flag<S::switches>());
  }
  NEML2AOT_INLINE Mask switch_branches(const Mask&, Flag<false>) { return nonzero(splat(0)); }
  NEML2AOT_INLINE Mask switch_branches(const Mask& mask, Flag<true>) {
    S::on_switch(at(mask));
    return nonzero(answer());
  }
  NEML2AOT_INLINE void step(const Mask& mask) { S::on_step(at(mask)); }
  NEML2AOT_INLINE Mask is_small(double tolerance) {
    pack.w[S::tolerance] = splat(tolerance);
    S::on_judge(pack);
    return equal(answer(), splat(0));
  }
  NEML2AOT_INLINE void advance(const Mask& mask) { S::on_advance(at(mask)); }
  NEML2AOT_INLINE void finish(const Mask& mask) { S::on_finish(at(mask)); }

  NEML2AOT_INLINE V bound(const Mask&) {
    S::on_bound(pack);
    return answer();
  }
  NEML2AOT_INLINE void cap(const V& ceiling, const Mask& mask) {
    pack.w[S::alpha] = ceiling;
    S::on_cap(at(mask));
  }
  NEML2AOT_INLINE V denoise(const Mask& mask) {
    S::on_denoise(at(mask));
    return answer();
  }
  NEML2AOT_INLINE V merit() {
    S::on_merit(pack);
    return answer();
  }
  NEML2AOT_INLINE V alignment() {
    S::on_alignment(pack);
    return answer();
  }
  NEML2AOT_INLINE void snap(double tolerance, const Mask& mask) {
    pack.w[S::tolerance] = splat(tolerance);
    S::on_snap(at(mask));
  }
  NEML2AOT_INLINE void move(const V& alpha, const Mask& mask) {
    pack.w[S::alpha] = alpha;
    S::on_move(at(mask));
  }
  NEML2AOT_INLINE void exchange(const Mask& mask) { S::on_exchange(at(mask)); }
  NEML2AOT_INLINE void stay(const Mask& mask) { S::on_stay(at(mask)); }

  NEML2AOT_INLINE void stage(const V& start, const V& end) {
    pack.w[S::start] = start;
    pack.w[S::end] = end;
    S::on_stage(pack);
  }
  NEML2AOT_INLINE void accept(const Mask& mask) { S::on_accept(at(mask)); }
  NEML2AOT_INLINE void restart(const Mask& mask) { S::on_restart(at(mask)); }

  NEML2AOT_INLINE V run(const SolverOptions& options, Flag<false> /*substeps*/) {
    return Newton<System>{*this, options, pack.healthy()}.run(pack.job->history);
  }
  NEML2AOT_INLINE V run(const SolverOptions& options, Flag<true> /*substeps*/) {
    return substep(*this, options, S::level, pack.healthy(), pack.job->history);
  }
};

template <class S>
NEML2AOT_SHARED void solve(Pack& pack) {
  System<S> system{pack};
  const SolverOptions& options = pack.job->solvers[S::segment];
  // `roundoff` is 64 machine epsilons, and one operation is allowed 4.
  pack.w[S::epsilon] = splat(options.roundoff / 16);
  pack.w[S::tiny] = splat(sizeof(Real) == 4 ? FLT_MIN : DBL_MIN);
  const V reason = system.run(options, Flag<(S::level > 0)>());
  pack.fail(nonzero(reason), reason + splat(256 * S::segment));
  system.at(pack.healthy());
}

} // namespace neml2aot::detail
