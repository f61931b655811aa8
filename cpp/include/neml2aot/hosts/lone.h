// Runs a generated kernel on one point, in standard C++, straight from the point's own numbers.
#pragma once

#define NEML2AOT_BLOCK static __attribute__((unused))
#define NEML2AOT_SHARED __attribute__((noinline))
#define NEML2AOT_COLD __attribute__((noinline))
#define NEML2AOT_RARE __attribute__((cold))
#define NEML2AOT_VISITOR __attribute__((always_inline))
#define NEML2AOT_DEVICE

#include "neml2aot/kernel/scalar.h"

#include "neml2aot/kernel/system.h"

namespace neml2aot::detail {

template <int Index, int Cell, int Size, bool InRecord, int First, int Columns>
struct Port {
  static constexpr int index = Index, cell = Cell, size = Size, first = First, columns = Columns;
  static constexpr bool in_record = InRecord;
};

/// The workspace has the shared cells, and then a record for each site or each direction.
template <class M>
constexpr int records = M::sites ? M::sites : M::directions;

template <class M, class Body>
NEML2AOT_INLINE void each_site(V* w, Body body) {
  for (int site = 0; site < M::sites; ++site)
    body(w + M::cells + site * M::record);
}

NEML2AOT_INLINE V sum_lanes(V partial) { return partial; }

template <class K>
constexpr std::size_t scratch_bytes() {
  using M = typename K::Model;
  return sizeof(V) * (M::cells + records<M> * M::record + 1);
}

template <class M, class Mode>
struct Lone : Pack {
  /// Where the derivatives go, if there are sites.
  double* const* blocks;
  /// Of all that went in and out, which are finite if these are. Several keep each chain short.
  double sums[4] = {-0.0, -0.0, -0.0, -0.0};

  NEML2AOT_INLINE Lone(const Job* job, V* w, double* const* blocks)
      : Pack{w, w + M::cells, Mode::directions, M::record, job, 0}, blocks(blocks) {}

  /// Visits a port's cells in one column, each with the index of its number in the column.
  template <class P, class Visit>
  NEML2AOT_INLINE void each_cell(P, int column, Visit visit) {
    for (int site = 0; site < (M::sites && P::in_record ? M::sites : 1); ++site) {
      const int record = M::sites ? site : P::first + column;
      V* const cells = w + P::cell + (P::in_record ? M::cells + record * M::record : 0);
      NEML2AOT_EACH
      for (int c = 0; c < P::size; ++c)
        visit(cells[c], site * P::size + c, sums[(P::cell + c) % 4]);
    }
  }

  template <class P>
  NEML2AOT_INLINE void load(P port, const double* from) {
    each_cell(port, 0,
              [&](V& cell, int i, double&) NEML2AOT_VISITOR { cell = from ? from[i] : 0; });
  }

  template <class P>
  NEML2AOT_INLINE void store(P port, double* to, int column) {
    each_cell(port, column, [&](V& cell, int i, double&) NEML2AOT_VISITOR {
      to[i * P::columns + column] = cell;
    });
  }

  template <class P>
  NEML2AOT_INLINE void add_up(P port, int column = 0) {
    each_cell(port, column, [&](V& cell, int, double& sum) NEML2AOT_VISITOR { sum += cell; });
  }

  NEML2AOT_INLINE void require_finite(int reason) {
    if (__builtin_expect(!std::isfinite((sums[0] + sums[1]) + (sums[2] + sums[3])), false))
      fail(healthy(), reason);
    sums[0] = sums[1] = sums[2] = sums[3] = -0.0;
  }

  /// Direction k is the k-th unit vector.
  NEML2AOT_INLINE void seed(int k) {
    int first = 0;
    Mode::seeds([&](auto port) NEML2AOT_VISITOR {
      this->each_cell(port, k,
                      [&](V& cell, int i, double&) NEML2AOT_VISITOR { cell = first + i == k; });
      first += port.size;
    });
  }

  /// Visits each derivative's port with its column in direction k.
  template <class Visit>
  NEML2AOT_INLINE void each_result(int k, Visit visit) {
    Mode::results([&](auto port) NEML2AOT_VISITOR {
      if (k >= port.first && k < port.first + port.columns)
        visit(port, k - port.first);
    });
  }

  NEML2AOT_INLINE void store_results(int k) {
    each_result(k, [&](auto port, int column)
                       NEML2AOT_VISITOR { this->store(port, blocks[port.index], column); });
  }

