// What a generated kernel includes to run on a CPU.
#pragma once

#define NEML2AOT_BLOCK static __attribute__((noinline))
#define NEML2AOT_SHARED __attribute__((noinline))
#define NEML2AOT_COLD __attribute__((noinline))
#define NEML2AOT_RARE __attribute__((cold))
// At -O1 a lambda stays a call, and the sizes that it is given would not be constants.
#define NEML2AOT_VISITOR __attribute__((always_inline))
#define NEML2AOT_DEVICE

#include "neml2aot/kernel/maths.h"
#include "neml2aot/kernel/transpose.h"

#include "neml2aot/kernel/sites.h"

namespace neml2aot::detail {

template <class M, class Mode>
void run_mode(const Job& job, Outcome& outcome) {
  Runner<M, Mode> runner(job, static_cast<V*>(job.scratch));
  if (job.status)
    std::memset(job.status + job.begin, 0, (job.end - job.begin) * sizeof *job.status);
  for (int64_t first = job.begin; first < job.end; first += runner.points) {
    const int count = job.end - first < runner.points ? int(job.end - first) : runner.points;
    runner.run({first, count});
    const V& status = runner.status;
    if (any(nonzero(status)))
      for (int i = 0; i < count; ++i)
        if (const auto code = int32_t(lane(status, i))) {
          outcome.add({1, first + i, code});
          if (job.status)
            job.status[first + i] = code;
        }
  }
}

template <class M, class... Modes>
constexpr Kernel make_kernel() {
  const auto run = [](const Job* job, Outcome* outcome) -> const char* {
    ((job->mode == Modes::mode ? run_mode<M, Modes>(*job, *outcome) : void()), ...);
    return nullptr;
  };
  return {((1u << Modes::mode) | ...), int64_t(workspace<M> * sizeof(V)), M::operations, run};
}

} // namespace neml2aot::detail
