"""Where Newton starts, at a point whose elastic trial does not hold."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from neml2aot.kernel.bracket import Bracket
from neml2aot.kernel.return_map import Balance, Flow, Guess, find_return_map
from neml2aot.kernel.scalar.differentiate import pull_back, push_forward, roundoff
from neml2aot.kernel.scalar.eliminate import Factors
from neml2aot.kernel.scalar.graph import ONE, ZERO, Graph
from neml2aot.kernel.scalar.identities import without_repeats


class Trial(NamedTuple):
    """One step from `u` to `state`, on the `residuals` with no flow. Every point computes the
    nodes in `known`; with none, the trial costs enough to be spared where it cannot hold."""

    u: list[int]
    state: list[int]
    residuals: Sequence[int]
    factors: Factors
    tensors: Sequence[slice]
    known: Collection[int]


class Start(NamedTuple):
    """A complementarity condition starts on `branch`. `previous` is the size of the step to
    the guess. Outside the mask `may_hold`, the point is seen to flow without a trial."""

    state: Sequence[int]
    branch: int
    previous: int
    may_hold: int


def plain_start(g: Graph, trial: Trial) -> Start:
    return _start(g, trial, Guess(trial.state, ZERO, ONE))


def start_of_bracket(
    g: Graph, residuals: Sequence[int], trial: Trial, bracket: Bracket, iteration: int
) -> Start:
    flow = Flow(residuals, trial.u, bracket.rate, bracket.excess)
    plain = bracket.flowed(trial.u, trial.state, trial.factors, trial.tensors)
    # The return map saves several iterations, but must be worth it where it saves only one.
    budget = 2 * iteration + g.cost(g.reachable(plain.state, set(g.reachable(trial.state))))
    if found := _returned(g, flow, trial, bracket.balance, budget):
        return _start(g, trial, *found)
    return _start(g, trial, plain)


def start_of_limit(
    g: Graph, residuals: Sequence[int], trial: Trial, row: int, limit: int, iteration: int
) -> Start:
    """The unknown of this row is the rate, and it takes the `limit` up to zero."""

    def others(nodes: Sequence[int]) -> list[int]:
        return [*nodes[:row], *nodes[row + 1 :]]

    def balance(excess: int, stiffness: int, _: int) -> int:
        flows = g("and", g("lt", ZERO, excess), g("lt", ZERO, stiffness))
        return g("select", flows, g("div", excess, stiffness), ZERO)

    flow = Flow(others(residuals), others(trial.u), trial.u[row], g("neg", limit))
    found = _returned(g, flow, trial, balance, 2 * iteration)
    guess, may_hold = found or _along_normal(g, flow, trial, row, balance)
    state = [*guess.state[:row], guess.rate, *guess.state[row:]]
    is_trusted = g("and", guess.is_trusted, _is_past_a_tie(g, trial, flow.excess))
    return _start(g, trial, Guess(state, guess.rate, is_trusted), may_hold)


def _is_past_a_tie(g: Graph, trial: Trial, excess: int) -> int:
    """An excess within its round-off unloads. In any precision, the sum loses one of up to four
    epsilons of its size, which is what a switch of branch allows."""
    at_trial = dict(zip(trial.u, trial.state, strict=True))
    excess, size = g.substituted([excess, *roundoff(g, [excess], trial.u)], at_trial)
    return g("lt", size, g("add", size, g("mul", g.const(1 / 16), excess)))


def _along_normal(
    g: Graph, flow: Flow, trial: Trial, row: int, balance: Balance
) -> tuple[Guess, int]:
    """Newton's first step from the trial. With no flow yet, it needs no curvature."""
    at_trial = dict(zip(trial.u, trial.state, strict=True))
    pushes = g.substituted(push_forward(g, flow.residuals, {flow.rate: ONE}), at_trial)
    moves = trial.factors.solve([*pushes[:row], ZERO, *pushes[row:]])
    moves[row] = ONE
    cotangents = pull_back(g, [(flow.excess, ONE)], trial.u)
    excess, *normal = g.substituted([flow.excess, *cotangents.values()], at_trial)
    rate = balance(excess, g("neg", g.dot(normal, moves)), 0)
    state = [g.dot((ONE, rate), pair) for pair in zip(trial.state, moves, strict=True)]
    del state[row]
    return Guess(state, rate, ONE), ONE


def _returned(
    g: Graph, flow: Flow, trial: Trial, balance: Balance, budget: int
) -> tuple[Guess, int] | None:
    """The return map's guess, and where the trial may hold."""
    found = find_return_map(g, flow)
    if not found:
        return None
    state, rate, is_trusted = found.solved(balance)
    roots = [found.trial_excess, rate, is_trusted, *state]
    excess, rate, is_trusted, *state = without_repeats(g, roots, trial.known)
    # Where the flow turns, as in a sheet, the other guesses leave twice the iterations.
    budget *= 1 if found.is_radial else 2
    if g.cost(g.reachable(state, set(g.reachable([*trial.state, *trial.known])))) > budget:
        return None
    may_hold = ONE if trial.known else g("not", g("lt", ZERO, excess))
    return Guess(state, rate, is_trusted), may_hold


def _start(g: Graph, trial: Trial, guess: Guess, may_hold: int = ONE) -> Start:
    """A guess in doubt gives way to the file's."""
    is_sound = g("and", guess.is_trusted, is_finite(g, guess.state))
    state = [g("select", is_sound, *x) for x in zip(guess.state, trial.u, strict=True)]
    binds = g.as_number(g("and", is_sound, g("lt", ZERO, guess.rate)))
    return Start(state, binds, g.as_number(is_sound), may_hold)


def is_finite(g: Graph, nodes: Sequence[int]) -> int:
    return g("lt", g("abs", g.total(nodes)), g.const(math.inf))
