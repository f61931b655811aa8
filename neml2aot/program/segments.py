"""The parts of a program: runs of point graphs, and nonlinear systems."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

# A residual graph may read this slot, by which it scales its time step. Continuation takes it from
# 0 to 1, and it is 1 at every root.
SHARE = "share of the step"


@dataclass(frozen=True)
class PointGraph:
    """A function of one point, in core ATen operations on float64 with static shapes.

    `aten.detach` stops a gradient. A node's `meta["leaf"]` names the block that it came from.
    """

    module: torch.fx.GraphModule
    reads: tuple[str, ...]
    writes: tuple[str, ...]

    @property
    def causes(self) -> list[set[str]]:
        """For each slot that it writes, those that this depends on."""
        reads, found = iter(self.reads), dict[torch.fx.Node, set[str]]()
        for node in self.module.graph.nodes:
            inherited = set().union(*map(found.__getitem__, node.all_input_nodes))
            found[node] = {next(reads)} if node.op == "placeholder" else inherited
        results: Any = self.module.graph.output_node().args[0]
        return [found[node] for node in results]


@dataclass(frozen=True)
class Piece:
    """A graph that runs once, or a loop's body, which writes slots that it also reads.

    A loop has no derivative, and may be skipped where the slot `guard` is zero.
    """

    graph: PointGraph
    trips: int | None = None
    guard: str | None = None


@dataclass(frozen=True)
class Forward:
    name: str
    pieces: tuple[Piece, ...]


@dataclass(frozen=True)
class Substeps:
    """The residual also reads `span` (start, end) and `carry`, the last substep's unknowns, flat.
    `first_carry` has the slot that each unknown's part starts from."""

    level: int
    span: str
    carry: str
    first_carry: tuple[str, ...]


@dataclass(frozen=True)
class Krylov:
    method: str
    preconditioner: str | None
    options: dict[str, Any]


@dataclass(frozen=True)
class Implicit:
    """The residual graph reads the unknowns and then the givens. A solver of None is direct.

    `blocked` tells, for each unknown and its residual, whether its sites are declared to meet only
    through the other unknowns. `switches` tells whether the residual is a complementarity. If any
    is, the graph also reads the flat slot `branches`, which is 1 in the rows whose limit binds.
    The last `lifted` unknowns are overstresses, each with the residual x - f(the others).
    """

    name: str
    predictor: tuple[Piece, ...]
    guesses: tuple[str, ...]
    unknowns: tuple[str, ...]
    residual: PointGraph
    solver_config: dict[str, Any]
    krylov: Krylov | None
    input_krylov: Krylov | None
    parameter_krylov: Krylov | None
    blocked: tuple[bool, ...]
    substeps: Substeps | None
    switches: tuple[bool, ...]
    branches: str | None
    lifted: int = 0

    @property
    def givens(self) -> tuple[str, ...]:
        return self.residual.reads[len(self.unknowns) :]

    @property
    def names_krylov(self) -> bool:
        return bool(self.krylov or self.input_krylov or self.parameter_krylov)

    @property
    def integrated(self) -> tuple[bool, ...]:
        """For each unknown, whether its residual is u - u~1 - share dt rate."""
        return tuple(SHARE in causes for causes in self.residual.causes)
