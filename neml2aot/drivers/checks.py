"""Drivers that compare a model's results with expected ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from neml2aot.drivers.driver import (
    CheckFailed,
    Driver,
    Progress,
    Values,
    is_compiled,
    place,
    typed_options,
)
from neml2aot.drivers.results import Results, read_results
from neml2aot.drivers.transient import TransientDriver
from neml2aot.errors import InputError
from neml2aot.schema import Dependency, Option, register
from neml2aot.types import TensorWrapper

_SHOWN = 10

_References: Any = typed_options("", "to compare, each as `output.<name>` or `input.<name>`")
_Inputs: Any = typed_options("input_", "that the model reads")
_Outputs: Any = typed_options("output_", "to compare")


def _differences(
    name: str,
    actual: torch.Tensor | None,
    expected: torch.Tensor,
    rtol: float,
    atol: float | torch.Tensor,
) -> Iterator[str]:
    """A sentence on the worst entry, unless all agree. NaN agrees with nothing."""
    if actual is None:
        yield f"{name} is not among the results"
        return
    try:
        # A compiled model may repeat over the batch what an eager one returns once.
        got, want = torch.broadcast_tensors(actual.detach().to("cpu", torch.float64), expected)
    except RuntimeError:
        yield f"{name} has the shape {tuple(actual.shape)}, not {tuple(expected.shape)}"
        return
    excess = (got - want).abs() - atol - rtol * want.abs()
    excess = excess.nan_to_num(torch.inf).where(got != want, 0).reshape(-1)
    if (excess > 0).any():
        worst = excess.argmax()
        yield f"{name} holds {got.reshape(-1)[worst]:.9g}, not {want.reshape(-1)[worst]:.9g}"


def _conclude(driver: Driver, differences: Iterable[str]) -> bool:
    found = list(differences)
    if found:
        lines = found[:_SHOWN]
        if len(found) > _SHOWN:
            lines.append(f"and {len(found) - _SHOWN} more")
        raise CheckFailed("\n  ".join([str(driver.block.error("failed:")), *lines]))
    return True


class _TransientCheck(Driver):
    driver = Dependency("Drivers", doc="The TransientDriver to run.")
    rtol = Option(float, doc="Relative tolerance.", default=1e-5, minimum=0)
    atol = Option(float, doc="Absolute tolerance.", default=1e-8, minimum=0)

    def setup(self) -> None:
        if not isinstance(self.driver, TransientDriver):
            raise self.error("must name a TransientDriver", "driver")

    def summary(self) -> str:
        return f"{self.driver.summary()}\n{super().summary()}"


@register
class TransientRegression(_TransientCheck):
    """Runs a driver, and compares its results with every entry of a saved file."""

    reference = Option(str, doc="A file written by `save_as`, relative to the top input file.")

    def run(self, progress: Progress | None = None) -> bool:
        # Read first: a bad name should not cost a run, and the run must not save over it.
        try:
            expected = read_results(self.factory.resolve_path(self.reference))
        except InputError as error:
            raise self.error(str(error), "reference") from None
        if not expected:
            raise self.error("the file holds nothing to compare", "reference")
        self.driver.run(progress)
        return _conclude(self, self._compare(self.driver.result(), expected))

    def _compare(self, results: Results, expected: Results) -> Iterator[str]:
        for key, value in expected.items():
            yield from _differences(key, results.get(key), value, self.rtol, self.atol)


@register
class Verification(_TransientCheck, _References):
    """Runs a driver, and compares chosen variables with tensors whose first axis is the step."""

    time_steps = Option(
        list[int],
        doc="The steps to compare; all if empty. For a single step the tensors have no step axis.",
        default=[],
        minimum=0,
    )

    def setup(self) -> None:
        super().setup()
        model, count = self.driver.model, self.driver.nsteps
        spec = {f"input.{name}": kind for name, kind in model.input_spec.items()}
        spec |= {f"output.{name}": kind for name, kind in model.output_spec.items()}
        self.expected = self.typed_values("", spec)
        if not self.expected:
            raise self.error("names no variable to compare")
        self.steps = sorted(set(self.time_steps)) or list(range(count))
        if self.steps[-1] >= count:
            raise self.error(f"the last step is {count - 1}", "time_steps")
        for name, value in self.expected.items():
            rows = value.shape[0] if value.batch_shape else 0
            if len(self.time_steps) != 1 and rows < len(self.steps):
                raise self.error(f"compares {len(self.steps)} steps, but has {rows} of {name!r}")

    def run(self, progress: Progress | None = None) -> bool:
        self.driver.run(progress)
        return _conclude(self, self._compare(self.driver.result()))

    def _compare(self, results: Results) -> Iterator[str]:
        for name, value in self.expected.items():
            side, _, variable = name.partition(".")
            rows = value.data[None] if len(self.time_steps) == 1 else value.data
            for step, row in zip(self.steps, rows, strict=False):
                key = f"{side}.{step}.{variable}"
                # What the driver has not recorded was zero, its default.
                actual = results.get(key, torch.zeros(()))
                yield from _differences(key, actual.squeeze(), row.squeeze(), self.rtol, self.atol)


@register
class ModelUnitTest(Driver, _Outputs, _Inputs):
    """Evaluates a model once. Compares its outputs with given values and, if it is not compiled,
    its automatic derivatives with finite differences.
    """

    model = Dependency("Models", doc="The model to test.")
    value_rel_tol = Option(float, doc="Relative tolerance on values.", default=1e-5, minimum=0)
    value_abs_tol = Option(float, doc="Absolute tolerance on values.", default=1e-8, minimum=0)
    derivative_rel_tol = Option(float, doc="Relative tolerance on slopes.", default=1e-5, minimum=0)
    derivative_abs_tol = Option(float, doc="Absolute tolerance on slopes.", default=1e-8, minimum=0)
    check_values = Option(bool, doc="Whether to compare the outputs.", default=True)
    check_derivatives = Option(bool, doc="Whether to compare the derivatives.", default=True)

    def setup(self) -> None:
        self.inputs = self.typed_values("input_", self.model.input_spec)
        self.expected = self.typed_values("output_", self.model.output_spec)
        missing = [name for name in self.model.input_spec if name not in self.inputs]
        if missing:
            raise self.error(f"gives no value to the inputs {missing}")

    def run(self, progress: Progress | None = None) -> bool:
        target = place(self.model)
        return _conclude(self, self._compare({n: x.to(**target) for n, x in self.inputs.items()}))

    def _compare(self, inputs: Values) -> Iterator[str]:
        outputs = self.model.evaluate(inputs)
        rtol, atol = self.value_rel_tol, self.value_abs_tol
        for name, value in self.expected.items() if self.check_values else ():
            yield from _differences(name, outputs[name].data, value.data, rtol, atol)
        if self.check_derivatives and not is_compiled(self.model):
            for name in inputs:
                yield from self._compare_slopes(inputs, name)

    def _compare_slopes(self, inputs: Values, name: str) -> Iterator[str]:
        def evaluate(data: torch.Tensor) -> Results:
            outputs = self.model.evaluate(inputs | {name: inputs[name].like(data)})
            return {key: outputs[key].data for key in self.model.output_spec}

        x = inputs[name].data.detach().contiguous()
        direction, h = _probe(inputs[name])
        values, slopes = torch.func.jvp(evaluate, (x,), (direction,))[:2]
        ahead, behind = evaluate(x + h * direction), evaluate(x - h * direction)
        for key, value in values.items():
            right, left = (ahead[key] - value) / h, (value - behind[key]) / h
            # At a kink any slope between the two sides is right; and differences lose digits.
            rounding = 64 * torch.finfo(x.dtype).eps * value.abs().max() / h
            doubt = ((right - left).abs() / 2 + rounding).detach().cpu()
            central = ((right + left) / 2).detach().cpu()
            # At the edge of the domain one side has no value: ask only for a finite slope.
            atol = self.derivative_abs_tol + doubt.nan_to_num(torch.inf, torch.inf)
            yield from _differences(
                f"d({key})/d({name})",
                slopes[key],
                central.nan_to_num(0, 0, 0),
                self.derivative_rel_tol,
                atol,
            )


def _probe(value: TensorWrapper) -> tuple[torch.Tensor, float]:
    """A direction and a step that move each entry by a different small share of its size."""
    size = value.data.detach().abs().contiguous()
    scale = float(size.max()) or 1.0
    shares = torch.linspace(0.5, 1, size.numel(), dtype=size.dtype, device=size.device)
    direction = shares.reshape(size.shape) * (size / scale).where(size > 0, 1.0)
    return direction, torch.finfo(size.dtype).eps ** 0.4 * scale
