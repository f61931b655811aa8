"""Runs a saved point again through the eager model, with Newton's iterations shown."""

from __future__ import annotations

import torch

from neml2aot.drivers.transient import brief
from neml2aot.errors import InputError, suggest
from neml2aot.export.promote import wrap
from neml2aot.loading import InputFile
from neml2aot.models.failure import FailedPoint
from neml2aot.models.implicit import ImplicitUpdate
from neml2aot.models.model import Values
from neml2aot.models.parameters import parameter_spellings


def replay(factory: InputFile, path: str) -> None:
    """If the point fails again, this raises its ConvergenceError."""
    point = FailedPoint.load(path)
    if "artifact_path" in factory.block("Models", point.model).fields:
        raise InputError("a replay is eager. Give the source file, not the stub.")
    model = wrap(factory.get_model(point.model))
    if point.inputs.keys() != model.input_spec.keys():
        raise model.error(f"reads {list(model.input_spec)}, but {path} has {list(point.inputs)}")
    owners = parameter_spellings(model)
    for name, value in point.parameters.items():
        if name not in owners:
            raise model.error(f"has no parameter {name!r}, as {path} has. {suggest(name, owners)}")
        leaf, attribute = owners[name]
        leaf._parameters[attribute] = torch.nn.Parameter(value)
    saved = [*point.inputs.values(), *point.parameters.values()][0].dtype
    dtype = getattr(torch, factory.dtype) if factory.dtype else saved
    model.to(dtype)
    inputs = {
        name: kind(point.inputs[name].to(dtype), point.inputs[name].ndim - kind.BASE_NDIM)
        for name, kind in model.input_spec.items()
    }
    for part in model.modules():
        if isinstance(part, ImplicitUpdate):
            part.solver.verbose = True
    _show(
        f"Point {point.index} of {point.model!r}, in {str(dtype).removeprefix('torch.')}:", inputs
    )
    with torch.no_grad():
        outputs = model.evaluate(inputs)
    _show("The eager model gives:", outputs)
    if spoilt := [name for name, y in outputs.items() if not y.data.isfinite().all()]:
        raise model.error(f"gives {spoilt[0]!r} a value that is not finite")


def _show(title: str, values: Values) -> None:
    print(title, *brief(values), sep="\n", flush=True)
