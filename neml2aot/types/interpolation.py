"""Tables, cells and bins, which lie along the last sub-batch axis."""

from __future__ import annotations

from typing import TypeVar

import torch

from neml2aot.errors import InputError
from neml2aot.types.elementary import where
from neml2aot.types.kinds import Scalar
from neml2aot.types.tensor import TensorWrapper

T = TypeVar("T", bound=TensorWrapper)

# Up to this many values for each search, a kernel is quicker to compute every interval.
_SMALL_TABLE = 24


def as_table(x: T, axes: int = 1) -> T:
    """x with at least this many sub-batch axes, taken from the end of its batch if need be."""
    if len(x.batch_shape) < axes:
        raise InputError(f"expected {axes} sub-batch axes, but the shape is {tuple(x.shape)}")
    return x.wrap(x.data, max(axes, x.sub_batch_ndim))


def last_axis(x: TensorWrapper) -> int:
    """The position in `x.data` of the last sub-batch axis."""
    if not x.sub_batch_ndim:
        raise InputError("expected a sub-batch axis, with one value for each cell or bin")
    return -1 - x.BASE_NDIM


def append_axis(x: T) -> T:
    """x with a new last sub-batch axis of length 1."""
    return x.wrap(x.data.unsqueeze(-1 - x.BASE_NDIM), x.sub_batch_ndim + 1)


def sum_last(x: T) -> T:
    return x.wrap(x.data.sum(last_axis(x)), x.sub_batch_ndim - 1)


def neighbours(x: T) -> tuple[T, T]:
    """The left and the right entry of each adjacent pair."""
    axis = last_axis(x)
    pairs = x.shape[axis] - 1
    return x.like(x.data.narrow(axis, 0, pairs)), x.like(x.data.narrow(axis, 1, pairs))


def _interval(x: Scalar, left: Scalar) -> Scalar:
    """True for the one interval that holds x."""
    reached = x >= left.like(left.data[..., 1:])
    yes = reached.data.new_ones((*reached.shape[:-1], 1))
    started = torch.cat([yes, reached.data], -1)
    ended = torch.cat([reached.data, ~yes], -1)
    return reached.like(started & ~ended)


def _is_searched(ordinate: TensorWrapper, *abscissae: Scalar) -> bool:
    """Whether the table is large and stands alone, with no copies for points or sites.

    One that autograd follows is not searched, since kernels cannot scatter its gradient.
    """
    shape = ordinate.batch_shape
    is_followed = torch.is_grad_enabled() and any(
        x.data.requires_grad for x in (ordinate, *abscissae)
    )
    is_alone = [x.shape for x in abscissae] == [(size,) for size in shape]
    is_large = shape.numel() > _SMALL_TABLE * len(abscissae)
    return is_alone and is_large and min(shape) > 1 and not is_followed


def _search(x: Scalar, knots: Scalar) -> Scalar:
    """The number of the interval that holds x, and of the first for NaN."""
    # The knots are copied too, since torch warns of a slice that a compiled graph hands it.
    inner, at = (torch.where(y == y, y, -torch.inf) for y in (knots.data[1:-1], x.data))
    return x.like(torch.searchsorted(inner, at.contiguous(), right=True))


def _entry(table: T, index: Scalar) -> T:
    """From a table whose batch axes count as one."""
    rows = table.data.reshape(-1, *table.BASE_SHAPE).index_select(0, index.data.reshape(-1))
    return table.wrap(rows.view((*index.shape, *table.BASE_SHAPE)), index.sub_batch_ndim)


def _widths(knots: Scalar) -> Scalar:
    """A repeated knot makes a jump; its empty interval is never chosen."""
    x0, x1 = neighbours(knots)
    return where(x1 > x0, x1 - x0, 1.0)


def linear_interpolation(argument: Scalar, abscissa: Scalar, ordinate: T) -> T:
    """The polyline through a table, extended straight at both ends.

    The abscissa must not decrease. At a knot, the interval to its right gives value and slope.
    """
    X, Y = as_table(abscissa), as_table(ordinate)
    knots, values = X.sub_batch_shape[-1], Y.sub_batch_shape[-1]
    if knots != values or knots < 2:
        raise InputError(f"a table needs two or more pairs, not {knots} knots and {values} values")
    (x0, _), (y0, y1) = neighbours(X), neighbours(Y)
    slopes = (y1 - y0) / _widths(X)
    if _is_searched(Y, X):
        i = _search(argument, X)
        return _entry(y0, i) + _entry(slopes, i) * (argument - _entry(x0, i))
    x = append_axis(argument)
    return sum_last(where(_interval(x, x0), y0 + slopes * (x - x0), 0.0))


def bilinear_interpolation(
    arg1: Scalar, arg2: Scalar, abscissa1: Scalar, abscissa2: Scalar, ordinate: T
) -> T:
    """Linear interpolation along each of the ordinate's last two sub-batch axes."""
    X1, X2, Z = as_table(abscissa1), as_table(abscissa2), as_table(ordinate, 2)
    if _is_searched(Z, X1, X2):
        i, j, (z0, z1) = _search(arg1, X1), _search(arg2, X2), neighbours(Z)
        slopes, offset, row = (z1 - z0) / _widths(X2), arg2 - _entry(X2, j), X2.shape[0] - 1
        corners = i * row + j, (i + 1) * row + j
        y0, y1 = (_entry(z0, k) + _entry(slopes, k) * offset for k in corners)
        return y0 + (y1 - y0) / _entry(_widths(X1), i) * (arg1 - _entry(X1, i))
    for_every_row = X2.wrap(X2.data.unsqueeze(-2), X2.sub_batch_ndim + 1)
    rows = linear_interpolation(append_axis(arg2), for_every_row, Z)
    return linear_interpolation(arg1, X1, rows)
