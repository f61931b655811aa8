"""Searches in tables, and reads at an index that varies.

A constant table is data, which the opcode `entry` reads. Any other is unrolled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from neml2aot.kernel.scalar.graph import ZERO, Graph

# Twice as many buckets as knots leave at most one knot of a uniform grid in each.
_BUCKETS_PER_KNOT = 2
# How far round-off can move a number against the buckets, in float32, by the largest knot's size.
_MARGIN = 2.0**-20


def count_among(g: Graph, op: str, x: int, knots: Sequence[int]) -> int:
    """The number of knots for which `op(knot, x)` holds."""
    count = g.total(g.as_number(g(op, knot, x)) for knot in knots)
    return _nan_is_last(g, x, count, len(knots))


def searcher(g: Graph, op: str, knots: np.ndarray) -> Callable[[int], int]:
    """The same for constant knots in order: a bucket by arithmetic, and a bisection within it."""
    table, n = g.table(knots), len(knots)
    first, most = _buckets(knots)
    # Finding the bucket costs about as much as a step of the bisection.
    has_buckets = most.bit_length() + 1 < n.bit_length()

    def search(x: int) -> int:
        count = ZERO
        if has_buckets:
            last, scale = g.const(len(first) - 1), g.const(len(first) / (knots[-1] - knots[0]))
            at = g("mul", g("sub", x, g.const(knots[0])), scale)
            at = g("select", g("lt", ZERO, at), g("select", g("lt", at, last), at, last), ZERO)
            count = g("entry", g.table(first), at)
        for bit in reversed(range((most if has_buckets else n).bit_length())):
            # Beyond the table's end lies NaN, which nothing passes.
            knot = g("entry", table, g("add", count, g.const(2**bit - 1)))
            count = g("add", count, g("select", g(op, knot, x), g.const(2**bit), ZERO))
        return _nan_is_last(g, x, count, n)

    return search


def _buckets(knots: np.ndarray) -> tuple[np.ndarray, int]:
    """How many knots lie safely before each bucket, and the most that one leaves to search."""
    size = np.abs(knots).max(initial=0)
    # Outside this range the arithmetic could overflow in float32.
    if not (1e-20 < size < 1e20 and knots[-1] - knots[0] > _MARGIN * size):
        return np.zeros(1), len(knots)
    edges = np.linspace(knots[0], knots[-1], _BUCKETS_PER_KNOT * len(knots) + 1)
    first = np.searchsorted(knots, edges[:-1] - _MARGIN * size)
    last = np.searchsorted(knots, edges[1:] + _MARGIN * size, "right")
    return first, int((last - first).max())


def _nan_is_last(g: Graph, x: int, count: int, n: int) -> int:
    """As in torch."""
    return g("select", g("eq", x, x), count, g.const(n))


def pick(g: Graph, index: int, *entries: int) -> int:
    """The entry at an index, or NaN if there is none."""

    def among(start: int, stop: int) -> int:
        if stop - start == 1:
            return g.as_number(entries[start])
        middle = (start + stop) // 2
        is_early = g("lt", index, g.const(middle))
        return g("select", is_early, among(start, middle), among(middle, stop))

    is_inside = g("and", g("le", ZERO, index), g("lt", index, g.const(len(entries))))
    return g("select", is_inside, among(0, len(entries)), g.const(np.nan))
