"""One kernel of many operations, against torch, at the values where they jump or lose digits."""

import itertools
import math
from unittest import mock

import pytest
import torch
from support import compiled

from neml2aot import Input, Leaf, Output, register
from neml2aot.export.tracing import trace
from neml2aot.kernel.scalar.graph import Graph, Unsupported
from neml2aot.kernel.scalar.jumps import before_jumps
from neml2aot.kernel.scalar.unroll import unroll
from neml2aot.schema import REGISTRY
from neml2aot.types import Scalar

# These must agree to the bit. Each has its own constants, so that none shares another's marks.
JUMPS = """
floor(a / 49); ceil(a / 98); floor(a / b); floor(a * 0.7 - 7); floor(a * 0.1 * 3)
floor(sqrt(a / 103)); floor(stack([a / 107, b / 107]).sum(0)); floor(a**-2); floor(10**b)
a / 161 >= 1; a / 187 - 1 < 0; abs(a / 196) == 1; sign(a / 197 - 1); (a / 206 - 1).bool()
a * 0.3 - b * 0.3 > 0.3; a * a - 0.010000000000000002 == 0; where(a / 214 < 1, a, b)
a // 0.1; a // b; a % b; fmod(a, b); div(a, b, rounding_mode='trunc')
floor(log2(a)); floor(log10(a)); ceil(a); sign(a); isnan(a); isinf(a); a != b; a <= b
a * ((a > 0) + (a > 1)); (a > 0) * (b > 0); maximum(a > 0, b > 0); (a > 0).long() + (b > 0)
stack([a > 0, b > 0]).cumsum(0)[1]; stack([a > 0, b > 0]).sum(0); ~(a > 0) | (b > 0)
logical_and(a, b); stack([a, b]).any(0); full_like(a > 0, 0.5) * a; (a > 0).clone().copy_(b)
clamp(a, b); clamp(a, None, b); clamp(a, -1, 2); clamp(a, 2, -1); maximum(a, b); minimum(a, b)
round(a); round(a / 98); round(a, decimals=1); round(a, decimals=-1); trunc(a); trunc(a / 237)
stack([a, b]).max(0)[0]; stack([a, b]).min(0)[1]; stack([a, b, -a]).sort(0)[0][1]
stack([a, b, a]).argsort(dim=0, descending=True, stable=True)[1]; stack([a, b]).argmax(0)
relu(a); F.hardtanh(a); F.leaky_relu(a); stack([a, b]).amax(0); abs(a)
"""
SMOOTH = """
sigmoid(a); F.silu(a); F.softplus(a); F.logsigmoid(a); F.elu(a); tanh(a); erf(a); exp(a); expm1(a)
log(a); log1p(a); log2(a); log10(a); sqrt(a); rsqrt(a); 1 / a; sin(a); cos(a); tan(a); asin(a)
acos(a); atan(a); sinh(a); cosh(a); atan2(a, b); a**b; 2**a; a**0; a**3; a**-3; a**0.5; a**2.2
hypot(1e200 * a, 1e200 * a); hypot(a, 1e-9 * a)
"""
EXACT, CLOSE = (text.strip().replace("\n", "; ").split("; ") for text in (JUMPS, SMOOTH))
EDGES = [0, 0.1, 0.5, 1, 2, 3, 8, 10, 30, 40, 49, 98, 103, 107, 161, 187, 196, 197, 206, 214]
EDGES += [700, 1000, 2**29, 1e15, 1e-20]
# The runtime takes only finite inputs, so these numbers stand for the others.
SPECIAL = {771: math.inf, 772: -math.inf, 773: math.nan}


def value(formula, a, b):
    for code, special in SPECIAL.items():
        a, b = (torch.where(x == code, special, x) for x in (a, b))
    result = eval(formula, vars(torch) | {"F": torch.nn.functional, "a": a, "b": b}).double()
    # A result that is not finite would fail its point.
    return result.nan_to_num(-123.456, 1.5e308, -1.5e308)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    class Operations(Leaf):
        """Every formula."""

        a = Input(Scalar)
        b = Input(Scalar)
        y = Output(Scalar, many=True)

        def forward(self, a, b):
            return [a.like(value(formula, a.data, b.data)) for formula in EXACT + CLOSE]

    folder = tmp_path_factory.mktemp("operations")
    names = {formula: f"y{i}" for i, formula in enumerate(EXACT + CLOSE)}
    block = f"[model]\ntype = Operations\ny = '{' '.join(names.values())}'\n[]"
    (folder / "model.i").write_text(f"[Models]\n{block}\n[]")
    with mock.patch.dict(REGISTRY):
        register(Operations)
        model = compiled(folder / "model.i", folder / "model")
    edges = [*EDGES, *(-x for x in EDGES[1:]), *SPECIAL]
    pairs = torch.tensor(list(itertools.product(edges, repeat=2)), dtype=torch.float64)
    tenths = torch.randint(-99, 99, (2000, 2), generator=torch.Generator().manual_seed(0))
    a, b = torch.cat([pairs, tenths.double() / 10]).T.contiguous()
    outputs = model.forward({"a": a, "b": b})
    return {formula: (outputs[name], value(formula, a, b)) for formula, name in names.items()}


@pytest.mark.parametrize("formula", EXACT)
def test_jump_is_where_torch_has_it(results, formula):
    # Above 2^53 a floor shows the last bit of a function, which no two libraries share.
    actual, expected = results[formula]
    tolerance = 1e-15 if "**" in formula else 0
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=0)


@pytest.mark.parametrize("formula", CLOSE)
def test_function_keeps_its_digits(results, formula):
    torch.testing.assert_close(*results[formula], rtol=1e-14, atol=1e-300)


@pytest.mark.parametrize(
    "formula",
    ["a.long()", "a.half()", "~(a > 0).long()", "a.sum(dtype=int64)", "zeros(2).long().copy_(a)"],
)
def test_cast_that_a_kernel_cannot_make_is_refused(formula):
    g = Graph()
    module = trace(lambda a: (value(formula, a, a),), torch.ones(2, dtype=torch.float64))
    with pytest.raises(Unsupported, match="kernels lack"):
        unroll(g, module, [torch.tensor([g.load(0), g.load(1)])])


def test_only_what_decides_a_jump_is_kept_as_written():
    def function(a, b):
        kinks = torch.where(a * b / 3 > 0, a / 5, 0) + (a / 7).clamp(0, 1)
        return kinks, (a * a).sum() > 2, a / b, (a[0] / 9).expand(())

    module = trace(function, *torch.ones(2, 4, dtype=torch.float64))
    assert [node.args[1] for node in before_jumps(module.graph)] == [9]
