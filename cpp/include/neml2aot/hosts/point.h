// One increment at one point, in the model's own form. Each host's adapter fills it and reads it.
//
// The generated law `L` has the flags that neml2aot/hosts/law.py describes, and:
// - Solid and Sheet, its kernels in 3D and in plane stress. Without the second, both are the first.
// - states, parameters and fields: how many numbers each has.
// - each_stretch(visit), which gives the Kind, the offset and the size of each variable of state.
// - start(state), which writes the state of a new point.
// - shift(point), which moves older history down the state.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <new>

namespace neml2aot::detail {

enum class Kind { Scalar, Time, Vec, SR2, WR2, R2, MRP };

constexpr int size_of(Kind kind) {
  return kind <= Kind::Time ? 1 : kind == Kind::SR2 ? 6 : kind == Kind::R2 ? 9 : 3;
}

constexpr double root2 = 1.4142135623730951;
constexpr double identity[9] = {1, 0, 0, 0, 1, 0, 0, 0, 1}, zeros[9] = {};

/// A bit for each Mandel component (11 22 33 23 13 12) whose stress is held, and strain is free.
using Free = unsigned;
constexpr Free plane_stress = 0x1c;
constexpr bool has(Free free, int component) { return free >> component & 1; }

/// Beyond the reasons of a kernel.
constexpr int no_free_strain = 254, inside_out = 255;

/// The share of a failed step that the host is asked to try.
constexpr double cut = 0.25;

inline const char* reason(int status) {
  switch (status % 256) {
  case NEML2AOT_TOO_MANY_ITERATIONS:
    return "Newton's method did not converge in the iterations allowed";
  case NEML2AOT_RESIDUAL_NOT_FINITE:
    return "the residual of the model's equations is not finite";
  case NEML2AOT_FALSE_ROOT:
    return "round-off hides the root";
  case NEML2AOT_RESULT_NOT_FINITE:
    return "the stress, the state or the tangent is not finite";
  case NEML2AOT_INPUT_NOT_FINITE:
    return "a strain, a constant or the state that the host gave is not finite";
  case no_free_strain:
    return "no strain was found at which the free stresses vanish";
  default:
    return "the deformation gradient has no positive determinant";
  }
}

template <int count>
NEML2AOT_INLINE void copy(const double* from, double* to) {
  NEML2AOT_EACH
  for (int i = 0; i < count; ++i)
    to[i] = from[i];
}

template <int count>
NEML2AOT_INLINE void clear(double* x) {
  NEML2AOT_EACH
  for (int i = 0; i < count; ++i)
    x[i] = 0;
}

template <int count>
NEML2AOT_INLINE bool are_equal(const double* a, const double* b) {
  NEML2AOT_EACH
  for (int i = 0; i < count; ++i)
    if (a[i] != b[i])
      return false;
  return true;
}

inline double largest(const double* x, int count) {
  double most = 0;
  for (int i = 0; i < count; ++i)
    most = std::max(most, std::fabs(x[i]));
  return most;
}

inline double determinant(const double* a) {
  return a[0] * (a[4] * a[8] - a[5] * a[7]) + a[1] * (a[5] * a[6] - a[3] * a[8]) +
         a[2] * (a[3] * a[7] - a[4] * a[6]);
}

template <class L>
struct Point {
  /// How many a kernel takes at once.
  static constexpr int most = 64;

  /// The strain in Mandel form, or else the deformation gradient by rows.
  double load[9], old_load[9];
  /// Of a small strain.
  double change[6], rate[6];
  /// Cauchy's, in Mandel form.
  double stress[6], old_stress[6];
  /// The strains that the host leaves free. At finite strain the normal ones are logs of stretches.
  double free[6], old_free[6];
  double time, old_time, step, temperature, old_temperature;
  double fields[L::fields + 1], old_fields[L::fields + 1];
  double state[L::states + 1], old_state[L::states + 1];
  /// Derivatives of the stress. At finite strain the first is by the stretching, as is that of
  /// `free`.
  double tangent[36], by_rate[36], by_temperature[6], free_tangent[36];
  /// The host's time at which the model's is zero.
  double origin;
  const double* parameters;
  int status;

  NEML2AOT_INLINE void set_times(double start, double dt) {
    // A late clock would round a short step, so it starts anew for a model that cannot tell.
    origin = L::reads_clock ? 0 : start;
    old_time = start - origin;
    // Laws divide by the time step, so an instant is taken as a very short step.
    time = old_time + (dt == 0 ? 1e-12 : dt);
    if (L::reads_clock && time == old_time)
      time = std::nextafter(time, HUGE_VAL);
    step = time - old_time;
  }

  /// From `old_load` and `change`.
  NEML2AOT_INLINE void set_strain() {
    NEML2AOT_EACH
    for (int i = 0; i < 6; ++i) {
      load[i] = old_load[i] + change[i];
      if (L::reads_rate)
        rate[i] = change[i] / step;
    }
  }

  /// From the host's strains to the model's, which also have that of an initial stress.
  NEML2AOT_INLINE void add_initial(const double* strain, Free is_free) {
    NEML2AOT_EACH
    for (int i = 0; i < 6; ++i)
      (has(is_free, i) ? old_free[i] : old_load[i]) += strain[i];
    set_strain();
  }

  /// Makes the increment an instant in which nothing changes, whose tangent is the elastic one.
  void empty() {
    set_times(origin + old_time, 0);
    temperature = old_temperature;
    copy<L::fields>(old_fields, fields);
    clear<6>(change);
    if (L::finite)
      copy<9>(old_load, load);
    else
      set_strain();
  }

  /// Makes the end of the increment its start.
  void advance() {
    old_time = time;
    old_temperature = temperature;
    copy<L::finite ? 9 : 6>(load, old_load);
    copy<6>(stress, old_stress);
    copy<6>(free, old_free);
    copy<L::fields>(fields, old_fields);
    copy<L::states>(state, old_state);
  }

  NEML2AOT_INLINE bool is_undeformed() const {
    return L::finite ? are_equal<9>(old_load, identity) : are_equal<6>(old_load, zeros);
  }

  NEML2AOT_INLINE bool has_initial_stress() const {
    return is_undeformed() && !are_equal<6>(old_stress, zeros);
  }

  /// Each variable of the state that a host has left at zero takes its first value.
  void start_state() {
    L::start(state);
    L::each_stretch([&](Kind, int at, int size) {
      if (largest(old_state + at, size) == 0)
        std::copy_n(state + at, size, old_state + at);
    });
  }
};

/// Holds a `T` on the stack, unless that could overflow the stack of a host's thread.
template <class T, bool is_small = sizeof(T) <= (48 << 10)>
struct Room {
  T value;
  NEML2AOT_INLINE Room() {}
  NEML2AOT_INLINE T* get() { return &value; }
};

/// `get` is null if there is no memory. This uses nothing of the C++ run-time library.
template <class T>
struct Room<T, false> {
  std::size_t size = sizeof(T) + alignof(T);
  void *memory = std::malloc(size), *at = memory;
  T* value = memory ? new (std::align(alignof(T), sizeof(T), at, size)) T : nullptr;

  ~Room() { std::free(memory); }
  T* get() { return value; }
};

/// Where a kernel finds its buffers. An input that is null is zero.
template <int input_count, int parameter_count, int output_count, int result_count>
struct Buffers {
  const double *inputs[input_count], *parameters[parameter_count + 1];
  double *outputs[output_count], *results[result_count + 1];
};

} // namespace neml2aot::detail
