// What lets a host take its usual call quickly: a small point that needs no special care.
//
// Such a call first tries the elastic shortcut alone, all in registers. Then it runs the whole
// kernel, with the point in registers. What is left, such as a failure, starts again on the
// adapter's general route. All three do the same arithmetic.
#pragma once

#include "neml2aot/hosts/energy.h"

namespace neml2aot::detail {

#ifdef NEML2AOT_HAS_WIDE
/// Few machines run the code for the oldest CPUs, so it has only the general route.
template <class L>
constexpr bool has_usual_route = false;
#else
template <class L>
constexpr bool has_usual_route = L::states <= 64;
#endif

/// Points that flow come in runs, so after several misses the shortcut rests for some calls.
class Hope {
public:
  template <class Attempt>
  NEML2AOT_INLINE bool tries(Attempt attempt) {
    if (rest) {
      --rest;
      return false;
    }
    const bool holds = attempt();
    rest = holds ? 0 : next_rest;
    next_rest = holds ? 0 : std::min(2 * next_rest + 1, 31);
    return holds;
  }

private:
  int rest, next_rest;
};

/// What a thread keeps between calls, to save time.
template <class L>
struct Kept {
  Compliance<L> compliance;
  Hope hope;

  /// Out of line, or the compiler would look it up at each use.
  static NEML2AOT_SHARED Kept& of_thread() {
    static thread_local Kept own;
    return own;
  }
};

} // namespace neml2aot::detail
