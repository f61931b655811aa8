// Takes points through their increment, whichever strains their element leaves free.
#pragma once

#include <cfloat>

#include "neml2aot/hosts/point.h"

namespace neml2aot::detail {

/// Gauss-Jordan elimination with row pivoting. Each of the n rows has n entries of the matrix, and
/// then the right-hand sides, which become the solutions.
template <int width>
void eliminate(double (*rows)[width], int n) {
  for (int j = 0; j < n; ++j) {
    for (int i = j + 1; i < n; ++i)
      if (std::fabs(rows[i][j]) > std::fabs(rows[j][j]))
        std::swap_ranges(rows[i], rows[i] + width, rows[j]);
    const double scale = 1 / rows[j][j];
    for (double& x : rows[j])
      x *= scale;
    for (int i = 0; i < n; ++i) {
      const double factor = i == j ? 0 : rows[i][j];
      for (int k = 0; k < width; ++k)
        rows[i][k] -= factor * rows[j][k];
    }
  }
}

template <class L>
class Solver {
public:
  using P = Point<L>;

  /// A point to spare, for an increment of our own.
  P spare;

  /// Leaves each point's `status`. `held` is the value of the stresses whose strains are free.
  NEML2AOT_INLINE void solve(P* points, int count, Free free, bool with_tangent, double held = 0) {
    if (!free)
      evaluate<typename L::Solid>(points, count, with_tangent);
    else if (free == plane_stress && (with_tangent ? L::has_sheet_tangent : L::has_sheet))
      evaluate<typename L::Sheet>(points, count, with_tangent);
    else
      for (int i = 0; i < count; ++i)
        iterate(points[i], L::finite ? free & 7 : free, held);
  }

  /// Fails a solid point that flows, and gives any other its tangent too.
  static NEML2AOT_INLINE void solve_hastily(P& point) {
    run_hastily<typename L::Solid>(point);
    finish(point, true);
  }

  /// An entry of the tangent of the last point that was solved.
  NEML2AOT_INLINE double tangent(const P& point, Free free, int k) const {
    return !free ? last_tangent<typename L::Solid>(point, scratch, k)
           : free == plane_stress && L::has_sheet_tangent
               ? last_tangent<typename L::Sheet>(point, scratch, k)
               : point.tangent[k];
  }

  /// Gives `spare` the elastic tangent at the start of the point's increment.
  NEML2AOT_COLD bool solve_empty(const P& point, Free free, double held = 0) {
    spare = point;
    spare.empty();
    solve(&spare, 1, free, true, held);
    return !spare.status;
  }

  /// The same in 3D, for a new point with this one's constants, temperature and fields.
  NEML2AOT_COLD bool solve_new(const P& point) {
    spare = point;
    spare.old_temperature = point.temperature;
    copy<L::fields>(point.fields, spare.old_fields);
    L::start(spare.old_state);
    clear<6>(spare.old_stress);
    for (int i = 0; i < 9; ++i)
      spare.old_load[i] = L::finite ? identity[i] : 0;
    return solve_empty(spare, 0);
  }

  /// Whether the host starts a point with a stress that the model would drop in silence.
  NEML2AOT_INLINE bool drops_initial_stress(const P& point, Free free) {
    return point.has_initial_stress() && ignores_old_stress(point, free);
  }

private:
  static constexpr std::size_t solid = scratch_bytes<typename L::Solid>();
  static constexpr std::size_t sheet = scratch_bytes<typename L::Sheet>();
  alignas(64) double scratch[(solid > sheet ? solid : sheet) / sizeof(double)];

  template <class K>
  NEML2AOT_INLINE void evaluate(P* points, int count, bool with_tangent) {
    run<K>(points, count, with_tangent, scratch);
    for (int k = 0; k < count; ++k)
      finish(points[k], with_tangent);
  }

  static NEML2AOT_INLINE void finish(P& point, bool with_tangent) {
    L::shift(point);
    NEML2AOT_EACH
    for (int i = 0; i < (L::by_rate ? 36 : 0); ++i)
      if (with_tangent)
        point.tangent[i] = (L::by_load ? point.tangent[i] : 0) + point.by_rate[i] / point.step;
    if (L::finite && point.status && determinant(point.load) <= 0)
      point.status = inside_out;
  }

