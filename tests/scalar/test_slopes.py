"""Differentiation of scalar programs, against torch and against itself."""

import itertools

import numpy as np
import pytest
import torch
from scalar.programs import assert_same, evaluate, random_points, random_program

from neml2aot.kernel.scalar.differentiate import pull_back, push_forward
from neml2aot.kernel.scalar.graph import ONE, ZERO, Graph
from neml2aot.kernel.scalar.opcodes import OPCODES

# Kinks, ties, the ends of domains, and some ordinary points.
POINTS = (-2.0, -1.0, -0.3, 0.0, 0.3, 0.5, 1.0, 2.0, 2.5)
NOT_IN_TORCH = ("select", "stop", "rounded", "sum_sites", "if_site", "sum_lanes", "entry")
NUMERIC = [op for op, row in OPCODES.items() if not row.is_mask and op not in NOT_IN_TORCH]


def both_ways(g, result, sources, cells):
    """The gradient by forward and by reverse differentiation."""
    forward = [push_forward(g, [result], {source: ONE})[0] for source in sources]
    reverse = pull_back(g, [(result, ONE)], set(sources))
    return evaluate(g, forward, cells), evaluate(g, [reverse[s] for s in sources], cells)


@pytest.mark.parametrize("op", NUMERIC)
def test_opcode_has_the_value_and_slopes_of_torch(op):
    count, g = OPCODES[op].arity, Graph()
    cells = np.array(list(itertools.product(POINTS, repeat=count))).T
    tensors = [torch.tensor(row, requires_grad=True) for row in cells]
    wanted = getattr(torch, op)(*tensors)
    loads = [g.load(i) for i in range(count)]
    result = g(op, *loads)
    np.testing.assert_allclose(evaluate(g, [result], cells)[0], wanted.detach(), rtol=1e-14)
    slopes = torch.stack(torch.autograd.grad(wanted.sum(), tensors)).numpy()
    defined = wanted.isfinite().numpy()
    for found in both_ways(g, result, loads, cells):
        np.testing.assert_allclose(found[:, defined], slopes[:, defined], rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize("exponent", [-2, -0.5, 0, 0.5, 1, 1.5, 2, 3])
def test_constant_power_has_the_slope_of_torch(exponent):
    g, x = Graph(), torch.tensor(POINTS, dtype=torch.float64, requires_grad=True)
    wanted = x**exponent
    (slopes,), defined = torch.autograd.grad(wanted.sum(), x), wanted.isfinite().numpy()
    for found in both_ways(g, g("pow", g.load(0), g.const(exponent)), [g.load(0)], [POINTS]):
        np.testing.assert_allclose(found[0, defined], slopes[defined], rtol=1e-13)


@pytest.mark.parametrize("seed", range(60))
def test_random_program_has_one_gradient(seed):
    (g, loads, results), cells = random_program(seed), random_points(seed)
    result = g.total(results)
    forward, reverse = both_ways(g, result, loads, cells)
    assert_same(reverse, forward)
    for i, shift in enumerate(1e-6 * np.eye(len(loads))[..., None]):
        above, below = (evaluate(g, [result], cells + side * shift)[0] for side in (1, -1))
        np.testing.assert_allclose(forward[i], (above - below) / 2e-6, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("seed", range(30))
def test_both_directions_honour_stops(seed):
    g, loads, results = random_program(seed, stops=True)
    assert_same(*both_ways(g, g.total(results), loads, random_points(seed)))


def test_branch_not_taken_may_hold_a_nan_that_does_not_vary():
    g = Graph()
    x, given = g.load(0), g.load(1)
    result = g("select", g("lt", ZERO, given), g("mul", x, g("log", given)), x)
    for found in both_ways(g, result, [x], [[3.0, 3.0], [-1.0, np.e]]):
        assert_same(found, [[1.0, 1.0]])


def test_infinite_cotangent_does_not_enter_a_branch_not_taken():
    g = Graph()
    x = g.load(0)
    root = g("sqrt", g("select", g("lt", ZERO, x), x, ZERO))
    assert_same(evaluate(g, [pull_back(g, [(root, ONE)], {x})[x]], [[-1.0, 4.0]]), [[0, 0.25]])


def test_negative_zero_does_not_change_the_zero_of_a_graph():
    g = Graph()
    g("neg", ZERO)
    assert g.constants[g("atan2", ZERO, g.const(-1))] == np.pi
