"""Each rule, on XLA's CPU against torch in float64."""

import numpy as np
import pytest
import safetensors.torch
import torch
from neuron_support import assert_fit_for_neuron, needs_xla

from neml2aot.aoti.xla import XlaExecutor
from neml2aot.backends.neuron.functions import RULES
from neml2aot.backends.neuron.goldens import goldens
from neml2aot.backends.neuron.hlo import Builder
from neml2aot.backends.neuron.lower import MissingOperation, to_hlo
from neml2aot.export.tracing import record
from neml2aot.kernel.scalar.opcodes import OPCODES

F = torch.nn.functional
W = torch.linspace(-1, 2, 12, dtype=torch.float64).view(3, 4)
INDEX = torch.tensor([2, 0, 2, 1])


def traced(function, width):
    return record(lambda x: function(x).reshape(-1), torch.ones(width, dtype=torch.float64))


def on_xla(function, x):
    module = traced(function, x.shape[1])
    hlo = to_hlo(module, [x.shape[1]], len(x))
    assert_fit_for_neuron(hlo)
    expected = torch.stack([module(row) for row in x.double()])
    executor, actual = XlaExecutor(), np.empty(expected.shape, np.float32)
    executor.load(0, hlo)
    executor.run(0, [x.numpy()], actual)
    return torch.from_numpy(actual).double(), expected


def points(width, count=128):
    return 2 * torch.rand(count, width, generator=torch.Generator().manual_seed(width)) - 1


def joined(*functions):
    return lambda x: torch.cat([function(x).reshape(-1).double() for function in functions])


def test_every_scalar_opcode_has_a_rule():
    # These come from no elementwise operation.
    assert RULES.keys() == OPCODES.keys() - {"sum_sites", "if_site", "sum_lanes", "entry"}


@needs_xla
def test_functions_keep_their_relative_accuracy_near_zero():
    names = "expm1 log1p sin cos tan sinh cosh tanh asin acos atan erf exp sigmoid".split()  # noqa: SIM905
    x = points(1, 256) * torch.logspace(-12, 0, 256)[:, None]
    x[-128:] = torch.linspace(-0.99, 0.99, 128)[:, None]
    actual, expected = on_xla(joined(*(getattr(torch, name) for name in names)), x)
    torch.testing.assert_close(actual, expected, rtol=2e-6, atol=0)


CASES = {
    "tables": joined(
        lambda x: W.index_select(1, torch.searchsorted(W[0, 1:] + 0.6, x[:5].contiguous())),
        lambda x: x.view(3, 4).index_select(0, torch.searchsorted(W[1, :2], x[:2], right=True)),
    ),
    "far from zero": joined(
        *(lambda x, f=f: f(20 * x) for f in (torch.sin, torch.cos, torch.erf, torch.expm1)),
        lambda x: torch.sinh(20 * x),
        lambda x: torch.log1p(20 * x.abs()),
    ),
    "powers": joined(
        *(lambda x, n=n: x**n for n in (0, 1, 2, 7, -3)),
        *(lambda x, n=n: x.abs() ** n for n in (0.5, 2.5, 40)),
        lambda x: 3**x,
        lambda x: x.abs() ** W.flatten(),
    ),
    "masks": joined(
        lambda x: torch.where((x > 0) & ~(x > 0.5) | (W.flatten() < 0), x.sqrt().nan_to_num(), 2.0),
        lambda x: (x > 0).view(3, 4).any(1),
        lambda x: (x > -0.8).all(),
        lambda x: (x > 0).sum(),
        lambda x: torch.cat([x > 0, x < 0.3]) * x.repeat(2),
        lambda x: x.sign() * x.clamp(-0.2, 0.4) + F.gelu(x) + F.softplus(x),
    ),
    "moves": joined(
        lambda x: x.view(3, 4).T[1::2, -2:],
        lambda x: x.view(3, 4)[:, INDEX].flip(0),
        lambda x: x.view(3, 4).tril().roll(1, 1),
        lambda x: x.view(3, 4).diagonal(1),
        lambda x: F.pad(x, (1, 2), value=7),
        lambda x: torch.stack([x[:4], W[0], x[8:]], -1),
        lambda x: torch.select_scatter(W, x[:4], 0, 1),
        lambda x: torch.cat([x[:0], *x.split([5, 0, 7])[::-1]]),
        lambda x: x[3].expand(2, 2),
    ),
    "sums": joined(
        lambda x: x.view(3, 4).mean(0),
        lambda x: x.view(3, 4).prod(1),
        lambda x: x.view(2, 3, 2).amax((0, 2)) - x.min(),
        lambda x: x.view(3, 4).cumsum(1),
        lambda x: x[:3].index_add(0, INDEX, x[4:8]),
        lambda x: x[:3].index_put((INDEX,), x[4:8], accumulate=True),
    ),
    "products": joined(
        lambda x: W @ x.view(4, 3),
        lambda x: x.view(4, 3) @ W,
        lambda x: x.view(4, 3) @ x.view(3, 4),
        lambda x: x.view(2, 2, 3) @ x.view(2, 3, 2),
        lambda x: F.linear(x.view(3, 4), W, W[:, 0]),
        lambda x: torch.addmm(x[:3], W, W.T, beta=2, alpha=3),
        lambda x: torch.addmm(x[:3], 0 * W, x.view(4, 3)),
    ),
    "the input itself": lambda x: x,
    "a constant": lambda x: 0 * x + W.flatten(),
}


