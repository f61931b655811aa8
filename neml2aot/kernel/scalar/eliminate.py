"""Solves a linearised program symbolically, without forming its Jacobian.

Each operation that varies with the unknowns gives one equation, dv = sum(slope * da), and each
residual one more. That sparse system is eliminated in a fixed order, on the diagonal.

A pivot qualifies only if it has a constant term, as the 1 of an operation's own equation or of
backward Euler. A run-time test catches one that cancels. The rows that never qualify, such as a
complementarity condition, are left to a small dense block with pivoting by lane.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from neml2aot.kernel.scalar.differentiate import Linearisation, in_branches, linearise
from neml2aot.kernel.scalar.graph import ONE, ZERO, Graph
from neml2aot.kernel.scalar.identities import without_repeats, without_vanishing

# A pivot that has lost more than this of its constant term is in doubt.
CANCELLATION = 1e-4
# The unrolled dense block grows with the cube of its size.
MAX_DENSE_BLOCK = 16

# Row operations that turn a right-hand side into the solution: ("scale", i, i, factor),
# ("subtract", i, j, factor) for y[i] -= factor * y[j], and ("swap", i, j, mask).
RowOperation = tuple[str, int, int, int]


@dataclass(frozen=True)
class Factors:
    """`doubt` is 1 where the solution must come from pivoted dense LU instead. `pivots` has
    those that are fixed and vary, each over its constant term."""

    g: Graph
    unknowns: Sequence[int]
    operations: Sequence[RowOperation]
    doubt: int
    order: str
    product: Callable[..., int] | None = None
    pivots: Sequence[int] = ()

    def solve(self, rhs: Sequence[int], transposed: bool = False) -> list[int]:
        """x with A x = -rhs."""
        if self.doubt == ONE:
            return [ZERO] * len(rhs)
        y = {unknown: self.g("neg", b) for unknown, b in zip(self.unknowns, rhs, strict=True)}
        y = self.applied(y, transposed)
        return [y[unknown] for unknown in self.unknowns]

    def applied(self, rhs: Mapping[int, int], transposed: bool = False) -> dict[int, int]:
        """The solution of the whole sparse system, by node."""
        g, y = self.g, dict(rhs)
        for kind, i, j, factor in reversed(self.operations) if transposed else self.operations:
            i, j = (j, i) if transposed else (i, j)
            a, b = y.get(i, ZERO), y.get(j, ZERO)
            if kind == "swap":
                y[i], y[j] = g("select", factor, b, a), g("select", factor, a, b)
            elif b != ZERO and self.product:
                term = self.product(i, j, None, factor, b)
                y[i] = term if kind == "scale" else g("sub", a, term)
        return y


class TooCostly(Exception):
    pass


class Elimination:
    """The square matrix, keyed by node: an unknown's key is also that of its residual's row."""

    def __init__(
        self, g: Graph, edges: Linearisation, residuals: Sequence[int], unknowns: Sequence[int]
    ) -> None:
        self.g, self.unknowns, self.ordered = g, set(unknowns), unknowns
        self.rows: dict[int, dict[int, int]] = {}
        for node, found in edges.items():
            row = self.rows[node] = {node: ONE}
            for arg, slope in found:
                row[arg] = g("sub", row.get(arg, ZERO), slope)
        for unknown, residual in zip(unknowns, residuals, strict=True):
            varies = residual in edges or residual in self.unknowns
            self.rows[unknown] = {residual: ONE} if varies else {}
        # What each entry would be if every slope that is not a constant were zero.
        self.constant_terms = {
            (i, j): g.constants[entry]
            for i, row in self.rows.items()
            for j, entry in row.items()
            if entry in g.constants
        }
        self.columns: dict[int, set[int]] = {key: set() for key in self.rows}
        for i, row in self.rows.items():
            for j in row:
                self.columns[j].add(i)
        self.forward: list[RowOperation] = []
        self.backward: list[list[RowOperation]] = []
        self.pivots: list[int] = []

    def qualifies(self, k: int) -> bool:
        return 1e-200 < abs(self.constant_terms.get((k, k), 0)) < math.inf

    def run(self, price: Callable[[Elimination, int], float], budget: float) -> None:
        heap = [(price(self, k), k) for k in self.rows if self.qualifies(k)]
        prices = {k: cost for cost, k in heap}
        heapq.heapify(heap)
        while heap:
            cost, k = heapq.heappop(heap)
            if k not in self.rows or prices[k] != cost or not self.qualifies(k):
                continue
            budget -= (len(self.rows[k]) - 1) * (len(self.columns[k]) - 1)
            if budget < 0:
                raise TooCostly
            for neighbour in sorted(self.eliminate(k)):
                if self.qualifies(neighbour):
                    prices[neighbour] = price(self, neighbour)
                    heapq.heappush(heap, (prices[neighbour], neighbour))

    def eliminate(self, k: int, fixed: bool = True) -> set[int]:
        g, terms = self.g, self.constant_terms
        row, below = self.rows.pop(k), self.columns.pop(k) - {k}
        pivot = row.pop(k, ZERO)
        inverse = g("div", ONE, pivot)
        if fixed and pivot not in g.constants:
            self.pivots.append(g("mul", pivot, g.const(1 / terms[k, k])))
        # Divide whichever is shorter, the row or the column.
        by_row = len(row) < len(below)
        if by_row:
            row = {j: g("mul", entry, inverse) for j, entry in row.items()}
            self.forward.append(("scale", k, k, inverse))
        for j in row:
            self.columns[j].discard(k)
        for i in sorted(below):
            target = self.rows[i]
            factor = target.pop(k) if by_row else g("mul", target.pop(k), inverse)
            self.forward.append(("subtract", i, k, factor))
            ratio = terms.get((i, k), 0) / terms[k, k] if fixed else 0
            for j, entry in row.items():
                target[j] = g("sub", target.get(j, ZERO), self.product(i, k, j, factor, entry))
                self.columns[j].add(i)
                if ratio and (k, j) in terms:
                    old, change = terms.get((i, j), 0), ratio * terms[k, j]
                    terms[i, j] = 0 if math.isclose(old, change, rel_tol=1e-9) else old - change
        undo: list[RowOperation] = [("subtract", k, j, entry) for j, entry in row.items()]
        self.backward.append(undo if by_row else [*undo, ("scale", k, k, inverse)])
        return below | row.keys()

    def finish_densely(self, keys: Sequence[int], most: int = MAX_DENSE_BLOCK) -> None:
        """Partial pivoting among these rows, with no branch: each larger one is swapped up."""
        if len(keys) > most:
            raise TooCostly
        g, rows, left = self.g, self.rows, sorted(keys)
        # Equations come in different units, so an entry counts by its share of its row. Columns
        # beyond the block are in yet other units, and have no say.
        sizes = {i: g.total(g("abs", rows[i].get(j, ZERO)) for j in left) for i in left}
        while left:
            k = left.pop(0)
            for i in [i for i in left if rows[i].get(k)]:
                upper, lower = g("abs", rows[k].get(k, ZERO)), g("abs", rows[i][k])
                swap = g("lt", g("mul", upper, sizes[i]), g("mul", lower, sizes[k]))
                x, y = sizes[k], sizes[i]
                sizes[k], sizes[i] = g("select", swap, y, x), g("select", swap, x, y)
                self.forward.append(("swap", k, i, swap))
                for j in sorted(rows[k].keys() | rows[i].keys()):
                    x, y = rows[k].get(j, ZERO), rows[i].get(j, ZERO)
                    rows[k][j], rows[i][j] = g("select", swap, y, x), g("select", swap, x, y)
                    self.columns[j].update((k, i))
            self.eliminate(k, fixed=False)

    def product(self, i: int, k: int, j: int | None, factor: int, entry: int) -> int:
        """What pivot k takes from row i: in column j, or in the right-hand side."""
        return self.g("mul", factor, entry)

    def factors(self, doubt: int, order: str) -> Factors:
        operations = self.forward + [op for undo in reversed(self.backward) for op in undo]
        return Factors(self.g, self.ordered, operations, doubt, order, self.product, self.pivots)


def _markowitz(system: Elimination, k: int) -> float:
    return (len(system.rows[k]) - 1) * (len(system.columns[k]) - 1)


def _net_edges(system: Elimination, k: int) -> float:
    return _markowitz(system, k) - len(system.rows[k]) - len(system.columns[k])


def _least_fill(system: Elimination, k: int) -> float:
    row, products = system.rows[k].keys(), _markowitz(system, k)
    if products > 400:  # too slow to count, and a poor pivot anyway
        return products
    fill = sum(len(row - system.rows[i].keys()) for i in system.columns[k])
    return fill + 0.25 * products  # a product is paid for once, and fill again at later pivots


def _operations_first(system: Elimination, k: int) -> float:
    """This forms the Jacobian and then factors it, as sparse LU would."""
    return _markowitz(system, k) + (1e9 if k in system.unknowns else 0)


ORDERS: dict[str, Callable[[Elimination, int], float]] = {
    "markowitz": _markowitz,
    "net-edges": _net_edges,
    "least-fill": _least_fill,
    "jacobian": _operations_first,
}


def factorisations(
    g: Graph, residuals: Sequence[int], unknowns: Sequence[int], orders: Sequence[str]
) -> list[Factors]:
    """One for each order that stays affordable, and then dense LU at run time."""
    edges = without_vanishing(g, linearise(g, residuals, set(unknowns)), residuals, unknowns)
    # Here a select is a product with 0 or 1, so a branch that is not taken can leak a NaN.
    risky = g.total(slope for node in sorted(in_branches(g, edges)) for _, slope in edges[node])
    leak = g("not", g("lt", g("abs", risky), g.const(math.inf)))
    found, budget = [], 100_000.0
    for order in orders:
        system, before = Elimination(g, edges, residuals, unknowns), len(g.nodes)
        try:
            system.run(ORDERS[order], budget)
            system.finish_densely(list(system.rows))
        except TooCostly:
            continue
        # An order that takes three times the work of an earlier one will not win.
        budget = min(budget, 3 * (len(g.nodes) - before + len(edges)))
        are_lost = (g("not", g("lt", g.const(CANCELLATION), g("abs", x))) for x in system.pivots)
        doubt = g.as_number(g.total([leak, *are_lost], "or"))
        found.append(system.factors(doubt, order))
    return [*found, Factors(g, unknowns, (), ONE, "dense")]


def linear_root(
    g: Graph, residuals: Sequence[int], unknowns: Sequence[int], delays: Mapping[int, int]
) -> list[int] | None:
    """Of residuals that are linear, or None if that needs pivoting. Nodes wait for their delays.

    Each constant enters at the node that adds it. One Newton step from zero would give the same,
    but as a difference of terms that a stiff law makes huge.
    """
    edges = without_vanishing(g, linearise(g, residuals, set(unknowns)), residuals, unknowns)
    system = Elimination(g, edges, residuals, unknowns)
    try:
        system.run(lambda _, k: _net_edges(system, k) + 1e9 * delays.get(k, 0), 10 * len(edges))
        system.finish_densely(list(system.rows), most=0)
    except TooCostly:
        return None
    varying = {*edges, *unknowns}
    fixed = sorted({arg for node in edges for arg in g.nodes[node].args} - varying)
    at_zero = without_repeats(g, g.substituted(fixed, dict.fromkeys(unknowns, ZERO)))
    values = dict(zip(fixed, at_zero, strict=True))
    constants = {
        node: g(g.nodes[node].op, *(values.get(arg, ZERO) for arg in g.nodes[node].args))
        for node in edges
    }
    solution = system.factors(ZERO, "net-edges").applied(constants)
    return [solution.get(unknown, ZERO) for unknown in unknowns]


def cheapest(candidates: Sequence[Factors], residuals: Sequence[int], solves: int) -> Factors:
    """By operation count, for one factorisation and so many right-hand sides."""
    g, n = candidates[0].g, len(residuals)
    primal = set(g.reachable(residuals))
    rhs = g.stand_ins(n)

    def cost(factors: Factors) -> float:
        if factors.doubt == ONE:
            return n * 2 * g.cost(primal) + n**3 + solves * 3 * n**2
        once, each, varying = 0, 0, set(rhs)
        for node in g.reachable([factors.doubt, *factors.solve(rhs)], primal):
            if varying.isdisjoint(g.nodes[node].args):
                once += g.cost([node])
            else:
                varying.add(node)
                each += g.cost([node])
        return once + solves * each

    return min(candidates, key=cost)
