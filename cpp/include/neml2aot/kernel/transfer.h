// Takes a pack of points from the caller's buffers, through a generated model, and back.
//
// The model `M` and its modes list their buffers by calling a visitor with a `Port` for each, so
// that every size is a constant.
#pragma once

#include "neml2aot/kernel/system.h"

namespace neml2aot::detail {

/// The caller's buffer `index`, and its `size` cells. They lie in a record if they exist for each
/// direction or site. A block of a Jacobian has a column for each of some directions.
template <int Index, int Cell, int Size, bool InRecord, int First, int Columns>
struct Port {
  static constexpr int index = Index, cell = Cell, size = Size, first = First, columns = Columns;
  static constexpr bool in_record = InRecord;
};

/// Zero in the lanes whose numbers are all finite. An `or` keeps the chain shorter than a sum.
NEML2AOT_INLINE V taint_of(const V* from, int count) {
  V taint = splat(0);
  NEML2AOT_UNROLL
  for (int i = 0; i < count; ++i)
    taint = either(taint, from[i] - from[i]);
  return taint;
}

#ifndef NEML2AOT_OWN_WINDOW // as cuda.h has
/// A window on the points [first, first + count). Spare lanes repeat the last point.
struct Window {
  int64_t first;
  int count;

  /// Returns the taint of what it loaded.
  NEML2AOT_INLINE V load(const neml2aot_buffer& from, V* to, int size) const {
    const Real* data = static_cast<const Real*>(from.data) + first * from.point_stride;
    if (count == lanes && (from.component_stride == 1 || size == 1))
      load_dense(data, from.point_stride, to, size);
    else
      load_strided(data, from, to, size);
    return taint_of(to, size);
  }

  NEML2AOT_COLD void load_strided(const Real* data, const neml2aot_buffer& from, V* to,
                                  int size) const {
    int64_t offsets[lanes];
    for (int i = 0; i < lanes; ++i)
      offsets[i] = (i < count ? i : count - 1) * from.point_stride;
    for (int c = 0; c < size; ++c)
      to[c] = gather(data + c * from.component_stride, offsets);
  }

  /// Component (row, column) is from[row + column * column_stride].
  NEML2AOT_INLINE void store(const neml2aot_buffer& to, const V* from, int rows, int columns,
                             int column_stride) const {
    if (!to.data || (to.point_stride == 0 && first > 0))
      return;
    Real* data = static_cast<Real*>(to.data) + first * to.point_stride;
    if (count == lanes && (to.component_stride == 1 || rows * columns == 1) && to.point_stride)
      store_dense(data, to.point_stride, from, rows, columns, column_stride);
    else
      store_strided(data, to, from, rows, columns, column_stride);
  }

  NEML2AOT_COLD void store_strided(Real* data, const neml2aot_buffer& to, const V* from, int rows,
                                   int columns, int column_stride) const {
    const int64_t point_stride = to.point_stride, component_stride = to.component_stride;
    for (int i = 0; i < (point_stride ? count : 1); ++i)
      for (int row = 0; row < rows; ++row)
        for (int column = 0; column < columns; ++column)
          data[i * point_stride + (row * columns + column) * component_stride] =
              lane(from[row + column * column_stride], i);
  }
};
#endif

/// A constant block is shared by all points, so it stays.
NEML2AOT_COLD inline void poison(const neml2aot_buffer& to, int64_t point, bool shared) {
  if (to.data && !(shared && to.point_stride == 0))
    for (int64_t c = 0; c < to.size; ++c)
      static_cast<Real*>(to.data)[point * to.point_stride + c * to.component_stride] = Real(NAN);
}

template <class M, class Mode>
NEML2AOT_INLINE void poison_point(const Job& job, int64_t point) {
  M::outputs([&](auto port) { poison(job.outputs[port.index], point, false); });
  Mode::results([&](auto port) { poison(job.results[port.index], point, true); });
}

/// Runs a point in each lane.
template <class M, class Mode>
struct PackRunner : Pack {
  static constexpr int points = lanes;

  V parameter_taint;
  bool parameters_vary = false;

  NEML2AOT_INLINE PackRunner(const Job& job, V* w)
      : Pack{w, w + M::cells, Mode::directions, M::record, &job, splat(0)} {
    M::parameters(
        [&](auto port) { parameters_vary |= job.parameters[port.index].point_stride != 0; });
    if (!parameters_vary)
      load_parameters({0, 1});
    if constexpr (!Mode::takes_seeds) {
      // Direction k is the k-th unit vector.
      for (int k = 0; k < Mode::directions; ++k) {
        int column = 0;
        Mode::seeds([&](auto port) {
          for (int c = 0; c < port.size; ++c)
            cells(port)[k * M::record + c] = splat(column++ == k);
        });
      }
    }
  }

  template <class P>
  NEML2AOT_INLINE V* cells(P) const {
    return w + P::cell + (P::in_record ? M::cells + P::first * M::record : 0);
  }

  NEML2AOT_INLINE void load_parameters(Window window) {
    parameter_taint = splat(0);
    M::parameters([&](auto port) {
      parameter_taint =
          parameter_taint + window.load(job->parameters[port.index], cells(port), port.size);
    });
    M::prepare(w);
  }

  /// Leaves each lane's `status`.
  NEML2AOT_INLINE void run(Window window) {
    if (parameters_vary)
      load_parameters(window);
    V taint = parameter_taint;
    M::inputs([&](auto port) NEML2AOT_VISITOR {
      taint = taint + window.load(job->inputs[port.index], cells(port), port.size);
    });
    if constexpr (Mode::takes_seeds)
      Mode::seeds([&](auto port) {
        if (job->seeds[port.index].data)
          taint = taint + window.load(job->seeds[port.index], cells(port), port.size);
        else
          for (int c = 0; c < port.size; ++c)
            cells(port)[c] = splat(0);
      });
    status = select(nonzero(taint), splat(NEML2AOT_INPUT_NOT_FINITE), splat(0));

    Mode::run(static_cast<Pack&>(*this));

    taint = splat(0);
    const auto store = [&](const neml2aot_buffer& to, auto port) NEML2AOT_VISITOR {
      if (!to.data)
        return;
      for (int k = 0; k < port.columns; ++k)
        taint = taint + taint_of(cells(port) + k * M::record, port.size);
      if constexpr (decltype(port)::columns == 1)
        window.store(to, cells(port), 1, port.size, 1);
      else
        window.store(to, cells(port), port.size, port.columns, M::record);
    };
    M::outputs([&](auto port) NEML2AOT_VISITOR { store(job->outputs[port.index], port); });
    Mode::results([&](auto port) NEML2AOT_VISITOR { store(job->results[port.index], port); });
    fail(nonzero(taint), splat(NEML2AOT_RESULT_NOT_FINITE));
    if (any(nonzero(status)))
      for (int i = 0; i < window.count; ++i)
        if (lane(status, i) != 0)
          poison_point<M, Mode>(*job, window.first + i);
  }
};

} // namespace neml2aot::detail