  /// Whether an empty increment loses the stress, and ends as it would have without it.
  NEML2AOT_COLD bool ignores_old_stress(const P& point, Free free) {
    if (!solve_empty(point, free))
      return false;
    double found[6];
    copy<6>(spare.stress, found);
    // A host may hold a stress that is all round-off.
    const double margin = 1e-3 * largest(point.old_stress, 6) + 1e-12 * largest(spare.tangent, 36);
    const auto is_found = [&](const double* stress) {
      return std::equal(found, found + 6, stress,
                        [&](double a, double b) { return std::fabs(a - b) <= margin; });
    };
    clear<6>(spare.old_stress);
    solve(&spare, 1, free, true);
    return !is_found(point.old_stress) && !spare.status && is_found(spare.stress);
  }

  /// Newton's method around the 3D kernel. A kernel for each kind of element would be quicker, but
  /// beams and trusses are too rare to lengthen every compile.
  NEML2AOT_COLD void iterate(P& point, Free free, double held) {
    int at[6], n = 0;
    for (int i = 0; i < 6; ++i) {
      point.free[i] = has(free, i) ? point.old_free[i] : 0;
      if (has(free, i))
        at[n++] = i;
    }
    // The free block of the tangent; then its rows whole, those by temperature, and the residual.
    double rows[6][14] = {}, before = HUGE_VAL, length = 1;
    for (int trial = 0; trial < 100; ++trial) {
      place(point, at, n);
      evaluate<typename L::Solid>(&point, 1, true);
      if (point.status && !trial)
        return;
      double residual = 0;
      for (int i = 0; i < n; ++i)
        residual = std::hypot(residual, point.stress[at[i]] - held);
      const double size = largest(point.stress, 6);
      const double noise =
          16 * DBL_EPSILON * largest(point.tangent, 36) * (L::finite ? 1 : largest(point.load, 6));
      // What is left once the residual stalls is the error of the model's own solve.
      const double goal = (residual < before ? 1e-12 : 1e-7) * size + noise;
      const bool is_done = !point.status && residual <= goal;
      if (!is_done && (point.status || residual >= before)) {
        length /= 2;
        for (int i = 0; i < n; ++i)
          point.free[at[i]] += length * rows[i][13];
        continue;
      }
      for (int i = 0; i < n; ++i) {
        for (int j = 0; j < n; ++j)
          rows[i][j] = point.tangent[6 * at[i] + at[j]];
        copy<6>(point.tangent + 6 * at[i], rows[i] + 6);
        rows[i][12] = L::by_temperature ? point.by_temperature[at[i]] : 0;
        rows[i][13] = point.stress[at[i]] - held;
      }
      eliminate(rows, n);
      if (is_done)
        return condense(point, at, n, rows, held);
      before = residual;
      length = 1;
      for (int i = 0; i < n; ++i)
        point.free[at[i]] -= rows[i][13];
    }
    point.status = no_free_strain;
  }

  static void place(P& point, const int* at, int n) {
    for (const int* i = at; i != at + n; ++i)
      if (L::finite) {
        point.load[4 * *i] = std::exp(point.free[*i]);
        point.old_load[4 * *i] = std::exp(point.old_free[*i]);
      } else {
        point.old_load[*i] = point.old_free[*i];
        point.change[*i] = point.free[*i] - point.old_free[*i];
      }
    if (!L::finite)
      point.set_strain();
  }

  static void condense(P& point, const int* at, int n, const double (*solved)[14], double held) {
    std::fill_n(point.free_tangent, 36, 0.0);
    for (int i = 0; i < 6; ++i) {
      double coupling[6];
      copy<6>(point.tangent + 6 * i, coupling);
      for (int k = 0; k < n; ++k) {
        for (int j = 0; j < 6; ++j)
          point.tangent[6 * i + j] -= coupling[at[k]] * solved[k][6 + j];
        if (L::by_temperature)
          point.by_temperature[i] -= coupling[at[k]] * solved[k][12];
        point.free_tangent[6 * at[k] + i] = i == at[k] ? 0 : -solved[k][6 + i];
      }
    }
    for (int k = 0; k < n; ++k)
      point.stress[at[k]] = held;
    // A point with no stiffness left has its free stresses at zero, but no tangent to condense.
    if (!std::all_of(point.tangent, point.tangent + 36, [](double x) { return std::isfinite(x); }))
      point.status = NEML2AOT_RESULT_NOT_FINITE;
  }
};

constexpr const char* initial_stress_refusal =
    "the point starts with a stress that the model would ignore, since it computes its stress from "
    "the total strain. Give it the state that holds this stress, such as a plastic strain, or use "
    "a model that adds to 'stress~1'.";

} // namespace neml2aot::detail
