"""What the export hands to the back ends: segments made of point graphs, joined by slots."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from neml2aot.program.roles import Roles
from neml2aot.program.segments import SHARE, Forward, Implicit, Krylov, Piece, PointGraph, Substeps
from neml2aot.program.state import State
from neml2aot.settings import Shape

__all__ = ["Forward", "Implicit", "Krylov", "Pair", "Piece", "PointGraph", "Port", "Program"]
__all__ += ["SHARE", "State", "Substeps"]


@dataclass(frozen=True)
class Port:
    """An input, output or parameter, under the name that callers use."""

    name: str
    slot: str
    kind: str
    sub_batch_shape: Shape
    base_shape: Shape
    value: torch.Tensor | None = None
    reduction: dict[str, Any] | None = None
    old_name: str | None = None

    @property
    def source_name(self) -> str:
        """Its name in the input file."""
        return self.old_name or self.name


@dataclass(frozen=True)
class Pair:
    """A derivative to compile."""

    output: Port
    wrt: Port


@dataclass(frozen=True)
class Program:
    """Pairs are sorted by output and then by source, in the order of the ports.

    `axes` names each slot's sub-batch axes: two with one name count the same things. A law fixes
    those in `fixed_axes`, as a crystal does its slip systems. `roles` and `start`, which has the
    state that is not zero at first, go by the names in the file.
    """

    name: str
    inputs: tuple[Port, ...]
    parameters: tuple[Port, ...]
    outputs: tuple[Port, ...]
    segments: tuple[Forward | Implicit, ...]
    shapes: dict[str, Shape]
    input_pairs: tuple[Pair, ...] = ()
    parameter_pairs: tuple[Pair, ...] = ()
    sub_batch_shapes: dict[str, Shape] = field(default_factory=dict)
    axes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    fixed_axes: frozenset[str] = frozenset()
    roles: Roles = field(default_factory=Roles)
    start: dict[str, torch.Tensor] = field(default_factory=dict)

    @property
    def state(self) -> State:
        """By the names in the file, so that a history follows a renamed variable."""
        return State(port.source_name for port in self.inputs)

    @property
    def pairs(self) -> tuple[Pair, ...]:
        return self.input_pairs + self.parameter_pairs

    def with_pairs(self, pairs: Iterable[Pair]) -> Program:
        """With just these derivatives, each once. A port may have been renamed since."""
        chosen = {(pair.output.source_name, pair.wrt.slot) for pair in pairs}

        def by(sources: Sequence[Port]) -> tuple[Pair, ...]:
            pairs = (Pair(output, source) for output in self.outputs for source in sources)
            return tuple(p for p in pairs if (p.output.source_name, p.wrt.slot) in chosen)

        return replace(self, input_pairs=by(self.inputs), parameter_pairs=by(self.parameters))

    def graphs(self) -> Iterator[PointGraph]:
        for segment in self.segments:
            pieces = segment.pieces if isinstance(segment, Forward) else segment.predictor
            yield from (piece.graph for piece in pieces)
            if isinstance(segment, Implicit):
                yield segment.residual

    def size(self, *slots: str) -> int:
        return sum(math.prod(self.shapes[slot]) for slot in slots)

    def tensor_sizes(self, slots: Iterable[str]) -> list[int]:
        """The size of each tensor in these slots, site by site. Its numbers share a unit."""
        counts = {slot: math.prod(self.sub_batch_shapes[slot]) for slot in slots}
        return [self.size(slot) // count for slot, count in counts.items() for _ in range(count)]

    @property
    def axis_sizes(self) -> dict[str, int]:
        shapes = self.sub_batch_shapes
        return {
            name: shapes[s][i] for s, names in self.axes.items() for i, name in enumerate(names)
        }

    def sources(self, pairs: tuple[Pair, ...]) -> list[Port]:
        """What the pairs differentiate by. Their numbers, in this order, are the directions."""
        names = {pair.wrt.slot for pair in pairs}
        return [port for port in (*self.inputs, *self.parameters) if port.slot in names]
