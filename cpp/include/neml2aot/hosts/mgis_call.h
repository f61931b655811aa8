// The one argument of a behaviour in MFront's generic interface, laid out as its hosts have it.
#pragma once

#include <cstring>

namespace neml2aot {

/// One end of a step. Those of the start are only read.
struct MgisState {
  const double* gradients;
  double* forces;
  const double *density, *properties;
  double *variables, *stored, *dissipated;
  const double* externals;
};

struct MgisData {
  char* message; // null, or 512 characters
  double dt;
  double* K; // on entry, what is asked for
  double *step_factor, *speed_of_sound;
  MgisState start, end;
};

/// Hypotheses that differ in nothing that a point can see are one.
enum class Hypothesis { solid, plane, plane_stress, line, line_stress };

struct MgisCall {
  const MgisData& data;
  Hypothesis hypothesis;
  const double* parameters;
};

/// Returns whether there is a parameter of this name.
inline int set_parameter(const char* const* names, double* values, int count, const char* name,
                         double value) {
  for (int i = 0; i < count; ++i)
    if (!std::strcmp(names[i], name)) {
      values[i] = value;
      return 1;
    }
  return 0;
}

} // namespace neml2aot
