// The arithmetic that detail/newton.h asks of a system, on tables with a row for each point.
#pragma once

#include <limits>

#include "table.h"

#include "neml2aot/detail/job.h"

namespace neml2aot::core {

template <class Real>
struct Iterate {
  using Value = Lanes;
  using Mask = core::Mask;
  using T = Table<Real>;
  using Sizes = std::vector<int64_t>;

  const detail::SolverOptions& options;
  Sizes variables, unknown_tensors, residual_tensors;
  T u, root = u, origin = u, r{u.rows, u.width}, du = r, noise = r, weights = r, start = r,
       ceilings = r;

  Iterate(const detail::SolverOptions& options, const T& guess, Sizes variables, Sizes unknowns,
          Sizes residuals)
      : options(options), variables(variables), unknown_tensors(unknowns),
        residual_tensors(residuals), u(guess) {}

  Lanes constant(double x) const { return Lanes(x, u.rows); }

  Lanes reference() const { return constant(0); }

  template <class Action>
  void each(const Mask& mask, Action action) {
    for (const int64_t i : rows_of(mask))
      for (int64_t at = i * u.width; at < (i + 1) * u.width; ++at)
        action(at, i);
  }

  /// In place of each number, the sum of the absolute values of its tensor.
  static T sizes(T x, const Sizes& tensors) {
    for (Real* at = x.data.data(); at != x.data.data() + x.data.size();)
      for (const int64_t count : tensors) {
        Real sum = 0;
        for (int64_t c = 0; c < count; ++c)
          sum += std::abs(at[c]);
        at = std::fill_n(at, count, sum);
      }
    return x;
  }

  Mask is_small(double tolerance) {
    const T size = sizes(u, unknown_tensors), all_sites = sizes(u, variables);
    const double roundoff = options.roundoff, tiny = std::numeric_limits<Real>::min();
    Mask small(true, u.rows);
    each(Mask(small), [&](int64_t at, int64_t i) {
      const double least = roundoff * (size.data[at] + roundoff * all_sites.data[at]) + tiny;
      small[i] &= std::abs(du.data[at]) <= tolerance * std::abs(u.data[at]) + least;
    });
    return small;
  }

  void snap(double tolerance, const Mask& mask) {
    T moved = u;
    moved.add(constant(1), du);
    const T before = sizes(u, unknown_tensors), after = sizes(moved, unknown_tensors);
    each(mask, [&](int64_t at, int64_t) {
      if (after.data[at] < tolerance * before.data[at])
        du.data[at] = -u.data[at];
    });
  }

  void advance(const Mask& mask) {
    each(mask, [&](int64_t at, int64_t) { u.data[at] += du.data[at]; });
  }

  void finish(const Mask& mask) {
    each(mask, [&](int64_t at, int64_t) { root.data[at] = u.data[at] + du.data[at]; });
  }

  void move(const Lanes& alpha, const Mask& mask) {
    each(mask, [&](int64_t at, int64_t i) {
      u.data[at] = origin.data[at] + Real(alpha[i]) * du.data[at];
    });
  }

  void exchange(const Mask& mask) {
    each(mask, [&](int64_t at, int64_t) { std::swap(u.data[at], root.data[at]); });
  }

  void stay(const Mask& mask) { root.put(rows_of(mask), u.take(rows_of(mask))); }

  Lanes bound(const Mask& mask) {
    Lanes sums = constant(0);
    origin = u;
    start = r;
    weights = sizes(noise, residual_tensors);
    each(mask, [&](int64_t at, int64_t i) {
      sums[i] += noise.data[at];
      const Real weight = 1 / weights.data[at];
      weights.data[at] = std::isfinite(weight) ? weight : 0;
    });
    return sums;
  }

  void cap(const Lanes& ceiling, const Mask& mask) {
    each(mask, [&](int64_t at, int64_t i) {
      ceilings.data[at] = noise.data[at] != 0 ? Real(ceiling[i]) : INFINITY;
    });
  }

  Lanes denoise(const Mask& mask) {
    Lanes sums = constant(0);
    each(mask, [&](int64_t at, int64_t i) {
      if (std::abs(r.data[at]) <= std::min(noise.data[at], ceilings.data[at]))
        r.data[at] = 0;
      sums[i] += std::abs(r.data[at]);
    });
    return sums;
  }

  T weighted(T x) const {
    for (size_t at = 0; at < x.data.size(); ++at)
      x.data[at] *= weights.data[at];
    return x;
  }

  Lanes merit() const { return weighted(r).dot(weighted(r)); }
  Lanes alignment() const { return weighted(r).dot(weighted(start)); }
};

} // namespace neml2aot::core
