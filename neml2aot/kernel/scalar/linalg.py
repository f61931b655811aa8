"""Solves, sorts and the like, in which each point takes its own pivots or order by `select`.

A rule takes the unroller and the operation's arguments by name, and returns the ids of each result.
None stands for a result that kernels lack, such as the factors of a solve.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from neml2aot.kernel.scalar.graph import ZERO, Graph
from neml2aot.kernel.scalar.tables import pick

if TYPE_CHECKING:
    from neml2aot.kernel.scalar.unroll import Unroller

Options = dict[str, Any]
Results = list[Tensor | None]


def _each(u: Unroller, op: str, *ids: Tensor) -> Tensor:
    return u.apply(functools.partial(u.g, op), *ids)


def _swapped(u: Unroller, mask: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return _each(u, "select", mask, b, a), _each(u, "select", mask, a, b)


def _eliminate(u: Unroller, matrix: Tensor, rhs: Tensor) -> Tensor:
    """X with matrix X = rhs, by Gauss and Jordan. A singular matrix gives inf or NaN."""
    g, n = u.g, matrix.shape[-1]
    batch = torch.broadcast_tensors(matrix[..., 0, 0], rhs[..., 0, 0])[0].shape
    rows = list(torch.cat([x.expand(*batch, n, -1) for x in (matrix, rhs)], -1).unbind(-2))
    # Equations come in different units, so an entry counts by its share of its row.
    sizes = [u.reduce(g.total, _each(u, "abs", row[..., :n]))[..., None] for row in rows]

    def is_better(a: int, size_a: int, b: int, size_b: int) -> int:
        return g("lt", g("mul", g("abs", a), size_b), g("mul", g("abs", b), size_a))

    for k in range(n):
        for i in range(k + 1, n):
            swap = u.apply(is_better, rows[k][..., :1], sizes[k], rows[i][..., :1], sizes[i])
            rows[k], rows[i] = _swapped(u, swap, rows[k], rows[i])
            sizes[k], sizes[i] = _swapped(u, swap, sizes[k], sizes[i])
        pivot = _each(u, "div", rows[k][..., 1:], rows[k][..., :1])
        rows = [
            pivot if i == k else _each(u, "sub", row[..., 1:], _each(u, "mul", row[..., :1], pivot))
            for i, row in enumerate(rows)
        ]
    return torch.stack(rows, -2)


def _no_error(u: Unroller) -> Tensor:
    return u.ids(0)


def _solve(u: Unroller, options: Options) -> Results:
    A, B = u.numbers(options["A"]), u.numbers(options["B"])
    if B.ndim == 1 or B.shape == A.shape[:-1]:
        X = _eliminate(u, A, B[..., None])[..., 0]
    else:
        X = _eliminate(u, A, B) if options["left"] else _eliminate(u, A.mT, B.mT).mT
    return [X, None, None, _no_error(u)]


def _inverse(u: Unroller, options: Options) -> Results:
    A = u.numbers(options["A"])
    return [_eliminate(u, A, u.ids(torch.eye(A.shape[-1]))), _no_error(u)]


def _numbered(u: Unroller, ids: Tensor, axis: int) -> Tensor:
    """The axis comes first, and then one that pairs each entry with its index."""
    values = torch.atleast_1d(ids).movedim(axis, 0)
    indices = u.ids(torch.arange(len(values))).view(-1, *[1] * (values.ndim - 1))
    return torch.stack([values, indices.expand_as(values)], 1)


def _sort(u: Unroller, options: Options) -> Results:
    """Neighbours swap in turns, which is stable. As in torch, NaN is the largest."""
    g, ids = u.g, u.numbers(options["self"])
    items = _numbered(u, ids, options["dim"])

    def is_above(a: int, b: int) -> int:
        return g("and", g("not", g("le", a, b)), g("eq", b, b))

    for turn in range(len(items)):
        a, b = items[turn % 2 : -1 : 2], items[turn % 2 + 1 :: 2]
        first, second = (b, a) if options["descending"] else (a, b)
        if len(a):
            a[:], b[:] = _swapped(u, u.apply(is_above, first[:, :1], second[:, :1]), a, b)
    return [x.movedim(0, options["dim"]).reshape(ids.shape) for x in items.unbind(1)]


def _first_extreme(u: Unroller, options: Options, largest: bool) -> Results:
    """As in torch, the first of equals has all the slope, and NaN wins."""
    g, ids, axis = u.g, u.numbers(options["self"]), options["dim"]

    def beats(new: int, old: int) -> int:
        loses = g("le", new, old) if largest else g("le", old, new)
        return g("and", g("not", loses), g("eq", old, old))

    best, *others = _numbered(u, ids.flatten() if axis is None else ids, axis or 0)
    for item in others:
        best = _each(u, "select", u.apply(beats, item[:1], best[:1]), item, best)
    if not (options["keepdim"] and ids.ndim):
        return list(best)
    return [x.view([1] * ids.ndim) if axis is None else x.unsqueeze(axis) for x in best]


def extreme(g: Graph, row: list[int], op: str) -> int:
    """The `maximum` or `minimum` with no index, whose slope all the equals share, as in torch."""
    if len(row) < 3:
        return g.total(row, op)
    value = g("stop", g.total(row, op))
    wins = [g("eq", x, value) for x in row]
    pairs = zip(wins, row, strict=True)
    change = g.total(g("select", won, g("sub", x, g("stop", x)), ZERO) for won, x in pairs)
    return g("add", value, g("div", change, g.total(map(g.as_number, wins))))


def _gather(u: Unroller, options: Options) -> Results:
    axis, index = options["dim"], u.numbers(options["index"])
    entries = torch.atleast_1d(u.numbers(options["self"])).split(1, axis)
    used = tuple(map(slice, index.shape))
    found = u.apply(functools.partial(pick, u.g), index, *(x[used] for x in entries))
    return [found.view(index.shape)]


def _scatter(u: Unroller, options: Options, adds: bool) -> Results:
    ids, index = u.numbers(options["self"]), u.numbers(options["index"])
    source, axis = u.numbers(options.get("src", options.get("value"))), options["dim"]
    source = source[tuple(map(slice, index.shape))] if source.ndim else source.expand_as(index)
    result, places = _numbered(u, ids, axis).unbind(1)
    index, source = (torch.atleast_1d(x).movedim(axis, 0) for x in (index, source))
    if "reduce" in options or index.shape[1:] != result.shape[1:]:
        raise NotImplementedError
    for at, value in zip(index, source, strict=True):
        new = _each(u, "add", result, value) if adds else value
        result = _each(u, "select", _each(u, "eq", at, places), new, result)
    return [result.movedim(0, axis).reshape(ids.shape)]


Rule = Callable[["Unroller", Options], Results]

# By operation, or by one of its overloads.
RULES: dict[str, Rule] = {
    "_linalg_solve_ex": _solve,
    "linalg_inv_ex": _inverse,
    "sort": _sort,
    "max.dim": functools.partial(_first_extreme, largest=True),
    "min.dim": functools.partial(_first_extreme, largest=False),
    "argmax": lambda u, options: _first_extreme(u, options, True)[1:],
    "argmin": lambda u, options: _first_extreme(u, options, False)[1:],
    "scatter": functools.partial(_scatter, adds=False),
}
# For an index that varies. With a constant one, these only move numbers or add them up.
AT_INDEX: dict[str, Rule] = {
    "gather": _gather,
    "scatter_add": functools.partial(_scatter, adds=True),
}