@needs_xla
@pytest.mark.parametrize("name", CASES)
def test_operations(name):
    torch.testing.assert_close(*on_xla(CASES[name], points(12)), rtol=1e-5, atol=5e-6)


@pytest.fixture
def narrow_hardware(monkeypatch):
    """Functions give NaN outside the ranges that AWS documents, zero aside."""
    emit, exponents = Builder.__call__, {"sqrt": (-116, 118), "log": (-64, 64), "divide": (-42, 42)}

    def narrow(b, opcode, *args, **fields):
        result = emit(b, opcode, *args, **fields)
        if opcode not in exponents:
            return result
        size, (low, high) = b("abs", args[-1]), exponents[opcode]
        below = b("and", b.compare("LT", 0.0, size), b.compare("LT", size, 2.0**low))
        return b("select", b("or", below, b.compare("LT", 2.0**high, size)), np.nan, result)

    monkeypatch.setattr(Builder, "__call__", narrow)


@needs_xla
def test_arguments_stay_in_the_ranges_of_the_hardware(narrow_hardware):
    x = 1.3 * 2.0 ** torch.arange(-126.0, 130).clamp(max=125)[:, None]
    quotients = [lambda x: 1 / x, lambda x: x.sqrt() / -x, lambda x: 0.75 * x / x, lambda x: x**-1]
    actual, expected = on_xla(joined(torch.sqrt, torch.log, *quotients), x.clamp(min=2e-38))
    torch.testing.assert_close(actual, expected, rtol=5e-7, atol=0)


@needs_xla
def test_a_guard_below_the_range_of_float32_stays_a_guard(narrow_hardware):
    actual, _ = on_xla(lambda x: x / x.abs().clamp(min=1e-300), torch.zeros(128, 1))
    assert not actual.any()


@needs_xla
def test_each_point_pivots_in_its_own_way_and_a_singular_one_stays_alone():
    generator = torch.Generator().manual_seed(0)
    rows = torch.eye(5) + 0.1 * points(50).view(128, 2, 5, 5).triu()
    rows = torch.stack([a[:, torch.randperm(5, generator=generator)] for a in rows])
    units = 10 ** (8 * points(10).view(128, 2, 5, 1))
    system = units * torch.cat([rows, points(20).view(128, 2, 5, 2)], -1)
    system[7, 0, :, 2] = 0

    def solve(x):
        return torch.linalg.solve_ex(x.view(2, 5, 7)[..., :5], x.view(2, 5, 7)[..., 5:]).result

    actual, expected = on_xla(solve, system.flatten(1))
    assert not actual[7, :10].isfinite().all()
    actual[7, :10] = expected[7, :10] = 0
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-6)


def test_the_solve_grows_by_columns_and_constants_are_folded():
    def count(function, width):
        return assert_fit_for_neuron(to_hlo(traced(function, width), [width], 128))

    def solve(n):
        return count(lambda x: torch.linalg.solve_ex(x.view(n, n), x[:n]).result, n * n)

    assert solve(40) < 60 * 40
    assert count(lambda x: x * torch.linalg.inv(W @ W.T + torch.eye(3)).sum().exp(), 3) == 4


@pytest.mark.parametrize(
    "function", [torch.lgamma, lambda x: x.sort().values, lambda x: x + torch.rand_like(x)]
)
def test_what_has_no_rule_is_refused(function):
    with pytest.raises(MissingOperation):
        to_hlo(traced(function, 3), [3], 128)


def test_goldens_leave_out_points_that_float32_cannot_do():
    found = safetensors.torch.load(goldens(traced(lambda x: x.log() + x.exp(), 2), [2]))
    x = found["input"].double()
    assert len(x) == 16 and 0 < x.min() < x.max() < 89
    torch.testing.assert_close(found["output"], x.log() + x.exp(), rtol=1e-14, atol=0)
