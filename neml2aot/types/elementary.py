"""Functions of each component, with the behaviour at singular points settled once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from neml2aot.types.tensor import Operand, TensorWrapper, elementwise

T = TypeVar("T", bound=TensorWrapper)

EPS = torch.finfo(torch.float64).eps


def _tensor(value: torch.Tensor | float, like: torch.Tensor) -> torch.Tensor:
    return value if isinstance(value, torch.Tensor) else like.new_full((), value)


def _lifted(function: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[T], T]:
    return lambda x: elementwise(function, x)


abs = _lifted(torch.abs)
sign = _lifted(torch.sign)
reciprocal = _lifted(torch.reciprocal)
sqrt = _lifted(torch.sqrt)
exp = _lifted(torch.exp)
log = _lifted(torch.log)
log10 = _lifted(torch.log10)
sin = _lifted(torch.sin)
cos = _lifted(torch.cos)
tan = _lifted(torch.tan)
asin = _lifted(torch.asin)
acos = _lifted(torch.acos)
atan = _lifted(torch.atan)
sinh = _lifted(torch.sinh)
cosh = _lifted(torch.cosh)
tanh = _lifted(torch.tanh)


def gt(a: TensorWrapper, b: Operand) -> Any:
    """a > b."""
    return a > b


def lt(a: TensorWrapper, b: Operand) -> Any:
    """a < b."""
    return a < b


def where(condition: TensorWrapper, yes: Operand, no: Operand) -> Any:
    """`yes` where the condition holds. The other branch must have a finite slope."""
    if not isinstance(yes, TensorWrapper | torch.Tensor):
        # Between two Python numbers torch would choose single precision.
        like = no.data if isinstance(no, TensorWrapper) else no
        dtype = like.dtype if isinstance(like, torch.Tensor) else torch.float64
        yes = condition.data.new_full((), yes, dtype=dtype)
    return elementwise(torch.where, condition, yes, no)


def maximum(a: T, b: Operand) -> T:
    """The larger value; at a tie each side has half the slope."""
    return elementwise(lambda x, y: torch.maximum(x, _tensor(y, x)), a, b)


def minimum(a: T, b: Operand) -> T:
    """The smaller value; at a tie each side has half the slope."""
    return elementwise(lambda x, y: torch.minimum(x, _tensor(y, x)), a, b)


def clamp(x: T, lo: Operand | None = None, hi: Operand | None = None) -> T:
    """x held within the bounds. On a bound it keeps its full slope."""
    x = x if lo is None else where(x < lo, lo, x)
    return x if hi is None else where(x > hi, hi, x)


def off_zero(square: T) -> T:
    """A sum of squares, but 1e-24 in place of 0, so that its root has finite slopes.

    Adding an epsilon would move small values too, and what is small depends on the units.
    """
    # Under 1e-200 a second slope overflows, and so it would in float32 at much less than 1e-24.
    data = square.data
    return square.like(data + torch.where(data > 1e-200, 0.0, data.new_full((), 1e-24)))


def heaviside(x: T) -> T:
    """The unit step, 1/2 at 0."""
    return x.like((torch.sign(x.data) + 1) / 2)


def macaulay(x: T) -> T:
    """max(x, 0), with slope 1/2 at 0."""
    return maximum(x, 0.0)


def straight_through(x: T, value: T) -> T:
    """`value`, with the slope of `x`: lets Newton leave a clamp that it starts on."""
    return value.detach() + (x - x.detach())


def pow(x: T, n: Operand) -> T:
    """x^n. At x = 0 the slope in n is 0, and so is the slope in x where it would be infinite."""
    return x**n


def side(x: T) -> T:
    """The sign, but 1 at 0."""
    return x.like(torch.where(x.data < 0, -1.0, x.data.new_ones(())))


def signed_pow(x: T, n: Operand) -> T:
    """|x|^(n-1) x, with the right slope at 0 also for n = 1."""
    unit = side(x)
    return unit * pow(unit * x, n)
