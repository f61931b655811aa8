// One step of a behaviour in MFront's generic interface.
//
// Its law also has:
// - gather(properties, defaults, room): the model's parameters, from both of the host's kinds.
// - each_variable(hypothesis, state, free, initial, time, has_started, visit), which gives each
// number that
//   the host keeps for us, with its place.
#pragma once

#include <cstdio>

#include "neml2aot/finite_strain.h"
#include "neml2aot/hosts/usual.h"

namespace neml2aot::detail {

/// The host's symmetric tensors go 11 22 33 12 13 23, and its others 11 22 33 12 21 13 31 23 32.
constexpr int mandel_of[6] = {0, 1, 2, 5, 4, 3}, entry_of[9] = {0, 4, 8, 1, 3, 2, 6, 5, 7};
constexpr int transposed(int entry) { return entry % 3 * 3 + entry / 3; }

/// How the host writes a tensor: in Mandel form or whole, and with how many numbers.
struct Form {
  bool is_symmetric;
  int size;

  int entry(int i) const { return entry_of[is_symmetric && i > 3 ? 2 * i - 3 : i]; }

  FiniteStrain::Matrix read(const double* host) const {
    FiniteStrain::Matrix matrix{};
    for (int i = 0; i < size; ++i)
      if (is_symmetric && i >= 3)
        matrix[entry(i)] = matrix[transposed(entry(i))] = host[i] / root2;
      else
        matrix[entry(i)] = host[i];
    return matrix;
  }

  void write(const FiniteStrain::Matrix& matrix, double* host, int stride) const {
    for (int i = 0; i < size; ++i)
      host[i * stride] = matrix[entry(i)] * (is_symmetric && i >= 3 ? root2 : 1);
  }
};

template <class L>
class Behaviour {
public:
  /// A solid at small strain. Returns whether it took the call. If not, it has changed nothing.
  NEML2AOT_INLINE bool update_usual(const MgisCall& call, bool with_tangent, Kept<L>& kept) {
    const auto hastily = [&]() NEML2AOT_VISITOR {
      return update_hastily(call, with_tangent, kept.compliance);
    };
    if (L::has_shortcut && kept.hope.tries(hastily))
      return true;
    const Shape shape(Hypothesis::solid);
    Point<L> point;
    read(call, shape, {}, point);
    if (needs_start(point) || !kept.compliance.fits(point))
      return false;
    solver.solve(&point, 1, 0, with_tangent);
    if (point.status)
      return false;
    if (with_tangent)
      write_small_tangent(call.data.K, shape,
                          [&](int k) NEML2AOT_VISITOR { return solver.tangent(point, 0, k); });
    write(call.data, shape, {}, point, kept.compliance);
    return true;
  }

  NEML2AOT_SHARED int update_any(const MgisCall& call) {
    const MgisData& data = call.data;
    const Shape shape(call.hypothesis);
    Point<L>& point = own;
    const bool wants_sound = data.K[0] > 50;
    const double asked = data.K[0] - (wants_sound ? 100 : 0);
    const Choice choice = L::finite ? Choice{int(data.K[1] + 0.5), int(data.K[2] + 0.5)} : Choice{};
    if (!(data.dt >= 0))
      return fail(data, "the time step is negative");
    if (choice.stress < 0 || choice.stress > 2 || choice.tangent < 0 || choice.tangent > 3)
      return fail(data, "K[1] or K[2] asks for a stress or a tangent that is not known");
    read(call, shape, choice, point);
    if (needs_start(point))
      point.start_state();
    if (is_new && point.has_initial_stress()) {
      if (!solver.carry_initial_stress(point, initial))
        return fail(data, initial_stress_refusal);
      if (L::has_initial_strain)
        point.add_initial(initial, shape.free);
    }
    if (wants_sound && !write_speed_of_sound(data))
      return fail(data, reason(solver.spare.status));
    if (asked < -0.5)
      return write_elastic(data, shape, choice, data.start);

    solver.solve(&point, 1, shape.free, asked > 2.5, held(data.end, shape));
    if (point.status)
      return fail(data, reason(point.status));
    write(data, shape, choice, point, Kept<L>::of_thread().compliance.of(point, solver));
    if (asked > 2.5) {
      write_tangent(point, data, shape, choice);
    } else if (asked > 0.5) {
      point.advance();
      return write_elastic(data, shape, choice, data.end);
    }
    return 1;
  }

private:
  using Matrix = FiniteStrain::Matrix;
  using Measure = FiniteStrain::Measure;

  struct Shape {
    Hypothesis hypothesis;
    /// The numbers in a symmetric tensor.
    int size;
    Free free;

    NEML2AOT_INLINE explicit Shape(Hypothesis h)
        : hypothesis(h), size(h == Hypothesis::solid ? 6
                              : h < Hypothesis::line ? 4
                                                     : 3),
          free(h == Hypothesis::plane_stress ? plane_stress
               : holds_stress()              ? 2
                                             : 0) {}
    NEML2AOT_INLINE bool holds_stress() const { return hypothesis == Hypothesis::line_stress; }
    Form form(bool is_symmetric) const {
      return {is_symmetric, is_symmetric ? size : 2 * size - 3};
    }
  };

