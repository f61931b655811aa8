// A model that cuts the first batch axis into chunks and spreads them over devices.
#pragma once

#include <future>
#include <mutex>

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include "neml2aot/aoti/Model.h"
#include "neml2aot/aoti/Scheduler.h"

namespace neml2aot::aoti {

/// Takes tensors on any device, and returns its results on that of the first input.
class DispatchedModel : public Model {
public:
  DispatchedModel(const std::filesystem::path& path,
                  const std::shared_ptr<WorkScheduler>& scheduler,
                  std::optional<at::ScalarType> dtype = {}, const std::string& engine = "",
                  const std::string& name = "")
      : Model(path, first_device(scheduler), dtype, engine, name), workers_(scheduler->workers()) {
    for (const auto& worker : workers_)
      if (worker.device != workers_[0].device)
        replicas_.try_emplace(worker.device, path, worker.device, this->dtype(), engine, name);
  }

  /// For a model that is loaded already. The scheduler may name only its device.
  DispatchedModel(Model model, const std::shared_ptr<WorkScheduler>& scheduler)
      : Model(std::move(model)) {
    first_device(scheduler);
    workers_ = scheduler->workers();
    const at::Device own(core_.property("device"));
    for (const auto& worker : workers_)
      if (worker.device != workers_[0].device || worker.device.type() != own.type())
        detail::refuse(c10::str("the model is on ", own, ", and cannot run on ", worker.device));
  }

  void set_solver_config(const SolverConfig& config) override {
    Model::set_solver_config(config);
    for (auto& [device, replica] : replicas_)
      replica.set_solver_config(config);
  }

private:
  using Worker = WorkScheduler::Worker;
  using Chunks = std::map<int64_t, Result>; // by first row

  /// The inputs, parameters or seeds of a call, and which of them vary along the rows.
  struct Group {
    neml2aot_list list;
    TensorMap values;
    std::map<std::string, bool> cut{};

    TensorMap rows(int64_t begin, int64_t count, at::Device device) const {
      TensorMap part = values;
      for (auto& [name, value] : part)
        value = (cut.at(name) ? value.narrow(0, begin, count) : value).to(device);
      return part;
    }
  };
  using Groups = std::array<Group, 3>;

  static at::Device first_device(const std::shared_ptr<WorkScheduler>& scheduler) {
    if (!scheduler || scheduler->workers().empty())
      detail::refuse("a dispatched model needs a scheduler with at least one device");
    return scheduler->workers()[0].device;
  }

  Result evaluate(int32_t mode, const TensorMap& inputs, const TensorMap& overrides,
                  const TensorMap& seeds, int threads) const override {
    Groups groups{{{NEML2AOT_INPUTS, inputs},
                   {NEML2AOT_PARAMETERS, overrides},
                   {mode == NEML2AOT_JVP ? NEML2AOT_INPUTS : NEML2AOT_OUTPUTS, seeds}}};
    groups[1].values.insert(parameters_.begin(), parameters_.end());
    const int64_t rows = plan(groups);
    const at::Device home = inputs.empty() ? device() : inputs.begin()->second.device();
    Chunks chunks = spread(rows, [&](const Worker& worker, int64_t begin, int64_t count) {
      const auto replica = replicas_.find(worker.device);
      const Model& model = replica == replicas_.end() ? *this : replica->second;
      const auto part = [&](int i) { return groups[i].rows(begin, count, model.device()); };
      Result done = model.Model::evaluate(mode, part(0), part(1), part(2), threads);
      for (auto& [name, value] : done.outputs)
        value = value.to(home);
      for (auto& value : done.results)
        if (value)
          value = value->to(home);
      return done;
    });
    return chunks.size() == 1 ? std::move(chunks[0]) : join(mode, chunks, groups[1]);
  }

