// One increment of a UMAT. It uses nothing of the C++ run-time library, so that a Fortran host can
// link it, and threads share nothing that a result depends on.
#pragma once

#include "neml2aot/hosts/abaqus.h"
#include "neml2aot/hosts/rotation.h"

namespace neml2aot::detail {

template <class L>
class Umat {
public:
  /// Returns whether it took the call. If not, it has changed nothing.
  NEML2AOT_INLINE bool update_usual(const UmatCall& call, Components element, Kept<L>& kept) {
    if (call.time[1] == 0 || has_initial_strain(call))
      return false;
    const auto hastily = [&]() NEML2AOT_VISITOR { return update_hastily(call, kept.compliance); };
    if (L::has_shortcut && element.shear == 3 && kept.hope.tries(hastily))
      return true;
    Point<L> point;
    read(call, element, point);
    if (!kept.compliance.fits(point))
      return false;
    solver.solve(&point, 1, element.free(), true);
    if (point.status)
      return false;
    write_tangents(call, element, point, [&](int k) NEML2AOT_VISITOR {
      return solver.tangent(point, element.free(), k);
    });
    write(call, element, point, kept.compliance);
    return true;
  }

  NEML2AOT_SHARED void update_any(const UmatCall& call, Components element) {
    Point<L>& point = own;
    read(call, element, point);
    double initial[6] = {};
    const bool is_stressed = read_initial(call, point, initial);
    if (is_stressed)
      point.add_initial(initial, element.free());
    solver.solve(&point, 1, element.free(), true);
    if (point.status)
      return fail(call, element, point);
    if (is_stressed) {
      for (int i = 0; i < 6; ++i)
        point.free[i] -= has(element.free(), i) ? initial[i] : 0;
      in_state.write(initial, call.statev + initial_at, 1);
      call.statev[initial_at + 6] = initial_mark;
    }
    write_any_tangents(call, element, point);
    write(call, element, point, Kept<L>::of_thread().compliance.of(point, solver));
  }

private:
  Solver<L> solver;
  Point<L> own;

  /// The elastic strain of an initial stress follows the free strains. A mark after it tells it
  /// from whatever else a job keeps there.
  static constexpr int initial_at = L::states + 6;
  static constexpr double initial_mark = -7654321;

  static NEML2AOT_INLINE bool has_initial_strain(const UmatCall& call) {
    return L::has_initial_strain && *call.nstatv > initial_at + 6 &&
           call.statev[initial_at + 6] == initial_mark;
  }

  /// Returns whether the point has such a strain.
  NEML2AOT_COLD bool read_initial(const UmatCall& call, Point<L>& point, double* initial) {
    if (has_initial_strain(call)) {
      in_state.read(call.statev + initial_at, 1, initial);
      if (!are_equal<9>(call.drot, identity))
        Rotation(call.drot).turn(Kind::SR2, initial);
      return true;
    }
    if (call.time[1] != 0 || !point.has_initial_stress())
      return false;
    if (!solver.carry_initial_stress(point, initial))
      call.stop("%s", initial_stress_refusal);
    if (are_equal<6>(initial, zeros))
      return false;
    if (*call.nstatv <= initial_at + 6)
      call.stop("NSTATV = %d, but an initial stress needs *DEPVAR %d", *call.nstatv,
                initial_at + 7);
    return true;
  }

  static NEML2AOT_SHARED __attribute__((flatten)) bool
  update_hastily(const UmatCall& call, const Compliance<L>& compliance) {
    const Components element{3, 3, false};
    Point<L> point;
    read(call, element, point);
    Solver<L>::solve_hastily(point);
    if (point.status || !compliance.fits(point))
      return false;
    write_tangents(call, element, point, [&](int k) NEML2AOT_VISITOR { return point.tangent[k]; });
    write(call, element, point, compliance);
    return true;
  }

  /// The free strains follow the state. To many models they are only a first guess.
  static NEML2AOT_INLINE bool keeps_free(const UmatCall& call, Components element) {
    return element.free() && (L::needs_old_free || *call.nstatv >= L::states + 6);
  }

