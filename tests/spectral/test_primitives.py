"""The spectral functions eagerly: against SciPy, differences, and twins that have no axes."""

import math
from unittest import mock

import numpy as np
import pytest
import scipy.linalg
import torch
from laws.harness import load
from spectral.principal import FUNCTIONS, error, full, mandel, scalar, slopes, tensors

from neml2aot import Input, Leaf, Output, register
from neml2aot import types as T
from neml2aot.schema import REGISTRY


def on_data(function):
    return lambda x: function(T.SR2(x)).data


def _coupled(m):
    x = np.linalg.eigvalsh(m)
    return np.exp(x).sum() + np.log(x.prod()) * (x**4).sum()


SCIPY = {
    "logm": scipy.linalg.logm,
    "expm": scipy.linalg.expm,
    "sqrtm": scipy.linalg.sqrtm,
    "matrix_function": lambda m: np.linalg.matrix_power(m, 5) - np.linalg.inv(m),
    "principal_function": _coupled,
    "eigenvalues": _coupled,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_value_is_scipys(name):
    x = tensors()
    expected = torch.tensor(np.array([SCIPY[name](m) for m in full(x).numpy()]))
    expected = mandel(expected) if expected.ndim > 1 else expected
    assert error(on_data(FUNCTIONS[name][0])(x), expected) < 1e-13


@pytest.mark.parametrize("name", FUNCTIONS)
def test_two_slopes_match_differences(name):
    function, x, h = on_data(FUNCTIONS[name][0]), tensors(), 1e-3
    _, gradient, hessian = slopes(function, x)

    def difference(f):
        """Of fourth order, along each of the six components. Only values enter."""

        def slope(x):
            steps = h * torch.eye(6).to(x).view(6, *[1] * (x.ndim - 1), 6)
            near, far = (f(x + k * steps) - f(x - k * steps) for k in (1, 2))
            return ((8 * near - far) / (12 * h)).movedim(0, -1)

        return slope

    def value(x):
        return scalar(function(x.reshape(-1, 6))).view(x.shape[:-1])

    assert error(gradient, difference(value)(x)) < 1e-9
    tolerance = 2e-5 if name == "eigenvalues" else 1e-6
    assert error(hessian, difference(difference(value))(x)) < tolerance


@pytest.mark.parametrize("size", [1e-100, 1e-9, 1, 1e9, 1e100])
def test_eigenvalues_are_numpys_in_any_units(size):
    random = torch.randn(200, 6, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    x = size * torch.cat([tensors(), -tensors(), random, torch.eye(6).double()])
    expected = torch.tensor(np.linalg.eigvalsh(full(x).numpy()))
    assert error(on_data(T.eigenvalues)(x), expected) < 1e-14


@pytest.mark.parametrize("size", [1e-9, 1e9])
@pytest.mark.parametrize(("name", "degree"), [("logm", 0), ("sqrtm", 0.5)])
def test_slopes_do_not_depend_on_units(name, degree, size):
    function, twin = FUNCTIONS[name]
    _, gradient, hessian = slopes(on_data(function), size * tensors())
    _, first, second = slopes(twin, tensors())
    assert error(gradient * size ** (1 - degree), first) < 1e-10
    assert error(hessian * size ** (2 - degree), second) < 1e-6


def test_eigenvalue_that_lies_apart_has_torchs_two_slopes():
    x = tensors()
    x = x[torch.linalg.eigvalsh(full(x)).diff().amin(-1) > 1e-2]
    found = slopes(lambda x: on_data(T.eigenvalues)(x)[:, 2], x)
    expected = slopes(lambda x: torch.linalg.eigvalsh(full(x))[:, 2], x)
    assert max(map(error, found, expected)) < 1e-10


def test_exponential_of_any_r2_is_scipys_with_torchs_slopes():
    random = torch.randn(40, 3, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    # A spin, simple shear, which has too few axes, and repeated roots.
    x = torch.cat([random, 1e-9 * random, 10 * random, random - random.mT, random.triu(1)])
    x = torch.cat([x, full(tensors())]).flatten(1)

    def summed(function):
        return lambda x: (function(x.view(-1, 3, 3)) * random[0]).sum((1, 2))

    found = T.expm(T.R2(x.view(-1, 3, 3))).data
    assert error(found, torch.tensor(scipy.linalg.expm(x.view(-1, 3, 3).numpy()))) < 1e-11
    found = slopes(summed(lambda m: T.expm(T.R2(m)).data), x)
    expected = slopes(summed(torch.linalg.matrix_exp), x)
    assert max(map(error, found[1:], expected[1:])) < 1e-10


def test_zero_tensor_has_two_slopes():
    zero = torch.zeros(1, 6, dtype=torch.float64)
    function, twin = FUNCTIONS["expm"]
    assert max(map(error, slopes(on_data(function), zero), slopes(twin, zero))) < 1e-14
    assert not T.eigenvalues(T.SR2(zero)).data.any()
    assert not T.sqrtm(T.SR2(zero)).data.any()


def test_function_may_have_constants_by_point_and_by_site():
    A, n = T.SR2(tensors()[0]), T.Scalar([[1.0, 2, 3], [3, 2, 1]], sub_batch_ndim=1)
    powers = [[torch.linalg.matrix_power(full(A.data), int(k)) for k in row] for row in n.data]
    expected = mandel(torch.stack([torch.stack(row) for row in powers]))
    found = T.matrix_function(A, lambda x: x**n)
    assert found.sub_batch_ndim == 1
    torch.testing.assert_close(found.data, expected)
    total = T.principal_function(A, lambda a, b, c: a**n + b**n + c**n)
    torch.testing.assert_close(total.data, expected[..., :3].sum(-1))


@pytest.mark.parametrize("function", [T.logm, T.sqrtm])
def test_root_outside_the_domain_gives_no_number(function):
    assert function(T.SR2.fill(2.0, 1.0, -1e-6)).data.isnan().all()


def test_third_slope_is_nan_and_not_wrong():
    def along(t):
        return scalar(on_data(T.logm)(tensors()[0] + t))

    grad = torch.func.grad
    assert grad(grad(grad(along)))(torch.zeros((), dtype=torch.float64)).isnan()


def test_eigh_still_works_with_a_warning_that_names_the_others():
    class Largest(Leaf):
        """By LAPACK."""

        A = Input(T.SR2)
        y = Output(T.Scalar)

        def forward(self, A):
            return T.Scalar(torch.linalg.eigh(T.r2_from_sr2(A).data)[0][..., 2])

    with mock.patch.dict(REGISTRY):
        register(Largest)
        model = load("[Models]\n[law]\ntype = Largest\n[]\n[]").get_model("law")
    with pytest.warns(UserWarning, match=r"case\.i:2.*linalg\.eigh.*principal_function"):
        y = model(T.SR2.fill(1.0, math.pi, 2.0))
    assert y.data.item() == pytest.approx(math.pi)
