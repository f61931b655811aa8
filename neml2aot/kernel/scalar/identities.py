"""Finds algebraic identities by exact evaluation at a random point of a large finite field.

The trace of a deviator is zero, but no local rule can see it, and it would couple the whole system.
Only sums, products and quotients are interpreted; any other function is unknown, but equal
arguments give it equal values. Two different functions agree by a chance near 1e-15.
"""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Collection, Sequence
from fractions import Fraction

from neml2aot.kernel.scalar.differentiate import Linearisation, needed_by
from neml2aot.kernel.scalar.graph import ONE, ZERO, Graph

PRIME = 2**61 - 1


class Identities:
    def __init__(self, g: Graph) -> None:
        self.g, self._random = g, random.Random(0)
        self._values: list[int] = []
        self._unknowns: dict[tuple[str, tuple[int, ...]], int] = defaultdict(self.draw)

    def draw(self) -> int:
        return self._random.randrange(1, PRIME)

    def value(self, node: int) -> int:
        values = self._values
        while len(values) <= node:
            op, args, constant = self.g.nodes[len(values)]
            if op == "mul":
                result = values[args[0]] * values[args[1]]
            elif op == "sub":
                result = values[args[0]] - values[args[1]]
            elif op == "add":
                result = values[args[0]] + values[args[1]]
            elif op == "rounded":
                result = values[args[0]]
            elif op == "neg":
                result = -values[args[0]]
            elif op == "div" and values[args[1]]:
                result = values[args[0]] * pow(values[args[1]], -1, PRIME)
            elif op == "const" and math.isfinite(constant):
                result = _exact(constant)
            elif args:
                result = self._unknowns[op, tuple(values[arg] for arg in args)]
            else:
                result = self.draw()
            values.append(result % PRIME)
        return values[node]


def without_vanishing(
    g: Graph, edges: Linearisation, outputs: Sequence[int], sources: Sequence[int]
) -> Linearisation:
    """Drop the nodes whose tangent is zero for all values and directions."""
    field, kept = Identities(g), {}
    tangents = {source: field.draw() for source in sources}
    for node, found in edges.items():
        live = [(arg, slope) for arg, slope in found if arg in tangents]
        if tangent := sum(field.value(slope) * tangents[arg] for arg, slope in live) % PRIME:
            tangents[node], kept[node] = tangent, live
    return needed_by(outputs, kept)


def without_repeats(g: Graph, roots: Sequence[int], known: Collection[int] = ()) -> list[int]:
    """The roots, with each node replaced by a known or earlier one that is the same function.
    This rounds in another way, and so is only for a guess."""
    field, moved = Identities(g), dict[int, int]()
    first = {field.value(node): node for node in sorted({ZERO, ONE, *known}, reverse=True)}
    for node in g.reachable(roots):
        op, args, _ = g.nodes[node]
        if (value := field.value(node)) not in first:
            first[value] = g(op, *(moved[arg] for arg in args)) if args else node
        moved[node] = first[value]
    return [moved[root] for root in roots]


def _exact(number: float) -> int:
    """The nearest double to a third means a third."""
    simple = Fraction(number).limit_denominator(1000)
    ratio = simple if float(simple) == number else Fraction(number)
    return ratio.numerator * pow(ratio.denominator, -1, PRIME)
