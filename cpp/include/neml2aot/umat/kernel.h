// What the kernel of a UMAT includes. Built for the oldest CPUs, it also has code with fused
// multiply-adds, and the loader picks for each function.
#pragma once

#if defined(__x86_64__) && !defined(__FMA__) && defined(NEML2AOT_LONE) && !defined(__clang__)
#define NEML2AOT_CLONES __attribute__((target_clones("fma", "default")))
#endif

#include "neml2aot/kernel/cpu.h"
