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

#include "neml2aot/detail/job.h"

#if defined(__AVX512F__)
#define NEML2AOT_BYTES 64
#define NEML2AOT_X86(name) _mm512_##name
#elif defined(__AVX2__)
#define NEML2AOT_BYTES 32
#define NEML2AOT_X86(name) _mm256_##name
#else
#define NEML2AOT_BYTES 16
#define NEML2AOT_X86(name) _mm_##name
#endif

namespace neml2aot::detail {

using Real = NEML2AOT_REAL;
using Integer = std::conditional_t<sizeof(Real) == 8, int64_t, int32_t>;
typedef Real V __attribute__((vector_size(NEML2AOT_BYTES)));
typedef Integer Bits __attribute__((vector_size(NEML2AOT_BYTES)));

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

// The compiler cannot see through this, so it forms no multiply-add across it.
NEML2AOT_INLINE V rounded(V a) {
#if defined(__x86_64__)
  __asm__("" : "+v"(a));
#else
  __asm__("" : "+w"(a));
#endif
  return a;
}

#define NEML2AOT_BY_LANE(name)                                                                     \
  inline V name(V a) {                                                                             \
    for (int i = 0; i < lanes; ++i)                                                                \
      a[i] = std::name(a[i]);                                                                      \
    return a;                                                                                      \
  }
#define NEML2AOT_BY_LANE2(name)                                                                    \
  inline V name(V a, V b) {                                                                        \
    for (int i = 0; i < lanes; ++i)                                                                \
      a[i] = std::name(a[i], b[i]);                                                                \
    return a;                                                                                      \
  }

#if defined(__x86_64__)
#if NEML2AOT_DOUBLE
#define NEML2AOT_TYPED(name) NEML2AOT_X86(name##_pd)
#else
#define NEML2AOT_TYPED(name) NEML2AOT_X86(name##_ps)
#endif
#if NEML2AOT_BYTES == 64
// The form with no mask draws a false warning from GCC 12.
NEML2AOT_INLINE V sqrt(V a) { return NEML2AOT_TYPED(maskz_sqrt)(-1, a); }
#else
NEML2AOT_INLINE V sqrt(V a) { return NEML2AOT_TYPED(sqrt)(a); }
#endif
#else
NEML2AOT_BY_LANE(sqrt)
#endif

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

// glibc's libmvec, under the names of the x86-64 vector ABI.
#if defined(NEML2AOT_MVEC_PREFIX)
#if NEML2AOT_DOUBLE
#define NEML2AOT_SYMBOL(name) __asm__(NEML2AOT_MVEC_PREFIX name) __attribute__((const))
#else
#define NEML2AOT_SYMBOL(name) __asm__(NEML2AOT_MVEC_PREFIX name "f") __attribute__((const))
#endif
V exp(V) noexcept NEML2AOT_SYMBOL("v_exp");
V log(V) noexcept NEML2AOT_SYMBOL("v_log");
V sin(V) noexcept NEML2AOT_SYMBOL("v_sin");
V cos(V) noexcept NEML2AOT_SYMBOL("v_cos");
V vector_pow(V, V) noexcept NEML2AOT_SYMBOL("vv_pow");
// Unloaded points have many zero bases, and libmvec takes a slow scalar path for each.
NEML2AOT_INLINE V pow(V x, V n) {
  const V vanishes = both(equal(x, V{}), less(V{}, n));
  return except(vector_pow(select(vanishes, V{} + 1, x), n), vanishes);
}
#else
NEML2AOT_BY_LANE(exp)
NEML2AOT_BY_LANE(log)
NEML2AOT_BY_LANE(sin)
NEML2AOT_BY_LANE(cos)
NEML2AOT_BY_LANE2(pow)
#endif

NEML2AOT_BY_LANE(floor)
NEML2AOT_BY_LANE2(fmod)
NEML2AOT_BY_LANE(log2)
NEML2AOT_BY_LANE(log10)
NEML2AOT_BY_LANE(tan)
NEML2AOT_BY_LANE(asin)
NEML2AOT_BY_LANE(acos)
NEML2AOT_BY_LANE(atan)
NEML2AOT_BY_LANE(sinh)
NEML2AOT_BY_LANE(cosh)
NEML2AOT_BY_LANE(tanh)
NEML2AOT_BY_LANE(erf)
NEML2AOT_BY_LANE(expm1)
NEML2AOT_BY_LANE(log1p)
NEML2AOT_BY_LANE2(atan2)

// Subtracting zero keeps the sign of a zero.
NEML2AOT_INLINE V splat(double x) { return Real(x) - V{}; }

NEML2AOT_INLINE V is_finite(const V& a) { return equal(a * splat(0), splat(0)); }

NEML2AOT_INLINE Real lane(const V& v, int i) {
  typedef Real Aliasing __attribute__((may_alias));
  return reinterpret_cast<const Aliasing*>(&v)[i];
}

} // namespace neml2aot::detail
