// One increment of a VUMAT, for a block of points. The host's frame turns with the material, so
// nothing is turned here, and the stretch stands for the deformation gradient.
#pragma once

#include <cstring>

#include "neml2aot/hosts/abaqus.h"

namespace neml2aot::detail {

template <class L>
class Vumat {
public:
  NEML2AOT_INLINE void update(const VumatCall& call, Components element, Free free) {
    // Before the job, the host sizes its time step from the elastic answer to a made-up strain.
    const bool is_trial = *call.step_time == 0 && *call.total_time == 0;
    const bool is_first = *call.total_time < 1.5 * *call.dt;
    for (int first = 0; first < *call.nblock; first += chunk) {
      const int count = std::min(+chunk, *call.nblock - first);
      for (int i = 0; i < count; ++i) {
        read(call, element, free, first + i, points[i]);
        if (is_first)
          start(call, free, points[i]);
      }
      if (is_trial) {
        for (int i = 0; i < count; ++i)
          answer_trial(call, element, free, first + i, points[i]);
        continue;
      }
      solver.solve(points, count, free, false);
      for (int i = 0; i < count; ++i)
        write(call, element, free, first + i, points[i]);
    }
    keep_state(call, is_trial ? 0 : L::states + 6);
  }

  NEML2AOT_SHARED void update_any(const VumatCall& call, Components element, Free free) {
    update(call, element, free);
  }

private:
  /// Enough to fill packs when only some points flow, and few enough to stay in the cache.
  static constexpr int chunk = sizeof(Point<L>) <= 4096 ? 32 : 8;

  Solver<L> solver;
  Compliance<L>& compliance = Kept<L>::of_thread().compliance;
  Point<L> points[chunk];
  double parameters[L::parameters + 1];

  NEML2AOT_INLINE void read(const VumatCall& call, Components element, Free free, int k,
                            Point<L>& point) {
    const int n = *call.nblock;
    if (k == 0)
      std::copy_n(call.props, +L::parameters, parameters);
    point.parameters = parameters;
    point.set_times(std::max(double(*call.total_time) - *call.dt, 0.0), *call.dt);
    point.old_temperature = L::reads_temperature ? call.temp_old[k] : 0;
    point.temperature = L::reads_temperature ? call.temp_new[k] : 0;
    L::each_field([&](int i, int number) NEML2AOT_VISITOR {
      if (number > *call.nfieldv)
        call.stop("the model reads field variable %d, but the job has %d", number, *call.nfieldv);
      point.old_fields[i] = call.field_old[k + (number - 1) * n];
      point.fields[i] = call.field_new[k + (number - 1) * n];
    });
    element.read(call.stress_old + k, n, point.old_stress);
    read_state(call.state_old + k, n, point);
    // The host keeps no total strain, so that follows the state. At finite strain the free ones do.
    in_state.read(call.state_old + k + L::states * n, n,
                  L::finite ? point.old_free : point.old_load);
    element.read(call.strain_inc + k, n, point.change);
    for (int i = 0; i < 6 && free; ++i) {
      point.change[i] = has(free, i) ? 0 : point.change[i];
      if (!L::finite)
        point.old_free[i] = has(free, i) ? point.old_load[i] : 0;
    }
    if (L::finite) {
      read_stretch(call.stretch_old + k, n, element, free, point.old_load);
      read_stretch(call.stretch_new + k, n, element, free, point.load);
    } else {
      point.set_strain();
    }
  }

  static NEML2AOT_INLINE void read_stretch(const Number* host, int stride, Components element,
                                           Free free, double* gradient) {
    constexpr int mandel[9] = {0, 5, 4, 5, 1, 3, 4, 3, 2};
    NEML2AOT_EACH
    for (int i = 0; i < 9; ++i) {
      const int at = element.at(mandel[i]);
      gradient[i] = at < 0 || has(free, mandel[i]) ? identity[i] : host[at * stride];
    }
  }

  NEML2AOT_COLD void start(const VumatCall& call, Free free, Point<L>& point) {
    point.start_state();
    if (!point.has_initial_stress())
      return;
    // The strain of an initial stress becomes a part of the total one, which the state keeps.
    double initial[6];
    if (!solver.carry_initial_stress(point, initial))
      call.stop("%s", initial_stress_refusal);
    if (L::has_initial_strain)
      point.add_initial(initial, free);
  }

