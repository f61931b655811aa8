"""Finds the radial return in a system, as a guess that Newton then only has to confirm.

Given the flow rate and the equivalent stress, the equations of most plastic laws are linear in
the unknowns. That leaves two scalar equations, whatever the number of back stresses.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from neml2aot.kernel.scalar.differentiate import pull_back, push_forward
from neml2aot.kernel.scalar.eliminate import delayed_factors
from neml2aot.kernel.scalar.graph import ONE, ZERO, Graph
from neml2aot.kernel.scalar.identities import Identities, without_repeats

# Newton steps on the two scalars. Each squares the error, and the first leaves about a percent.
_STEPS = 3
# A last step that changes the rate by more than this has not converged.
_SETTLED = 0.1

# The rate that balances an excess which falls with a stiffness, as of a step with this number.
Balance = Callable[[int, int, int], int]


class Flow(NamedTuple):
    """`excess` drives the `rate`, through which alone it reaches the `residuals` of `u`."""

    residuals: Sequence[int]
    u: Sequence[int]
    rate: int
    excess: int


class Guess(NamedTuple):
    """The unknowns after a flow at this rate, where the mask `is_trusted`."""

    state: Sequence[int]
    rate: int
    is_trusted: int


class ReturnMap:
    """Nodes of three kinds of stand-in: the rate, the root in the excess, and a state at which
    any other coefficient, such as that of static recovery, lags behind."""

    def __init__(self, g: Graph, flow: Flow, root: int, coefficients: Sequence[int]) -> None:
        self.g, u = g, flow.u
        self.rate, self.norm, *self.lagged = g.stand_ins(2 + len(u))
        known = {flow.rate: self.rate, root: self.norm}
        frozen = g.substituted(coefficients, known | dict(zip(u, self.lagged, strict=True)))
        linear = g.substituted(flow.residuals, dict(zip(coefficients, frozen, strict=True)))
        # The tensor under the root is solved for first, as most steps need nothing else. The traces
        # that go into it come before even that, or they would couple the components.
        tensor = _tensor_under(g, root, flow)
        uses = Counter(arg for node in g.reachable(tensor) for arg in set(g.nodes[node].args))
        self._delays = dict.fromkeys(tensor, 1) | {x: 2 for x, count in uses.items() if count >= 3}
        copies, last = g.stand_ins(len(tensor)), _constraint(g, flow)
        self.is_sound, self.is_radial = True, last is None
        system = [*linear, *(g("sub", *x) for x in zip(copies, tensor, strict=True))], [*u, *copies]
        values = self._root(*system) if last is None else self._root_with(*system, last)
        state = values[: len(u)]
        at_state = dict(zip([*u, *tensor], values, strict=True)) | {flow.rate: self.rate}
        (self.square,) = g.substituted(g.nodes[root].args, at_state)
        (excess,) = g.substituted([flow.excess], at_state | {root: self.norm})
        self.square, self.excess, *self.state = without_repeats(g, [self.square, excess, *state])
        self._start = dict(zip(self.lagged, u, strict=True)) | {self.rate: ZERO, self.norm: root}
        self._start[self.norm] = g("sqrt", *g.substituted([self.square], self._start))
        # With no flow.
        self.trial_excess, *self.trial = g.substituted([self.excess, *self.state], self._start)

    def _root(self, linear: Sequence[int], u: Sequence[int]) -> list[int]:
        g, factors = self.g, delayed_factors(self.g, linear, u, self._delays)
        self.is_sound &= factors.doubt != ONE
        return self._simplified(factors.solve(g.substituted(linear, dict.fromkeys(u, ZERO))))

    def _simplified(self, nodes: Sequence[int]) -> list[int]:
        """What the flow leaves alone, as it does a trace, is far simpler with none."""
        g = self.g
        return without_repeats(g, nodes, g.substituted(g.reachable(nodes), {self.rate: ZERO}))

    def _root_with(self, linear: Sequence[int], u: Sequence[int], last: int) -> list[int]:
        """The `last` row is solved by itself, since its unknown would couple the components."""
        g, at_zero = self.g, {u[last]: ZERO}
        state = self._root(*([*x[:last], *x[last + 1 :]] for x in (linear, u)))
        state.insert(last, u[last])
        state += g.substituted([linear[last]], dict(zip(u, state, strict=True)))
        state = self._simplified(state)
        *offsets, offset = g.substituted(state, at_zero)
        *slopes, slope = g.substituted(push_forward(g, state, {u[last]: ONE}), at_zero)
        self.is_sound &= slope != ZERO
        value = g("neg", g("div", offset, slope))
        return [g.dot((ONE, value), pair) for pair in zip(offsets, slopes, strict=True)]

    def _step(self) -> list[int]:
        """With the norm kept to its equation: the excess, and its stiffness against the rate;
        then the norm, and its own."""
        g, sources = self.g, [self.rate, self.norm]
        # norm / sqrt(square) = 1 is nearly linear. These are its terms, times that root cubed.
        by_rate, by_norm = pull_back(g, [(self.square, ONE)], sources).values()
        half = g("mul", g.const(0.5), self.norm)
        inverse = g("div", ONE, g("sub", g("mul", half, by_norm), self.square))
        defect = g("mul", g("sub", self.norm, g("sqrt", self.square)), self.square)
        shift = g("mul", defect, inverse)
        fall = g("mul", g("mul", half, by_rate), inverse)
        by_rate, by_norm = pull_back(g, [(self.excess, ONE)], sources).values()
        excess = g("add", self.excess, g("mul", by_norm, shift))
        stiffness = g("sub", g("mul", by_norm, fall), by_rate)
        return without_repeats(g, [excess, stiffness, g("add", self.norm, shift), fall])

    def _is_linear(self) -> bool:
        """As for von Mises flow with linear hardening. Then one step is exact."""
        g, field = self.g, Identities(self.g)
        (slope,) = push_forward(g, [self.excess], {self.rate: ONE})
        # The root of y is linear if 2 y y'' = y'^2.
        # An epsilon under it is a choice between constants, and does not count.
        nodes = {x: g.nodes[x] for x in g.reachable([self.square])}
        guards = [x for x, n in nodes.items() if n.op == "select" and n.args[1] == ZERO]
        y = g("div", ONE, *g.substituted([self.square], dict.fromkeys(guards, ZERO)))
        (first,) = push_forward(g, [y], {self.rate: ONE})
        second, bend = push_forward(g, [first, slope], {self.rate: ONE})
        defect = g("sub", g("mul", g("add", y, y), second), g("mul", first, first))
        return not field.value(bend) and not field.value(defect)

    def solved(self, balance: Balance) -> Guess:
        g, step, at = self.g, self._step(), dict(self._start)
        steps = 1 if self._is_linear() else _STEPS
        for count in range(steps):
            before = at[self.rate]
            excess, stiffness, norm, fall = g.substituted(step, at)
            rate = balance(g("add", excess, g("mul", stiffness, before)), stiffness, count)
            change = g("sub", rate, before)
            if count == 1:
                at |= dict(zip(self.lagged, g.substituted(self.state, at), strict=True))
            at |= {self.rate: rate, self.norm: g("sub", norm, g("mul", fall, change))}
        is_settled = g("le", g("abs", change), g("mul", g.const(_SETTLED), rate))
        return Guess(g.substituted(self.state, at), rate, is_settled if steps > 1 else ONE)


def find_return_map(g: Graph, flow: Flow) -> ReturnMap | None:
    nonlinear = _nonlinear_nodes(g, [*flow.residuals, flow.excess], flow)
    inside = {node for node in g.reachable([flow.excess]) if g.nodes[node].args}
    roots = [node for node in inside & nonlinear if g.nodes[node].op == "sqrt"]
    if len(roots) != 1:
        return None
    linear = g.reachable(flow.residuals, nonlinear)
    used = {*flow.residuals, *(arg for node in linear for arg in g.nodes[node].args)}
    coefficients = sorted(used & nonlinear)
    # What the excess depends on is too strong to lag.
    behind = inside.intersection(g.reachable(coefficients, {flow.rate, *roots}))
    if not set(flow.u).isdisjoint(g.reachable(behind)):
        return None
    found = ReturnMap(g, flow, roots[0], coefficients)
    return found if found.is_sound else None


def _tensor_under(g: Graph, root: int, flow: Flow) -> list[int]:
    """The linear functions of the unknowns from which the root is computed."""
    nonlinear = _nonlinear_nodes(g, [root], flow)
    args = {arg for node in nonlinear - {flow.rate} for arg in g.nodes[node].args} - nonlinear
    return [x for x in sorted(args) if not set(flow.u).isdisjoint(g.reachable([x]))]


def _constraint(g: Graph, flow: Flow) -> int | None:
    """The row that has no flow in it, but whose unknown acts on those that do, if there is just
    one. In plane stress it holds the stress across the sheet at zero."""
    still = [i for i, row in enumerate(flow.residuals) if flow.rate not in g.reachable([row])]
    read = set(g.reachable(row for i, row in enumerate(flow.residuals) if i not in still))
    rows = [i for i in still if flow.u[i] in read]
    return rows[0] if len(rows) == 1 else None


def _nonlinear_nodes(g: Graph, outputs: Sequence[int], flow: Flow) -> set[int]:
    """The rate, each nonlinear function of the unknowns, and what comes from those alone.
    With these held, the rest is linear."""
    linear, held = set(flow.u), {flow.rate}
    for node in g.reachable(outputs, held):
        op, args, _ = g.nodes[node]
        varies = [arg in linear for arg in args]
        is_scaled = not all(varies) if op == "mul" else op == "div" and not varies[1]
        if any(varies) and (is_scaled or op in ("add", "sub", "neg", "rounded")):
            linear.add(node)
        elif any(varies) or not held.isdisjoint(args):
            held.add(node)
    return held
