"""A Macaulay bracket in a system, and the flow that it drives."""

from __future__ import annotations

from collections.abc import Sequence

from neml2aot.kernel.scalar.differentiate import push_forward
from neml2aot.kernel.scalar.graph import ONE, ZERO, Graph
from neml2aot.kernel.scalar.identities import Identities

# Newton steps on the excess, at each balance in turn. From within a factor of two, the first
# three reach round-off for all but the mildest flow.
_SCALAR_STEPS = (3, 2, 1)
# Bisection in the logarithm, which finds the excess to 1 % down to 2^-32 of the trial's.
BISECTION_SHARES = [2 ** (-16 / 2**i) for i in range(11)]


class Bracket:
    """The node max(excess, 0), and the `rate` through which alone it reaches the residuals."""

    def __init__(
        self, g: Graph, node: int, residuals: list[int], varying: set[int], share: int
    ) -> None:
        self.g, self.node, self.excess = g, node, max(g.nodes[node].args)
        self.residuals = residuals
        chain = {node}
        for user in sorted(varying):
            sources = [arg for arg in g.nodes[user].args if arg in varying]
            # The share of the step is no part of a rate.
            if sources and chain.issuperset(sources) and share not in g.reachable([user], chain):
                chain.add(user)
        self.rate = next(
            x
            for x in sorted(chain, reverse=True)
            if node not in g.reachable(residuals, {x})
            and self._vanishes(x)
            and not self._is_negated(x, chain)
        )
        at_rest = g("eq", self._rate_at(ZERO, self.rate), ZERO)
        self.is_shut = g("and", g("lt", self.excess, ZERO), at_rest)
        powers = [x for x in g.reachable([self.rate]) if x in chain and g.nodes[x].op == "pow"]
        self.power = g.nodes[powers[0]].args[1] if powers else ONE
        self.is_exponential = any(g.nodes[x].op in ("exp", "sinh", "cosh") for x in chain)
        self._is_quadratic = self._is_a_square(powers)

    def _is_negated(self, node: int, chain: set[int]) -> bool:
        """A residual often subtracts the rate, and a balance needs it with its own sign."""
        op, args, _ = self.g.nodes[node]
        inner = [x for x in args if x in chain]
        if op not in ("neg", "mul", "div") or len(inner) != 1:
            return False
        flips = op == "neg" or any(self.g.constants.get(x, 0) < 0 for x in args)
        return flips != self._is_negated(inner[0], chain)

    def _is_a_square(self, powers: Sequence[int]) -> bool:
        """Whether the rate is a multiple of the bracket squared."""
        g, field = self.g, Identities(self.g)
        if len(powers) != 1 or self.power != g.const(2):
            return False
        base = g.nodes[powers[0]].args[0]
        (rate,) = g.substituted([self.rate], {powers[0]: g("mul", base, base)})
        ratios = (g("div", self._rate_at(x, rate), g("mul", x, x)) for x in g.stand_ins(2))
        return len(set(map(field.value, ratios))) == 1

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

    def balance(self, excess: int, stiffness: int, count: int, x: int) -> tuple[int, int]:
        """The rate, and the overstress x with x + stiffness rate(x) = excess.
        After `count` earlier balances, it starts from the last x."""
        g = self.g
        # Where flow adds to the excess, there may be several roots, and Newton is left to choose.
        flows = g("and", g("lt", ZERO, excess), g("lt", ZERO, stiffness))
        slope = push_forward(g, [self.rate], {self.node: ONE})[0]
        at_rest = g("minimum", excess, ZERO)
        excess, stiffness, x = (g("select", flows, value, ONE) for value in (excess, stiffness, x))
        if self._is_quadratic and count < 2:
            # The root of a quadratic, in the form that does not cancel.
            half, load = g.const(0.5), g("mul", stiffness, self._rate_at(ONE, self.rate))
            root = g("sqrt", g("add", g.const(0.25), g("mul", load, excess)))
            x = g("div", excess, g("add", half, root))
            rate = self._rate_at(x, self.rate)
            return g("select", flows, rate, ZERO), g("select", flows, x, at_rest)
        if not count and self.is_exponential:
            x = excess
            for share in BISECTION_SHARES:
                less = g("mul", g.const(share), x)
                spent = g("add", less, g("mul", stiffness, self._rate_at(less, self.rate)))
                x = g("select", g("lt", spent, excess), x, less)
        elif not count:
            # Each term alone gives a bound from above, and from there Newton cannot overshoot.
            ratio = g("div", excess, g("mul", stiffness, self._rate_at(excess, self.rate)))
            x = g("mul", excess, g("pow", g("minimum", ratio, ONE), g("div", ONE, self.power)))
        for _ in range(_SCALAR_STEPS[count]):
            rate, steepness = g.substituted([self.rate, slope], {self.node: x})
            surplus = g("add", g("sub", x, excess), g("mul", stiffness, rate))
            step = g("div", surplus, g("add", ONE, g("mul", stiffness, steepness)))
            x, rate = g("sub", x, step), g("sub", rate, g("mul", steepness, step))
        return g("select", flows, rate, ZERO), g("select", flows, x, at_rest)
