// What NEML2's three kinds of model share: the calls of one of ours, under NEML2's rules.
#pragma once

#include <ATen/Tensor.h>

#include "neml2/csrc/aoti/Exception.h"
#include "neml2/csrc/aoti/log.h"
#include "neml2aot/aoti/Model.h"

namespace neml2::aoti {

using neml2aot::aoti::SolverConfig;
using neml2aot::aoti::VariablePairJacobian;

} // namespace neml2::aoti

namespace neml2::detail {

using neml2aot::aoti::TensorMap;

/// Runs `body`, and turns whatever it throws into one of NEML2's exceptions.
template <class Body>
auto translated(Body body) {
  try {
    return body();
  } catch (const aoti::Exception&) {
    throw;
  } catch (const neml2aot::aoti::ConvergenceError& error) {
    aoti::log::emit(aoti::log::Channel::Newton, aoti::log::Level::Info, error.what());
    throw aoti::ConvergenceError(error.what(), error.converged_mask(), error.outputs());
  } catch (const c10::LinAlgError& error) {
    throw aoti::ConvergenceError(error.what_without_backtrace());
  } catch (const c10::Error& error) {
    throw aoti::FatalError(error.what_without_backtrace());
  } catch (const std::exception& error) {
    throw aoti::FatalError(error.what());
  }
}

class Facade {
public:
  using Shapes = std::vector<std::vector<int64_t>>;
  using WithBlocks = std::pair<TensorMap, aoti::VariablePairJacobian>;

  const std::vector<std::string>& input_names() const noexcept { return ours_->input_names(); }
  const std::vector<std::string>& output_names() const noexcept { return ours_->output_names(); }
  const Shapes& input_base_shapes() const noexcept { return ours_->input_base_shapes(); }
  const Shapes& output_base_shapes() const noexcept { return ours_->output_base_shapes(); }
  const std::map<std::string, std::vector<int64_t>>& parameter_base_shapes() const noexcept {
    return ours_->parameter_base_shapes();
  }
  at::Device device() const noexcept { return ours_->device(); }
  at::ScalarType dtype() const noexcept { return ours_->dtype(); }

  TensorMap forward(const TensorMap& inputs, const TensorMap& param_overrides = {}) const {
    return translated([&] { return ours_->forward(known(inputs), param_overrides); });
  }
  std::pair<TensorMap, TensorMap> jvp(const TensorMap& inputs, const TensorMap& tangents,
                                      const TensorMap& param_overrides = {}) const {
    return translated([&] { return ours_->jvp(known(inputs), known(tangents), param_overrides); });
  }
  WithBlocks jacobian(const TensorMap& inputs, const TensorMap& param_overrides = {}) const {
    return translated([&] { return ours_->jacobian(known(inputs), param_overrides); });
  }
  WithBlocks param_jacobian(const TensorMap& inputs, const TensorMap& param_overrides = {}) const {
    return translated([&] { return ours_->param_jacobian(known(inputs), param_overrides); });
  }
  TensorMap param_vjp(const TensorMap& inputs, const TensorMap& cotangents,
                      const TensorMap& param_overrides = {}) const {
    return translated([&] { return ours_->param_vjp(known(inputs), cotangents, param_overrides); });
  }

  TensorMap& named_parameters() noexcept { return ours_->named_parameters(); }
  const TensorMap& named_parameters() const noexcept { return ours_->named_parameters(); }
  void set_parameter(const std::string& name, const at::Tensor& value) {
    translated([&] { ours_->set_parameter(name, value); });
  }
  void set_solver_config(const aoti::SolverConfig& config) {
    translated([&] { ours_->set_solver_config(config); });
  }

protected:
  /// `load` returns one of our models.
  template <class Load>
  Facade(std::in_place_t, Load load) : ours_(translated(load)) {
    ours_->set_num_threads(neml2aot::aoti::Model::torch_threads);
  }

  std::unique_ptr<neml2aot::aoti::Model> ours_;

private:
  /// A host may pass all that it has. What the model does not read is left out.
  TensorMap known(const TensorMap& given) const {
    TensorMap kept;
    for (const auto& name : input_names())
      if (const auto found = given.find(name); found != given.end())
        kept.insert(*found);
    return kept;
  }
};

} // namespace neml2::detail