  /// Marks the values to cut, and returns the number of rows: 1 if the call must stay whole.
  int64_t plan(Groups& groups) const {
    std::vector<std::pair<detail::Shape, bool*>> batches;
    int64_t rank = 0, rows = 1;
    for (Group& group : groups)
      for (const auto& [name, value] : group.values) {
        const auto& v = core_.list(group.list)[core_.find(group.list, name)];
        batches.emplace_back(detail::batch_of(ops_.sizes(value, v.name), v), &group.cut[name]);
        rank = std::max<int64_t>(rank, batches.back().first.size());
      }
    bool whole = neml2aot_pinned_batch(core_.get(), nullptr) >= 0;
    for (const auto& v : core_.outputs())
      whole |= v.reduction && (v.reduction_axis == 0 || v.reduction_axis == -rank);
    const auto rows_of = [&](const detail::Shape& batch) {
      return rank && int64_t(batch.size()) == rank ? batch[0] : 1;
    };
    // A whole call also copes with no rows, and explains shapes that do not broadcast.
    for (const auto& [batch, cut] : batches)
      if (const int64_t own = rows_of(batch); own != 1) {
        whole |= own == 0 || (rows != 1 && rows != own);
        rows = own;
      }
    for (const auto& [batch, cut] : batches)
      *cut = !whole && rows_of(batch) != 1;
    return whole ? 1 : rows;
  }

  /// The calling thread is the first worker. A fatal error outranks every failed point.
  template <class Run>
  Chunks spread(int64_t rows, Run run) const {
    Chunks chunks;
    std::mutex mutex;
    int64_t next = 0;
    const auto take = [&](const Worker& worker) {
      const std::lock_guard lock(mutex);
      const size_t left = rows - next, count = worker.batch_size ? worker.batch_size : left;
      const int64_t begin = std::exchange(next, next + std::min(left, count));
      return std::pair(begin, next);
    };
    const auto work = [&](const Worker& worker, std::pair<int64_t, int64_t> span) {
      for (; span.first < rows; span = take(worker)) {
        Result done = run(worker, span.first, span.second - span.first);
        const std::lock_guard lock(mutex);
        chunks[span.first] = std::move(done);
      }
    };
    const auto first = take(workers_[0]);
    std::vector<std::future<void>> helpers;
    for (size_t i = 1; i < workers_.size(); ++i)
      if (const auto span = take(workers_[i]); span.first < rows)
        helpers.push_back(std::async(std::launch::async, work, workers_[i], span));
    work(workers_[0], first);
    for (auto& helper : helpers)
      helper.get();
    return chunks;
  }

  Result join(int32_t mode, const Chunks& chunks, const Group& parameters) const {
    Result all = chunks.at(0);
    const auto parts = [&](auto pick) {
      std::vector<at::Tensor> found;
      for (const auto& [row, chunk] : chunks)
        found.push_back(pick(chunk));
      return found;
    };
    for (auto& output : all.outputs)
      output.second = at::cat(parts([&](const Result& r) { return r.outputs.at(output.first); }));
    for (size_t i = 0; i < all.results.size(); ++i) {
      if (!all.results[i] || is_shared_block(mode, i, *all.results[i]))
        continue;
      const auto values = parts([&](const Result& r) { return *r.results[i]; });
      const bool summed = mode == NEML2AOT_VJP &&
                          !parameters.cut.at(core_.parameters()[i - core_.inputs().size()].name);
      all.results[i] = summed ? at::stack(values).sum(0) : at::cat(values);
    }
    join_failures(all, chunks);
    return all;
  }

  bool is_shared_block(int32_t mode, size_t index, const at::Tensor& result) const {
    const auto list = mode == NEML2AOT_JACOBIAN ? NEML2AOT_INPUT_BLOCKS : NEML2AOT_PARAMETER_BLOCKS;
    return mode < NEML2AOT_JVP && result.dim() == core_.list(list)[index].ndim;
  }

  static void join_failures(Result& all, const Chunks& chunks) {
    std::string first;
    all.status.clear();
    for (const auto& [row, chunk] : chunks) {
      all.status.insert(all.status.end(), chunk.status.begin(), chunk.status.end());
      all.batch[0] = row + chunk.batch[0];
      if (first.empty() && !chunk.failure.empty())
        first = c10::str("In the chunk that starts at row ", row, ", ", chunk.failure);
    }
    const size_t good = std::count(all.status.begin(), all.status.end(), 0);
    if (!first.empty())
      all.failure =
          c10::str(all.status.size() - good, " of ", all.status.size(), " points failed. ", first);
  }

  std::vector<Worker> workers_;
  std::unordered_map<at::Device, Model> replicas_; // for the devices after the first
};

/// Without a scheduler, the CPU takes each batch whole.
inline DispatchedModel load_model(const std::filesystem::path& stub, const std::string& name,
                                  std::shared_ptr<WorkScheduler> scheduler) {
  if (!scheduler)
    scheduler = std::make_shared<SimpleScheduler>(SimpleScheduler::Config{});
  return DispatchedModel(stub, scheduler, {}, "", name);
}

} // namespace neml2aot::aoti
