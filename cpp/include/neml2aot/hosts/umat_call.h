// The arguments of a UMAT that we use, under Abaqus's names.
#pragma once

#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "neml2aot/hosts/names.h"

#ifdef __ELF__
/// How Abaqus wants an analysis to be ended. Other hosts lack it.
extern "C" __attribute__((weak, visibility("default"))) void xit_();
#endif

namespace neml2aot {

struct UmatCall {
  double *stress, *statev, *ddsdde, *sse, *spd, *scd, *ddsddt, *pnewdt;
  const double *stran, *dstran, *time, *dtime, *temp, *dtemp, *predef, *dpred;
  const double *props, *drot, *dfgrd0, *dfgrd1;
  const char* cmname;
  const int *ndi, *nshr, *ntens, *nstatv, *nprops, *noel, *npt, *kstep, *kinc;

  [[noreturn]] __attribute__((cold)) void stop(const char* format, ...) const {
    char message[1024];
    std::va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    std::fprintf(stderr, "neml2aot UMAT, element %d, point %d: %s\n", *noel, *npt, message);
#ifdef __ELF__
    if (xit_)
      xit_();
#endif
    std::exit(EXIT_FAILURE);
  }

  /// A step that is too long fails at many points, and at each many times. One line says it.
  __attribute__((cold)) void report_failure(const char* why) const {
    static std::atomic<long long> last_increment{-1};
    const long long increment = *kstep * 0x100000000LL + *kinc;
    if (last_increment.exchange(increment) == increment)
      return;
    std::fprintf(stderr,
                 "neml2aot UMAT, element %d, point %d, step %d, increment %d: %s. "
                 "PNEWDT asks for a shorter increment.\n",
                 *noel, *npt, *kstep, *kinc, why);
  }
};

} // namespace neml2aot
