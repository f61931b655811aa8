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

  /// Makes a new point carry the stress that the host starts it with. That takes an elastic strain,
  /// which goes to the state if it can, and else to `initial`. Returns false if none will do.
  NEML2AOT_COLD bool carry_initial_stress(P& point, double* initial) {
    const double size = largest(point.old_stress, 6);
    double missed[6], without[6];
    clear<6>(initial);
    // The increment itself will report such a failure, unless it may get through at another strain.
    if (!miss(point, missed))
      return !L::has_initial_strain || spare.status % 256 == NEML2AOT_INPUT_NOT_FINITE;
    // A host may hold a stress that is all round-off.
    const double margin = 1e-3 * size, noise = 1e-12 * largest(spare.tangent, 36);
    if (largest(missed, 6) <= margin)
      return true;
    // A model that adds to stress~1 has it already, even if it then yields.
    clear<6>(spare.old_stress);
    copy<6>(spare.stress, without);
    solve(&spare, 1, 0, true);
    if (!spare.status && !are_equal<6>(without, spare.stress)) {
      for (int i = 0; i < 6; ++i)
        without[i] -= spare.stress[i];
      if (largest(without, 6) > margin)
        return true;
    }
    if (L::has_initial_strain && balance(point, point.old_load)) {
      if (largest(point.old_load, 6) > 1e-12)
        copy<6>(point.old_load, initial);
      clear<6>(point.old_load);
      return true;
    }
    const int at = std::max(+L::elastic_strain, 0);
    if (L::elastic_strain >= 0 && !L::finite && balance(point, point.old_state + at))
      return true;
    return largest(missed, 6) <= noise;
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

  /// By how much an empty increment misses the old stress.
  NEML2AOT_COLD bool miss(const P& point, double* missed) {
    const bool is_solved = solve_empty(point, 0);
    for (int i = 0; i < 6; ++i)
      missed[i] = spare.stress[i] - point.old_stress[i];
    return is_solved &&
           std::isfinite(missed[0] + missed[1] + missed[2] + missed[3] + missed[4] + missed[5]);
  }

  /// Moves a `strain` of the point until nothing is missed, or else leaves it. The strain is the
  /// same at both ends of the increment, so its slope is not the tangent. Differences give it.
  NEML2AOT_COLD bool balance(P& point, double* strain) {
    constexpr double change = 1e-9;
    double first[6], missed[6], moved[6], rows[6][7] = {}, before = HUGE_VAL, length = 1;
    copy<6>(strain, first);
    for (int trial = 0; trial < 60 && largest(strain, 6) < 1; ++trial) {
      if (!miss(point, missed) || largest(missed, 6) >= before) {
        length /= 2;
        for (int i = 0; i < 6; ++i)
          strain[i] += length * rows[i][6];
        continue;
      }
      before = largest(missed, 6);
      if (before <= 1e-10 * largest(point.old_stress, 6))
        return true;
      for (int j = 0; j < 6; ++j) {
        strain[j] += change;
        miss(point, moved);
        strain[j] -= change;
        for (int i = 0; i < 6; ++i)
          rows[i][j] = (moved[i] - missed[i]) / change;
        rows[j][6] = missed[j];
      }
      eliminate(rows, 6);
      length = 1;
      for (int i = 0; i < 6; ++i)
        strain[i] -= rows[i][6];
    }
    copy<6>(first, strain);
    return false;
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
    "the point starts with a stress that the model would ignore: no small elastic strain gives it. "
    "It may lie beyond the yield surface. At finite strain, give the state that holds this stress.";

} // namespace neml2aot::detail
