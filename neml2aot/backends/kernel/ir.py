"""A kernel: straight-line blocks of one scalar graph, and the control flow around them.

Blocks talk through cells, the mutable words of a workspace. Cells are numbered in the order in
which their values become final, so a number also says how early an expression can be computed.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from neml2aot.backends.scalar.graph import Graph, Rule


@dataclass(frozen=True)
class Cell:
    """A cell that is `per_direction` exists once for each column of a Jacobian.

    The C++ templates read the `pinned` ones, so their stores are never dead.
    """

    offset: int
    per_direction: bool
    pinned: bool
    per_site: bool = False

    @property
    def repeated(self) -> bool:
        """Whether it lies in the records that follow the workspace proper."""
        return self.per_direction or self.per_site


@dataclass(frozen=True)
class Block:
    """`keeps` are values that it computes early for the blocks in `serves`, which run more often.
    Only cells below `horizon` are final by then."""

    stores: tuple[tuple[int, int], ...] = ()
    per_direction: bool = False
    serves: tuple[str, ...] = ()
    horizon: int = 0
    keeps: tuple[int, ...] = ()

    @property
    def roots(self) -> list[int]:
        return [*(node for _, node in self.stores), *self.keeps]


@dataclass(frozen=True)
class Run:
    """Run a block, whose values later statements may use. If `by_template`, the call is in C++."""

    block: str
    by_template: bool = False


@dataclass(frozen=True)
class Scope:
    """Statements between two lines of C++. Their values are gone after it, unless it `leaks`."""

    opening: str
    body: tuple[Statement, ...]
    closing: str = "}"
    leaks: bool = False


Statement = Run | Scope | str

# A port is (index in its list, cell offset, size); a result is (index, cell offset, rows, first
# direction, columns).
Ports = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Mode:
    """One way to call the kernel. Unless it is `seeded` by the caller, seeds are unit vectors."""

    name: str
    body: tuple[Statement, ...]
    directions: int = 0
    seeded: bool = False
    seeds: Ports = ()
    results: Ports = ()


@dataclass(frozen=True)
class System:
    """What the Newton templates need: constants, and the block behind each function."""

    name: str
    constants: dict[str, int]
    functions: dict[str, str]
    orders: dict[str, str]


@dataclass(frozen=True)
class Kernel:
    """The first mode is the forward one. Each begins with the block `parameters` in scope.
    With `sites`, it loops over that many and takes one point at a time."""

    graph: Graph
    cells: tuple[Cell, ...]
    blocks: dict[str, Block]
    systems: tuple[System, ...]
    modes: tuple[Mode, ...]
    ports: dict[str, Ports]
    sites: int = 0

    @property
    def roots(self) -> list[int]:
        return [node for block in self.blocks.values() for node in block.roots]

    @property
    def operations(self) -> int:
        return self.graph.cost(self.graph.reachable(self.roots))

    def rewritten(self, rule: Rule, order: Iterable[int] | None = None) -> Kernel:
        """The same kernel over a new graph, which holds only what the blocks need."""
        graph, moved = self.graph.rewritten(order or self.graph.reachable(self.roots), rule)
        blocks = {
            name: dataclasses.replace(
                block,
                stores=tuple((cell, moved[node]) for cell, node in block.stores),
                keeps=tuple(moved[node] for node in block.keeps),
            )
            for name, block in self.blocks.items()
        }
        return dataclasses.replace(self, graph=graph, blocks=blocks)

    def ripeness(self) -> dict[int, float]:
        """For each node, the last cell that it depends on: inf if it varies by direction."""
        found: dict[int, float] = {}
        for node in self.graph.reachable(self.roots):
            op, args, value = self.graph.nodes[node]
            if op == "load":
                found[node] = float("inf") if self.cells[int(value)].per_direction else value
            else:
                found[node] = max((found[arg] for arg in args), default=-1)
        return found


def runs(statements: Iterable[Statement]) -> Iterator[Run]:
    for statement in statements:
        if isinstance(statement, Run):
            yield statement
        elif isinstance(statement, Scope):
            yield from runs(statement.body)
