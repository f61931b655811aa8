"""A load history as one call of the runtime, and its derivatives for PyTorch."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from neml2aot import _runtime
from neml2aot.aoti.model import Model
from neml2aot.aoti.refinement import refined
from neml2aot.errors import ConvergenceError, InputError

Tensors = Mapping[str, Tensor]
# An array's list, as in neml2aot_history_arrays, and its name there.
Key = tuple[int, str]
PRESCRIBED, INITIAL, PARAMETERS, RESULTS = range(4)

MAX_CUTS = 10


def point_shapes(model: Model, *sides: str) -> dict[str, tuple[int, ...]]:
    return {
        port["name"]: (*port["sub_batch_shape"], *port["base_shape"])
        for side in sides
        for port in model.metadata[side]
    }


def runs_natively(model: Model, prescribed: Tensors, initial: Tensors, parameters: Tensors) -> bool:
    """Other models are stepped from Python, and so are values that the model will refuse."""
    metadata = model.metadata
    if model.dtype != torch.float64 or model.device.type != "cpu":
        return False
    if metadata["pinned_batch"] is not None or any(x.get("reduction") for x in metadata["outputs"]):
        return False
    variables = point_shapes(model, "inputs", "outputs")
    shapes = variables, variables, point_shapes(model, "parameters")
    return all(
        x.dtype == torch.float64
        and x.is_cpu
        and x.shape[max(x.ndim - len(known[name]), 0) :] == known[name]
        for values, known in zip((prescribed, initial, parameters), shapes, strict=True)
        for name, x in values.items()
    )


class History:
    """One run. The runtime sees each value with the axes (step, test, number).

    `free` has the shape (step, *batch, 6), and `lengths` a batch shape. `results` may name inputs.
    Each step is taken in `parts`, of the shape (step, test), or in as many as `tolerance` needs.
    """

    def __init__(
        self,
        model: Model,
        prescribed: Tensors,
        initial: Tensors,
        parameters: Tensors,
        results: Sequence[str],
        *,
        steps: int,
        free: Tensor | None = None,
        strain: str = "",
        stress: str = "",
        lengths: Tensor | None = None,
        max_cuts: int | None = None,
        parts: np.ndarray | None = None,
        tolerance: float | None = None,
    ) -> None:
        self.model, self.steps, self._names = model, steps, (strain, stress)
        self._shapes = point_shapes(model, "inputs", "outputs")
        sizes = point_shapes(model, "parameters")
        # Each value with a step axis, and the shape that it has at a point.
        given = {(PRESCRIBED, n): (x, self._shapes[n]) for n, x in prescribed.items()}
        given |= {(INITIAL, n): (x[None], self._shapes[n]) for n, x in initial.items()}
        given |= {(PARAMETERS, n): (x[None], sizes[n]) for n, x in parameters.items()}
        batches = {name: x.shape[1 : x.ndim - len(at)] for (_, name), (x, at) in given.items()}
        batches |= {} if free is None else {"free": free.shape[1:-1]}
        batches |= {} if lengths is None else {"lengths": lengths.shape}
        try:
            self.batch = np.broadcast_shapes(*batches.values())
        except ValueError:
            shown = {name: tuple(shape) for name, shape in batches.items() if shape}
            raise InputError(f"the batch shapes do not broadcast: {shown}") from None
        self.tests = math.prod(self.batch)
        self.keys = list(given)
        self.values = [self._flat(x, shape) for x, shape in given.values()]
        self.results = [(RESULTS, name) for name in results]

        self._free = None if free is None else self._flat(free, (6,))
        self._given_lengths = lengths
        self._max_cuts = MAX_CUTS if max_cuts is None else max_cuts
        self._parts, self._tolerance = parts, tolerance
        self.reached = np.zeros(self.batch, np.int64)

    def _flat(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        missing = len(self.batch) + len(shape) + 1 - x.ndim
        whole = x[(slice(None), *[None] * missing)].expand(len(x), *self.batch, *shape)
        return whole.reshape(len(x), self.tests, math.prod(shape))

    def _new(self, keys: Sequence[Key], directions: int, steps: int) -> list[np.ndarray]:
        make = np.empty if (self._lengths == steps).all() else np.zeros
        sizes = (math.prod(self._shapes[name]) for _, name in keys)
        return [make((directions, steps, self.tests, size)) for size in sizes]

    def _shaped(self, name: str, flat: Tensor) -> Tensor:
        return flat.view(len(flat), *self.batch, *self._shapes[name])

    def found(self) -> dict[str, Tensor]:
        """The results so far, which count up to `reached`, with no derivative."""
        pairs = zip(self.results, self._found, strict=True)
        return {name: self._shaped(name, torch.from_numpy(x[0])) for (_, name), x in pairs}

    def differentiable(self) -> dict[str, Tensor]:
        backward = torch.is_grad_enabled() and any(x.requires_grad for x in self.values)
        records = backward or forward_ad._current_level >= 0
        # Under torch.func, only the arguments of a Function have memory that can be read.
        tensors = self._free, self._given_lengths, *self.values
        found = zip(self.results, _Values.apply(self, records, *tensors), strict=True)
        return {name: self._shaped(name, x) for (_, name), x in found}

    def run(self, records: bool = False) -> None:
        """With `records`, `derivatives` may be asked for afterwards."""
        self._run(records, self._free, self._given_lengths, *self.values)

    def _run(
        self, records: bool, free: Tensor | None, lengths: Tensor | None, *values: Tensor
    ) -> list[np.ndarray]:
        counts = self.steps if lengths is None else lengths.numpy()
        self._lengths = np.full(self.batch, counts, np.int64)
        if self._tolerance is not None:
            self._parts = self._refined(self._tolerance, free, values)
        return self._call(self.results, self._parts, records, free, values)

    @property
    def parts(self) -> np.ndarray:
        return np.ones((self.steps, self.tests), np.int32) if self._parts is None else self._parts

    def _refined(
        self, tolerance: float, free: Tensor | None, values: Sequence[Tensor]
    ) -> np.ndarray:
        """The error is that of the stress and of the free strains, or else of every output."""
        strain, stress = self._names
        stress = stress or self.model._roles.get("stress") or ""
        judged = {name: 1 for name in ([stress] if stress else self.model.output_names)}
        if free is not None:
            judged = {stress: ~free.numpy(), strain: free.numpy()}  # type: ignore[dict-item]
        keys = [(RESULTS, name) for name in judged]

        def results(parts: np.ndarray) -> list[np.ndarray]:
            with contextlib.suppress(ConvergenceError):  # The last run reports it.
                self._call(keys, parts, False, free, values)
            return [x[0] for x in self._found]

        return refined(results, list(judged.values()), self.parts, tolerance)

    def _call(
        self,
        results: Sequence[Key],
        parts: np.ndarray | None,
        records: bool,
        free: Tensor | None,
        values: Sequence[Tensor],
    ) -> list[np.ndarray]:
        model, names, control = self.model, self.model.input_names, None
        if free is not None:
            bits = np.packbits(free.numpy(), axis=-1, bitorder="little")
            control = np.broadcast_to(bits, (self.steps, self.tests, 1))
        self._found = self._new(results, 1, self.steps)
        last = dict(zip(names, self._new([(RESULTS, x) for x in names], 1, 1), strict=True))
        arrays = [*(_array(x)[None] for x in values), *self._found]
        self._native = _runtime.HistoryRun(
            model._runtime.loaded,
            _lists([*self.keys, *results], arrays),
            last,
            self._lengths,
            self.steps,
            self.reached,
            control,
            parts,
            *self._names,
            self._max_cuts,
            model.threads or torch.get_num_threads(),
            records,
        )
        if self._native.failure and results is not self.results:
            raise ConvergenceError(self._native.failure)
        if self._native.failure:
            raise self._error(self._native.failure, values, last)
        return self._found

    def _error(
        self, message: str, values: Sequence[Tensor], last: Mapping[str, np.ndarray]
    ) -> ConvergenceError:
        """The model is called once more where the first test gave up, for a point to replay."""
        done = np.asarray(self.reached == self._lengths)
        error = ConvergenceError(message, torch.from_numpy(done), self.found())
        test, shapes = done.argmin(), point_shapes(self.model, "parameters")
        inputs = {n: torch.from_numpy(x[0, 0, test]).view(self._shapes[n]) for n, x in last.items()}
        parameters = {
            name: x.detach()[0, test].reshape(shapes[name])
            for (kind, name), x in zip(self.keys, values, strict=True)
            if kind == PARAMETERS
        }
        try:
            self.model.forward(inputs, parameters)
        except ConvergenceError as again:
            error.point = again.point
        return error

    def derivatives(
        self, backward: bool, seeds: Mapping[Key, Tensor], wanted: Sequence[Key]
    ) -> list[np.ndarray]:
        """Tangents of results, or gradients of values. All have a first axis of directions."""
        directions = len(next(iter(seeds.values())))
        if backward:
            shapes = {key: x.shape for key, x in zip(self.keys, self.values, strict=True)}
            found = [np.zeros((directions, *shapes[key])) for key in wanted]
        else:
            found = self._new(wanted, directions, self.steps)
        arrays = _lists([*seeds, *wanted], [*map(_array, seeds.values()), *found])
        if failure := self._native.differentiate(backward, directions, arrays):
            raise ConvergenceError(failure)
        return found


def _array(x: Tensor) -> np.ndarray:
    plain = x.stride(-1) == 1 or x.shape[-1] == 1
    return (x if plain and not x._is_zerotensor() else x.contiguous().clone()).numpy(force=True)


def _lists(keys: Sequence[Key], arrays: Sequence[np.ndarray]) -> list[dict[str, np.ndarray]]:
    lists: list[dict[str, np.ndarray]] = [{}, {}, {}, {}]
    for (kind, name), array in zip(keys, arrays, strict=True):
        lists[kind][name] = array
    return lists


class _Values(torch.autograd.Function):
    @staticmethod
    def forward(history: History, records: bool, *tensors: Any) -> tuple[Tensor, ...]:
        return tuple(torch.from_numpy(x[0]) for x in history._run(records, *tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.history, values = inputs[0], inputs[4:]
        ctx.save_for_backward(*values)
        ctx.save_for_forward(*values)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *weights: Tensor | None) -> Any:
        keys = ctx.history.keys
        wanted = [key for key, need in zip(keys, ctx.needs_input_grad[4:], strict=True) if need]
        found = _derivatives(ctx, True, ctx.history.results, weights, wanted)
        return *[None] * 4, *map(found.get, keys)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        keys, results = ctx.history.keys, ctx.history.results
        return tuple(_derivatives(ctx, False, keys, tangents[4:], results).values())

    @staticmethod
    def vmap(*_: Any) -> Any:
        raise InputError("a history cannot be mapped over. Give its values a batch axis instead.")


def _derivatives(
    ctx: Any, backward: bool, keys: list[Key], seeds: Sequence[Tensor | None], wanted: list[Key]
) -> dict[Key, Tensor]:
    given = {key: x[None] for key, x in zip(keys, seeds, strict=True) if x is not None}
    if not given:
        return {}

    def call(*tensors: Tensor) -> list[np.ndarray]:
        return ctx.history.derivatives(backward, dict(zip(given, tensors, strict=True)), wanted)

    found = _Derivatives.apply(call, len(given), *given.values(), *ctx.saved_tensors)
    return {key: x[0] for key, x in zip(wanted, found, strict=True)}


class _Derivatives(torch.autograd.Function):
    """From `count` seeds. The history's values follow, so that a derivative by them is refused, and
    not taken for zero."""

    @staticmethod
    def forward(call: Any, count: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(map(torch.from_numpy, call(*tensors[:count])))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise RuntimeError("a history has no second derivative")

    jvp = backward

    @staticmethod
    def vmap(info: Any, axes: Any, call: Any, count: int, *tensors: Tensor) -> Any:
        """The mapped axis joins that of the directions, so a Jacobian is one sweep."""
        seeds = [
            x.expand(info.batch_size, *x.shape) if axis is None else x.movedim(axis, 0)
            for x, axis in zip(tensors[:count], axes[2:], strict=False)
        ]
        found = _Derivatives.apply(call, count, *(x.flatten(0, 1) for x in seeds), *tensors[count:])
        return tuple(x.unflatten(0, (info.batch_size, -1)) for x in found), 0
