// Takes a batch along a load path with the MFront behaviour `law`, by its generic interface.
// It is a program of its own, as MFront's libraries may want a newer libstdc++ than Python has.
//
// The arguments are the shape of the loads, which stdin holds: steps, points and components.
// stdout gets every stress, the last tangents and the CPU seconds.
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <vector>

#include "MFront/GenericBehaviour/BehaviourData.h"

extern "C" int law_Tridimensional(mfront_gb_BehaviourData*);

int main(int, char** argv) {
  const size_t steps = std::atoi(argv[1]), points = std::atoi(argv[2]), width = std::atoi(argv[3]);
  // The state is the elastic strain and the equivalent plastic strain.
  constexpr size_t kState = 7;
  std::vector<double> load(steps * points * width), stress(steps * points * 6);
  std::vector<double> tangent(points * 6 * width), old(points * kState), state = old;
  if (std::fread(load.data(), sizeof(double), load.size(), stdin) != load.size())
    return 1;

  double temperature = 293.15, density = 0, energy[4] = {}, factor, sound;
  char message[512] = "";
  const auto start = std::clock();
  for (size_t step = 1; step < steps; ++step, old.swap(state)) {
    for (size_t i = 0; i < points; ++i) {
      const size_t now = step * points + i, before = now - points;
      double* K = &tangent[6 * width * i];
      // The consistent tangent; at finite strain, Cauchy stress and its slope in F.
      K[0] = 4, K[1] = K[2] = 0, factor = 1;
      mfront_gb_BehaviourData data{message,
                                   1.0,
                                   K,
                                   &factor,
                                   &sound,
                                   {&load[width * before], &stress[6 * before], &density, nullptr,
                                    &old[kState * i], energy, energy + 1, &temperature},
                                   {&load[width * now], &stress[6 * now], &density, nullptr,
                                    &state[kState * i], energy + 2, energy + 3, &temperature}};
      if (law_Tridimensional(&data) < 0) {
        std::fprintf(stderr, "MFront failed at point %zu in step %zu. %s\n", i, step, message);
        return 1;
      }
    }
  }
  const std::vector<double> seconds{double(std::clock() - start) / CLOCKS_PER_SEC};
  for (const auto& x : {stress, tangent, seconds})
    std::fwrite(x.data(), sizeof(double), x.size(), stdout);
}
