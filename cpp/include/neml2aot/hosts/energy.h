// Where the work of an increment goes. The parts add up to it, by the trapezoidal rule.
#pragma once

#include "neml2aot/hosts/solver.h"

namespace neml2aot::detail {

/// For each unit of volume before any strain.
struct Energy {
  double stored, plastic, creep;
};

NEML2AOT_INLINE double dot3(const double* a, const double* b) {
#ifdef FP_FAST_FMA
  return std::fma(a[2], b[2], std::fma(a[1], b[1], a[0] * b[0]));
#else
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
#endif
}

/// The stresses at both ends of an increment, and the strain that their mean works on.
struct Work {
  double stress_sum[6], stress_change[6], strain_change[6];

  NEML2AOT_INLINE void set_stress(const double* old, double old_scale, const double* now,
                                  double scale) {
    NEML2AOT_EACH
    for (int i = 0; i < 6; ++i) {
      stress_sum[i] = scale * now[i] + old_scale * old[i];
      stress_change[i] = scale * now[i] - old_scale * old[i];
    }
  }

  NEML2AOT_INLINE double on(const double* x) const {
    return (dot3(stress_sum, x) + dot3(stress_sum + 3, x + 3)) / 2;
  }

  /// On the strain at this offset in the state, if there is one.
  template <class P>
  NEML2AOT_INLINE double on_state(const P& point, int at) const {
    if (at < 0)
      return 0;
    double change[6];
    NEML2AOT_EACH
    for (int i = 0; i < 6; ++i)
      change[i] = point.state[at + i] - point.old_state[at + i];
    return on(change);
  }
};

/// Puts the free stretches in a deformation gradient.
inline void complete(const double* gradient, Free free, const double* logs, double* whole) {
  copy<9>(gradient, whole);
  for (int i = 0; i < 3; ++i)
    if (has(free, i))
      whole[4 * i] = std::exp(logs[i]);
}

/// Kirchhoff's stress, on the log of the increment's stretch. For b = dF dF^T that is close to
/// (b + I)^-1 (b - I), which is zero for any rigid turn.
template <class L>
void finite_work(const Point<L>& point, Free free, Work& work) {
  double F[9], old[9], rows[3][6];
  complete(point.load, free, point.free, F);
  complete(point.old_load, free, point.old_free, old);
  work.set_stress(point.old_stress, determinant(old), point.stress, determinant(F));
  for (int i = 0; i < 9; ++i)
    rows[i / 3][i % 3] = old[i % 3 * 3 + i / 3], rows[i / 3][3 + i % 3] = F[i % 3 * 3 + i / 3];
  eliminate(rows, 3);
  double b[9] = {};
  for (int i = 0; i < 9; ++i)
    for (const double* row : rows)
      b[i] += row[3 + i / 3] * row[3 + i % 3];
  for (int i = 0; i < 9; ++i)
    rows[i / 3][i % 3] = b[i] + identity[i], rows[i / 3][3 + i % 3] = b[i] - identity[i];
  eliminate(rows, 3);
  const double strain[6] = {rows[0][3],         rows[1][4],         rows[2][5],
                            root2 * rows[1][5], root2 * rows[0][5], root2 * rows[0][4]};
  copy<6>(strain, work.strain_change);
}

/// The inverse of a new point's elastic tangent, for a model whose state does not tell its elastic
/// strain. It is kept until what it rests on changes.
template <class L>
class Compliance {
public:
  static constexpr bool is_needed = L::has_memory && L::plastic_strain < 0 && L::elastic_strain < 0;

  NEML2AOT_INLINE bool fits(const Point<L>& point) const {
    return !is_needed || (is_known && are_equal<L::parameters>(parameters, point.parameters) &&
                          are_equal<L::fields>(fields, point.fields) &&
                          (!L::reads_temperature || temperature == point.temperature));
  }

  NEML2AOT_INLINE const Compliance& of(const Point<L>& point, Solver<L>& solver) {
    if (!fits(point))
      find(point, solver);
    return *this;
  }

  NEML2AOT_INLINE double stored(const Work& work) const {
    const double* change = work.stress_change;
    double strain[6];
    NEML2AOT_EACH
    for (int i = 0; i < 6; ++i)
      strain[i] = i < 3 ? dot3(matrix[i], change) : matrix[i][i] * change[i];
    if (is_orthotropic)
      return work.on(strain);
    NEML2AOT_EACH
    for (int i = 0; i < 6; ++i)
      strain[i] = dot3(matrix[i], change) + dot3(matrix[i] + 3, change + 3);
    return work.on(strain);
  }

private:
  double matrix[6][6], parameters[L::parameters + 1], fields[L::fields + 1], temperature;
  bool is_known, is_orthotropic;

  NEML2AOT_COLD void find(const Point<L>& point, Solver<L>& solver) {
    std::copy_n(point.parameters, +L::parameters, parameters);
    copy<L::fields>(point.fields, fields);
    temperature = point.temperature;
    is_known = is_orthotropic = true;
    const bool is_solved = solver.solve_new(point);
    double rows[6][12];
    for (int i = 0; i < 36; ++i)
      rows[i / 6][i % 6] = solver.spare.tangent[i], rows[i / 6][6 + i % 6] = i % 7 == 0;
    eliminate(rows, 6);
    for (int i = 0; i < 6; ++i)
      for (int j = 0; j < 6; ++j) {
        matrix[i][j] = is_solved && std::isfinite(rows[i][6 + j]) ? rows[i][6 + j] : 0;
        is_orthotropic &= i == j || (i < 3 && j < 3) || matrix[i][j] == 0;
      }
  }
};

template <class L>
NEML2AOT_INLINE Energy energy(const Point<L>& point, Free free, const Compliance<L>& compliance) {
  Work work;
  double total;
  if (L::hencky_stress >= 0) {
    const int at = std::max(+L::hencky_stress, 0);
    work.set_stress(point.old_state + at, 1, point.state + at, 1);
    total = work.on_state(point, L::hencky_strain);
  } else if (L::finite) {
    finite_work(point, free, work);
    total = work.on(work.strain_change);
  } else {
    work.set_stress(point.old_stress, 1, point.stress, 1);
    total = work.on(point.change);
  }
  if (!L::has_memory)
    return {total, 0, 0};
  if (L::plastic_strain >= 0) {
    const double plastic = work.on_state(point, L::plastic_strain);
    const double creep = work.on_state(point, L::creep_strain);
    return {total - plastic - creep, plastic, creep};
  }
  const double stored =
      L::elastic_strain >= 0 ? work.on_state(point, L::elastic_strain) : compliance.stored(work);
  return {stored, L::is_plastic ? total - stored : 0, L::is_plastic ? 0 : total - stored};
}

} // namespace neml2aot::detail
