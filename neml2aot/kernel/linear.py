"""Solves with a system's Jacobian: by its fixed elimination, and again densely where in doubt."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from neml2aot.kernel.ir import Body, DenseFactor, DenseSolve, Equations, If, Repeat
from neml2aot.kernel.scalar.differentiate import push_forward
from neml2aot.kernel.scalar.graph import ONE, ZERO
from neml2aot.kernel.workspace import Workspace, compute


class Solved(NamedTuple):
    """What to run `once`, and what to run for `each` direction; the solution's cells and nodes."""

    once: Body
    each: Body
    cells: Sequence[int]
    columns: list[list[int]]


class Jacobian:
    """That of the residuals at the iterate, for the points whose cell `mask` is not zero.
    With no mask, the elimination is known to be sound."""

    def __init__(self, space: Workspace, equations: Equations, mask: int | None, name: str) -> None:
        self.space, self.equations, self.mask = space, equations, mask
        self.name = name

    def solve(
        self,
        columns: Sequence[Sequence[int]],
        *,
        transposed: bool = False,
        looped: Repeat | None = None,
        wary: bool = False,
    ) -> Solved:
        """x with A x = -column, for each. A `wary` solve also doubts a result that is not finite.

        If the solve is `looped` over directions, that says how its solution repeats.
        """
        space, g, name, equations = self.space, self.space.g, self.name, self.equations
        factors, n = equations.factors, len(equations.iterate)
        found = [node for rhs in columns for node in factors.solve(rhs, transposed)]
        x = space.like(name, [*equations.iterate] * len(columns), looped or "once")
        is_dense = factors.doubt == ONE
        nodes = [g.load(c) if is_dense or y else ZERO for c, y in zip(x, found, strict=True)]
        solution = [nodes[i : i + n] for i in range(0, len(x), n)]
        # A system of many sites is too large to factor densely, so its elimination pivots.
        if self.mask is None or not isinstance(x, range):
            return Solved((), (compute(name, (x, found)),), x, solution)

        doubts = g.as_mask(factors.doubt)
        if wary:
            doubts = g("or", doubts, g("not", g("lt", g("abs", g.total(found)), g.const(math.inf))))
        (doubt,) = cell = space.new("doubt")
        flag = cell, [g.as_number(g("and", doubts, g.as_mask(g.load(self.mask))))]
        factor, rhs = self._dense(transposed), space.new("rhs", len(x))
        repair = (
            compute(f"{name}_rhs", (rhs, list(itertools.chain(*columns)))),
            *(
                DenseSolve(factor.matrix, rhs[i : i + n], x[i : i + n], doubt)
                for i in range(0, len(x), n)
            ),
        )
        if looped:
            once = compute(f"{name}_doubt", flag), If(doubt, (factor,))
            return Solved(once, (compute(name, (x, found)), If(doubt, repair)), x, solution)
        each = compute(name, flag, (x, found)), If(doubt, (factor, *repair))
        return Solved((), each, x, solution)

    def _dense(self, transposed: bool) -> DenseFactor:
        """Its code is one product with the Jacobian, which all the solves of a system share."""
        space, equations = self.space, self.equations
        key, n = equations.iterate[0], len(equations.iterate)
        if key not in space.probes:
            unit, column = space.new("unit", n), space.new("column", n)
            seeds = dict(zip(space.loads(equations.iterate), space.loads(unit), strict=True))
            product = push_forward(space.g, list(equations.residuals), seeds)
            space.probes[key] = unit, column, (compute(f"{self.name}_probe", (column, product)),)
        # The factors, the pivots and the scale of each row.
        return DenseFactor(space.new("matrix", room=n * (n + 2)), *space.probes[key], transposed)
