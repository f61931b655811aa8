// The value type of a CPU kernel: one point in each SIMD lane.
// A mask is a value whose lanes have all bits set or none.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>
#include <utility>
#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "neml2aot/detail/abi/job.h"

#define NEML2AOT_PACKS

#if NEML2AOT_BYTES == 64
#define NEML2AOT_X86(name) _mm512_##name
#elif NEML2AOT_BYTES == 32
#define NEML2AOT_X86(name) _mm256_##name
#else
#define NEML2AOT_X86(name) _mm_##name
#endif
#if NEML2AOT_DOUBLE
#define NEML2AOT_TYPED(name) NEML2AOT_X86(name##_pd)
#else
#define NEML2AOT_TYPED(name) NEML2AOT_X86(name##_ps)
#endif

namespace neml2aot::detail {

using Real = NEML2AOT_REAL;
using Integer = std::conditional_t<sizeof(Real) == 8, int64_t, int32_t>;
typedef Real V __attribute__((vector_size(NEML2AOT_BYTES)));
typedef Integer Bits __attribute__((vector_size(NEML2AOT_BYTES)));
typedef uint64_t Word __attribute__((vector_size(NEML2AOT_BYTES)));

using Mask = V;

constexpr int lanes = NEML2AOT_BYTES / sizeof(Real);

NEML2AOT_INLINE V less(V a, V b) { return V(a < b); }
NEML2AOT_INLINE V less_equal(V a, V b) { return V(a <= b); }
NEML2AOT_INLINE V equal(V a, V b) { return V(a == b); }
NEML2AOT_INLINE V both(V a, V b) { return V(Bits(a) & Bits(b)); }
NEML2AOT_INLINE V either(V a, V b) { return V(Bits(a) | Bits(b)); }
NEML2AOT_INLINE V except(V a, V b) { return V(Bits(a) & ~Bits(b)); }
NEML2AOT_INLINE V invert(V a) { return V(~Bits(a)); }
NEML2AOT_INLINE V select(V mask, V a, V b) { return Bits(mask) < 0 ? a : b; }
NEML2AOT_INLINE V abs(V a) { return except(a, -V{}); }
// As in torch, a NaN on either side wins.
NEML2AOT_INLINE V maximum(V a, V b) { return select(either(less(a, b), V(b != b)), b, a); }
NEML2AOT_INLINE V minimum(V a, V b) { return select(either(less(b, a), V(b != b)), b, a); }

#if defined(__FMA__)
NEML2AOT_INLINE V fmadd(V a, V b, V c) { return NEML2AOT_TYPED(fmadd)(a, b, c); }
#elif defined(__aarch64__)
NEML2AOT_INLINE V fmadd(V a, V b, V c) {
  if constexpr (lanes == 2)
    __asm__("fmla %0.2d, %1.2d, %2.2d" : "+w"(c) : "w"(a), "w"(b));
  else
    __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(c) : "w"(a), "w"(b));
  return c;
}
#else
NEML2AOT_INLINE V fmadd(V a, V b, V c) { return a * b + c; }
#endif
NEML2AOT_INLINE V fmsub(V a, V b, V c) { return fmadd(a, b, -c); }
NEML2AOT_INLINE V fnmadd(V a, V b, V c) { return fmadd(-a, b, c); }

NEML2AOT_INLINE bool any(V mask) {
#if NEML2AOT_BYTES == 64
  return _mm512_test_epi64_mask(__m512i(mask), __m512i(mask));
#elif defined(__x86_64__)
  return NEML2AOT_TYPED(movemask)(mask);
#else
  Integer found = 0;
  for (int i = 0; i < lanes; ++i)
    found |= Bits(mask)[i];
  return found;
#endif
}

// Subtracting zero keeps the sign of a zero.
NEML2AOT_INLINE V splat(double x) { return Real(x) - V{}; }

NEML2AOT_INLINE V is_finite(const V& a) { return equal(a * splat(0), splat(0)); }

NEML2AOT_INLINE void set_lane(V& v, int i, Real x) { v[i] = x; }

NEML2AOT_INLINE Real lane(const V& v, int i) {
  typedef Real Aliasing __attribute__((may_alias));
  return reinterpret_cast<const Aliasing*>(&v)[i];
}

// Lane by lane, since many CPUs take longer over their instruction to gather.
template <int... i>
NEML2AOT_INLINE V gather(const Real* table, V index, std::integer_sequence<int, i...>) {
#if defined(__clang__) || __GNUC__ >= 9
  typedef int32_t Indices __attribute__((vector_size(4 * lanes)));
  const Indices at = __builtin_convertvector(index, Indices);
#else
  const int32_t at[] = {int32_t(index[i])...};
#endif
  return V{table[uint32_t(at[i])]...};
}

/// The table's last number stands for all that lies outside it.
template <int size>
NEML2AOT_INLINE V entry(const Real (&table)[size], V index) {
  const V inside = both(less_equal(V{}, index), less(index, splat(size)));
  const V safe = select(inside, index, splat(size - 1));
  return gather(table, safe, std::make_integer_sequence<int, lanes>());
}

} // namespace neml2aot::detail
