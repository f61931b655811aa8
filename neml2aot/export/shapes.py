"""Stage 5: fix the sub-batch shape of every input, without solving anything."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from neml2aot.errors import InputError, suggest
from neml2aot.export.load import LoadedModel
from neml2aot.export.promote import Promoted
from neml2aot.export.tracing import OnStandIns
from neml2aot.models import ComposedModel, Model
from neml2aot.models.implicit import ImplicitUpdate
from neml2aot.models.loop import Loop
from neml2aot.models.meaning import start_of
from neml2aot.models.model import Values
from neml2aot.models.reduction import BatchReduction
from neml2aot.settings import EVERY_INPUT, ExampleShape, Settings, Shape, split_lag
from neml2aot.types import TensorWrapper


def stand_in(kind: type[TensorWrapper], sub_batch: Sequence[int]) -> TensorWrapper:
    """One point's worth of a variable. Only its shape matters."""
    data = torch.full((*sub_batch, *kind.BASE_SHAPE), 0.5, dtype=torch.float64)
    return kind.wrap(data, len(sub_batch))


def pinned_batch(settings: Settings, dynamic: bool | None) -> Shape | None:
    """The only batch shape that a compile accepts, if any. `dynamic` overrides the settings."""
    if settings.dynamic_batch if dynamic is None else dynamic:
        return None
    shapes = settings.example_shapes.values() or [ExampleShape((2,), None)]
    return max((shape.dynamic for shape in shapes), key=len)


def seed_shapes(model: Model, loaded: LoadedModel, promoted: Sequence[Promoted]) -> Values:
    """A stand-in for each input of the rerouted model."""
    parameters = {p.variable: stand_in(type(p.value), p.value.sub_batch_shape) for p in promoted}
    if loaded.examples is not None:
        given = loaded.examples | parameters
        return {n: stand_in(kind, given[n].sub_batch_shape) for n, kind in model.input_spec.items()}
    settings = model.factory.settings
    _check_names(model, settings)
    driven = (
        (loaded.driver.prescribed | loaded.driver.initial) if loaded.driver else start_of(model)
    )
    known = {split_lag(n)[0]: tuple(x.sub_batch_shape) for n, x in driven.items()}
    # History comes from earlier outputs, so it takes on the axes that they gain.
    for _ in range(len(model.output_spec) + 2):
        inputs = {
            name: stand_in(
                kind, settings.sub_batch_shape(name) or known.get(split_lag(name)[0], ())
            )
            for name, kind in model.input_spec.items()
        }
        inputs |= parameters
        try:
            with OnStandIns():
                outputs = propagate(model, inputs)
        except InputError as error:
            hint = "If an input has sub-batch axes, give --example-batch-shape or --driver."
            raise InputError(f"{error}\n{hint}") from error
        grown = {n: tuple(x.sub_batch_shape) for n, x in outputs.items() if x.sub_batch_ndim}
        if grown.items() <= known.items():
            return inputs
        known |= grown
    raise model.error("has outputs whose sub-batch shapes grow with every step")


def _check_names(model: Model, settings: Settings) -> None:
    parts = [part for part in model.modules() if isinstance(part, Model)]
    names = {split_lag(n)[0] for part in parts for n in (*part.input_spec, *part.output_spec)}
    if unknown := settings.example_shapes.keys() - names - {EVERY_INPUT}:
        name, valid = min(unknown), [known for known in names if " " not in known]
        raise model.error(f"has no variable {name!r} to give a shape. {suggest(name, valid)}")


def propagate(model: Model, inputs: Values) -> Values:
    """Stand-ins for a model's outputs."""
    if isinstance(model, ComposedModel):
        state = dict(inputs)
        for member in model.members:
            state |= propagate(member, state)
        return {name: state[name] for name in model.output_spec}
    if isinstance(model, ImplicitUpdate):
        guess = propagate(model.predictor, inputs) if model.predictor else {}
        shapes = model.unknown_shapes(inputs, guess)
        return {name: stand_in(kind, shapes[name]) for name, kind in model.output_spec.items()}
    if isinstance(model, BatchReduction):
        return dict(zip(model.output_spec, map(inputs.__getitem__, model.input_spec), strict=True))
    outputs = model.start(inputs) if isinstance(model, Loop) else model.evaluate(inputs)
    return {
        name: stand_in(k, outputs[name].sub_batch_shape) for name, k in model.output_spec.items()
    }
