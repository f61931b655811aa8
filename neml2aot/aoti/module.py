"""A compiled model that PyTorch can differentiate."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from neml2aot.aoti.model import Model
from neml2aot.drivers.mixed_control import balanced_strain, compiled_tangent
from neml2aot.drivers.unprovided import unprovided, warn_of_zeros
from neml2aot.errors import ConvergenceError, InputError, suggest
from neml2aot.program.state import State

Tensors = dict[str, Tensor]


class Evaluation(torch.autograd.Function):
    """From the inputs and then the parameters, in the model's order, to its outputs.

    The adjoint has no derivative of its own, and refuses to give a NaN. `eager`, if given, finds
    the gradients in those two cases, from the outputs' seeds and the values."""

    @staticmethod
    def forward(
        ctx: Any, model: Model, eager: Callable[..., Sequence[Tensor]] | None, *values: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.model, ctx.eager = model, eager
        ctx.save_for_backward(*values)
        ctx.set_materialize_grads(False)
        return tuple(model.forward(*_split(model, values)).values())

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        if ctx.eager is None:
            return None, None, *_adjoint(ctx, *cotangents)
        if not torch.is_grad_enabled():
            with contextlib.suppress(ConvergenceError):
                return None, None, *_adjoint(ctx, *cotangents)
        return None, None, *ctx.eager(_seeds(ctx.model, cotangents), ctx.saved_tensors)


@once_differentiable
def _adjoint(ctx: Any, *cotangents: Any) -> Any:
    model, needed = ctx.model, ctx.needs_input_grad[2:]
    inputs, parameters = _split(model, ctx.saved_tensors)
    seeds = _seeds(model, cotangents)
    if not seeds:
        return (None,) * len(needed)
    found: Sequence[Tensors] = ({}, {})
    if any(needed[: len(inputs)]) and model.metadata["derivatives"]:
        found = model._vjp(inputs, seeds, parameters)
    elif model.metadata["parameter_derivatives"]:
        found = ({}, model.param_vjp(inputs, seeds, parameters))
    gradients = [*map(found[0].get, inputs), *map(found[1].get, parameters)]
    for name, gradient, need in zip((*inputs, *parameters), gradients, needed, strict=True):
        if need and gradient is None:
            raise InputError(
                f"a derivative by {name!r} was not compiled. Add -d :{name}, or -d for all; "
                "or hold it fixed with requires_grad_(False)."
            )
    return tuple(x if need else None for x, need in zip(gradients, needed, strict=True))


def _seeds(model: Model, cotangents: Sequence[Tensor | None]) -> Tensors:
    return {n: x for n, x in zip(model.output_names, cotangents, strict=True) if x is not None}


def _split(model: Model, values: Sequence[Tensor]) -> tuple[Tensors, Tensors]:
    count = len(model.input_names)
    return (
        dict(zip(model.input_names, values[:count], strict=True)),
        dict(zip(model.parameter_base_shapes, values[count:], strict=True)),
    )


class Module(nn.Module):
    """Takes what `aoti.Model` takes, or such a model. Its promoted parameters are `nn.Parameter`s
    under their own names, and backward runs the compiled adjoint."""

    def __init__(self, artifact: Model | str | os.PathLike[str], **options: Any) -> None:
        super().__init__()
        is_path = isinstance(artifact, str | os.PathLike)
        self.compiled: Model = (
            Model(artifact, **options) if is_path else getattr(artifact, "compiled", artifact)  # type: ignore[arg-type]
        )
        self._told: set[str] = set()
        self._owners: dict[str, tuple[nn.Module, str]] = {}
        for name, value in self.compiled.named_parameters().items():
            owner: Any = self
            *path, last = name.split(".")
            # Not add_module: a block may be called `train` or `history`.
            for step in path:
                owner = owner._modules.setdefault(step, nn.Module())
            owner._parameters[last] = nn.Parameter(value.clone())
            self._owners[name] = owner, last

    def _values(self) -> Tensors:
        # A parametrization takes the parameter out of the table, and leaves a property.
        return {
            name: owner._parameters[last] if last in owner._parameters else getattr(owner, last)  # type: ignore[misc]
            for name, (owner, last) in self._owners.items()
        }

    def forward(self, inputs: Mapping[str, Any]) -> Tensors:
        return self._step(self._tensors(inputs, self.compiled.input_names), self._values())

    def _tensors(self, values: Mapping[str, Any], valid: Sequence[str]) -> Tensors:
        if unknown := values.keys() - valid:
            name = min(unknown)
            raise InputError(f"the model has no {name!r} to give. {suggest(name, valid)}")
        return {name: self.compiled._tensor(name, x) for name, x in values.items()}

    def _step(self, inputs: Tensors, parameters: Tensors) -> Tensors:
        model = self.compiled
        try:
            ordered = [inputs[name] for name in model.input_names]
        except KeyError as error:
            raise InputError(f"no value was given for {error}") from None
        outputs = Evaluation.apply(model, None, *ordered, *parameters.values())
        return dict(zip(model.output_names, outputs, strict=True))

    def history(
        self,
        prescribed: Mapping[str, Any],
        initial: Mapping[str, Any] | None = None,
        *,
        free: Sequence[int] = (),
        strain: str = "strain",
        stress: str = "stress",
    ) -> Tensors:
        """Step as TransientDriver does. Axis 0 of `prescribed` and of the results is the step.

        Step 0 is the `initial` state, zero unless given. The Mandel components `free` of the
        strain are solved for, so that the stress there is zero, or `prescribed[stress]`; the
        results then hold the strain too.
        """
        model = self.compiled
        zeros = {
            port["name"]: torch.zeros(
                (*port["sub_batch_shape"], *port["base_shape"]), dtype=model.dtype
            ).to(model.device)
            for port in (*model.metadata["inputs"], *model.metadata["outputs"])
        }
        goals, solved = ([stress], [strain]) if free else ([], [])
        given = self._tensors(prescribed, model.input_names + goals)
        counts = {name: len(x) if x.ndim > zeros[name].ndim else 0 for name, x in given.items()}
        if len(set(counts.values())) != 1 or min(counts.values()) < 2:
            raise InputError(f"each history needs the same number of steps, 2 or more: {counts}")
        if free and not (strain in model.input_names and stress in model.output_names):
            raise InputError(f"mixed control needs the input {strain!r} and the output {stress!r}")
        absent = unprovided(model.input_names, model.output_names, [*given, *solved])
        warn_of_zeros(absent, self._told, "history", "Add one to `prescribed`, even if it is 0.")

        rows = [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]
        states = [zeros | rows[0] | self._tensors(initial or {}, list(zeros))]
        parameters, state, history = self._values(), State(model.input_names), Tensors()
        for row in rows[1:]:
            last = states[-1]
            history = state.after(history | last)
            known = zeros | history | row
            inputs = {name: known[name] for name in model.input_names}
            try:
                if free:
                    goal = row.get(stress, zeros[stress])
                    inputs[strain] = self._balanced(
                        inputs, parameters, (strain, stress), last[strain], goal, free
                    )
                states.append(inputs | self._step(inputs, parameters))
            except ConvergenceError as error:
                error.args = (f"step {len(states)} of {len(rows) - 1}: {error}",)
                raise
        return {
            name: torch.stack(torch.broadcast_tensors(*(values[name] for values in states)))
            for name in model.output_names + solved
        }

    def _balanced(
        self,
        inputs: Tensors,
        parameters: Tensors,
        names: tuple[str, str],
        guess: Tensor,
        goal: Tensor,
        free: Sequence[int],
    ) -> Tensor:
        strain, stress = names
        return balanced_strain(
            lambda x: self._step(inputs | {strain: x}, parameters)[stress],
            lambda x: compiled_tangent(self.compiled, inputs | {strain: x}, *names, parameters),
            inputs[strain],
            guess,
            goal,
            free,
        )

    def save_parameters(self, path: str | os.PathLike[str]) -> None:
        """Write the present values, for `load_parameters` in Python, C or C++."""
        for name, value in self._values().items():
            self.compiled.set_parameter(name, value)
        self.compiled.save_parameters(path)
