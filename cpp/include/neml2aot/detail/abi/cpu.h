#pragma once

#include <map>
#include <string>

namespace neml2aot::detail {

/// How much of this CPU a target uses: 0 if it cannot run here, more for wider registers.
inline int cpu_rank(const std::string& target) {
  if (target.empty())
    return 1;
#if defined(__x86_64__)
#define HAS __builtin_cpu_supports
  const bool v2 = HAS("sse4.2") && HAS("ssse3") && HAS("popcnt");
  const bool v3 = v2 && HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2");
  const bool v4 = v3 && HAS("avx512f") && HAS("avx512bw") && HAS("avx512cd") && HAS("avx512dq") &&
                  HAS("avx512vl");
#undef HAS
  const std::map<std::string, int> ranks{
      {"x86-64-v2", 1 * v2}, {"x86-64-v3", 2 * v3}, {"x86-64-v4", 3 * v4}};
  return ranks.count(target) ? ranks.at(target) : 0;
#elif defined(__aarch64__)
  return target == "aarch64";
#else
  return 0;
#endif
}

} // namespace neml2aot::detail
