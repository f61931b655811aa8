"""Specialises a system on its switches, as an expert does by hand with an elastic trial.

With every Macaulay bracket shut and no limit binding, the equations are small and mostly linear,
so one step solves them. Where the switches do stay off at that trial, it is the root. Elsewhere it
leads to a far better guess than the last step's state.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from neml2aot.kernel.ir import Equations
from neml2aot.kernel.newton import Switch, parts
from neml2aot.kernel.scalar.differentiate import linearise, push_forward
from neml2aot.kernel.scalar.eliminate import Factors, cheapest, factorisations
from neml2aot.kernel.scalar.graph import ONE, ZERO, Graph
from neml2aot.kernel.scalar.opcodes import OPCODES

# The step of an unknown in which the trial is not linear must be as small as Newton's last one.
_TOLERANCE = 1e-9
# The trial is extra work for the points that flow, so it must cost well under an iteration.
_WORTHWHILE = 0.6
# From within a factor of two, these reach round-off for all but the mildest flow.
_SCALAR_STEPS = 3


@dataclass(frozen=True)
class Shortcut:
    """Nodes of the iterate, while that is still the guess.

    Where the mask `holds`, `trial` is the root of `equations`, and so of the whole system.
    Elsewhere Newton starts from `guess`, and `reference` stands for the first squared residual.
    """

    holds: int
    trial: Sequence[int]
    equations: Equations
    guess: Sequence[int]
    reference: int


def find_shortcut(
    g: Graph, full: Equations, switches: Sequence[Switch], tensors: Sequence[int]
) -> Shortcut | None:
    u, residuals = list(map(g.load, full.iterate)), list(full.residuals)
    varying = {*u, *linearise(g, residuals, set(u))}
    brackets = [
        _Bracket(g, node, residuals, varying)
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
    tests = [g("not", g.as_mask(factors.doubt)), _is_finite(g, trial)]
    tests += g.substituted([bracket.is_shut for bracket in brackets], at_trial)
    tests += [g("lt", ZERO, x) for x in g.substituted([x.other for x in switches], at_trial)]
    nonlinear = _nonlinear(g, special, u)
    for part in (part for part in parts(tensors) if not nonlinear.isdisjoint(u[part])):
        for x, step in zip(u[part], steps[part], strict=True):
            tests.append(g("le", g("abs", step), g("mul", g.const(_TOLERANCE), g("abs", x))))

    at_root = g.substituted(special, dict(zip(u, map(g.load, full.result), strict=True)))
    equations = Equations(at_root, full.iterate, factors, full.result, ())
    guess, reference = trial, g.dot(special, special)
    if len(brackets) == 1 and not switches:
        guess, square = brackets[0].flowed(u, trial, factors, tensors)
        reference = g("add", reference, square)
    is_sound = _is_finite(g, guess)
    guess = [g("select", is_sound, new, old) for new, old in zip(guess, u, strict=True)]
    reference = g("select", is_sound, reference, ZERO)
    return Shortcut(g.total(tests, "and"), trial, equations, guess, reference)


def _nonlinear(g: Graph, residuals: Sequence[int], u: Sequence[int]) -> set[int]:
    """What a slope depends on, and what the residuals depend on in a way that no slope shows."""
    slopes = [slope for edges in linearise(g, residuals, set(u)).values() for _, slope in edges]
    nodes = (g.nodes[node] for node in g.reachable(residuals))
    hidden = [arg for op, args, _ in nodes for arg in args if not OPCODES[op].slopes]
    return set(g.reachable([*slopes, *hidden]))


def _is_finite(g: Graph, nodes: Sequence[int]) -> int:
    return g("lt", g("abs", g.total(nodes)), g.const(math.inf))


class _Bracket:
    """The node max(excess, 0), and the `rate` through which alone it reaches the residuals."""

    def __init__(self, g: Graph, node: int, residuals: list[int], varying: set[int]) -> None:
        self.g, self.node, self.excess = g, node, max(g.nodes[node].args)
        self.residuals = residuals
        chain = {node}
        for user in sorted(varying):
            sources = [arg for arg in g.nodes[user].args if arg in varying]
            if sources and chain.issuperset(sources):
                chain.add(user)
        self.rate = next(
            x
            for x in sorted(chain, reverse=True)
            if node not in g.reachable(residuals, {x}) and self._vanishes(x)
        )
        at_rest = g("eq", self._rate_at(ZERO, self.rate), ZERO)
        self.is_shut = g("and", g("lt", self.excess, ZERO), at_rest)
        powers = [x for x in g.reachable([self.rate]) if x in chain and g.nodes[x].op == "pow"]
        self.power = g.nodes[powers[0]].args[1] if powers else ONE

    def _vanishes(self, rate: int) -> bool:
        """By its form, so that it has no slope in anything. A zero exponent is seen at run time."""
        g, at_rest = self.g, self._rate_at(ZERO, rate)
        powers = [x for x in g.reachable([at_rest]) if g.nodes[x].op == "pow"]
        # A guarded power of zero has a base of 1 wherever its value is not used.
        bases = {x: g.nodes[x].args[0] for x in powers}
        zeros = {
            x: ZERO for x, b in bases.items() if b == ZERO or g.nodes[b].args[1:] == (ONE, ZERO)
        }
        return g.substituted([at_rest], zeros) == [ZERO]

    def _rate_at(self, excess: int, rate: int) -> int:
        return self.g.substituted([rate], {self.node: excess})[0]

    def flowed(
        self, u: list[int], trial: list[int], factors: Factors, tensors: Sequence[int]
    ) -> tuple[list[int], int]:
        """The trial, moved by the flow that balances it; and the square of that flow's terms."""
        g, slopes = self.g, push_forward(self.g, self.residuals, {self.rate: ONE})

        def along_flow_at(state: list[int]) -> tuple[list[int], int]:
            at_state = {self.rate: ZERO} | dict(zip(u, state, strict=True))
            pushes = g.substituted(slopes, at_state)
            moves = factors.solve(pushes)
            rate = self._balanced_rate(u, trial, moves)
            moved = [g.dot((ONE, rate), pair) for pair in zip(trial, moves, strict=True)]
            return moved, g("mul", g("mul", rate, rate), g.dot(pushes, pushes))

        guess, square = along_flow_at(trial)
        # Flow that acts on a tensor itself, as recall does on a back stress, also turns its own
        # direction. Halfway there, the direction is nearly that of the root.
        inside = {node for node in g.reachable([self.excess]) if g.nodes[node].args}
        direct = set(g.reachable(slopes, inside))
        recalled = [x for x in parts(tensors) if len(u[x]) > 1 and direct.issuperset(u[x])]
        if not recalled:
            return guess, square
        half = g.const(0.5)
        better, _ = along_flow_at(
            [g("mul", half, g("add", *x)) for x in zip(trial, guess, strict=True)]
        )

        def distance(other: list[int], part: slice) -> int:
            return g.total(
                g("abs", g("sub", *x)) for x in zip(better[part], other[part], strict=True)
            )

        # If the two disagree, the step is so long that the tensor saturates, and both are far off.
        tests = (g("le", distance(guess, x), g("mul", half, distance(trial, x))) for x in recalled)
        agree = g.total(tests, "and")
        return [g("select", agree, *x) for x in zip(better, u, strict=True)], square

    def _balanced_rate(self, u: list[int], trial: list[int], moves: list[int]) -> int:
        """The rate at the excess x that it leaves, if that falls in proportion from the trial's:
        x + stiffness rate(x) = the excess at the trial."""
        g, at_trial = self.g, dict(zip(u, trial, strict=True))
        spare = [g.load(-1 - i) for i in range(len(u))]
        change = push_forward(g, [self.excess], dict(zip(u, spare, strict=True)))
        along = at_trial | dict(zip(spare, moves, strict=True))
        excess, fall = g.substituted([self.excess, *change], along)
        # Where flow adds to the excess, there may be several roots, and Newton is left to choose.
        stiffness = g("neg", fall)
        flows = g("and", g("lt", ZERO, excess), g("lt", ZERO, stiffness))
        slope = push_forward(g, [self.rate], {self.node: ONE})[0]

        # Each term alone gives a bound from above, and from there Newton cannot overshoot.
        excess = g("select", flows, excess, ONE)
        ratio = g("div", excess, g("mul", stiffness, self._rate_at(excess, self.rate)))
        x = g("mul", excess, g("pow", g("minimum", ratio, ONE), g("div", ONE, self.power)))
        for _ in range(_SCALAR_STEPS):
            rate, steepness = g.substituted([self.rate, slope], {self.node: x})
            surplus = g("add", g("sub", x, excess), g("mul", stiffness, rate))
            step = g("div", surplus, g("add", ONE, g("mul", stiffness, steepness)))
            x, rate = g("sub", x, step), g("sub", rate, g("mul", steepness, step))
        return g("select", flows, rate, ZERO)