  /// K[1] and K[2], at finite strain.
  struct Choice {
    int stress, tangent;
  };

  Solver<L> solver;
  Point<L> own;
  /// `initial` is the elastic strain of an initial stress.
  double parameters[L::parameters + 1], clock, initial[6];
  bool is_new;

  NEML2AOT_INLINE bool needs_start(const Point<L>& point) const {
    return is_new && (L::has_initial_state || point.has_initial_stress());
  }

  NEML2AOT_SHARED __attribute__((flatten)) bool
  update_hastily(const MgisCall& call, bool with_tangent, const Compliance<L>& compliance) {
    const Shape shape(Hypothesis::solid);
    Point<L> point;
    read(call, shape, {}, point);
    Solver<L>::solve_hastily(point);
    if (point.status || needs_start(point) || !compliance.fits(point))
      return false;
    if (with_tangent)
      write_small_tangent(call.data.K, shape,
                          [&](int k) NEML2AOT_VISITOR { return point.tangent[k]; });
    write(call.data, shape, {}, point, compliance);
    return true;
  }

  static NEML2AOT_INLINE double held(const MgisState& end, Shape shape) {
    return shape.holds_stress() ? end.externals[1 + L::fields] : 0;
  }

  NEML2AOT_INLINE void read(const MgisCall& call, Shape shape, Choice choice, Point<L>& point) {
    const MgisState &start = call.data.start, &end = call.data.end;
    point.parameters = L::gather(end.properties, call.parameters, parameters);
    double has_started = 1;
    clock = 0;
    if (shape.free)
      clear<6>(point.old_free);
    L::each_variable(shape.hypothesis, point.old_state, point.old_free, initial, clock, has_started,
                     [&](double& x, int at) NEML2AOT_VISITOR { x = start.variables[at]; });
    is_new = has_started == 0;
    point.set_times(clock, call.data.dt);
    move_times(point.old_state, -point.origin);
    point.old_temperature = L::reads_temperature ? start.externals[0] : 0;
    point.temperature = L::reads_temperature ? end.externals[0] : 0;
    copy<L::fields>(start.externals + 1, point.old_fields);
    copy<L::fields>(end.externals + 1, point.fields);
    if (L::finite)
      return read_finite(call.data, shape, choice, point);
    NEML2AOT_EACH
    for (int i = 0; i < 6; ++i) {
      const int c = mandel_of[i];
      const bool is_given = i < shape.size && !has(shape.free, c);
      point.old_stress[c] = i < shape.size ? start.forces[i] : 0;
      point.old_load[c] = is_given ? start.gradients[i] : 0;
      point.change[c] = is_given ? end.gradients[i] - start.gradients[i] : 0;
    }
    L::has_initial_strain ? point.add_initial(initial, shape.free) : point.set_strain();
  }

  static void read_finite(const MgisData& data, Shape shape, Choice choice, Point<L>& point) {
    copy<9>(shape.form(false).read(data.start.gradients).data(), point.old_load);
    copy<9>(shape.form(false).read(data.end.gradients).data(), point.load);
    if (shape.free)
      point.old_load[8] = point.load[8] = 1;
    // Hosts differ in whether they start the gradient from zero or from the identity.
    if (are_equal<8>(point.old_load, zeros))
      copy<9>(identity, point.old_load);
    // Cauchy's stress is P F^T / J, and P is F S.
    double F[9];
    complete(point.old_load, shape.free, point.old_free, F);
    Matrix stress = shape.form(choice.stress != 2).read(data.start.forces);
    // OpenGeoSys gives a new point NaN for its stress.
    if (point.is_undeformed() && std::isnan(stress[0]))
      stress = {};
    for (int side = 0; side < (choice.stress ? 3 - choice.stress : 0); ++side) {
      Matrix product{};
      for (int i = 0; i < 27; ++i)
        product[i / 3] += F[i / 9 * 3 + i % 3] * stress[i / 3 % 3 * 3 + i % 3];
      stress = product;
    }
    double host[6];
    Form{true, 6}.write(stress, host, 1);
    for (int i = 0; i < 6; ++i)
      point.old_stress[mandel_of[i]] = host[i] / (choice.stress ? determinant(F) : 1);
  }

  static NEML2AOT_INLINE void move_times(double* state, double shift) {
    L::each_stretch([&](Kind kind, int at, int) NEML2AOT_VISITOR {
      if (kind == Kind::Time)
        state[at] += shift;
    });
  }

