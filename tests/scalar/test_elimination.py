"""Symbolic elimination solves as LAPACK does, or says that it is in doubt."""

import random

import numpy as np
import pytest
from scalar.programs import evaluate, random_points, random_program

from neml2aot.kernel.scalar.differentiate import push_forward
from neml2aot.kernel.scalar.eliminate import ORDERS, factorisations
from neml2aot.kernel.scalar.graph import ONE, ZERO, Graph


def sparse_system(seed, n=9):
    """Rows like backward Euler's, and some with nothing on the diagonal."""
    g, draw = Graph(), random.Random(seed)
    u, entries = [g.load(i) for i in range(n)], map(g.load, range(n, 8 * n))
    shared = g.dot([next(entries) for _ in range(3)], draw.sample(u, 3))
    rows = [
        g.dot([next(entries) for _ in range(3)], [*draw.sample(u, 2), draw.choice([shared, ZERO])])
        for _ in u
    ]
    moved = draw.sample(range(n), draw.choice([0, 2, 3]))
    owner = dict(zip(moved, moved[1:] + moved[:1], strict=True))
    rows = [g("sub", u[owner.get(i, i)], row) for i, row in enumerate(rows)]
    return g, u, rows, random_points(seed, 8 * n)


def nonlinear_system(seed):
    g, u, results = random_program(seed, inputs=6, length=50)
    rows = [g("sub", x, g("mul", g.const(0.3), y)) for x, y in zip(u, results, strict=True)]
    return g, u, rows, random_points(seed, 6)


def check(g, u, rows, cells):
    """The share of the solves that were not in doubt."""
    columns = [evaluate(g, push_forward(g, rows, {x: ONE}), cells) for x in u]
    matrix = np.stack(columns, -1).swapaxes(0, 1)
    b = np.random.default_rng(0).normal(size=(len(u), cells.shape[1]))
    rhs, cells = [g.load(len(cells) + i) for i in range(len(u))], np.concatenate([cells, b])
    *candidates, dense = factorisations(g, rows, u, list(ORDERS))
    assert dense.doubt == ONE
    assert [factors.order for factors in candidates] == list(ORDERS)
    shares = []
    for factors in candidates:
        trusted = evaluate(g, [factors.doubt], cells)[0] == 0
        shares.append(trusted.mean())
        for a, transposed in ((matrix, False), (matrix.mT, True)):
            x = evaluate(g, factors.solve(rhs, transposed), cells).T[trusted]
            wanted = np.linalg.solve(a[trusted], -b.T[trusted, :, None])[..., 0]
            bound = 1e-11 * np.linalg.cond(a[trusted]) * abs(wanted).max(-1)
            assert (abs(x - wanted).max(-1) <= bound).all(), (factors.order, transposed)
    return np.mean(shares)


@pytest.mark.parametrize("seed", range(40))
def test_sparse_system(seed):
    assert check(*sparse_system(seed)) > 0.9


def test_nonlinear_systems_with_nan_in_idle_branches():
    assert np.mean([check(*nonlinear_system(seed)) for seed in range(40)]) > 0.3


@pytest.mark.parametrize("left", [0.0, 1e-15, 1e-9, 1e-5])
def test_pivot_that_cancels_is_in_doubt(left):
    """The matrix is [[1 - a, 1], [1, 1 - a]], which is well conditioned at a = 1."""
    g = Graph()
    x, y, a = map(g.load, range(3))
    diagonal = [g("sub", z, g("mul", a, z)) for z in (x, y)]
    rows = [g("add", diagonal[0], y), g("add", diagonal[1], x)]
    check(g, [x, y], rows, np.array([[0.0, 0.0], [0.0, 0.0], [1 - left, 0.5]]))


def test_idle_branch_with_a_nan_given_is_in_doubt():
    g = Graph()
    x, given = g.load(0), g.load(1)
    row = g("add", x, g("select", g("lt", ZERO, given), g("mul", x, g("log", given)), x))
    assert check(g, [x], [row], np.array([[1.0, 1.0], [-1.0, 2.0]])) >= 0.5
