"""Stage 2: choose the parameters that can change at run time."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from neml2aot.errors import InputError
from neml2aot.inputs.document import Block, Field
from neml2aot.models import ComposedModel, Leaf, Model
from neml2aot.models.parameters import parameter_paths, parameter_spellings, resolve_parameters
from neml2aot.types import TensorWrapper


@dataclass(frozen=True)
class Promoted:
    name: str
    leaf: Leaf
    attribute: str
    value: TensorWrapper

    @property
    def variable(self) -> str:
        """The input that will carry it. No variable of a file has a space in its name."""
        return f"parameter {self.name}"


class _Alone(ComposedModel):
    """One leaf and no providers, so that the inputs stay those of the leaf."""

    def setup(self) -> None:
        self.members = [self.factory.get_model(self.block.name)]
        self.adopt(self.members[0])


def wrap(model: Model) -> Model:
    """Give a bare leaf's parameters their block's name, as in `elasticity.E`."""
    if not isinstance(model, Leaf):
        return model
    block = model.block
    members = Field("models", block.name, block.location, block.path)
    return _Alone(Block(block.path, block.location, {"models": members}), model.factory)


@contextlib.contextmanager
def at_the_model(model: Model) -> Iterator[None]:
    """A name in a flag has no line of its own, so point at the model that lacks it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{model.block.location}: {error}") from None


def promote(model: Model, patterns: Iterable[str]) -> list[Promoted]:
    """Those asked for, and those with a value for each point, which no point graph can hold."""
    with at_the_model(model):
        chosen = resolve_parameters(model, patterns)
    taken = set(chosen.values())
    for name, (leaf, attribute) in parameter_paths(model).items():
        per_point = leaf.parameter(attribute).dynamic_batch_shape.numel() != 1
        if per_point and (leaf, attribute) not in taken:
            chosen[name] = (leaf, attribute)
    return [
        Promoted(name, leaf, attribute, without_unit_batch(leaf.parameter(attribute).detach()))
        for name, (leaf, attribute) in chosen.items()
    ]


def aliases(model: Model, promoted: Iterable[Promoted]) -> dict[str, str]:
    """For each way to spell a parameter, the name that it was promoted under, or nothing."""
    names = {(p.leaf, p.attribute): p.name for p in promoted}
    return {x: names.get(owner, "") for x, owner in parameter_spellings(model).items()}


def without_unit_batch(value: TensorWrapper) -> TensorWrapper:
    """A one-row table holds one value for all points."""
    if value.dynamic_batch_shape.numel() != 1:
        return value
    return value.like(value.data.reshape(value.point_shape))
