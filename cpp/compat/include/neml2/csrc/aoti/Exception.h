// NEML2's exceptions. Nothing else leaves a model or a scheduler.
#pragma once

#include <algorithm>
#include <exception>
#include <map>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "neml2/csrc/detail/errors.h"

namespace neml2::aoti {

class NEML2_API ConvergenceError : public Exception {
public:
  using Exception::Exception;
  ConvergenceError(const std::string& message, at::Tensor converged_mask,
                   std::map<std::string, at::Tensor> unknowns)
      : Exception(message), mask_(std::move(converged_mask)), unknowns_(std::move(unknowns)) {}

  bool recoverable() const noexcept override { return true; }
  /// True at the points that have a result.
  const at::Tensor& converged_mask() const noexcept { return mask_; }
  /// The outputs of the failed call: NaN where the mask is false.
  const std::map<std::string, at::Tensor>& unknowns() const noexcept { return unknowns_; }

private:
  at::Tensor mask_;
  std::map<std::string, at::Tensor> unknowns_;
};

/// For hosts that catch or make one. A call in chunks ends in one ConvergenceError or FatalError.
class NEML2_API AggregateError : public Exception {
public:
  explicit AggregateError(std::vector<std::exception_ptr> errors)
      : Exception(listed(errors)), errors_(std::move(errors)) {}

  bool recoverable() const noexcept override {
    return std::all_of(errors_.begin(), errors_.end(), [](auto& e) { return look(e).second; });
  }
  const std::vector<std::exception_ptr>& errors() const noexcept { return errors_; }

private:
  /// Its message, and whether it is recoverable.
  static std::pair<std::string, bool> look(const std::exception_ptr& error) {
    try {
      std::rethrow_exception(error);
    } catch (const std::exception& caught) {
      const auto* ours = dynamic_cast<const Exception*>(&caught);
      return {caught.what(), ours && ours->recoverable()};
    } catch (...) {
      return {"an unknown exception", false};
    }
  }

  static std::string listed(const std::vector<std::exception_ptr>& errors) {
    std::string text = std::to_string(errors.size()) + " errors:";
    for (const auto& error : errors)
      text += "\n  " + look(error).first;
    return text;
  }

  std::vector<std::exception_ptr> errors_;
};

} // namespace neml2::aoti
