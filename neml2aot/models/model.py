"""What every model is: named, typed inputs to named, typed outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch

from neml2aot.errors import ConvergenceError, InputError
from neml2aot.inputs.document import MODEL_BLOCKS, Block
from neml2aot.models import derivatives
from neml2aot.models.derivatives import Blocks, Tensors
from neml2aot.models.failure import FailedPoint
from neml2aot.models.meaning import stated_roles, stated_start
from neml2aot.schema import Component
from neml2aot.types import Scalar, TensorWrapper
from neml2aot.types.elementary import where
from neml2aot.types.tensor import common_batch

Spec = dict[str, type[TensorWrapper]]
Values = dict[str, TensorWrapper]


def partial_result(
    message: str,
    converged: torch.Tensor,
    outputs: Values,
    model: Model,
    inputs: Mapping[str, TensorWrapper],
) -> ConvergenceError:
    """The error for a batch in which only some points have a result."""
    good = Scalar.wrap(converged)
    kept = {name: where(good, value.detach(), torch.nan) for name, value in outputs.items()}
    error = ConvergenceError(message, converged, kept)
    error.point = FailedPoint.of_eager(model, converged, inputs)
    return error


def refuse_nan(model: Model, inputs: Values, outputs: Values) -> None:
    """Fail the points at which an output is NaN, as it is outside a law's domain."""
    if names := [name for name, x in outputs.items() if x.data.isnan().any()]:
        batch, lost = common_batch(*outputs.values()), []
        for x in (outputs[name] for name in names):
            lost.append(x.broadcast(batch, x.sub_batch_shape).data.isnan().reshape(*batch, -1))
        good = ~torch.cat(lost, -1).any(-1)
        message = f"gives NaN for {names[0]!r} at {int((~good).sum())} of {good.numel()} points"
        raise partial_result(str(model.error(message)), good, outputs, model, inputs)


def refuse_solves(owner: Component, inner: Model, option: str) -> None:
    """Refuse an ImplicitUpdate in a model that `owner` differentiates."""
    for part in inner.modules():
        if isinstance(part, Model) and part.solves:
            raise owner.error(
                f"{inner.block.name!r} holds the ImplicitUpdate [{part.block.path}] "
                f"({part.block.location}), which cannot run inside a {type(owner).__name__}. "
                "Solve the equations in one system, or one update after the other.",
                option,
            )


class Model(Component, torch.nn.Module):
    SECTION = "Models"

    # Among models that write one variable, this one has the last word.
    runs_last: ClassVar[bool] = False
    # It runs Newton's method, and so has first derivatives only.
    solves: ClassVar[bool] = False
    # Its options that state the role of the same name.
    role_options: ClassVar[tuple[str, ...]] = ()
    own_blocks: ClassVar[tuple[str, ...]] = MODEL_BLOCKS

    def __init__(self, block: Block, factory: Any) -> None:
        # nn.Module allows plain attributes before its own __init__, which Component calls.
        self.input_spec: Spec = {}
        self.output_spec: Spec = {}
        # Models whose outputs are wired to our parameters; a ComposedModel takes them in.
        self.providers: list[Model] = []
        super().__init__(block, factory)
        self.link()
        if block.children:  # A mistake in them is found even if nothing asks.
            stated_roles(self)
            stated_start(self)

    def link(self) -> None:
        """Derive the specs from those of the children. Runs again when a child gains an input."""

    def needed_inputs(self) -> set[str]:
        """Those that are more to it than a first guess."""
        return set(self.input_spec)

    def adopt(self, model: Model, name: str = "") -> None:
        # Not add_module: a block may be called `train` or `yield.1`.
        self._modules[(name or model.block.name).replace(".", "_")] = model

    def evaluate(self, inputs: Mapping[str, TensorWrapper]) -> Values:
        """The outputs, by name. `inputs` may hold more than the model needs."""
        raise NotImplementedError

    def typed(self, name: str, value: Any) -> TensorWrapper:
        """A caller's value for an input, as the type that the model expects."""
        kind = self.input_spec[name]
        try:
            return value if isinstance(value, kind) else kind(value)
        except InputError as error:
            raise InputError(f"input {name!r}: {error}") from None

    def __call__(self, *inputs: Any) -> Any:
        """Evaluate with inputs in the order of `input_spec`; outputs follow `output_spec`."""
        if len(inputs) != len(self.input_spec):
            raise self.error(f"takes the inputs {list(self.input_spec)}, but got {len(inputs)}")
        named = {n: self.typed(n, x) for n, x in zip(self.input_spec, inputs, strict=True)}
        outputs = self.evaluate(named)
        return self._returned(tuple(outputs[name] for name in self.output_spec))

    def _returned(self, outputs: tuple[TensorWrapper, ...]) -> Any:
        return outputs

    def call_by_name(self, inputs: Mapping[str, Any]) -> Values:
        missing = [name for name in self.input_spec if name not in inputs]
        if missing:
            raise self.error(f"lacks the inputs {missing}")
        return self.evaluate({name: self.typed(name, inputs[name]) for name in self.input_spec})

    def jacobian(self, inputs: Mapping[str, Any]) -> tuple[Tensors, Blocks]:
        """The outputs, and blocks[output][input] of shape (*batch, *output point, *input point)."""
        return derivatives.jacobian(self, inputs)

    def jvp(
        self, inputs: Mapping[str, Any], tangents: Mapping[str, Any]
    ) -> tuple[Tensors, Tensors]:
        """The outputs, and their change along `tangents`. An input left out has no change."""
        return derivatives.jvp(self, inputs, tangents)

    def param_jacobian(
        self, inputs: Mapping[str, Any], params: Sequence[str] = ("*",)
    ) -> tuple[Tensors, Blocks]:
        """The outputs, and blocks[output][parameter] for each point."""
        return derivatives.param_jacobian(self, inputs, params)

    def param_vjp(
        self,
        inputs: Mapping[str, Any],
        cotangents: Mapping[str, Any],
        params: Sequence[str] = ("*",),
    ) -> Tensors:
        """The gradient of sum(cotangent * output), with each parameter's own shape."""
        return derivatives.param_vjp(self, inputs, cotangents, params)