  static NEML2AOT_INLINE void read(const UmatCall& call, Components element, Point<L>& point) {
    check_counts<L>(call, element, *call.nstatv, L::states + 6 * keeps_free(call, element));
    if (*call.dtime < 0)
      call.stop("DTIME = %g is negative", *call.dtime);
    point.parameters = call.props;
    point.set_times(call.time[1], *call.dtime);
    point.old_temperature = *call.temp;
    point.temperature = *call.temp + *call.dtemp;
    L::each_field([&](int i, int number) NEML2AOT_VISITOR {
      point.old_fields[i] = call.predef[number - 1];
      point.fields[i] = call.predef[number - 1] + call.dpred[number - 1];
    });
    element.read(call.stress, 1, point.old_stress);
    read_state(call.statev, 1, point);
    if (keeps_free(call, element))
      in_state.read(call.statev + L::states, 1, point.old_free);
    else if (element.direct < 3)
      clear<6>(point.old_free);
    if (L::finite) {
      for (int i = 0; i < 9; ++i) {
        const bool is_free = i % 4 == 0 && i / 4 >= element.direct;
        point.old_load[i] = is_free ? 1 : call.dfgrd0[i % 3 * 3 + i / 3];
        point.load[i] = is_free ? 1 : call.dfgrd1[i % 3 * 3 + i / 3];
      }
      if (point.is_undeformed())
        point.start_state();
    } else {
      element.read(call.stran, 1, point.old_load, 2);
      element.read(call.dstran, 1, point.change, 2);
      point.set_strain();
      if (L::has_own_start && point.is_undeformed())
        point.start_state();
      if (L::has_directions && !are_equal<9>(call.drot, identity)) {
        // A copy, so that the point can stay in registers.
        double state[L::states + 1];
        copy<L::states>(point.old_state, state);
        turn(call, state);
        copy<L::states>(state, point.old_state);
      }
    }
  }

  /// The host has turned STRESS and STRAN by DROT, and leaves STATEV to us.
  static NEML2AOT_COLD void turn(const UmatCall& call, double* state) {
    const Rotation rotation(call.drot);
    if (std::fabs(determinant(call.drot) - 1) > 1e-3)
      call.stop("DROT has the determinant %g, so it is no rotation", determinant(call.drot));
    L::each_stretch([&](Kind kind, int at, int size) NEML2AOT_VISITOR {
      for (int i = at; i < at + size; i += size_of(kind))
        rotation.turn(kind, state + i);
    });
  }

  static NEML2AOT_INLINE void write(const UmatCall& call, Components element, const Point<L>& point,
                                    const Compliance<L>& compliance) {
    element.write(point.stress, call.stress, 1);
    write_state(point, call.statev, 1);
    if (keeps_free(call, element))
      in_state.write(point.free, call.statev + L::states, 1);
    const Energy parts = energy(point, element.free(), compliance);
    *call.sse += parts.stored;
    *call.spd += parts.plastic;
    *call.scd += parts.creep;
  }

  /// `tangent` gives an entry of the point's. DDSDDE is column-major.
  template <class Tangent>
  static NEML2AOT_INLINE void write_tangents(const UmatCall& call, Components element,
                                             const Point<L>& point, Tangent tangent) {
    double* const ddsdde = call.ddsdde;
    const int n = element.direct + element.shear;
    NEML2AOT_EACH
    for (int k = 0; k < 36; ++k) {
      const int i = k / 6, j = k % 6;
      const double scale = i < 3 && j < 3 ? 1 : i < 3 || j < 3 ? 1 / root2 : 0.5;
      if (element.at(i) >= 0 && element.at(j) >= 0)
        ddsdde[element.at(i) + n * element.at(j)] = tangent(k) * scale;
    }
    if (L::by_temperature)
      element.write(point.by_temperature, call.ddsddt, 1);
  }

  static NEML2AOT_SHARED void write_any_tangents(const UmatCall& call, Components element,
                                                 const Point<L>& point) {
    write_tangents(call, element, point, [&](int k) { return point.tangent[k]; });
  }

  NEML2AOT_COLD void fail(const UmatCall& call, Components element, const Point<L>& point) {
    call.report_failure(reason(point.status));
    // For no request Abaqus passes a large number, and CalculiX a negative one.
    *call.pnewdt = *call.pnewdt > 0 && *call.pnewdt < cut ? *call.pnewdt : cut;
    // A host may factor its matrix before it looks at PNEWDT.
    if (solver.solve_empty(point, element.free()))
      return write_any_tangents(call, element, solver.spare);
    std::fill_n(call.ddsdde, *call.ntens * *call.ntens, 0.0);
    std::fill_n(call.ddsddt, L::by_temperature ? *call.ntens : 0, 0.0);
  }
};

template <class L>
int update(const UmatCall& call) {
  Room<Umat<L>> room;
  if (!room.get())
    call.stop("there is no memory for the model");
  if (*call.ntens != *call.ndi + *call.nshr)
    call.stop("NTENS = %d is not NDI + NSHR", *call.ntens);
  // The usual elements get code in which their components are constants.
  const auto takes = [&](int direct, int shear) NEML2AOT_VISITOR {
    return has_usual_route<L> && *call.ndi == direct && *call.nshr == shear &&
           room.get()->update_usual(call, {direct, shear, false}, Kept<L>::of_thread());
  };
  if (!takes(3, 3) && !takes(3, 1) && !(L::has_sheet && takes(2, 1)))
    room.get()->update_any(call, {*call.ndi, *call.nshr, false});
  return 0;
}

} // namespace neml2aot::detail
