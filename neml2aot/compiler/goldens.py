"""Reference results from the eager model, and the check of every engine against them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from neml2aot import _runtime, aoti
from neml2aot.artifact import Artifact, Json
from neml2aot.compiler.load import load
from neml2aot.compiler.options import Options
from neml2aot.compiler.samples import Point, assign, driven_points, seeded_points
from neml2aot.compiler.targets import DEVICES
from neml2aot.errors import ArtifactError, BuildError, ConvergenceError
from neml2aot.export import shapes
from neml2aot.export.promote import Promoted, promote, wrap
from neml2aot.inputs.document import Document
from neml2aot.models.derivatives import Blocks, Tensors
from neml2aot.models.meaning import roles_of
from neml2aot.models.reduction import BatchReduction

# Errors are measured against a variable's largest entry. Below `floor` it is all round-off.
_TOLERANCES = {
    "float64": {"value": 1e-6, "slope": 1e-5, "floor": 1e-10},
    "float32": {"value": 2e-3, "slope": 2e-2, "floor": 1e-6},
}


@dataclass
class Goldens:
    """Under the names that callers use. `overrides` are the parameters that vary by point."""

    batch: Sequence[int]
    inputs: Tensors
    overrides: Tensors
    outputs: Tensors
    derivatives: Blocks
    parameter_derivatives: Blocks
    origin: str = ""


class _Reference:
    """The model built anew, so that no stage of the compile has touched it."""

    def __init__(self, options: Options, document: Document) -> None:
        self.loaded = load(options, document)
        self.options, self.model = options, wrap(self.loaded.model).eval()
        self.dtype = getattr(torch, min(map(options.dtype_for, options.devices)))  # the narrowest
        self.promoted: list[Promoted] = promote(self.model, options.promoted)
        self.varying = [p for p in self.promoted if p.value.dynamic_ndim]
        self.examples = shapes.seed_shapes(self.model, self.loaded, [])

    def evaluate(self, points: Sequence[Point], batch: Sequence[int]) -> Goldens:
        """The points, repeated until they fill the batch, and rounded as the build will be."""
        rows = torch.arange(math.prod(batch)) % len(points)
        data = {
            name: torch.stack([p[name] for p in points])[rows].reshape(*batch, *x.shape)
            for name, x in points[0].items()
        }
        data = {name: x.to(self.dtype).double() for name, x in data.items()}
        assign(self.varying, data)
        inputs = {name: x.like(data[name]) for name, x in self.examples.items()}
        outputs = {name: y.data for name, y in self.model.evaluate(inputs).items()}
        by_input: Blocks = {}
        by_parameter: Blocks = {}
        if self.options.derivatives or self.options.hosts:
            by_input = self.model.jacobian(inputs)[1]
        if self.options.derivatives and self.promoted:
            by_parameter = self.model.param_jacobian(inputs, [p.name for p in self.promoted])[1]
        return Goldens(
            batch,
            self._renamed("inputs", {name: data[name] for name in inputs}),
            self._renamed("parameters", {p.name: data[p.variable] for p in self.varying}),
            self._renamed("outputs", outputs),
            self._renamed("outputs", {n: self._renamed("inputs", x) for n, x in by_input.items()}),
            self._renamed(
                "outputs", {n: self._renamed("parameters", x) for n, x in by_parameter.items()}
            ),
        )

    def _renamed(self, side: str, values: dict[str, Any]) -> dict[str, Any]:
        names = self.options.renames.get(side, {})
        return {names.get(name, name): value for name, value in values.items()}

    def is_regular(self, point: Point, rank: int) -> bool:
        try:
            found = self.evaluate([point], [1] * rank)
        except ConvergenceError:
            return False
        rows = (found.outputs, *found.derivatives.values(), *found.parameter_derivatives.values())
        return all(x.to(self.dtype).isfinite().all() for row in rows for x in row.values())


@torch.no_grad()
def goldens(options: Options, document: Document) -> Goldens:
    reference = _Reference(options, document)
    examples, varying, parts = reference.examples, reference.varying, [*reference.model.modules()]
    axes = [part.dim for part in parts if isinstance(part, BatchReduction)]
    # The batch needs every axis that is reduced over, counted from either end.
    rank = max((axis + 1 if axis >= 0 else -axis for axis in axes), default=1)

    def regular(points: list[Point]) -> list[Point]:
        return [point for point in points if reference.is_regular(point, rank)]

    points, origin = regular(driven_points(reference.loaded, examples, varying)), "driven"
    if not points:
        solves = any(getattr(part, "solves", False) for part in parts)
        points, origin = (
            regular(seeded_points(examples, varying, solves, roles_of(reference.model))),
            "random",
        )
    if not points:
        raise BuildError(
            f"--check found no inputs at which {reference.loaded.name!r} has a finite result. "
            "Add a TransientDriver for it to the file."
        )
    pinned = shapes.pinned_batch(reference.model.factory.settings, options.dynamic_batch)
    batch = [len(points)] * rank if pinned is None else pinned
    found = reference.evaluate(points[::-1], batch)
    found.origin = f"{min(len(points), math.prod(batch))} {origin} points"
    return found


def check(artifact: Artifact, goldens: Goldens | None) -> list[str]:
    """A line on each build. One that disagrees with the goldens raises BuildError."""
    assert goldens, "only a plan has none, and it checks nothing"
    return [_check(goldens, artifact, x) for x in artifact.builds if x["device"] in DEVICES]


def _check(goldens: Goldens, artifact: Artifact, build: Json) -> str:
    label = " ".join(build[key] for key in ("engine", "device", "cpu_target") if build.get(key))
    if build.get("cpu_target") and not _runtime.cpu_rank(build["cpu_target"]):
        return f"check: skipped {label}, which this CPU cannot run"
    try:
        # The runtime picks the best build that it finds, so show it only this one.
        with artifact.only([build]).temporary_folder() as folder:
            model = aoti.Model(folder, build["device"], build["dtype"], engine=build["engine"])
    except (ArtifactError, ImportError, RuntimeError, AssertionError) as error:
        if build["device"] == "cpu":
            raise BuildError(f"check: {label} does not load: {error}") from None
        return f"check: skipped {label}, which cannot run here: {str(error).splitlines()[0]}"
    worst = 0.0
    try:
        for name, error_size, scale, tolerance in _errors(goldens, model, build["dtype"]):
            if not error_size <= tolerance * scale:
                raise BuildError(
                    f"check: {label} disagrees with the eager model at {goldens.origin}: {name} is "
                    f"off by {error_size:.3g}, which is {error_size / scale:.3g} of its size. "
                    f"The tolerance is {tolerance:g}."
                )
            worst = max(worst, error_size / scale)
    except ConvergenceError as error:
        raise BuildError(f"check: {label} fails where the eager model does not: {error}") from None
    return f"check: {label} agrees with the eager model to {worst:.0e} at {goldens.origin}"


def _size(x: torch.Tensor) -> float:
    return float(x.abs().max())


def _errors(
    goldens: Goldens, model: aoti.Model, dtype: str
) -> Iterator[tuple[str, float, float, float]]:
    """For each value and derivative: its name, its error, its size and the tolerance."""
    limits = _TOLERANCES[dtype]
    inputs, overrides = (
        {name: x.to(model.device, model.dtype) for name, x in group.items()}
        for group in (goldens.inputs, goldens.overrides)
    )
    sizes = {n: _size(y) + limits["floor"] / limits["value"] for n, y in goldens.outputs.items()}
    outputs, batch = model.forward(inputs, overrides), goldens.batch
    for name, y in outputs.items():
        yield repr(name), _size(y.cpu() - goldens.outputs[name]), sizes[name], limits["value"]
    for side, key, differentiate, sources in (
        (0, "derivatives", model.jacobian, inputs),
        (1, "parameter_derivatives", model.param_jacobian, model.named_parameters() | overrides),
    ):
        blocks = differentiate(inputs, overrides)[1] if model.metadata[key] else {}
        for name, row in blocks.items():
            # The adjoint is other code than the blocks. It must give their rows' weighted sum.
            shape = outputs[name].shape
            seed = torch.arange(1.0, shape.numel() + 1, dtype=torch.float64).sin().reshape(shape)
            pulled = model._vjp(inputs, {name: seed.to(model.device, model.dtype)}, overrides)[side]
            for wrt, block in row.items():
                expected, x = getattr(goldens, key)[name][wrt], sources[wrt]
                # A block that should vanish holds round-off in proportion to output over input.
                scale = _size(expected) + 1e-3 * sizes[name] / (_size(x) or 1)
                yield f"d({name})/d({wrt})", _size(block.cpu() - expected), scale, limits["slope"]
                terms = expected * seed.reshape(*shape, *[1] * (expected.ndim - seed.ndim))
                terms = terms.reshape(*batch, -1, *expected.shape[seed.ndim :]).sum(len(batch))
                error = _size(pulled[wrt].cpu() - terms.sum_to_size(x.shape))
                scale *= math.sqrt(seed.numel())
                yield f"the adjoint of d({name})/d({wrt})", error, scale, limits["slope"]
