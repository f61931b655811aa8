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
template <class M, class Mode, class Base = Pack>
struct PackRunner : Base {
  using Base::w, Base::job, Base::status, Base::fail;
  static constexpr int points = lanes;

  Taint parameter_taint;
  bool parameters_vary = false;

  NEML2AOT_INLINE PackRunner(const Job& job, V* w)
      : Base{Pack{w, w + M::cells, Mode::directions, M::record, &job, splat(0)}} {
    M::parameters(
        [&](auto port) { parameters_vary |= job.parameters[port.index].point_stride != 0; });
    load_parameters(Window{0, 1}, true, parameter_taint);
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

  template <class W>
  NEML2AOT_INLINE void load_parameters(const W& window, bool is_shared, Taint& taint) {
    M::parameters([&](auto port) NEML2AOT_VISITOR {
      if (const neml2aot_buffer& from = job->parameters[port.index];
          !from.point_stride == is_shared)
        window.load(from, cells(port), port.size, taint);
    });
    if (is_shared != parameters_vary)
      M::prepare(w);
  }

  /// Leaves each lane's `status`.
  template <class W>
  NEML2AOT_INLINE void run(const W& window) {
    Taint taint = parameter_taint;
    if (parameters_vary)
      load_parameters(window, false, taint);
    M::inputs([&](auto port) NEML2AOT_VISITOR {
      window.load(job->inputs[port.index], cells(port), port.size, taint);
    });
    if constexpr (Mode::takes_seeds)
      Mode::seeds([&](auto port) NEML2AOT_VISITOR {
        if (job->seeds[port.index].data)
          window.load(job->seeds[port.index], cells(port), port.size, taint);
        else
          for (int c = 0; c < port.size; ++c)
            cells(port)[c] = splat(0);
      });
    // Branches, since the processor runs ahead of those, but waits for a chain of masks.
    status = splat(0);
    if (__builtin_expect(any(taint.mask()), false))
      fail(taint.mask(), splat(NEML2AOT_INPUT_NOT_FINITE));

    Mode::run(static_cast<Base&>(*this));
    // It must not overwrite an input that it will read again.
    if (lanes == 1 && lane(status, 0) < 0)
      return;

    taint = {};
    const auto store = [&](const neml2aot_buffer& to, auto port) NEML2AOT_VISITOR {
      if (!to.data)
        return;
      if constexpr (decltype(port)::columns == 1)
        window.store(to, cells(port), 1, port.size, 1, taint);
      else
        window.store(to, cells(port), port.size, port.columns, M::record, taint);
    };
    M::outputs([&](auto port) NEML2AOT_VISITOR { store(job->outputs[port.index], port); });
    Mode::results([&](auto port) NEML2AOT_VISITOR { store(job->results[port.index], port); });
    if (__builtin_expect(any(taint.mask()), false))
      fail(taint.mask(), splat(NEML2AOT_RESULT_NOT_FINITE));
    if (any(nonzero(status)))
      for (int i = 0; i < window.count; ++i)
        if (lane(status, i) > 0)
          poison_point<M, Mode>(*job, window.point(i));
  }
};

} // namespace neml2aot::detail
