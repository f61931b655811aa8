"""Eager derivatives of a whole model, in the layout that compiled models return."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from neml2aot.errors import InputError, suggest
from neml2aot.models.parameters import Owner, resolve_parameters
from neml2aot.types import TensorWrapper
from neml2aot.types.tensor import broadcast_shapes

if TYPE_CHECKING:
    from neml2aot.models.model import Model, Values

Tensors = dict[str, torch.Tensor]
Blocks = dict[str, Tensors]


def _check_names(given: Mapping[str, Any], valid: Mapping[str, Any], what: str) -> None:
    for name in given:
        if name not in valid:
            raise InputError(f"there is no {what} {name!r}. {suggest(name, valid)}")


def _batch(*groups: Values) -> torch.Size:
    shapes = [(name, x.dynamic_batch_shape) for group in groups for name, x in group.items()]
    try:
        return broadcast_shapes(*(shape for _, shape in shapes))
    except ValueError:
        found = ", ".join(f"{name} {tuple(shape)}" for name, shape in shapes if shape)
        raise InputError(f"these batch shapes do not broadcast: {found}") from None


def _typed(model: Model, inputs: Mapping[str, Any]) -> Values:
    """A raw tensor has the sub-batch axes that [Settings] declares, if its shape ends in them."""
    _check_names(inputs, model.input_spec, "input")
    if missing := [name for name in model.input_spec if name not in inputs]:
        raise model.error(f"lacks the inputs {missing}")
    values = {name: model.typed(name, inputs[name]) for name in model.input_spec}
    for name, value in values.items():
        sites = model.factory.settings.sub_batch_shape(name)
        is_raw = not isinstance(inputs[name], TensorWrapper)
        if is_raw and sites and value.batch_shape[-len(sites) :] == sites:
            values[name] = value.wrap(value.data, len(sites))
    _batch(values)
    return values


def _direction(name: str, value: Any, like: TensorWrapper) -> TensorWrapper:
    """A tangent or cotangent of the variable `like`."""
    if not isinstance(value, TensorWrapper):
        data = torch.as_tensor(value, dtype=like.dtype, device=like.device)
        value = like.wrap(data, like.sub_batch_ndim)
    try:
        if value.dynamic_ndim >= 0 and value.base_shape == like.base_shape:
            batch = broadcast_shapes(value.dynamic_batch_shape, like.dynamic_batch_shape)
            return value.broadcast(batch, like.sub_batch_shape)
    except (ValueError, RuntimeError):
        pass
    raise InputError(f"{name!r} has shape {tuple(like.shape)}, but got {tuple(value.shape)} for it")


def _spread(values: Values, batch: Sequence[int]) -> Values:
    return {name: x.broadcast(batch, x.sub_batch_shape) for name, x in values.items()}


def _raw(values: Values) -> Tensors:
    return {name: value.data for name, value in values.items()}


def _blocks(
    function: Callable[[Values], Values], at: Values, inputs: Values
) -> tuple[Tensors, Blocks]:
    """Per-point derivatives of `function`: each point gets its own copy of every argument."""
    outputs = function(at)
    batch = _batch(inputs, outputs)
    blocks: Blocks = {name: {} for name in outputs}
    if at:
        results, pullback, *_ = torch.func.vjp(function, _spread(at, batch))
        zeros = {name: y.like(torch.zeros_like(y.data)) for name, y in results.items()}
        for name, y in results.items():
            units = torch.eye(y.point_shape.numel(), dtype=y.dtype, device=y.device)

            def row(unit: torch.Tensor, name: str = name, y: Any = y) -> Tensors:
                seed = y.like(unit.reshape(y.point_shape).expand(y.shape))
                return _raw(pullback(zeros | {name: seed})[0])

            for key, rows in torch.func.vmap(row)(units).items():
                shape = (*batch, *y.point_shape, *at[key].point_shape)
                blocks[name][key] = rows.movedim(0, len(batch)).reshape(shape)
    return _raw(_spread(outputs, batch)), blocks


@torch.no_grad()
def jacobian(model: Model, inputs: Mapping[str, Any]) -> tuple[Tensors, Blocks]:
    values = _typed(model, inputs)
    return _blocks(model.evaluate, values, values)


@torch.no_grad()
def jvp(
    model: Model, inputs: Mapping[str, Any], tangents: Mapping[str, Any]
) -> tuple[Tensors, Tensors]:
    values = _typed(model, inputs)
    _check_names(tangents, values, "input")
    directions = {name: _direction(name, tangents[name], values[name]) for name in tangents}
    outputs = model.evaluate(values)
    batch = _batch(values, outputs, {f"the tangent of {n}": x for n, x in directions.items()})

    def function(moved: Tensors) -> Tensors:
        state = values | {name: values[name].like(data) for name, data in moved.items()}
        return _raw(_spread(model.evaluate(state), batch))

    if not directions:
        results = _raw(_spread(outputs, batch))
        return results, {name: torch.zeros_like(y) for name, y in results.items()}
    # The pullback is linear, so its own pullback pushes forward, faster than forward mode does.
    at = _raw(_spread({name: values[name] for name in directions}, batch))
    results, pullback, *_ = torch.func.vjp(function, at)
    _, push, *_ = torch.func.vjp(pullback, {n: torch.zeros_like(y) for n, y in results.items()})
    return results, push((_raw(_spread(directions, batch)),))[0]


def _of_parameters(
    model: Model, inputs: Values, owners: dict[str, Owner]
) -> Callable[[Values], Values]:
    """The model as a function of some parameters."""

    def function(parameters: Values) -> Values:
        saved = []
        try:
            for key, (leaf, name) in owners.items():
                table: Any = leaf._parameters if name in leaf._parameters else leaf._buffers
                saved.append((table, name, table[name]))
                table[name] = parameters[key].data
            return model.evaluate(inputs)
        finally:
            for table, name, original in saved:
                table[name] = original

    return function


def _current(owners: dict[str, Owner]) -> Values:
    return {key: leaf.parameter(name).detach() for key, (leaf, name) in owners.items()}


@torch.no_grad()
def param_jacobian(
    model: Model, inputs: Mapping[str, Any], patterns: Sequence[str]
) -> tuple[Tensors, Blocks]:
    values, owners = _typed(model, inputs), resolve_parameters(model, patterns)
    return _blocks(_of_parameters(model, values, owners), _current(owners), values)


@torch.no_grad()
def param_vjp(
    model: Model, inputs: Mapping[str, Any], cotangents: Mapping[str, Any], patterns: Sequence[str]
) -> Tensors:
    values, owners = _typed(model, inputs), resolve_parameters(model, patterns)
    _check_names(cotangents, model.output_spec, "output")
    function = _of_parameters(model, values, owners)

    def loss(parameters: Values) -> torch.Tensor:
        outputs = function(parameters)
        outputs = _spread(outputs, _batch(values, outputs))
        terms = [_direction(n, w, outputs[n]) * outputs[n] for n, w in cotangents.items()]
        return sum((term.data.sum() for term in terms), torch.zeros(()))

    return _raw(torch.func.grad(loss)(_current(owners))) if owners else {}
