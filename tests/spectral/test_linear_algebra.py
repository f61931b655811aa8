"""Solves, norms and sorts in a kernel, against torch: values, slopes, and those of a Normality."""

from unittest import mock

import pytest
import torch
from support import compiled

import neml2aot
from neml2aot import Input, Leaf, Output, register
from neml2aot.schema import REGISTRY
from neml2aot.types import R2, Scalar

FORMULAS = """
linalg.solve(A, A[..., 0] ** 2); linalg.solve(A, A.mT, left=False); linalg.inv(A)
linalg.solve(tensor([[0, 2.0], [1, 1]], dtype=A.dtype), A[..., :2, :])
linalg.norm(A, dim=(-2, -1)); linalg.norm(A, 1, dim=-1); linalg.norm(A, 3, dim=-2)
linalg.norm(A, inf, dim=-1); A.sort(-1)[0]
A.flatten(-2)[..., :4].sort(descending=True, stable=True)[0]
A.max(-1)[0]; A.min(-2, keepdim=True)[0]; A.gather(-1, A.mT.argmax(-1, keepdim=True))
hypot(A, A.mT + 3); A * round(3 * A); A % 0.3
"""
FORMULAS = FORMULAS.strip().replace("\n", "; ").split("; ")


def value(formula, A):
    y = eval(formula, vars(torch) | {"A": A}).reshape(*A.shape[:-2], -1)
    return (y * y * torch.arange(1, y.shape[-1] + 1)).sum(-1)


class Formulas(Leaf):
    """Every formula, and their sum."""

    A = Input(R2)
    y = Output(Scalar, many=True)
    total = Output(Scalar)

    def forward(self, A):
        each = [Scalar.wrap(value(x, A.data), A.sub_batch_ndim) for x in FORMULAS]
        return [*each, sum(each[1:], each[0])]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("linalg"), [f"y{i}" for i in range(len(FORMULAS))]
    (folder / "model.i").write_text(
        f"[Models]\n[law]\ntype = Formulas\ny = '{' '.join(names)}'\n[]\n"
        "[normal]\ntype = Normality\nmodel = law\nfunction = total\nfrom = A\nto = gradient\n[]\n"
        "[model]\ntype = ComposedModel\nmodels = 'law normal'\n[]\n[]"
    )
    pairs = [f"{name}:A" for name in (*names, "gradient")]
    with mock.patch.dict(REGISTRY):
        register(Formulas)
        return compiled(folder / "model.i", folder / "model", derivatives=pairs)


@pytest.fixture(scope="module")
def A():
    random = torch.randn(30, 3, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    # Zero pivots, ties, and rows in other units.
    hard = [[[0, 1, 0], [0, 0, 2], [4, 0, 0]], [[1, 1, 2], [1, 1, 1], [2, 1, 1]]]
    hard += [[[1e-7, 2e3, 1e3], [1e-3, 2e-3, 4e-3], [1, 0, 5]]]
    return torch.cat([random, torch.tensor(hard, dtype=torch.float64)])


def assert_near(actual, expected):
    size = expected.abs().reshape(len(expected), -1).amax(1).view(-1, *[1] * (expected.ndim - 1))
    torch.testing.assert_close(actual / (size + 1e-9), expected / (size + 1e-9), rtol=0, atol=1e-9)


@pytest.mark.parametrize("i", range(len(FORMULAS)), ids=FORMULAS)
def test_value_and_slope_are_torchs(model, A, i):
    values, blocks = model.jacobian({"A": A})
    expected = value(FORMULAS[i], free := A.clone().requires_grad_())
    assert_near(values[f"y{i}"], expected.detach())
    assert_near(blocks[f"y{i}"]["A"], torch.autograd.grad(expected.sum(), free)[0])


def test_normality_of_them_has_a_tangent(model, A):
    A = A[:30]
    values, blocks = model.jacobian({"A": A})
    free = A.clone().requires_grad_()
    total = sum(value(formula, free).sum() for formula in FORMULAS)
    (gradient,) = torch.autograd.grad(total, free, create_graph=True)
    rows = [torch.autograd.grad(x.sum(), free, retain_graph=True)[0] for x in gradient.flatten(1).T]
    assert_near(values["gradient"], gradient.detach())
    assert_near(blocks["gradient"]["A"], torch.stack(rows, 1).view(-1, 3, 3, 3, 3))


def test_singular_matrix_fails_its_point(model, A):
    with pytest.raises(neml2aot.ConvergenceError) as failure:
        model.forward({"A": torch.stack([A[0], torch.ones_like(A[0])])})
    assert failure.value.converged_mask.tolist() == [True, False]
