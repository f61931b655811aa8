// The elementary functions of a CPU kernel: an instruction, libmvec, or else one lane at a time.
// libmvec's other functions need glibc 2.35, and xsimd's take seconds to compile.
#pragma once

#include "neml2aot/kernel/simd.h"
#ifdef NEML2AOT_MVEC_PREFIX
#include "neml2aot/kernel/libmvec.h"
#endif

namespace neml2aot::detail {

#if defined(__x86_64__)
NEML2AOT_INLINE V floor(V a) { return NEML2AOT_TYPED(floor)(a); }
#if NEML2AOT_BYTES == 64
// The form with no mask draws a false warning from GCC 12.
NEML2AOT_INLINE V sqrt(V a) { return NEML2AOT_TYPED(maskz_sqrt)(-1, a); }
#else
NEML2AOT_INLINE V sqrt(V a) { return NEML2AOT_TYPED(sqrt)(a); }
#endif
#else
// In assembly, since arm_neon.h would slow the compile of every kernel.
#define NEML2AOT_NEON(name, instruction)                                                           \
  NEML2AOT_INLINE V name(V a) {                                                                    \
    if constexpr (lanes == 2)                                                                      \
      __asm__(instruction " %0.2d, %0.2d" : "+w"(a));                                              \
    else                                                                                           \
      __asm__(instruction " %0.4s, %0.4s" : "+w"(a));                                              \
    return a;                                                                                      \
  }
NEML2AOT_NEON(floor, "frintm")
NEML2AOT_NEON(sqrt, "fsqrt")
#endif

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

#ifndef NEML2AOT_MVEC_PREFIX
NEML2AOT_BY_LANE(exp)
NEML2AOT_BY_LANE(log)
NEML2AOT_BY_LANE(sin)
NEML2AOT_BY_LANE(cos)
NEML2AOT_BY_LANE2(pow)
#endif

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

} // namespace neml2aot::detail
