// Loads a model from the stub that neml2-compile wrote.
#pragma once

#include "neml2/csrc/dispatchers/DispatchedModel.h"
#include "neml2/csrc/dispatchers/SimpleScheduler.h"

namespace neml2::aoti {

/// Without a scheduler, the CPU takes each batch whole.
inline DispatchedModel load_model(const std::filesystem::path& stub_path,
                                  const std::string& model_name,
                                  std::shared_ptr<WorkScheduler> scheduler = nullptr) {
  if (!scheduler)
    scheduler = std::make_shared<SimpleScheduler>(SimpleScheduler::Config{});
  return DispatchedModel(stub_path, std::move(scheduler), std::nullopt, model_name);
}

} // namespace neml2::aoti
