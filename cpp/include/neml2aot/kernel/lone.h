// The value type and the window of a CPU kernel that takes one point at a time.
#pragma once

#include <cstring>

#include "neml2aot/kernel/scalar.h"
#ifdef NEML2AOT_MVEC_PREFIX
#include "neml2aot/kernel/libmvec.h"
#endif

namespace neml2aot::detail {

/// Copies numbers, several at a time, and notes whether all were finite. Those that are `fresh`
/// were just written one by one, and a wide load of them would wait until all earlier work is done.
class Taint {
public:
  template <bool fresh>
  NEML2AOT_INLINE void copy(const Real* from, Real* to, int size) {
    NEML2AOT_UNROLL_PORT
    for (int c = 0; c < size && size >= width; c += width) {
      // The last run overlaps the one before.
      const int at = c + width < size ? c : size - width;
      Run run{};
      if (fresh) {
        NEML2AOT_UNROLL
        for (int i = 0; i < width; ++i)
          run[i] = from[at + i];
      } else {
        std::memcpy(&run, from + at, sizeof run);
      }
      std::memcpy(to + at, &run, sizeof run);
      runs_ |= Bits(run - run);
    }
    NEML2AOT_UNROLL
    for (int c = 0; c < size && size < width; ++c)
      single_ = fmadd(to[c] = from[c], 0, single_);
  }

  template <bool fresh>
  NEML2AOT_INLINE void copy(const Real* from, int64_t step, Real* to, int64_t to_step, int size) {
    if (__builtin_expect(size == 1 || (step == 1 && to_step == 1), true))
      return copy<fresh>(from, to, size);
    for (int c = 0; c < size; ++c)
      single_ = fmadd(to[c * to_step] = from[c * step], 0, single_);
  }

  NEML2AOT_INLINE void add(const Real* from, int step, int size) {
    for (int c = 0; c < size; ++c)
      single_ = fmadd(from[c * step], 0, single_);
  }

  NEML2AOT_INLINE Mask mask() const {
#ifdef __AVX2__
    // The header of intrinsics would take longer to parse than the kernel.
    return !__builtin_ia32_ptestz256(runs_, runs_) || single_ != 0;
#else
    return (runs_[0] | runs_[1]) || single_ != 0;
#endif
  }

private:
  static constexpr int bytes = NEML2AOT_BYTES < 32 ? 16 : 32, width = bytes / sizeof(Real);
  typedef Real Run __attribute__((vector_size(bytes)));
  typedef long long Bits __attribute__((vector_size(bytes)));

  Bits runs_{};
  Real single_ = 0;
};

struct Window {
  int64_t first;
  int count;

  NEML2AOT_INLINE int64_t point(int) const { return first; }

  NEML2AOT_INLINE void load(const neml2aot_buffer& from, V* to, int size, Taint& taint) const {
    const Real* data = static_cast<const Real*>(from.data) + first * from.point_stride;
    taint.copy<false>(data, from.component_stride, to, 1, size);
  }

  NEML2AOT_INLINE void store(const neml2aot_buffer& to, const V* from, int rows, int columns,
                             int column_stride, Taint& taint) const {
    Real* data = static_cast<Real*>(to.data) + first * to.point_stride;
    const int64_t stride = to.component_stride;
    for (int row = 0; row < rows; ++row)
      if (__builtin_expect(to.point_stride || !first, true))
        taint.copy<true>(from + row, column_stride, data + row * columns * stride, stride, columns);
      else
        taint.add(from + row, column_stride, columns);
  }
};

} // namespace neml2aot::detail
