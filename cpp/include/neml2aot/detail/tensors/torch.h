// What `aoti::Model` needs from the host's libtorch: tensor operations and a `.pt2` executor.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/api/include/torch/version.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include "neml2aot/detail/tensors/frontend.h"

namespace neml2aot::detail {

/// The `Ops` of frontend.h.
struct TensorOps {
  using Tensor = at::Tensor;

  at::Device device = at::kCPU;
  at::ScalarType dtype = at::kDouble;

  Shape sizes(const Tensor& tensor, const char* name) const {
    if (!tensor.defined() || tensor.layout() != at::kStrided || tensor.is_neg())
      refuse(c10::str("'", name, "' is not a plain dense tensor"));
    if (tensor.scalar_type() != dtype)
      refuse(c10::str("'", name, "' has the dtype ", tensor.scalar_type(), ", but the model needs ",
                      dtype));
    return tensor.sizes().vec();
  }

  Layout layout(const Tensor& tensor, const char* name) const {
    Shape shape = sizes(tensor, name);
    if (tensor.device() != device)
      refuse(c10::str("'", name, "' has the device ", tensor.device(), ", but the model needs ",
                      device));
    if (tensor.is_neg() || tensor._is_zerotensor())
      refuse(
          c10::str("'", name, "' is a lazy view, whose memory lacks its values. Pass a clone()."));
    return {data(tensor), std::move(shape), tensor.strides().vec()};
  }

  void* data(const Tensor& tensor) const { return const_cast<void*>(tensor.const_data_ptr()); }
  Tensor empty(const Shape& shape) const {
    return at::empty(shape, at::device(device).dtype(dtype));
  }
  Tensor expanded(const Tensor& tensor, const Shape& shape) const {
    return tensor.detach().expand(shape).contiguous();
  }
  Tensor sum_to(const Tensor& tensor, const Shape& shape) const {
    return tensor.sum_to_size(shape);
  }
  Tensor reduce(const Tensor& tensor, int64_t axis, bool mean) const {
    return mean ? tensor.mean(axis) : tensor.sum(axis);
  }
  bool is_zero(const Tensor& tensor) const { return !tensor.any().item<bool>(); }

  int evaluate(const neml2aot_model* model, const neml2aot_call& call,
               neml2aot_error* error) const {
    // The kernel takes the default stream, and has finished when the call returns.
    if (!device.is_cpu())
      c10::impl::getDeviceGuardImpl(device.type())->getStream(device).synchronize();
    return neml2aot_evaluate(model, &call, error);
  }
};

/// Threads may share it: a loader lets one of them at a time into its graph.
class Pt2Executor {
public:
  explicit Pt2Executor(at::Device device) : device_(device) {}
  Pt2Executor(const Pt2Executor&) = delete;

  at::ScalarType dtype = at::kDouble;
  const neml2aot_executor* table() const { return &table_; }

private:
  using Loader = torch::inductor::AOTIModelPackageLoader;

  template <class Body>
  static int guarded(neml2aot_error* error, Body body) {
    try {
      body();
      return 0;
    } catch (const std::exception& exception) {
      const auto* torch_error = dynamic_cast<const c10::Error*>(&exception);
      std::snprintf(error->message, sizeof error->message, "%s",
                    torch_error ? torch_error->what_without_backtrace() : exception.what());
      return 1;
    }
  }

  static int load(void* context, int32_t graph, const void* bytes, size_t size,
                  neml2aot_error* error) {
    auto& self = *static_cast<Pt2Executor*>(context);
    // The loader wants a path, and must get the very bytes that were checked.
    const int file = memfd_create("neml2aot", MFD_CLOEXEC);
    const int failed = guarded(error, [&] {
      if (file < 0 || write(file, bytes, size) != ssize_t(size))
        throw std::system_error(errno, std::generic_category());
      self.loaders_[graph] =
          std::make_unique<Loader>("/proc/self/fd/" + std::to_string(file), "model", false, 1,
                                   self.device_.is_cpu() ? -1 : self.device_.index());
    });
    close(file);
    return failed;
  }

  static int run(void* context, int32_t graph, int64_t points, const neml2aot_buffer* inputs,
                 int32_t count, const neml2aot_buffer* output, neml2aot_error* error) {
    const auto& self = *static_cast<const Pt2Executor*>(context);
    const auto view = [&](const neml2aot_buffer& buffer) {
      return at::from_blob(buffer.data, {points, buffer.size}, at::dtype(self.dtype));
    };
    return guarded(error, [&] {
      std::vector<at::Tensor> tensors;
      for (int32_t i = 0; i < count; ++i)
        tensors.push_back(view(inputs[i]).to(self.device_));
      view(*output).copy_(self.loaders_.at(graph)->run(tensors).at(0));
    });
  }

  at::Device device_;
  std::map<int32_t, std::unique_ptr<Loader>> loaders_;
  std::string version_ =
      c10::str(TORCH_VERSION_MAJOR, ".", TORCH_VERSION_MINOR, ".", TORCH_VERSION_PATCH);
  neml2aot_executor table_{this, "pt2", version_.c_str(), load, run};
};

} // namespace neml2aot::detail
