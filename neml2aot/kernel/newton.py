"""The roles of a Solve: what detail/newton.h asks of a system, as statements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from neml2aot.kernel.ir import Body, Equations
from neml2aot.kernel.linear import Jacobian
from neml2aot.kernel.scalar.differentiate import roundoff
from neml2aot.kernel.scalar.graph import ONE, ZERO
from neml2aot.kernel.workspace import Stores, Workspace, compute

CONTROLS = ("mask", "alpha", "tolerance", "epsilon", "tiny", "reference", "answer")


@dataclass(frozen=True)
class Switch:
    """A complementarity condition: its row, the cell of its branch, and its side that is not
    held at 0."""

    row: int
    branch: int
    other: int


class Roles:
    """`root` starts as the guess. `rows` gives the size of each tensor in turn, and `unknowns` the
    same for each variable."""

    def __init__(
        self,
        space: Workspace,
        name: str,
        equations: Equations,
        root: Sequence[int],
        unknowns: Sequence[Sequence[int]],
        rows: Sequence[int],
    ) -> None:
        self.space, self.g, self.name, self.equations = space, space.g, name, equations
        self.u, self.root, self.rows = equations.iterate, root, rows
        self.unknowns, self.variables = [*itertools.chain(*unknowns)], [*map(sum, unknowns)]
        self.controls = {key: space.new(key)[0] for key in CONTROLS}
        self.mask, self.r = self.controls["mask"], space.like("r", self.u)
        self.bodies: dict[str, Body] = {}
        self.partial: tuple[int, ...] = ()

    def add(self, role: str, *stores: Stores) -> None:
        self.bodies[role] = (compute(f"{self.name}_{role}", *stores),)

    def build(self, switches: Sequence[Switch]) -> None:
        g, space, mask, residuals = self.g, self.space, self.mask, self.equations.residuals
        squares = [g("mul", x, x) for x in residuals]
        self.add("residual", (self.r, residuals), self._answer(squares, self.r))
        if switches:
            self._switch(switches)
        jacobian = Jacobian(space, self.equations, mask, f"{self.name}_step")
        step = jacobian.solve([space.loads(self.r)], wary=True)
        self.bodies["step"] = step.each
        u, du = space.loads(self.u), space.loads(step.cells)
        moved = [g("add", x, d) for x, d in zip(u, du, strict=True)]
        self._judge(u, du)
        self.add("advance", space.blend(mask, moved, self.u))
        self.add("finish", space.blend(mask, moved, self.root))

        # The safeguards.
        self._snap(u, step.cells, moved)
        self.add("stay", space.blend(mask, u, self.root))
        guess = space.loads(self.root)
        self.add("exchange", space.blend(mask, u, self.root), space.blend(mask, guess, self.u))
        self._line_search(u, du)

    def _control(self, name: str) -> int:
        return self.g.load(self.controls[name])

    def _answer(self, terms: Iterable[int], cells: Iterable[int]) -> Stores:
        """The sum of a term for each cell, and so over the sites too."""
        g, pairs = self.g, list(zip(terms, cells, strict=True))
        local = g.total(term for term, cell in pairs if cell in g.site_cells)
        shared = g.total(term for term, cell in pairs if cell not in g.site_cells)
        return [self.controls["answer"]], [g("add", shared, g("sum_sites", local))]

    def _noise(self, nodes: Sequence[int]) -> list[int]:
        g, bounds = self.g, roundoff(self.g, nodes, self.space.loads(self.u))
        return [g("mul", self._control("epsilon"), self._finite(x)) for x in bounds]

    def _finite(self, x: int) -> int:
        return self.g("select", self.g("lt", x, self.g.const(math.inf)), x, ZERO)

    def _size(self, nodes: Iterable[int]) -> int:
        return self.g.total(self.g("abs", x) for x in nodes)

    def _switch(self, switches: Sequence[Switch]) -> None:
        g, cells, others = self.g, [x.branch for x in switches], [x.other for x in switches]
        is_asked = g.as_mask(self._control("mask"))
        flips = [
            g("and", is_asked, g("lt", other, g("neg", noise)))
            for other, noise in zip(others, self._noise(others), strict=True)
        ]
        branches = [
            g("select", flip, g("sub", ONE, old), old)
            for flip, old in zip(flips, self.space.loads(cells), strict=True)
        ]
        self.add("switch", (cells, branches), self._answer(map(g.as_number, flips), cells))

    def _judge(self, u: list[int], du: list[int]) -> None:
        """Counts the unknowns whose step is not small."""
        g, tolerance, tensors, large = self.g, self._control("tolerance"), parts(self.unknowns), []
        # Sixteen operations' worth: a component that should be zero holds the others' round-off.
        floor = g("mul", g.const(16), self._control("epsilon"))
        # A site holds the linear solve's round-off on that of the other sites.
        others: list[int] = []
        for variable in parts(self.variables):
            size = ZERO if variable in tensors else self._size(u[variable])
            if self.u[variable.start] in g.site_cells:
                size = g("sum_sites", self._size(u[variable]))
            others += [g("mul", floor, size)] * len(u[variable])
        for part in tensors:
            size = g.total([self._size(u[part]), others[part.start]])
            least = g("add", g("mul", floor, size), self._control("tiny"))
            limits = [g("add", g("mul", tolerance, g("abs", x)), least) for x in u[part]]
            tests = (g("le", g("abs", d), x) for d, x in zip(du[part], limits, strict=True))
            large.append(g("select", g.total(tests, "and"), ZERO, ONE))
        self.add("judge", self._answer(large, (self.u[part.start] for part in tensors)))

    def _snap(self, u: list[int], du: Sequence[int], moved: list[int]) -> None:
        g, steps = self.g, []
        for part in parts(self.unknowns):
            limit = g("mul", self._control("tolerance"), self._size(u[part]))
            vanishes = g("lt", self._size(moved[part]), limit)
            pairs = zip(u[part], self.space.loads(du[part]), strict=True)
            steps += [g("select", vanishes, g("neg", x), d) for x, d in pairs]
        self.add("snap", self.space.blend(self.mask, steps, du))

    def _line_search(self, u: list[int], du: list[int]) -> None:
        g, space, tensors = self.g, self.space, parts(self.rows)
        firsts = [self.r[part.start] for part in tensors]
        noise, origin, start = (space.like(name, self.u) for name in ("noise", "origin", "start"))
        weight, bounds = space.like("weight", firsts), self._noise(self.equations.residuals)
        sizes = [g.total(bounds[part]) for part in tensors]
        weights = [self._finite(g("div", ONE, size)) for size in sizes]
        stores = (noise, bounds), (weight, weights), (origin, u), (start, space.loads(self.r))
        self.add("bound", *stores, self._answer(sizes, firsts))

        # The template gives the ceiling in place of alpha. The lanes that have had no `cap` hold
        # whatever was there, and are never asked to denoise.
        ceilings, never = space.like("ceiling", self.u), g.const(math.inf)
        found = [
            g("select", g.as_mask(x), self._control("alpha"), never) for x in space.loads(noise)
        ]
        self.add("cap", space.blend(self.mask, found, ceilings))
        self.partial = tuple(ceilings)
        r, is_asked = space.loads(self.r), g.as_mask(self._control("mask"))
        limits = map(g, itertools.repeat("minimum"), space.loads(noise), space.loads(ceilings))
        clean = [
            g("select", g("and", is_asked, g("le", g("abs", x), limit)), ZERO, x)
            for x, limit in zip(r, limits, strict=True)
        ]
        self.add("denoise", (self.r, clean), self._answer((g("abs", x) for x in clean), self.r))

        def weighted(x: list[int]) -> list[int]:
            pairs = zip(tensors, space.loads(weight), strict=True)
            return [g("mul", entry, factor) for part, factor in pairs for entry in x[part]]

        for role, other in (("merit", r), ("alignment", space.loads(start))):
            products = map(g, itertools.repeat("mul"), weighted(r), weighted(other))
            self.add(role, self._answer(products, self.r))
        steps = zip(space.loads(origin), du, strict=True)
        tried = [g("add", x, g("mul", self._control("alpha"), d)) for x, d in steps]
        self.add("move", space.blend(self.mask, tried, self.u))


def parts(sizes: Sequence[int]) -> list[slice]:
    edges = itertools.accumulate(sizes, initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(edges)))
