"""ATen's elementwise operations in terms of the scalar opcodes.

A rule takes the graph and then the operation's arguments in the order of its schema.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from neml2aot.kernel.scalar.graph import ONE, ZERO, Graph
from neml2aot.kernel.scalar.opcodes import sign

Rule = Callable[..., int]


def _same(op: str) -> Rule:
    return lambda g, *args: g(op, *args)


def _divide(g: Graph, a: int, b: int, rounding: str | None = None) -> int:
    quotient = g("div", a, b)
    if rounding == "trunc":
        return _trunc(g, g("rounded", quotient))
    if rounding == "floor":
        # As in Python, 1 // 0.1 is 9: the quotient goes with the exact remainder.
        rest = g("fmod", a, b)
        whole = g("sub", g("div", g("sub", a, rest), b), g.as_number(_wraps(g, rest, b)))
        nearest = g("floor", g("add", whole, g.const(0.5)))
        return g("select", g("eq", b, ZERO), g("floor", quotient), nearest)
    return quotient


def _wraps(g: Graph, rest: int, b: int) -> int:
    """Whether a remainder's sign is opposite to its divisor's."""
    return g("lt", g("mul", rest, sign(g, b)), ZERO)


def _remainder(g: Graph, a: int, b: int) -> int:
    rest = g("fmod", a, b)
    return g("select", _wraps(g, rest, b), g("add", rest, b), rest)


def _ceil(g: Graph, x: int) -> int:
    return g("neg", g("floor", g("neg", x)))


def _trunc(g: Graph, x: int) -> int:
    return g("select", g("lt", x, ZERO), _ceil(g, x), g("floor", x))


def _round(g: Graph, x: int, decimals: int = ZERO) -> int:
    """A half goes to the even neighbour."""
    places, half = g.constants[decimals], g.const(0.5)
    scale, (into, back) = (
        g.const(10 ** abs(places)),
        ("div", "mul") if places < 0 else ("mul", "div"),
    )
    x = g("rounded", g(into, x, scale))
    below = g("floor", x)
    rest, halved = g("sub", x, below), g("mul", half, below)
    is_odd = g("lt", g("floor", halved), halved)
    rises = g("or", g("lt", half, rest), g("and", g("eq", rest, half), is_odd))
    return g("rounded", g(back, g("add", below, g.as_number(rises)), scale))


def _hypot(g: Graph, a: int, b: int) -> int:
    # A fixed scale keeps the squares in range.
    size = g("maximum", g("abs", a), g("abs", b))
    is_usable = g("and", g("lt", g.const(1e-300), size), g("lt", size, g.const(math.inf)))
    scale = g("stop", g("select", is_usable, size, ONE))
    sides = g("div", a, scale), g("div", b, scale)
    return g("mul", scale, g("sqrt", g.dot(sides, sides)))


def _is_nan(g: Graph, x: int) -> int:
    return g("not", g("eq", x, x))


def _clamp(g: Graph, x: int, low: int | None = None, high: int | None = None) -> int:
    # At a bound the slope is that of x, and a bound that is NaN wins, as in torch.
    if low is not None:
        x = g("select", g("or", g("lt", x, low), _is_nan(g, low)), low, x)
    if high is not None:
        x = g("select", g("or", g("lt", high, x), _is_nan(g, high)), high, x)
    return x


def _hardtanh(g: Graph, x: int, low: int, high: int) -> int:
    # Unlike a clamp, it has no slope at a bound.
    return g("select", g("le", x, low), low, g("select", g("le", high, x), high, x))


def _convert(g: Graph, x: int, dtype: torch.dtype | None, *_: Any) -> int:
    if dtype is torch.bool:
        return g.as_mask(x)
    is_flag = g.nodes[x].op == "select" and g.nodes[x].args[1:] == (ONE, ZERO)
    if dtype not in (None, torch.float64, torch.float32) and not is_flag:
        raise NotImplementedError
    return x


def _sigmoid(g: Graph, x: int) -> int:
    # The exponential never overflows, and the lower tail keeps its digits.
    below = g("lt", x, ZERO)
    small = g("exp", g("select", below, x, g("neg", x)))
    return g("div", g("select", below, small, ONE), g("add", ONE, small))


def _gelu(g: Graph, x: int, approximate: str) -> int:
    if approximate == "tanh":
        weights = [g.const(c * (2 / math.pi) ** 0.5) for c in (1, 0.044715)]
        step = g("tanh", g.dot(weights, (x, g("pow", x, g.const(3)))))
    else:
        step = g("erf", g("mul", x, g.const(0.5**0.5)))
    return g("mul", g("mul", g.const(0.5), x), g("add", ONE, step))


def _elu(g: Graph, x: int, alpha: int, scale: int, input_scale: int) -> int:
    below = g("mul", alpha, g("expm1", g("mul", input_scale, _clamp(g, x, None, ZERO))))
    return g("mul", scale, g("select", g("lt", ZERO, x), x, below))


_SAME_NAME = "abs acos asin atan atan2 cos cosh erf exp expm1 floor log log1p maximum minimum mul"
_SAME_NAME += " fmod log2 log10 neg pow sin sinh sqrt tan tanh"

ELEMENTWISE: dict[str, Rule] = {name: _same(name) for name in _SAME_NAME.split()} | {
    "add": lambda g, a, b, alpha: g("add", a, g("mul", alpha, b)),
    "sub": lambda g, a, b, alpha: g("sub", a, g("mul", alpha, b)),
    "rsub": lambda g, a, b, alpha: g("sub", b, g("mul", alpha, a)),
    "div": _divide,
    "reciprocal": lambda g, x: g("div", ONE, x),
    "rsqrt": lambda g, x: g("div", ONE, g("sqrt", x)),
    "remainder": _remainder,
    "ceil": _ceil,
    "trunc": _trunc,
    "round": _round,
    "hypot": _hypot,
    "sign": sign,
    "sgn": sign,
    "detach": lambda g, x: x if g.nodes[x].op == "stop" else g("stop", x),
    "_to_copy": _convert,
    "where": _same("select"),
    "clamp": _clamp,
    "hardtanh": _hardtanh,
    "relu": lambda g, x: g("select", g("le", x, ZERO), ZERO, x),
    "leaky_relu": lambda g, x, slope: g("select", g("lt", ZERO, x), x, g("mul", slope, x)),
    "elu": _elu,
    "gelu": _gelu,
    "sigmoid": _sigmoid,
    "lt": _same("lt"),
    "le": _same("le"),
    "eq": _same("eq"),
    "gt": lambda g, a, b: g("lt", b, a),
    "ge": lambda g, a, b: g("le", b, a),
    "ne": lambda g, a, b: g("not", g("eq", a, b)),
    "isnan": _is_nan,
    "isinf": lambda g, x: g("eq", g("abs", x), g.const(math.inf)),
}

# Which leading arguments are masks. The others are numbers.
MASK_ARGUMENTS: dict[str, tuple[bool, ...]] = {"where": (True,)}

for _family in ("logical", "bitwise"):
    for _op in ("and", "or", "not"):
        ELEMENTWISE[f"{_family}_{_op}"] = _same(_op)
        MASK_ARGUMENTS[f"{_family}_{_op}"] = (True, True)
