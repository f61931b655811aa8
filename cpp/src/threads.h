#pragma once

#include <functional>

namespace neml2aot::core {

/// Runs `work` on the calling thread and on `helpers` others at once. When all have ended, throws
/// what any of them threw.
void run_together(size_t helpers, const std::function<void()>& work);

} // namespace neml2aot::core
