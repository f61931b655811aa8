// One increment of a UMAT, over a generated kernel. It uses nothing of the C++ run-time library,
// so that a Fortran host can link it, and keeps nothing between calls, so that threads can share
// it.
//
// The generated material `M` has these constants:
//   kernel, solvers       what runs, and with which settings
//   inputs                a Value for each input of the model
//   state                 the Values that fill STATEV, one after another
//   outputs, parameters   their sizes; the parameters fill PROPS
//   stress                its index among the outputs
//   reads_clock           whether it reads more of the time than differences
//   tangents              what each of the kernel's derivatives of the stress is taken by
#pragma once

#include <array>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "neml2aot/detail/job.h"
#include "neml2aot/umat/tensors.h"

/// How Abaqus wants an analysis to be ended. Other hosts lack it.
extern "C" __attribute__((weak, visibility("default"))) void xit_();

namespace neml2aot::umat {

enum class Source {
  zero,
  state,  // `at` is the offset in STATEV
  output, // `at` is its index
  strain,
  old_strain,
  strain_rate,
  time,
  old_time,
  older_time, // `at` is the offset in STATEV
  temperature,
  old_temperature,
  old_stress
};

struct Value {
  Source source;
  Kind kind;
  int size, at;
};

/// The arguments that we use, under Abaqus's names.
struct Call {
  double *stress, *statev, *ddsdde, *ddsddt, *pnewdt;
  const double *stran, *dstran, *props, *drot;
  double total_time, dtime, temp, dtemp;
  int ndi, nshr, ntens, nstatv, nprops, noel, npt;
};

template <class... Arguments>
[[noreturn]] void stop(const Call& call, const char* format, Arguments... arguments) {
  char message[256];
  std::snprintf(message, sizeof message, format, arguments...);
  std::fprintf(stderr, "neml2aot UMAT, element %d, point %d: %s\n", call.noel, call.npt, message);
  if (xit_)
    xit_();
  std::exit(EXIT_FAILURE);
}

constexpr int size_of(int size) { return size; }
constexpr int size_of(const Value& value) { return value.size; }

template <class List>
constexpr int total_size(const List& list) {
  int sum = 0;
  for (const auto& item : list)
    sum += size_of(item);
  return sum;
}

/// Buffers that lie end to end in `data`.
template <class Item, size_t count>
NEML2AOT_INLINE std::array<neml2aot_buffer, count> buffers(const std::array<Item, count>& list,
                                                           const double* data) {
  std::array<neml2aot_buffer, count> result;
  NEML2AOT_EACH
  for (size_t i = 0; i < count; data += size_of(list[i++]))
    result[i] = {const_cast<double*>(data), size_of(list[i]), 0, 1};
  return result;
}

template <class M>
class Increment {
public:
  static constexpr int nstatv = total_size(M::state), nprops = total_size(M::parameters);

  explicit Increment(const Call& call)
      : call(call), rotation(call.drot), is_unturned(rotation.is_identity()),
        outputs(buffers(M::outputs, output_data.data())) {}

  /// Leaves the host's arrays as they are. Returns whether the model has a result.
  bool solve(const double* dstran, double dtime, double dtemp) {
    // A late clock would round a short step, so it starts anew for a model that cannot tell.
    const double origin = M::reads_clock ? 0 : call.total_time, start = call.total_time - origin;
    // Laws divide by the time step, so an instant is taken as a very short step.
    time = start + (dtime == 0 ? 1e-12 : dtime);
    if (time == start)
      time = std::nextafter(start, HUGE_VAL);
    step = time - start;
    temperature = call.temp + dtemp;
    strain_to_mandel(dstran, call.ntens, strain_change);

    const auto inputs = buffers(M::inputs, input_data.data());
    NEML2AOT_EACH
    for (size_t i = 0; i < inputs.size(); ++i)
      load(M::inputs[i], origin, static_cast<double*>(inputs[i].data));
    const auto parameters = buffers(M::parameters, call.props);
    std::array<neml2aot_buffer, M::tangents.size()> results;
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = {blocks[i], M::tangents[i] == Source::temperature ? 6 : 36, 0, 1};

    detail::Job job{};
    job.mode = NEML2AOT_JACOBIAN;
    job.end = 1;
    job.inputs = inputs.data();
    job.parameters = parameters.data();
    job.outputs = outputs.data();
    job.results = results.data();
    job.solvers = M::solvers.data();
    job.scratch = scratch;
    detail::Outcome outcome{};
    M::kernel.run(&job, &outcome);
    return outcome.failures == 0;
  }

  void write_stress_and_state() {
    // Older history moves down, so all of it is read before any is written.
    double* to = new_state.data();
    NEML2AOT_EACH
    for (const Value& value : M::state) {
      load(value, 0, to);
      to += value.size;
    }
    const double* from = new_state.data();
    to = call.statev;
    NEML2AOT_EACH
    for (const Value& value : M::state) {
      if (value.kind == Kind::SR2)
        for (int i = 0; i < value.size; i += 6)
          stress_from_mandel(from + i, 6, to + i);
      else
        std::copy_n(from, value.size, to);
      from += value.size;
      to += value.size;
    }
    stress_from_mandel(static_cast<double*>(outputs[M::stress].data), call.ntens, call.stress);
  }

