"""Constructors, operators, views and elementary functions."""

import math

import numpy as np
import pytest
import torch

from neml2aot import types
from neml2aot.errors import InputError
from neml2aot.types import R2, SR2, SSR4, Scalar, Vec

DATA = torch.arange(2 * 3 * 4 * 3, dtype=torch.float64).reshape(2, 3, 4, 3).sin()
X = Vec(DATA, 2)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (SR2.fill(2), [2, 2, 2, 0, 0, 0]),
        (SR2.fill(1, 2, 3), [1, 2, 3, 0, 0, 0]),
        (SR2.fill(1, 2, 3, 4, 5, 6), [1, 2, 3, 32**0.5, 50**0.5, 72**0.5]),
        (R2.fill(*range(9)), list(range(9))),
        (Vec.full(2, fill_value=0.1), [0.1] * 6),
        (Scalar.ones((2, 1)), [1, 1]),
        (Scalar.zeros(), [0]),
        (Scalar.arange(3), [0, 1, 2]),
        (Scalar.arange(1, 2, 0.5), [1, 1.5]),
        (np.float64(3) * Vec.fill(1, 2, 3), [3, 6, 9]),
        (SSR4.identity_dev() @ SR2.fill(3, 0, 0), [2, -1, -1, 0, 0, 0]),
        (SSR4.identity_vol() @ SR2.fill(3, 0, 0), [1, 1, 1, 0, 0, 0]),
        (
            types.where((Scalar([1, 2, 3]) > 1) & ~(Scalar([1, 2, 3]) >= 3), 0.1, 0.2),
            [0.2, 0.1, 0.2],
        ),
        (types.where((Scalar([1, 2, 3]) <= 1) | types.gt(Scalar([1, 2, 3]), 2), 1, 0), [1, 0, 1]),
        (types.clamp(Scalar([1, 2, 3]), 1.1, Scalar(2.5)), [1.1, 2, 2.5]),
        (types.heaviside(Scalar([-1, 0, 2])), [0, 0.5, 1]),
        (types.logspace(Scalar(0).dynamic_batch, Scalar(2).dynamic_batch, 3), [1, 10, 100]),
    ],
)
def test_values_are_double_precision(value, expected):
    assert value.dtype == torch.float64
    assert value.data.flatten().tolist() == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(
    ("value", "data", "sub_batch_ndim"),
    [
        (X.dynamic_batch[1], DATA[1], 2),
        (X.dynamic_batch[..., None], DATA[:, None], 2),
        (X.sub_batch[1], DATA[:, 1], 1),
        (X.sub_batch[..., 1:], DATA[:, :, 1:], 2),
        (X.sub_batch[..., 0], DATA[:, :, 0], 1),
        (X.batch[:1, :2], DATA[:1, :2], 2),
        (X.sub_batch.unsqueeze(-1, 2), DATA[:, :, :, None, None], 4),
        (X.sub_batch[:1].sub_batch.squeeze(0), DATA[:, 0], 1),
        (X.sub_batch.retag(1), DATA, 1),
        (X.sub_batch.flatten(), DATA, 0),
        (X.dynamic_batch.expand(5, 2), DATA.expand(5, 2, 3, 4, 3), 2),
        (X.sub_batch.expand(5, 3, 4), DATA[:, None].expand(2, 5, 3, 4, 3), 3),
        (X.sub_batch.expand_at(5, -1), DATA[..., None, :].expand(2, 3, 4, 5, 3), 3),
        (X.sub_batch.diagonalize(), DATA[..., None, :] * torch.eye(4)[..., None], 3),
        (types.sum(X.sub_batch, [0, -1]), DATA.sum((1, 2)), 0),
        (types.sum(X.sub_batch, -1, keepdim=True), DATA.sum(2, keepdim=True), 2),
        (types.mean(X.dynamic_batch), DATA.mean(0), 2),
        (types.diff(X.sub_batch, 2, -1), DATA.diff(2, 2), 2),
        (types.stack([X.sub_batch, (-X).sub_batch], -1), torch.stack([DATA, -DATA], 3), 3),
        (types.cat([X.dynamic_batch, (-X).dynamic_batch]), torch.cat([DATA, -DATA]), 2),
        (
            types.linspace(Vec.zeros().sub_batch, X.sub_batch, 3),
            torch.stack([0 * DATA, DATA / 2, DATA], 1),
            3,
        ),
        (X * Scalar([1, 2]), DATA * torch.tensor([1, 2])[:, None, None, None], 2),
        (X * Scalar([1, 2, 3, 4], 1), DATA * torch.tensor([1, 2, 3, 4])[:, None], 2),
    ],
)
def test_regions_keep_their_axes_apart(value, data, sub_batch_ndim):
    assert (type(value), value.sub_batch_ndim) == (Vec, sub_batch_ndim)
    torch.testing.assert_close(value.data, data)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: SR2.fill(1, 2), "1, 3 or 6"),
        (lambda: Vec.fill(1), "3 numbers"),
        (lambda: SR2(DATA), "ends in"),
        (lambda: Scalar(X), "not a Scalar"),
        (lambda: X + SR2.zeros(), "cannot combine"),
        (lambda: R2.identity() @ SR2.zeros(), "no meaning"),
        (lambda: X.sub_batch.retag(4), "sub-batch axes"),
        (lambda: X.sub_batch.retag(-1), "sub-batch axes"),
        (lambda: X.sub_batch.squeeze(0), "is not 1"),
        (lambda: X.sub_batch.expand(4), "cannot expand"),
        (lambda: X.dynamic_batch[0, 0], "too many indices"),
        (lambda: X.batch[0], "gains or loses"),
        (lambda: types.sum(X), "which axes"),
        (lambda: types.sum(X.sub_batch, 2), "no axis 2"),
        (lambda: types.stack([X.sub_batch, X.dynamic_batch]), "must share"),
        (lambda: types.tr(X), "SR2 or R2"),
        (lambda: max(Scalar(1), Scalar(2)), "where"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


def derivatives(function, x):
    """The value, slope and curvature of a function of one Scalar."""
    value = lambda data: function(Scalar(data)).data  # noqa: E731
    slope = torch.func.grad(value)
    return [float(f(Scalar(x).data)) for f in (value, slope, torch.func.grad(slope))]


@pytest.mark.parametrize("exponent", [float, Scalar])
@pytest.mark.parametrize(
    ("n", "expected"),
    [
        (0, [1, 0, 0]),
        (0.5, [0, 0, 0]),
        (1, [0, 1, 0]),
        (1.5, [0, 0, 0]),
        (2, [0, 0, 2]),
        (3, [0, 0, 0]),
    ],
)
def test_power_at_zero(exponent, n, expected):
    assert derivatives(lambda x: x ** exponent(n), 0.0) == expected


@pytest.mark.parametrize("n", [0.5, 1.0, 1.5, 3.0])
def test_power_of_zero_has_no_slope_in_the_exponent(n):
    assert derivatives(lambda p: types.signed_pow(Scalar(0), p), n)[:2] == [0, 0]


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (types.macaulay, 0.0, [0, 0.5, 0]),
        (types.abs, 0.0, [0, 0, 0]),
        (lambda x: types.signed_pow(x, 1.0), 0.0, [0, 1, 0]),
        (lambda x: types.signed_pow(x, Scalar(2)), -3.0, [-9, 6, -2]),
        (lambda x: types.clamp(x, 1.0), 1.0, [1, 1, 0]),
        (lambda x: types.straight_through(x, types.clamp(x, 1.0)), 0.5, [1, 1, 0]),
        (lambda x: types.norm(x * Vec.fill(1, 0, 0), types.EPS), 0.0, [1e-12, 0, 1e12]),
    ],
)
def test_singular_points(function, x, expected):
    assert derivatives(function, x) == pytest.approx(expected, rel=1e-14, abs=0)


@pytest.mark.parametrize("name", ["sqrt", "exp", "log", "log10", "sin", "acos", "tanh"])
def test_elementary_functions(name):
    assert getattr(types, name)(Scalar(0.3)).data == pytest.approx(getattr(math, name)(0.3))