  NEML2AOT_INLINE void write(const VumatCall& call, Components element, Free free, int k,
                             const Point<L>& point) {
    const int n = *call.nblock;
    if (point.status)
      fail(call, k, point.status);
    element.write(point.stress, call.stress_new + k, n);
    write_state(point, call.state_new + k, n);
    double kept[6];
    NEML2AOT_EACH
    for (int i = 0; i < 6; ++i)
      kept[i] = has(free, i) ? point.free[i] : L::finite ? 0 : point.load[i];
    in_state.write(kept, call.state_new + k + L::states * n, n);
    if (free && element.direct == 3)
      call.strain_inc[k + 2 * n] = Number(point.free[2] - point.old_free[2]);
    // The host's density is that of the middle of the increment.
    double volume = 1;
    if (L::finite) {
      double F[9], old[9];
      complete(point.load, free, point.free, F);
      complete(point.old_load, free, point.old_free, old);
      volume = (determinant(F) + determinant(old)) / 2;
    }
    const Energy parts = energy(point, free, compliance.of(point, solver));
    const double scale = 1 / (call.density[k] * volume), lost = parts.plastic + parts.creep;
    call.ener_intern_new[k] = Number(call.ener_intern_old[k] + scale * (parts.stored + lost));
    call.ener_inelas_new[k] = Number(call.ener_inelas_old[k] + scale * lost);
  }

  /// The columns from `first` on, in one run: a point's own entries would share a few cache sets.
  static NEML2AOT_INLINE void keep_state(const VumatCall& call, int first) {
    const std::size_t n = *call.nblock, skipped = first * n;
    std::memmove(call.state_new + skipped, call.state_old + skipped,
                 (*call.nstatev * n - skipped) * sizeof(Number));
  }

  NEML2AOT_COLD void answer_trial(const VumatCall& call, Components element, Free free, int k,
                                  Point<L>& point) {
    if (!solver.solve_empty(point, free))
      fail(call, k, solver.spare.status);
    double thinning = 0;
    for (int j = 0; j < 6; ++j) {
      for (int i = 0; i < 6; ++i)
        point.old_stress[i] += solver.spare.tangent[6 * i + j] * point.change[j];
      thinning += free ? solver.spare.free_tangent[12 + j] * point.change[j] : 0;
    }
    element.write(point.old_stress, call.stress_new + k, *call.nblock);
    if (free && element.direct == 3)
      call.strain_inc[k + 2 * *call.nblock] = Number(thinning);
    call.ener_intern_new[k] = call.ener_intern_old[k];
    call.ener_inelas_new[k] = call.ener_inelas_old[k];
  }

  /// An explicit job cannot take a shorter increment, and a VUMAT is not told its element.
  [[noreturn]] static NEML2AOT_COLD void fail(const VumatCall& call, int k, int status) {
    call.stop("at time %g, point %d of the block, whose first coordinates are (%g, %g): %s",
              *call.total_time, k + 1, call.coordinates[k], call.coordinates[k + *call.nblock],
              reason(status));
  }
};

/// A stretch starts as 1, whose first four bytes in double precision are zeros.
inline void check_precision(const VumatCall& call) {
  float time, stretch;
  std::memcpy(&time, call.total_time, sizeof time);
  std::memcpy(&stretch, call.stretch_old, sizeof stretch);
  if (sizeof(Number) == 8 && time == 0 && stretch == 1)
    call.stop("the job runs in single precision. Run it with double=both, or build vumat.cpp with "
              "-DNEML2AOT_SINGLE.");
}

template <class L>
int update(const VumatCall& call) {
  check_precision(call);
  if (*call.dt < 0)
    call.stop("the time increment %g is negative", double(*call.dt));
  const Components element{*call.ndir, *call.nshr, true};
  check_counts<L>(call, element, *call.nstatev, L::states + 6);
  const bool is_sheet = MaterialName(call.cmname).is_plane_stress();
  if (is_sheet && (element.direct == 1 || element.shear != 1))
    call.stop("the name of the material ends in _PSTRESS, but the element is not in plane stress");
  if (!is_sheet && element.direct == 3 && element.shear == 1 && *call.total_time == 0)
    call.note_plane_strain();
  Room<Vumat<L>> room;
  if (!room.get())
    call.stop("there is no memory for the model");
  // The usual elements get code in which their components are constants.
  if (element.direct == 3 && element.shear == 3)
    room.get()->update(call, {3, 3, true}, 0);
  else
    room.get()->update_any(call, element, is_sheet ? plane_stress : element.free());
  return 0;
}

} // namespace neml2aot::detail
