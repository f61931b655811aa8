// The usual short call, made with no maps or vectors of shapes: for a small model those cost more
// than the physics. Whatever is unusual or wrong is left to `detail::Evaluation`.
#pragma once

#include <dlpack/dlpack.h>
#include <pybind11/pybind11.h>

#include "neml2aot/detail/tensors/frontend.h"
#include "slices.h"

namespace neml2aot {

namespace py = pybind11;

template <class Ops>
class PlainCalls {
public:
  PlainCalls(const Model& model, const Ops& ops, const Slicer& slicer)
      : model_(model), ops_(ops), slicer_(slicer) {
    size_t count = 0;
    for (int list = 0; list <= NEML2AOT_INPUT_BLOCKS; ++list)
      for (const neml2aot_variable& v : model.list(neml2aot_list(list))) {
        names_[list].push_back(py::str(v.name));
        applies_ &= !v.reduction && ++count <= most_buffers;
      }
    applies_ &= neml2aot_pinned_batch(model.get(), nullptr) < 0;
  }

  /// What `forward` or `jacobian` of aoti.Model returns, or None.
  py::object operator()(int32_t mode, py::handle inputs, py::handle parameters, int threads) const {
    Call call;
    if (!applies_ || !gather(NEML2AOT_INPUTS, inputs, call, call.native.inputs) ||
        !gather(NEML2AOT_PARAMETERS, parameters, call, call.native.parameters))
      return py::none();
    const int64_t points = call.points();
    if (!points || !slicer_.is_short(mode, points))
      return py::none();

    const py::dict outputs;
    const auto& output_names = names_[NEML2AOT_OUTPUTS];
    call.native.outputs = {call.next, int64_t(output_names.size())};
    for (size_t i = 0; i < output_names.size(); ++i)
      outputs[output_names[i]] = allocate(model_.outputs()[i], call);
    py::object result = outputs;
    if (mode == NEML2AOT_JACOBIAN)
      result = with_blocks(outputs, call);

    call.native.mode = mode, call.native.points = points, call.native.threads = threads;
    int code;
    {
      const py::gil_scoped_release release;
      code = neml2aot_evaluate(model_.get(), &call.native, nullptr);
    }
    return code ? py::none() : result;
  }

private:
  static constexpr size_t most_buffers = 64;
  static constexpr int most_axes = 4;

  struct Call {
    neml2aot_call native = make_call(0, 0);
    neml2aot_buffer buffers[most_buffers], *next = buffers;
    int64_t batch[most_axes];
    int rank = 0;
    // Another thread may empty the caller's dict while the kernel runs.
    py::object held[most_buffers];

    int64_t points() const {
      int64_t count = 1;
      for (int i = 0; i < rank; ++i)
        count *= batch[i];
      return count;
    }
  };

  /// Each input has the batch axes of the others, or none. A parameter has none.
  bool gather(neml2aot_list list, py::handle given, Call& call, neml2aot_buffers& into) const {
    const auto& variables = model_.list(list);
    if (!PyDict_CheckExact(given.ptr()) || size_t(PyDict_GET_SIZE(given.ptr())) != variables.size())
      return false;
    into = {call.next, int64_t(variables.size())};
    for (size_t i = 0; i < variables.size(); ++i) {
      const neml2aot_variable& v = variables[i];
      py::object& tensor = call.held[call.next - call.buffers];
      tensor =
          py::reinterpret_borrow<py::object>(PyDict_GetItem(given.ptr(), names_[list][i].ptr()));
      if (!tensor || !py::type::handle_of(tensor).is(ops_.tensor_type) || ops_.is_lazy(tensor))
        return false;
      const DLTensor t = ops_.view(tensor);
      const int rank = t.ndim - v.ndim;
      if (!ops_.is_wanted(t) || rank < 0 || rank > (list == NEML2AOT_INPUTS ? most_axes : 0) ||
          !std::equal(v.shape, v.shape + v.ndim, t.shape + rank))
        return false;
      if (!call.rank)
        std::copy_n(t.shape, call.rank = rank, call.batch);
      const auto points = detail::flat_stride(t.shape, t.strides, rank),
                 components = detail::flat_stride(v.shape, t.strides + rank, v.ndim);
      if (!points || !components ||
          (rank && !std::equal(t.shape, t.shape + rank, call.batch, call.batch + call.rank)))
        return false;
      *call.next++ = {t.data, v.size, *points, *components};
    }
    return true;
  }

  py::object allocate(const neml2aot_variable& v, Call& call) const {
    neml2aot_buffer& buffer = *call.next++ = (v.constant ? shared : per_point)(nullptr, v.size);
    return ops_.empty_on_cpu(call.batch, v.constant ? 0 : call.rank, v.shape, v.ndim, buffer.data);
  }

  py::object with_blocks(const py::dict& outputs, Call& call) const {
    const auto& blocks = model_.list(NEML2AOT_INPUT_BLOCKS);
    call.native.results = {call.next, int64_t(blocks.size())};
    const py::dict nested;
    for (const neml2aot_variable& block : blocks) {
      const py::str& output = names_[NEML2AOT_OUTPUTS][block.output];
      if (!PyDict_GetItem(nested.ptr(), output.ptr()))
        nested[output] = py::dict();
      nested[output][names_[NEML2AOT_INPUTS][block.wrt]] = allocate(block, call);
    }
    return py::make_tuple(outputs, nested);
  }

  const Model& model_;
  const Ops& ops_;
  const Slicer& slicer_;
  std::vector<py::str> names_[NEML2AOT_INPUT_BLOCKS + 1];
  bool applies_ = true;
};

} // namespace neml2aot