  NEML2AOT_INLINE void write(const MgisData& data, Shape shape, Choice choice, Point<L>& point,
                             const Compliance<L>& compliance) {
    double has_started = 1;
    clock += data.dt;
    move_times(point.state, point.origin);
    double free[6];
    for (int i = 0; i < 6 && shape.free; ++i)
      free[i] = point.free[i] - (L::has_initial_strain && has(shape.free, i) ? initial[i] : 0);
    L::each_variable(shape.hypothesis, point.state, free, initial, clock, has_started,
                     [&](double& x, int at) NEML2AOT_VISITOR { data.end.variables[at] = x; });
    move_times(point.state, -point.origin);
    if (L::finite) {
      const Measure measures[] = {Measure::cauchy, Measure::pk2, Measure::pk1};
      const Matrix stress = finite(point, shape).stress(measures[choice.stress]);
      shape.form(choice.stress != 2).write(stress, data.end.forces, 1);
    }
    NEML2AOT_EACH
    for (int i = 0; i < 6; ++i)
      if (!L::finite && i < shape.size)
        data.end.forces[i] = point.stress[mandel_of[i]];
    const Energy parts = energy(point, shape.free, compliance);
    if (data.start.stored && data.end.stored)
      *data.end.stored = *data.start.stored + parts.stored;
    if (data.start.dissipated && data.end.dissipated)
      *data.end.dissipated = *data.start.dissipated + parts.plastic + parts.creep;
  }

  static FiniteStrain finite(const Point<L>& from, Shape shape) {
    Matrix F;
    complete(from.load, shape.free, from.free, F.data());
    return {F, from.stress, from.tangent, shape.free ? from.free_tangent + 12 : nullptr};
  }

  static NEML2AOT_SHARED void write_tangent(const Point<L>& from, const MgisData& data, Shape shape,
                                            Choice choice) {
    if (L::finite)
      write_finite_tangent(from, data, shape, choice);
    else
      write_small_tangent(data.K, shape, [&](int k) { return from.tangent[k]; });
  }

  /// K is row-major.
  template <class Tangent>
  static NEML2AOT_INLINE void write_small_tangent(double* K, Shape shape, Tangent tangent) {
    NEML2AOT_EACH
    for (int k = 0; k < 36; ++k)
      if (k / 6 < shape.size && k % 6 < shape.size)
        K[k / 6 * shape.size + k % 6] = tangent(6 * mandel_of[k / 6] + mandel_of[k % 6]);
  }

  /// Cauchy's stress by F, the second Piola-Kirchhoff stress by Green's strain, the first by F, or
  /// Kirchhoff's by the step's own gradient.
  static void write_finite_tangent(const Point<L>& from, const MgisData& data, Shape shape,
                                   Choice choice) {
    const Measure measures[] = {Measure::cauchy, Measure::pk2, Measure::pk1, Measure::kirchhoff};
    const Measure measure = measures[choice.tangent];
    const Form rows = shape.form(choice.tangent != 2), columns = shape.form(choice.tangent == 1);
    const FiniteStrain law = finite(from, shape);
    Matrix old;
    complete(from.old_load, shape.free, from.old_free, old.data());
    for (int j = 0; j < columns.size; ++j) {
      double unit[9] = {};
      unit[j] = !(shape.free && j == 2);
      const Matrix change = columns.read(unit);
      rows.write(choice.tangent == 1   ? law.by_green_strain(measure, change)
                 : choice.tangent == 3 ? law.by_increment(measure, change, old)
                                       : law.by_gradient(measure, change),
                 data.K + j, columns.size);
    }
  }

  /// It also stands for the secant operator, and for the tangent of a prediction.
  NEML2AOT_COLD int write_elastic(const MgisData& data, Shape shape, Choice choice,
                                  const MgisState& when) {
    if (!solver.solve_empty(own, shape.free, held(when, shape)))
      return fail(data, reason(solver.spare.status));
    write_tangent(solver.spare, data, shape, choice);
    return 1;
  }

  /// Of the quickest pressure wave along an axis, in the solid before any strain.
  NEML2AOT_COLD bool write_speed_of_sound(const MgisData& data) {
    if (!solver.solve_new(own))
      return false;
    const double* K = solver.spare.tangent;
    *data.speed_of_sound = std::sqrt(std::max({K[0], K[7], K[14]}) / *data.start.density);
    return true;
  }

  static NEML2AOT_COLD int fail(const MgisData& data, const char* why) {
    if (data.message)
      std::snprintf(data.message, 512, "%s", why);
    *data.step_factor = cut;
    return -1;
  }
};

template <class L>
int update(const MgisCall& call) {
  Room<Behaviour<L>> room;
  if (!room.get())
    return -1;
  const double asked = call.data.K[0];
  const bool is_usual = has_usual_route<L> && !L::finite && call.hypothesis == Hypothesis::solid &&
                        call.data.dt >= 0 && (asked == 0 || asked == 4);
  if (is_usual && room.get()->update_usual(call, asked == 4, Kept<L>::of_thread()))
    return 1;
  return room.get()->update_any(call);
}

} // namespace neml2aot::detail
