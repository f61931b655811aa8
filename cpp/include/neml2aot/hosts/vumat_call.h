// The arguments of a VUMAT that we use, under Abaqus's names. An array has a row for each point,
// and is column-major.
#pragma once

#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "neml2aot/hosts/names.h"

#ifdef __ELF__
/// How Abaqus/Explicit wants an analysis to be ended. Other hosts lack it.
extern "C" __attribute__((weak, visibility("default"))) void xplb_exit_();
#endif

namespace neml2aot {

#ifdef NEML2AOT_SINGLE
using Number = float;
#else
using Number = double;
#endif

struct VumatCall {
  const int *nblock, *ndir, *nshr, *nstatev, *nfieldv, *nprops;
  const Number *step_time, *total_time, *dt;
  const char* cmname;
  const Number *coordinates, *props, *density;
  Number* strain_inc;
  const Number *temp_old, *stretch_old, *field_old, *stress_old, *state_old;
  const Number *ener_intern_old, *ener_inelas_old, *temp_new, *stretch_new, *field_new;
  Number *stress_new, *state_new, *ener_intern_new, *ener_inelas_new;

  [[noreturn]] __attribute__((cold)) void stop(const char* format, ...) const {
    char message[1024];
    std::va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    std::fprintf(stderr, "neml2aot VUMAT: %s\n", message);
#ifdef __ELF__
    if (xplb_exit_)
      xplb_exit_();
#endif
    std::exit(EXIT_FAILURE);
  }

  /// A shell that was taken for a solid would be too stiff, and nothing else would show it.
  __attribute__((cold)) void note_plane_strain() const {
    static std::atomic<bool> is_said{false};
    if (!is_said.exchange(true))
      std::fprintf(
          stderr,
          "neml2aot VUMAT: the elements of '%.*s' are taken as plane strain or "
          "axisymmetric. If they are shells or in plane stress, end the name in _PSTRESS.\n",
          MaterialName(cmname).length(), cmname);
  }
};

} // namespace neml2aot
