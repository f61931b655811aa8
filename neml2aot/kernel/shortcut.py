"""Specialises a system on its switches, as an expert does by hand with an elastic trial.

With every Macaulay bracket shut and no limit binding, the equations are small and mostly linear,
so one step solves them. Where the switches do stay off at that trial, it is the root. Elsewhere it
leads to a far better guess than the last step's state.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from neml2aot.kernel.bracket import Bracket
from neml2aot.kernel.ir import Equations
from neml2aot.kernel.newton import Switch, Unknown
from neml2aot.kernel.scalar.differentiate import linearise
from neml2aot.kernel.scalar.eliminate import cheapest, factorisations
from neml2aot.kernel.scalar.graph import ONE, ZERO, Graph
from neml2aot.kernel.scalar.opcodes import OPCODES
from neml2aot.kernel.start import (
    Start,
    Trial,
    is_finite,
    plain_start,
    start_of_bracket,
    start_of_limit,
)

# The step of an unknown in which the trial is not linear must be as small as Newton's last one.
_TOLERANCE = 1e-9
# The trial is extra work for the points that flow, so it must cost well under an iteration.
_WORTHWHILE = 0.6


@dataclass(frozen=True)
class Shortcut:
    """Nodes of the iterate, while that is still the guess.

    Where the mask `holds`, `trial` is the root of `equations`, and so of the whole system. That
    need be computed only where `start.may_hold`. Elsewhere Newton begins at `start`.
    """

    holds: int
    trial: Sequence[int]
    equations: Equations
    start: Start


def find_shortcut(
    g: Graph, full: Equations, share: int, switches: Sequence[Switch], unknowns: Sequence[Unknown]
) -> Shortcut | None:
    u, residuals = list(map(g.load, full.iterate)), g.substituted(full.residuals, {g.load(share): ONE})
    tensors = [slice(rows.start, rows.stop) for x in unknowns for rows in x.tensors]
    varying = {*u, *linearise(g, residuals, set(u))}
    brackets = [
        Bracket(g, node, residuals, varying)
        for node in sorted(varying)
        if g.nodes[node].op == "maximum" and ZERO in g.nodes[node].args
    ]
    if full.factors.doubt == ONE or not (brackets or switches):
        return None
    off = {x.rate: ZERO for x in brackets} | {g.load(x.branch): ZERO for x in switches}
    special = g.substituted(residuals, off)
    # A row that now says that its own unknown is zero takes that unknown out of the others.
    zeros = {x: ZERO for x, row in zip(u, special, strict=True) if row in (x, g("neg", x))}
    special = [
        row if x in zeros else fewer
        for x, row, fewer in zip(u, special, g.substituted(special, zeros), strict=True)
    ]
    factors = cheapest(factorisations(g, special, u, [full.factors.order]), special, solves=2)
    steps = factors.solve(special)
    costs = [g.cost(g.reachable(x)) for x in (steps, full.factors.solve(residuals))]
    if factors.doubt == ONE or costs[0] > _WORTHWHILE * costs[1]:
        return None

    trial = [ZERO if x in zeros else g("add", x, d) for x, d in zip(u, steps, strict=True)]
    at_trial = off | dict(zip(u, trial, strict=True))
    tests = [g("not", g.as_mask(factors.doubt)), is_finite(g, trial)]
    tests += g.substituted([bracket.is_shut for bracket in brackets], at_trial)
    tests += [g("lt", ZERO, x) for x in g.substituted([x.other for x in switches], at_trial)]
    nonlinear = _nonlinear(g, special, u)
    for part in (part for part in tensors if not nonlinear.isdisjoint(u[part])):
        for x, step in zip(u[part], steps[part], strict=True):
            tests.append(g("le", g("abs", step), g("mul", g.const(_TOLERANCE), g("abs", x))))

    at_root = g.substituted(special, dict(zip(u, map(g.load, full.result), strict=True)))
    equations = Equations(at_root, full.iterate, factors, full.result, ())
    # A trial that is linear costs no more than the test that would spare it.
    known = [] if nonlinear.intersection(u) else g.reachable(tests)
    elastic = Trial(u, trial, special, factors, tensors, known)
    budget = costs[1]
    if len(brackets) == 1 and not switches:
        start = start_of_bracket(g, residuals, elastic, brackets[0], budget)
    elif len(switches) == 1 and not brackets and u[switches[0].row] in zeros:
        (limit,) = g.substituted([switches[0].other], off)
        start = start_of_limit(g, residuals, elastic, switches[0].row, limit, budget)
    else:
        start = plain_start(g, elastic)
    return Shortcut(g.total([start.may_hold, *tests], "and"), trial, equations, start)


def _nonlinear(g: Graph, residuals: Sequence[int], u: Sequence[int]) -> set[int]:
    """What a slope depends on, and what the residuals depend on in a way that no slope shows."""
    slopes = [slope for edges in linearise(g, residuals, set(u)).values() for _, slope in edges]
    nodes = (g.nodes[node] for node in g.reachable(residuals))
    hidden = [arg for op, args, _ in nodes for arg in args if not OPCODES[op].slopes]
    return set(g.reachable([*slopes, *hidden]))