  NEML2AOT_INLINE void add_up_results(int k) {
    each_result(k, [&](auto port, int column) NEML2AOT_VISITOR { this->add_up(port, column); });
  }

  /// The directions whose results are still in the workspace when the kernel ends.
  static constexpr int kept = !Mode::directions ? 1 : M::sites ? 0 : Mode::directions;

  /// With sites the directions share their cells, so each goes from its seed to its result in turn.
  template <class Body>
  NEML2AOT_INLINE void each_direction(Body body) {
    for (int k = 0; k < Mode::directions; ++k) {
      if (M::sites)
        seed(k);
      body(first_direction + (M::sites ? 0 : k * M::record));
      if (M::sites)
        add_up_results(k), store_results(k);
    }
  }
};

/// Returns the status. The workspace has the parameters and the inputs.
template <class M, class Mode, class Runner>
NEML2AOT_INLINE int run_in_place(Runner&& lone) {
  each_site<M>(lone.w, [](V* record) { record[M::record - 1] = 1; });
  M::parameters([&](auto port) NEML2AOT_VISITOR { lone.add_up(port); });
  M::inputs([&](auto port) NEML2AOT_VISITOR { lone.add_up(port); });
  lone.require_finite(NEML2AOT_INPUT_NOT_FINITE);
  M::prepare(lone.w);
  NEML2AOT_EACH
  for (int k = 0; k < (M::sites ? 0 : Mode::directions); ++k)
    lone.seed(k);
  Mode::run(lone);
  M::outputs([&](auto port) NEML2AOT_VISITOR { lone.add_up(port); });
  NEML2AOT_EACH
  for (int k = 0; k < lone.kept; ++k)
    lone.add_up_results(k);
  lone.require_finite(NEML2AOT_RESULT_NOT_FINITE);
  return int(lone.status);
}

template <class K, class Mode>
NEML2AOT_SHARED int run_whole(V* w, double* const* blocks) {
  using M = typename K::Model;
  Job job;
  job.solvers = K::solvers();
  job.history = nullptr;
  return run_in_place<M, Mode>(Lone<M, Mode>(&job, w, blocks));
}

/// The kernel is not shown the point, so the compiler can keep that in registers.
template <class K, class Mode, bool is_hasty, class P>
NEML2AOT_INLINE void run_one(P& point, V* w) {
  using M = typename K::Model;
  const typename K::Places at = K::places(point);
  Lone<M, Mode> lone(nullptr, w, at.results);
  M::parameters([&](auto port) NEML2AOT_VISITOR { lone.load(port, at.parameters[port.index]); });
  M::inputs([&](auto port) NEML2AOT_VISITOR { lone.load(port, at.inputs[port.index]); });
  point.status =
      is_hasty ? run_in_place<M, Mode>(Elastic<Lone<M, Mode>>(Lone<M, Mode>(nullptr, w, nullptr)))
               : run_whole<K, Mode>(w, M::sites ? at.results : nullptr);
  M::outputs([&](auto port) NEML2AOT_VISITOR { lone.store(port, at.outputs[port.index], 0); });
  NEML2AOT_EACH
  for (int k = 0; k < lone.kept; ++k)
    lone.store_results(k);
}

/// The shortcut alone, with the tangent. If the caller inlines its code, no cell reaches memory.
template <class K, class P>
NEML2AOT_INLINE void run_hastily(P& point) {
  V w[scratch_bytes<K>() / sizeof(V)];
  run_one<K, typename K::Jacobian, true>(point, w);
}

/// Leaves each point's `status`.
template <class K, class P>
NEML2AOT_INLINE void run(P* points, int count, bool with_tangent, void* scratch) {
  for (int i = 0; i < count; ++i)
    if (with_tangent)
      run_one<K, typename K::Jacobian, false>(points[i], static_cast<V*>(scratch));
    else
      run_one<K, typename K::Forward, false>(points[i], static_cast<V*>(scratch));
}

/// An entry of the tangent that the last run gave this point. It is read from the kernel's own
/// cells where they have it, since a copy would not fit in the registers.
template <class K, class P>
NEML2AOT_INLINE double last_tangent(const P& point, const void* scratch, int k) {
  using Mode = typename K::Jacobian;
  double entry = point.tangent[k];
  Mode::results([&](auto port) NEML2AOT_VISITOR {
    if (port.index == K::whole_tangent && !port.in_record)
      entry = static_cast<const V*>(scratch)[port.cell + k];
  });
  return entry;
}

} // namespace neml2aot::detail
