// Points with no gap between them fill whole values in memory. A perfect shuffle takes number i to
// 2 i, modulo the last, so one for each bit of a lane's index turns points into components.
#pragma once

#include "neml2aot/kernel/simd.h"

namespace neml2aot::detail {

// `load_whole` and `store_whole` say whether they could.
#if NEML2AOT_BYTES == 64
#define NEML2AOT_SHUFFLES _Pragma("GCC unroll 9")
constexpr int most_shuffled = 9;

template <size_t... I>
NEML2AOT_INLINE void shuffle(V* x, int size, std::index_sequence<I...>) {
  V y[most_shuffled];
  NEML2AOT_SHUFFLES
  for (int j = 0; j < size; ++j) {
    const int a = j % 2 * lanes / 2, b = lanes + (size + j) % 2 * lanes / 2;
    const Bits order{Integer((I % 2 ? b : a) + I / 2)...};
    y[j] = NEML2AOT_TYPED(permutex2var)(x[j / 2], __m512i(order), x[(size + j) / 2]);
  }
  NEML2AOT_SHUFFLES
  for (int j = 0; j < size; ++j)
    x[j] = y[j];
}

template <size_t... I>
NEML2AOT_INLINE void unshuffle(V* x, int size, std::index_sequence<I...>) {
  V y[most_shuffled];
  NEML2AOT_SHUFFLES
  for (int j = 0; j < size; ++j) {
    const int a = 2 * j >= size, b = 2 * j + 1 >= size;
    const Bits order{Integer(2 * I + (I < lanes / 2 ? a : b))...};
    y[j] = NEML2AOT_TYPED(permutex2var)(x[2 * j % size], __m512i(order), x[(2 * j + 1) % size]);
  }
  NEML2AOT_SHUFFLES
  for (int j = 0; j < size; ++j)
    x[j] = y[j];
}

NEML2AOT_INLINE bool load_whole(const Real* from, int64_t stride, V* to, int size) {
  if (size < 2 || size > most_shuffled || stride != size)
    return false;
  V x[most_shuffled];
  NEML2AOT_SHUFFLES
  for (int c = 0; c < size; ++c)
    x[c] = NEML2AOT_TYPED(loadu)(from + c * lanes);
  NEML2AOT_UNROLL
  for (int bit = 1; bit < lanes; bit *= 2)
    shuffle(x, size, std::make_index_sequence<lanes>());
  NEML2AOT_SHUFFLES
  for (int c = 0; c < size; ++c)
    to[c] = x[c];
  return true;
}

NEML2AOT_INLINE bool store_whole(Real* to, int64_t stride, const V* from, int rows, int columns,
                                 int column_stride) {
  const int size = rows * columns;
  if (size < 2 || size > most_shuffled || stride != size)
    return false;
  V x[most_shuffled];
  NEML2AOT_SHUFFLES
  for (int c = 0; c < size; ++c)
    x[c] = from[c / columns + c % columns * column_stride];
  NEML2AOT_UNROLL
  for (int bit = 1; bit < lanes; bit *= 2)
    unshuffle(x, size, std::make_index_sequence<lanes>());
  NEML2AOT_SHUFFLES
  for (int c = 0; c < size; ++c)
    NEML2AOT_TYPED(storeu)(to + c * lanes, x[c]);
  return true;
}
#else
NEML2AOT_INLINE bool load_whole(const Real*, int64_t, V*, int) { return false; }
NEML2AOT_INLINE bool store_whole(Real*, int64_t, const V*, int, int, int) { return false; }
#endif

} // namespace neml2aot::detail
