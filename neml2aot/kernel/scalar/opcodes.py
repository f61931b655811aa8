"""One row for each scalar operation: its value, its slopes and its cost.

The slopes at singular points are torch's, so that kernels agree with eager evaluation.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from neml2aot.kernel.scalar.graph import Graph


@dataclass(frozen=True)
class Opcode:
    """`slopes` holds a function (graph, result, *arguments) for each argument; none for no slope.

    `may_blow_up` marks a slope that can be inf or NaN at finite arguments.
    """

    evaluate: Callable[..., Any]
    arity: int
    slopes: tuple[Callable[..., int] | None, ...] = ()
    cost: int = 1
    commutes: bool = False
    is_mask: bool = False
    may_blow_up: bool = False


def _one(g: Graph, *_: int) -> int:
    return g.const(1)


def _minus_one(g: Graph, *_: int) -> int:
    return g.const(-1)


def _over(g: Graph, x: int, numerator: float = 1) -> int:
    return g("mul", g.const(numerator), g("div", g.const(1), x))


def _square_plus(g: Graph, x: int, scale: float) -> int:
    return g("add", g.const(1), g("mul", g.const(scale), g("mul", x, x)))


def sign(g: Graph, x: int) -> int:
    zero = g.const(0)
    return g(
        "select", g("lt", zero, x), g.const(1), g("select", g("lt", x, zero), g.const(-1), zero)
    )


def _wins(g: Graph, a: int, b: int) -> int:
    """1 where a is above b, and 1/2 at a tie."""
    tie = g("select", g("eq", a, b), g.const(0.5), g.const(0))
    return g("select", g("lt", b, a), g.const(1), tie)


def _pow_by_base(g: Graph, y: int, x: int, n: int) -> int:
    zero, less = g.const(0), g("sub", n, g.const(1))
    if g.constants.get(n, 0.5).is_integer():
        return g("mul", n, g("pow", x, less))
    # n y / x saves a second power.
    at_zero = g("select", g("eq", n, zero), zero, g("mul", n, g("pow", zero, less)))
    return g("select", g("eq", x, zero), at_zero, g("div", g("mul", n, y), x))


def _pow_by_exponent(g: Graph, y: int, x: int, n: int) -> int:
    return g("mul", y, g("log", g("select", g("eq", x, g.const(0)), g.const(1), x)))


def _fmod_by_divisor(g: Graph, y: int, a: int, b: int) -> int:
    return g("div", g("sub", y, a), b)


def _function(name: str, slope: Callable[..., int], cost: int = 60) -> Opcode:
    evaluate = getattr(np, name, None) or np.vectorize(getattr(math, name))
    return Opcode(evaluate, 1, (slope,), cost, may_blow_up=True)


def _mask(evaluate: Callable[..., Any], arity: int, commutes: bool = False) -> Opcode:
    return Opcode(evaluate, arity, commutes=commutes, is_mask=True)


def _extreme(name: str, wins: Callable[[Graph, int, int], int]) -> Opcode:
    slopes = (lambda g, y, a, b: wins(g, a, b), lambda g, y, a, b: wins(g, b, a))
    return Opcode(getattr(np, name), 2, slopes, cost=3)


def _radius(g: Graph, a: int, b: int) -> int:
    """Squared; 1 at the origin, where the angle then has no slope."""
    square = g.dot((a, b), (a, b))
    return g("select", g("eq", square, g.const(0)), g.const(1), square)


def _entry(table: np.ndarray, index: Any) -> Any:
    inside = (index >= 0) & (index < len(table))
    return np.append(table, np.nan)[np.where(inside, index, -1).astype(int)]


OPCODES: dict[str, Opcode] = {
    "add": Opcode(np.add, 2, (_one, _one), commutes=True),
    "sub": Opcode(np.subtract, 2, (_one, _minus_one)),
    "mul": Opcode(np.multiply, 2, (lambda g, y, a, b: b, lambda g, y, a, b: a), 1, True),
    "div": Opcode(
        np.divide,
        2,
        (lambda g, y, a, b: _over(g, b), lambda g, y, a, b: g("neg", g("mul", y, _over(g, b)))),
        cost=8,
        may_blow_up=True,
    ),
    "neg": Opcode(np.negative, 1, (_minus_one,), cost=0),
    "stop": Opcode(np.positive, 1, cost=0),
    # Its argument is computed as written, and is not fused or merged into what uses it.
    "rounded": Opcode(np.positive, 1, (_one,), cost=0),
    # Over the sites of a point, in a kernel that loops over them. Placement makes it a loop that
    # adds the lanes that hold a site, and then a sum of the lanes.
    "sum_sites": Opcode(np.positive, 1, (_one,)),
    "if_site": Opcode(np.positive, 1),
    "sum_lanes": Opcode(np.positive, 1),
    # Of a constant table, at the whole part of an index. Outside the table it is NaN.
    "entry": Opcode(_entry, 2, cost=8),
    "abs": Opcode(np.abs, 1, (lambda g, y, x: sign(g, x),)),
    "floor": Opcode(np.floor, 1),
    "fmod": Opcode(np.fmod, 2, (_one, _fmod_by_divisor), 60, may_blow_up=True),
    "maximum": _extreme("maximum", _wins),
    "minimum": _extreme("minimum", lambda g, a, b: _wins(g, b, a)),
    "select": Opcode(
        np.where,
        3,
        (
            None,
            lambda g, y, c, a, b: g("select", c, g.const(1), g.const(0)),
            lambda g, y, c, a, b: g("select", c, g.const(0), g.const(1)),
        ),
    ),
    "lt": _mask(np.less, 2),
    "le": _mask(np.less_equal, 2),
    "eq": _mask(np.equal, 2, commutes=True),
    "and": _mask(np.logical_and, 2, commutes=True),
    "or": _mask(np.logical_or, 2, commutes=True),
    "not": _mask(np.logical_not, 1),
    "sqrt": _function("sqrt", lambda g, y, x: _over(g, y, 0.5), cost=12),
    "exp": _function("exp", lambda g, y, x: y, cost=30),
    "log": _function("log", lambda g, y, x: _over(g, x), cost=30),
    "log2": _function("log2", lambda g, y, x: _over(g, x, 1 / math.log(2))),
    "log10": _function("log10", lambda g, y, x: _over(g, x, 1 / math.log(10))),
    "pow": Opcode(np.power, 2, (_pow_by_base, _pow_by_exponent), 80, may_blow_up=True),
    "expm1": _function("expm1", lambda g, y, x: g("add", y, g.const(1))),
    "log1p": _function("log1p", lambda g, y, x: _over(g, g("add", x, g.const(1)))),
    "sin": _function("sin", lambda g, y, x: g("cos", x)),
    "cos": _function("cos", lambda g, y, x: g("neg", g("sin", x))),
    "tan": _function("tan", lambda g, y, x: _square_plus(g, y, 1)),
    "sinh": _function("sinh", lambda g, y, x: g("cosh", x)),
    "cosh": _function("cosh", lambda g, y, x: g("sinh", x)),
    "tanh": _function("tanh", lambda g, y, x: _square_plus(g, y, -1)),
    "asin": _function("asin", lambda g, y, x: _over(g, g("sqrt", _square_plus(g, x, -1)))),
    "acos": _function("acos", lambda g, y, x: _over(g, g("sqrt", _square_plus(g, x, -1)), -1)),
    "atan": _function("atan", lambda g, y, x: _over(g, _square_plus(g, x, 1))),
    "erf": _function(
        "erf",
        lambda g, y, x: g("mul", g.const(2 / math.pi**0.5), g("exp", g("neg", g("mul", x, x)))),
    ),
    "atan2": Opcode(
        np.arctan2,
        2,
        (
            lambda g, y, a, b: g("div", b, _radius(g, a, b)),
            lambda g, y, a, b: g("neg", g("div", a, _radius(g, a, b))),
        ),
        cost=80,
        may_blow_up=True,
    ),
}
