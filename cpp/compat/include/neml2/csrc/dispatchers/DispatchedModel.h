// A model that runs in chunks, on a scheduler's devices. Its methods are those of detail::Facade.
#pragma once

#include "neml2/csrc/aoti/Model.h"
#include "neml2/csrc/dispatchers/AsyncScheduler.h"
#include "neml2aot/aoti/Dispatch.h"

namespace neml2::aoti {

class DispatchedModel : public detail::Facade {
  using Ours = neml2aot::aoti::DispatchedModel;

public:
  /// `path` is an artifact folder or a stub, and `name` picks a model of a stub.
  DispatchedModel(const std::filesystem::path& path, std::shared_ptr<WorkScheduler> scheduler,
                  std::optional<at::ScalarType> dtype = at::kDouble, const std::string& name = "")
      : Facade(std::in_place, [&] {
          return std::make_unique<Ours>(path, workers(scheduler.get()), dtype, "", name);
        }) {}

  /// The scheduler may name only the model's own device.
  DispatchedModel(std::unique_ptr<Model> model, std::shared_ptr<WorkScheduler> scheduler)
      : Facade(std::in_place, [&] {
          if (!model)
            throw FatalError("a DispatchedModel needs a model");
          return std::make_unique<Ours>(std::move(*model->ours_), workers(scheduler.get()));
        }) {}

private:
  struct Workers : neml2aot::aoti::WorkScheduler {
    using WorkScheduler::add;
  };

  static std::shared_ptr<Workers> workers(WorkScheduler* scheduler) {
    const auto found = std::make_shared<Workers>();
    if (const auto* single = dynamic_cast<SyncScheduler*>(scheduler))
      found->add(single->device().str(), single->batch_size());
    else if (auto* several = dynamic_cast<AsyncScheduler*>(scheduler))
      for (const auto& [device, rows] : several->chunks_at_once())
        found->add(device.str(), rows);
    return found;
  }
};

} // namespace neml2::aoti
