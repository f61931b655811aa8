// Prints the nanoseconds that one core takes for a multiply-add and for a division, when its
// vectors are full and nothing waits.
#include <algorithm>
#include <chrono>
#include <cstdio>

#include "neml2aot/kernel/cpu.h"

using namespace neml2aot::detail;

template <class Operation>
double nanoseconds(Operation operation) {
  constexpr int chains = 12, trips = 100'000;
  double least = 1e9;
  for (int round = 0; round < 20; ++round) {
    V x[chains];
    for (int i = 0; i < chains; ++i)
      x[i] = splat(1.1 + i + round);
    const auto start = std::chrono::steady_clock::now();
    for (int trip = 0; trip < trips; ++trip)
#pragma GCC unroll 12
      for (V& value : x)
        value = operation(value);
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    for (const V& value : x) {
      [[maybe_unused]] volatile V kept = value;
    }
    least = std::min(least, time.count() / (chains * trips * lanes));
  }
  return least;
}

int main() {
  std::printf("%g %g\n", nanoseconds([](V x) { return fmadd(x, splat(0.7), splat(0.4)); }),
              nanoseconds([](V x) { return splat(1.7) / x; }));
}
