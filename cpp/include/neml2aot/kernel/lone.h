// The value type and the window of a CPU kernel that takes one point at a time.
#pragma once

#include "neml2aot/kernel/scalar.h"
#ifdef NEML2AOT_MVEC_PREFIX
#include "neml2aot/kernel/libmvec.h"
#endif

namespace neml2aot::detail {

/// Zero if the numbers are all finite. If their sum is, they are; two sums keep the chain short.
NEML2AOT_INLINE V taint_of(const V* from, int count) {
  V even = count % 2 ? from[count - 1] : 0, odd = 0;
  NEML2AOT_UNROLL
  for (int i = 0; i + 1 < count; i += 2)
    even += from[i], odd += from[i + 1];
  V taint = (even + odd) * 0;
  if (__builtin_expect(taint != 0, false)) {
    taint = 0;
    for (int i = 0; i < count; ++i)
      taint += from[i] * 0;
  }
  return taint;
}

struct Window {
  int64_t first;
  int count;

  NEML2AOT_INLINE int64_t point(int) const { return first; }

  NEML2AOT_INLINE V load(const neml2aot_buffer& from, V* to, int size) const {
    const Real* data = static_cast<const Real*>(from.data) + first * from.point_stride;
    const int64_t stride = from.component_stride;
    NEML2AOT_UNROLL
    for (int c = 0; c < size; ++c)
      to[c] = data[c * stride];
    return taint_of(to, size);
  }

  NEML2AOT_INLINE void store(const neml2aot_buffer& to, const V* from, int rows, int columns,
                             int column_stride) const {
    if (to.point_stride == 0 && first > 0)
      return;
    Real* data = static_cast<Real*>(to.data) + first * to.point_stride;
    const int64_t stride = to.component_stride;
    for (int row = 0; row < rows; ++row) {
      NEML2AOT_UNROLL
      for (int column = 0; column < columns; ++column, data += stride)
        *data = from[row + column * column_stride];
    }
  }
};

} // namespace neml2aot::detail