  /// Adds to DDSDDE, which is column-major, and sets DDSDDT.
  void write_tangents() const {
    for (size_t k = 0; k < M::tangents.size(); ++k) {
      if (M::tangents[k] == Source::temperature) {
        stress_from_mandel(blocks[k], call.ntens, call.ddsddt);
        continue;
      }
      const double scale = M::tangents[k] == Source::strain_rate ? 1 / step : 1;
      const int n = call.ntens;
      NEML2AOT_EACH
      for (int j = 0; j < 6; ++j) {
        NEML2AOT_EACH
        for (int i = 0; i < 6; ++i)
          if (i < n && j < n)
            call.ddsdde[i + j * n] += blocks[k][6 * mandel_index[i] + mandel_index[j]] *
                                      (1 / (weight(i) * weight(j)) * scale);
      }
    }
  }

private:
  alignas(64) char scratch[M::kernel.scratch_bytes];
  std::array<double, total_size(M::inputs)> input_data;
  std::array<double, total_size(M::outputs)> output_data;
  std::array<double, nstatv> new_state;
  double blocks[M::tangents.size()][36], strain_change[6], time, step, temperature;
  const Call& call;
  const Rotation rotation;
  const bool is_unturned;
  const std::array<neml2aot_buffer, M::outputs.size()> outputs;

  /// Writes a value in the model's form. Past times count from `origin`.
  NEML2AOT_INLINE void load(const Value& value, double origin, double* to) const {
    switch (value.source) {
    case Source::zero:
      std::fill_n(to, value.size, 0.0);
      break;
    case Source::state:
      load_state(value, to);
      break;
    case Source::output:
      std::copy_n(static_cast<double*>(outputs[value.at].data), value.size, to);
      break;
    case Source::strain:
    case Source::old_strain:
      strain_to_mandel(call.stran, call.ntens, to);
      for (int i = 0; i < 6 && value.source == Source::strain; ++i)
        to[i] += strain_change[i];
      break;
    case Source::strain_rate:
      for (int i = 0; i < 6; ++i)
        to[i] = strain_change[i] / step;
      break;
    case Source::time:
      *to = time;
      break;
    case Source::old_time:
    case Source::older_time:
      *to = (value.source == Source::old_time ? call.total_time : call.statev[value.at]) - origin;
      break;
    case Source::temperature:
    case Source::old_temperature:
      *to = value.source == Source::temperature ? temperature : call.temp;
      break;
    case Source::old_stress:
      stress_to_mandel(call.stress, call.ntens, to);
    }
  }

  /// The host has turned STRESS and STRAN by DROT, and leaves STATEV to us.
  NEML2AOT_INLINE void load_state(const Value& value, double* to) const {
    const double* from = call.statev + value.at;
    const bool turns = value.kind != Kind::Scalar && !is_unturned;
    if (turns && std::fabs(rotation.determinant() - 1) > 1e-3)
      stop(call, "DROT has the determinant %g, so it is no rotation", rotation.determinant());
    for (int i = 0; i < value.size; i += size_of(value.kind)) {
      if (value.kind == Kind::SR2)
        stress_to_mandel(from + i, 6, to + i);
      else
        std::copy_n(from + i, size_of(value.kind), to + i);
      if (turns)
        rotation.turn(value.kind, to + i);
    }
  }
};

inline void check(const Call& call, int nstatv, int nprops) {
  if (call.ndi != 3 || (call.nshr != 1 && call.nshr != 3) || call.ntens != 3 + call.nshr)
    stop(call,
         "NDI = %d, NSHR = %d, NTENS = %d. Use 3D, plane strain or axisymmetric elements: "
         "plane stress, shells and beams are not supported.",
         call.ndi, call.nshr, call.ntens);
  if (call.nstatv < nstatv)
    stop(call, "NSTATV = %d, but the model needs *DEPVAR %d", call.nstatv, nstatv);
  // Some hosts cannot pass no constants.
  if (call.nprops != nprops && !(nprops == 0 && call.nprops == 1))
    stop(call, "NPROPS = %d, but the model has %d constants: see its material.inp", call.nprops,
         nprops);
  if (call.dtime < 0)
    stop(call, "DTIME = %g is negative", call.dtime);
}

template <class M>
void advance(Increment<M>& increment, const Call& call) {
  std::fill_n(call.ddsdde, call.ntens * call.ntens, 0.0);
  if (increment.solve(call.dstran, call.dtime, call.dtemp)) {
    increment.write_stress_and_state();
    increment.write_tangents();
  } else {
    // For no request Abaqus passes a large number, and CalculiX a negative one.
    constexpr double cut = 0.25, no_strain[6] = {};
    *call.pnewdt = *call.pnewdt > 0 ? std::min(*call.pnewdt, cut) : cut;
    // A host may factor its matrix before it looks at PNEWDT.
    if (increment.solve(no_strain, 0, 0))
      increment.write_tangents();
  }
}

template <class M>
void update(const Call& call) {
  check(call, Increment<M>::nstatv, Increment<M>::nprops);
  // A large model would overflow the stack of a host's thread.
  if constexpr (sizeof(Increment<M>) <= 48 << 10) {
    Increment<M> increment(call);
    advance(increment, call);
  } else {
    void* memory = std::aligned_alloc(alignof(Increment<M>), sizeof(Increment<M>));
    if (!memory)
      stop(call, "cannot allocate %zu bytes", sizeof(Increment<M>));
    advance(*new (memory) Increment<M>(call), call);
    std::free(memory);
  }
}

} // namespace neml2aot::umat
