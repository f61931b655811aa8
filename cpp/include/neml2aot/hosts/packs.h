// Runs a generated kernel on SIMD packs of points or of sites. It needs C++17 and GCC's vectors.
#pragma once

#include "neml2aot/kernel/cpu.h"

namespace neml2aot::detail {

template <class K>
constexpr Kernel kernel_of =
    std::is_same_v<typename K::Forward, typename K::Jacobian>
        ? make_kernel<typename K::Model, typename K::Forward>()
        : make_kernel<typename K::Model, typename K::Forward, typename K::Jacobian>();

template <class K>
constexpr std::size_t scratch_bytes() {
  return kernel_of<K>.scratch_bytes;
}

/// Leaves each point's `status`. They share the parameters of the first.
template <class K, class P>
void run(P* points, int count, bool with_tangent, void* scratch) {
  using M = typename K::Model;
  static const double zero = 0;
  constexpr int64_t stride = sizeof(P) / sizeof(double);
  const typename K::Places at = K::places(*points);
  neml2aot_buffer inputs[M::inputs_count], outputs[M::outputs_count];
  neml2aot_buffer parameters[M::parameters_count + 1], results[K::Jacobian::results_count + 1];
  const auto describe = [](neml2aot_buffer* buffers, auto& places, int64_t step) {
    return [buffers, &places, step](auto port) {
      const double* const data = places[port.index];
      const int64_t size = port.size * port.columns * (port.in_record && M::sites ? M::sites : 1);
      buffers[port.index] = {const_cast<double*>(data ? data : &zero), size, data ? step : 0,
                             data != nullptr};
    };
  };
  M::inputs(describe(inputs, at.inputs, stride));
  M::parameters(describe(parameters, at.parameters, 0));
  M::outputs(describe(outputs, at.outputs, stride));
  K::Jacobian::results(describe(results, at.results, stride));

  int32_t status[P::most];
  Job job{};
  job.mode = with_tangent ? K::Jacobian::mode : K::Forward::mode;
  job.end = count;
  job.inputs = inputs;
  job.parameters = parameters;
  job.outputs = outputs;
  job.results = results;
  job.status = status;
  job.solvers = K::solvers();
  job.scratch = scratch;
  Outcome outcome{};
  kernel_of<K>.run(&job, &outcome);
  for (int i = 0; i < count; ++i)
    points[i].status = status[i];
}

/// Packs have no quicker way than the whole kernel.
template <class K, class P>
NEML2AOT_INLINE void run_hastily(P& point) {
  point.status = -1;
}

template <class K, class P>
NEML2AOT_INLINE double last_tangent(const P& point, const void* /*scratch*/, int k) {
  return point.tangent[k];
}

} // namespace neml2aot::detail
