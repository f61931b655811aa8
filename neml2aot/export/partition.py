"""Stage 6: flatten the model, and cut it at each implicit update.

A composed model's inner variables are private, so one name may stand for several values. Each
value gets a slot, a name that is unique in the state map.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from neml2aot.models import ComposedModel, Model
from neml2aot.models.implicit import ImplicitUpdate
from neml2aot.models.reduction import BatchReduction

Wiring = dict[str, str]


@dataclass(frozen=True)
class Part:
    """A model that is not composed, with the slot of each of its variables."""

    model: Model
    reads: Wiring
    writes: Wiring


class Slots:
    def __init__(self) -> None:
        self._taken: set[str] = set()

    def new(self, name: str) -> str:
        numbered = (f"{name} #{i}" for i in itertools.count(2))
        slot = next(x for x in itertools.chain([name], numbered) if x not in self._taken)
        self._taken.add(slot)
        return slot


@dataclass(frozen=True)
class Partition:
    """Each segment is one implicit update, or a run of other parts."""

    segments: list[list[Part]]
    outputs: Wiring
    reductions: dict[str, BatchReduction]
    slots: Slots


def flatten(model: Model, reads: Mapping[str, str], slots: Slots) -> tuple[list[Part], Wiring]:
    """The parts in dependency order, and the slots of the model's outputs."""
    if not isinstance(model, ComposedModel):
        writes = {name: slots.new(name) for name in model.output_spec}
        return [Part(model, {name: reads[name] for name in model.input_spec}, writes)], writes
    parts, state = [], dict(reads)
    for member in model.members:
        inner, written = flatten(member, state, slots)
        parts += inner
        state |= written
    return parts, {name: state[name] for name in model.output_spec}


def partition(model: Model) -> Partition:
    slots = Slots()
    parts, outputs = flatten(model, {name: slots.new(name) for name in model.input_spec}, slots)
    reductions = {}
    for part in parts:
        if isinstance(part.model, BatchReduction):
            (terms,), (reduced,) = part.reads.values(), part.writes.values()
            if readers := [other.model for other in parts if reduced in other.reads.values()]:
                raise part.model.error(
                    f"feeds [{readers[0].block.path}]. In a compiled model points are "
                    "independent, so a reduction over them can only be an output."
                )
            for name in (name for name, slot in outputs.items() if slot == reduced):
                outputs[name], reductions[name] = terms, part.model
    parts = [part for part in parts if not isinstance(part.model, BatchReduction)]
    return Partition(list(split_at_solves(parts)), outputs, reductions, slots)


def split_at_solves(parts: list[Part]) -> Iterator[list[Part]]:
    for solves, run in itertools.groupby(parts, lambda s: isinstance(s.model, ImplicitUpdate)):
        if solves:
            yield from ([part] for part in run)
        else:
            yield list(run)
