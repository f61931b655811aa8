// The exceptions that need no torch, so that the libraries can throw them too.
#pragma once

#include <stdexcept>

#define NEML2_API __attribute__((visibility("default")))

namespace neml2::aoti {

class NEML2_API Exception : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
  /// Whether a smaller time step may cure it.
  virtual bool recoverable() const noexcept { return false; }
};

class NEML2_API FatalError : public Exception {
public:
  using Exception::Exception;
};

} // namespace neml2::aoti
