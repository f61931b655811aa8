/* A uniaxial test to 1 % in 10 s, as one call, and the slope of its last stress by the yield
 * stress. usage: pull ARTIFACT PARAMETERS.safetensors */
#include <stdio.h>
#include <stdlib.h>

#include <neml2aot/history.h>

enum { STEPS = 21 };

static neml2aot_error error;

static void check(int status) {
  if (status != NEML2AOT_OK) {
    fprintf(stderr, "%s\n", error.message);
    exit(status);
  }
}

int main(int argc, char** argv) {
  if (argc != 3)
    return fputs("usage: pull ARTIFACT PARAMETERS.safetensors\n", stderr), 2;
  neml2aot_model* model;
  check(neml2aot_load(argv[1], NULL, &model, &error));
  check(neml2aot_load_parameters(model, argv[2], &error));

  static double time[STEPS], strain[STEPS][6], stress[STEPS][6], weights[STEPS][6];
  for (int i = 0; i < STEPS; ++i)
    time[i] = 0.5 * i, strain[i][0] = 5e-4 * i;
  const neml2aot_series loads[] = {
      {.name = "t", .data = time, .size = 1, .step_stride = 1},
      {.name = "strain", .data = *strain, .size = 6, .step_stride = 6}};
  const neml2aot_series result = {.name = "stress", .data = *stress, .size = 6, .step_stride = 6};
  const uint8_t all_but_xx = 0x3e;
  const neml2aot_history history = {.struct_size = sizeof history,
                                    .tests = 1,
                                    .steps = STEPS,
                                    .arrays = {.prescribed = {loads, 2}, .results = {&result, 1}},
                                    .control = &all_but_xx,
                                    .strain = "strain",
                                    .stress = "stress",
                                    .max_cuts = 10};
  neml2aot_tape* tape;
  check(neml2aot_run_history(model, &history, &tape, &error));

  double slope = 0;
  weights[STEPS - 1][0] = 1;
  const neml2aot_series seed = {.name = "stress", .data = *weights, .size = 6, .step_stride = 6},
                        gradient = {.name = "yield_stress", .data = &slope, .size = 1};
  const neml2aot_history_arrays arrays = {.parameters = {&gradient, 1}, .results = {&seed, 1}};
  check(neml2aot_history_adjoint(tape, 1, &arrays, &error));
  printf("stress: %.9g MPa, slope: %.9g\n", stress[STEPS - 1][0], slope);

  neml2aot_free_tape(tape);
  neml2aot_free(model);
  return 0;
}
