"""Hands out the cells of a kernel that is being built."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from neml2aot.kernel.ir import Body, Compute, Repeat, Variable
from neml2aot.kernel.scalar.graph import Graph


class Workspace:
    def __init__(self, g: Graph | None = None, variables: Sequence[Variable] = ()) -> None:
        self.g, self.variables = g or Graph(), list(variables)
        # By a system's first cell: the input, output and code of a product with its Jacobian.
        self.probes: dict[int, tuple[range, range, Body]] = {}

    def new(self, name: str, size: int = 1, repeat: Repeat = "once", room: int = 0) -> range:
        start = self.variables[-1].cells.stop if self.variables else 0
        cells = range(start, start + size)
        self.variables.append(Variable(name, cells, repeat, room))
        if repeat == "sites":
            self.g.site_cells.update(cells)
        return cells

    def like(self, name: str, cells: Sequence[int], repeat: Repeat = "once") -> Sequence[int]:
        """A cell for each of these, which is at every site if that one is."""
        at_sites = [cell in self.g.site_cells for cell in cells]
        if not any(at_sites):
            return self.new(name, len(cells), repeat)
        local = iter(self.new(name, sum(at_sites), "sites"))
        shared = iter(self.new(name, len(cells) - sum(at_sites)))
        return [next(local if at else shared) for at in at_sites]

    def loads(self, cells: Iterable[int]) -> list[int]:
        return list(map(self.g.load, cells))

    def blend(self, mask: int, chosen: Iterable[int], cells: Sequence[int]) -> Stores:
        """Stores the chosen nodes only at the points whose cell `mask` is not zero."""
        condition = self.g.as_mask(self.g.load(mask))
        pairs = zip(chosen, self.loads(cells), strict=True)
        return cells, [self.g("select", condition, new, old) for new, old in pairs]


Stores = tuple[Sequence[int], Sequence[int]]


def compute(name: str, *stores: Stores) -> Compute:
    """From pairs of cells and their nodes."""
    pairs = (pair for cells, nodes in stores for pair in zip(cells, nodes, strict=True))
    return Compute(name, tuple(pairs))
