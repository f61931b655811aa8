"""Points at which to compare a compiled model with the eager one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import torch

from neml2aot.drivers.transient import TransientDriver
from neml2aot.errors import ConvergenceError, InputError
from neml2aot.export.load import LoadedModel
from neml2aot.export.promote import Promoted
from neml2aot.models.model import Values
from neml2aot.program.roles import Roles
from neml2aot.schema import REGISTRY
from neml2aot.settings import split_lag
from neml2aot.types import R2, Scalar, TensorWrapper
from neml2aot.types.tensor import broadcast_shapes

# One point: each input, and each parameter that differs from point to point.
Point = dict[str, torch.Tensor]

# Enough for most paths to yield, and few enough to be quick in eager evaluation.
_MAX_STEPS = 60


def assign(parameters: Sequence[Promoted], values: Point) -> None:
    for p in parameters:
        p.leaf._parameters[p.attribute] = torch.nn.Parameter(values[p.variable])


def _thinned(x: TensorWrapper, batch: Sequence[int], steps: Sequence[int] = ()) -> TensorWrapper:
    """The first and the last point of a batch."""
    own = x.dynamic_batch_shape[len(steps) :]
    data = x.data.reshape(*steps, *[1] * (len(batch) - len(own)), *own, *x.point_shape)
    rows = data.expand(*steps, *batch, *x.point_shape).reshape(*steps, -1, *x.point_shape)
    ends = torch.tensor(sorted({0, torch.Size(batch).numel() - 1}))
    return x.like(rows.index_select(len(steps), ends))


def _drivers(loaded: LoadedModel) -> Iterator[TransientDriver]:
    if loaded.driver:
        yield loaded.driver
    factory = loaded.model.factory
    for name, block in factory.document.drivers_by_model().get(loaded.name, {}).items():
        # The compile does not need this driver, so its faults must not stop it.
        with contextlib.suppress(InputError, KeyError):
            if issubclass(REGISTRY[block.fields["type"].text.strip()], TransientDriver):
                yield factory.get_driver(name)


def driven_points(
    loaded: LoadedModel, examples: Values, varying: Sequence[Promoted]
) -> list[Point]:
    """An early, a middle and a late step of the file's driver; none if no driver fits."""
    driver = next(_drivers(loaded), None)
    if driver is None:
        return []
    try:
        batch = broadcast_shapes(
            *(x.dynamic_batch_shape[1:] for x in driver.prescribed.values()),
            *(x.dynamic_batch_shape for x in driver.initial.values()),
            *(p.value.dynamic_batch_shape for p in varying),
        )
    except ValueError:
        return []
    steps = [driver.nsteps]
    driver.prescribed = {n: _thinned(x, batch, steps) for n, x in driver.prescribed.items()}
    driver.initial = {name: _thinned(x, batch) for name, x in driver.initial.items()}
    parameters = {p.variable: _thinned(p.value, batch).data for p in varying}
    assign(varying, parameters)
    driver.nsteps, driver.save_as = min(driver.nsteps, _MAX_STEPS), ""
    with contextlib.suppress(ConvergenceError, InputError):
        driver.run()
    last, count = len(driver.result_in) - 1, min(batch.numel(), 2)
    points: list[Point] = []
    for step in sorted({min(last, 2), (last + 1) // 2, last} - {0, -1}):
        given = {n: driver.result_in[step].get(n, 0 * x) for n, x in examples.items()}
        if any(x.sub_batch_ndim > examples[n].sub_batch_ndim for n, x in given.items()):
            return []
        rows = {n: x.broadcast([count], examples[n].sub_batch_shape).data for n, x in given.items()}
        points += [{n: x[i] for n, x in (rows | parameters).items()} for i in range(count)]
    return points


def seeded_points(
    examples: Values, varying: Sequence[Promoted], solves: bool, roles: Roles
) -> list[Point]:
    """Random points at several scales. Newton's method gets only steps that a solver might take."""
    generator, points = torch.Generator().manual_seed(0), list[Point]()
    for scale in (3e-3, 1e-3, 1e-4, 1e-6) if solves else (1, 1, 0.1, 1e-2, 1e-3):
        point = {name: _seeded(name, x, scale, generator, roles) for name, x in examples.items()}
        for p in varying:
            rows = p.value.data.reshape(-1, *p.value.point_shape)
            point[p.variable] = rows[len(points) % len(rows)]
        points.append(point)
    return points


def _seeded(
    name: str, example: TensorWrapper, scale: float, generator: torch.Generator, roles: Roles
) -> torch.Tensor:
    variable, lag = split_lag(name)
    share = 0.2 + 0.6 * torch.rand(example.shape, generator=generator, dtype=torch.float64)
    if variable == roles.get("time"):
        return 4 - lag + share / 2  # positive, and later than all of its history
    if variable == roles.get("temperature"):
        return 500 + 100 * share  # kelvin: at 0 a thermal law is singular
    # History is smaller than the present, as under a growing load.
    size = scale / (1 + 3 * lag)
    if isinstance(example, Scalar):
        return size * share
    return 3 * size * (share - 0.5) + (torch.eye(3) if isinstance(example, R2) else 0)
