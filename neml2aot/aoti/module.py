"""A compiled model that PyTorch can differentiate."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from neml2aot.aoti.model import Model
from neml2aot.drivers.mixed_control import balanced_strain, compiled_tangent
from neml2aot.drivers.unprovided import unprovided, warn_of_zeros
from neml2aot.errors import ConvergenceError, InputError, suggest
from neml2aot.settings import split_lag

Tensors = dict[str, Tensor]


class _Evaluation(torch.autograd.Function):
    """From the inputs and then the parameters, in the model's order, to its outputs."""

    @staticmethod
    def forward(ctx: Any, model: Model, *values: Tensor) -> tuple[Tensor, ...]:
        ctx.model = model
        ctx.save_for_backward(*values)
        ctx.set_materialize_grads(False)
        return tuple(model.forward(*_split(model, values)).values())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *cotangents: Any) -> Any:
        model, needed = ctx.model, ctx.needs_input_grad[1:]
        inputs, parameters = _split(model, ctx.saved_tensors)
        seeds = {n: x for n, x in zip(model.output_names, cotangents, strict=True) if x is not None}
        if not seeds:
            return (None,) * len(ctx.needs_input_grad)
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
        return None, *(x if need else None for x, need in zip(gradients, needed, strict=True))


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
        self._slots: dict[str, tuple[nn.Module, str]] = {}
        for name, value in self.compiled.named_parameters().items():
            owner: Any = self
            *path, last = name.split(".")
            # Not add_module: a block may be called `train` or `history`.
            for step in path:
                owner = owner._modules.setdefault(step, nn.Module())
            owner._parameters[last] = nn.Parameter(value.clone())
            self._slots[name] = owner, last

    def _values(self) -> Tensors:
        # A parametrization takes the parameter out of the table, and leaves a property.
        return {
            name: owner._parameters[last] if last in owner._parameters else getattr(owner, last)  # type: ignore[misc]
            for name, (owner, last) in self._slots.items()
        }

    def forward(self, inputs: Mapping[str, Any]) -> Tensors:
        return self._step(self._tensors(inputs, self.compiled.input_names), self._values())

    def _tensors(self, values: Mapping[str, Any], valid: Sequence[str]) -> Tensors:
        for name in values.keys() - valid:
            raise InputError(f"the model has no {name!r} to give. {suggest(name, valid)}")
        return {name: self.compiled._tensor(name, x) for name, x in values.items()}

    def _step(self, inputs: Tensors, parameters: Tensors) -> Tensors:
        model = self.compiled
        try:
            ordered = [inputs[name] for name in model.input_names]
        except KeyError as error:
            raise InputError(f"no value was given for {error}") from None
        outputs = _Evaluation.apply(model, *ordered, *parameters.values())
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
        given = self._tensors(prescribed, model.input_names + [stress] * bool(free))
        counts = {name: len(x) if x.ndim > zeros[name].ndim else 0 for name, x in given.items()}
        if len(set(counts.values())) != 1 or min(counts.values()) < 2:
            raise InputError(f"each history needs the same number of steps, 2 or more: {counts}")
        if free and not (strain in model.input_names and stress in model.output_names):
            raise InputError(f"mixed control needs the input {strain!r} and the output {stress!r}")
        absent = unprovided(model.input_names, model.output_names, [*given, *[strain] * bool(free)])
        warn_of_zeros(absent, self._told, "history", "Add one to `prescribed`, even if it is 0.")
        sources = {}
        for name in model.input_names:
            variable, lag = split_lag(name)
            sources[name] = f"{variable}~{lag - 1}" if lag > 1 else variable if lag else None

        rows = [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]
        states = [zeros | rows[0] | self._tensors(initial or {}, list(zeros))]
        parameters = self._values()
        for row in rows[1:]:
            last = states[-1]
            inputs = {name: last.get(source or "", zeros[name]) for name, source in sources.items()}
            inputs |= {name: x for name, x in row.items() if name in sources}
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
            name: torch.stack(torch.broadcast_tensors(*(state[name] for state in states)))
            for name in model.output_names + [strain] * bool(free)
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
