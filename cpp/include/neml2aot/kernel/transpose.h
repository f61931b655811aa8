// Between a point's components side by side in memory, and a lane of each value.
#pragma once

#include "neml2aot/kernel/shuffle.h"

namespace neml2aot::detail {

/// A value at any address. `memcpy` would move it in halves, and the next load of it would stall.
typedef Real Loose __attribute__((vector_size(sizeof(V)), aligned(sizeof(Real)), may_alias));

template <size_t... I>
NEML2AOT_INLINE V gather(const Real* from, const int64_t* offsets, std::index_sequence<I...>) {
  return V{from[offsets[I]]...};
}

/// Lane i takes from[offsets[i]].
NEML2AOT_INLINE V gather(const Real* from, const int64_t* offsets) {
  return gather(from, offsets, std::make_index_sequence<lanes>());
}

// `load_many` and `store_many` move the leading components several at a time, and say how many.
#if NEML2AOT_BYTES == 64
/// Exchanges the bit `Bit`, and each higher one, between the index of a value and that of a lane.
template <int Bit, size_t... I>
NEML2AOT_INLINE void transpose(V* square, std::index_sequence<I...> each) {
  const Bits low{(I & Bit ? lanes + I - Bit : I)...}, high{(I & Bit ? lanes + I : I + Bit)...};
  NEML2AOT_UNROLL
  for (int i = 0; i < lanes; ++i)
    if (!(i & Bit)) {
      const V a = square[i], b = square[i + Bit];
      square[i] = NEML2AOT_TYPED(permutex2var)(a, __m512i(low), b);
      square[i + Bit] = NEML2AOT_TYPED(permutex2var)(a, __m512i(high), b);
    }
  if constexpr (2 * Bit < lanes)
    transpose<2 * Bit>(square, each);
}

NEML2AOT_INLINE int load_many(const Real* from, int64_t stride, V* to, int size) {
  int c = 0;
  for (; c + 1 < size; c += lanes) {
    const int width = size - c < lanes ? size - c : lanes;
    V square[lanes];
    NEML2AOT_UNROLL
    for (int i = 0; i < lanes; ++i)
      square[i] = NEML2AOT_TYPED(maskz_loadu)((1 << width) - 1, from + i * stride + c);
    transpose<1>(square, std::make_index_sequence<lanes>());
    NEML2AOT_UNROLL
    for (int i = 0; i < lanes; ++i)
      if (i < width)
        to[c + i] = square[i];
  }
  return c;
}

NEML2AOT_INLINE int store_many(Real* to, int64_t stride, const V* from, int size, int step) {
  int c = 0;
  for (; c + 1 < size; c += lanes) {
    const int width = size - c < lanes ? size - c : lanes;
    V square[lanes];
    NEML2AOT_UNROLL
    for (int i = 0; i < lanes; ++i)
      square[i] = i < width ? from[(c + i) * step] : V{};
    transpose<1>(square, std::make_index_sequence<lanes>());
    NEML2AOT_UNROLL
    for (int i = 0; i < lanes; ++i)
      NEML2AOT_TYPED(mask_storeu)(to + i * stride + c, (1 << width) - 1, square[i]);
  }
  return c;
}
#elif NEML2AOT_BYTES == 32 && NEML2AOT_DOUBLE
// GCC 8 has no intrinsics for these two.
NEML2AOT_INLINE V load_halves(const Real* high, const Real* low) {
  return _mm256_insertf128_pd(_mm256_castpd128_pd256(_mm_loadu_pd(low)), _mm_loadu_pd(high), 1);
}

NEML2AOT_INLINE void store_halves(Real* high, Real* low, V value) {
  _mm_storeu_pd(low, _mm256_castpd256_pd128(value));
  _mm_storeu_pd(high, _mm256_extractf128_pd(value, 1));
}

// Two at a time: a 2 x 2 transpose in each half of the register.
NEML2AOT_INLINE int load_many(const Real* from, int64_t stride, V* to, int size) {
  NEML2AOT_UNROLL
  for (int c = 0; c + 1 < size; c += 2) {
    const Real* at = from + c;
    const V even = load_halves(at + 2 * stride, at);
    const V odd = load_halves(at + 3 * stride, at + stride);
    to[c] = _mm256_unpacklo_pd(even, odd);
    to[c + 1] = _mm256_unpackhi_pd(even, odd);
  }
  return size & ~1;
}

NEML2AOT_INLINE int store_many(Real* to, int64_t stride, const V* from, int size, int step) {
  // Stores are the scarcest, so four components share one where they can.
  NEML2AOT_UNROLL_PORT
  for (int c = 0; c + 3 < size; c += 4) {
    NEML2AOT_UNROLL
    for (int i = 0; i < lanes; i += 2) {
      const Real* at = reinterpret_cast<const Real*>(from + c * step) + i;
      const V even = load_halves(at + 2 * step * lanes, at);
      const V odd = load_halves(at + 3 * step * lanes, at + step * lanes);
      *reinterpret_cast<Loose*>(to + i * stride + c) = _mm256_unpacklo_pd(even, odd);
      *reinterpret_cast<Loose*>(to + (i + 1) * stride + c) = _mm256_unpackhi_pd(even, odd);
    }
  }
  if (const int c = size & ~3; c + 1 < size) {
    const V a = from[c * step], b = from[(c + 1) * step];
    Real* at = to + c;
    store_halves(at + 2 * stride, at, _mm256_unpacklo_pd(a, b));
    store_halves(at + 3 * stride, at + stride, _mm256_unpackhi_pd(a, b));
  }
  return size & ~1;
}
#else
NEML2AOT_INLINE int load_many(const Real*, int64_t, V*, int) { return 0; }
NEML2AOT_INLINE int store_many(Real*, int64_t, const V*, int, int) { return 0; }
#endif

NEML2AOT_INLINE void load_dense(const Real* from, int64_t stride, V* to, int size) {
  if (load_whole(from, stride, to, size))
    return;
  if (size == 1 && stride == 1) {
    *to = *reinterpret_cast<const Loose*>(from);
    return;
  }
  int64_t offsets[lanes];
  NEML2AOT_UNROLL
  for (int i = 0; i < lanes; ++i)
    offsets[i] = i * stride;
  for (int c = load_many(from, stride, to, size); c < size; ++c)
    to[c] = gather(from + c, offsets);
}

NEML2AOT_INLINE void store_dense(Real* to, int64_t stride, const V* from, int rows, int columns,
                                 int column_stride) {
  if (store_whole(to, stride, from, rows, columns, column_stride))
    return;
  if (rows * columns == 1 && stride == 1) {
    *reinterpret_cast<Loose*>(to) = *from;
    return;
  }
  for (int row = 0; row < rows; ++row, to += columns)
    for (int c = store_many(to, stride, from + row, columns, column_stride); c < columns; ++c) {
      NEML2AOT_UNROLL
      for (int i = 0; i < lanes; ++i)
        to[i * stride + c] = lane(from[row + c * column_stride], i);
    }
}

} // namespace neml2aot::detail
