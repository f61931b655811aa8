"""A user's law is compiled rightly or refused, and eagerly it has the right slope or none."""

import math
import random
from unittest import mock

import numpy as np
import pytest
import torch
from support import compiled

import neml2aot
from neml2aot import Input, InputError, Leaf, Option, Output, Parameter, register
from neml2aot.export import faithful
from neml2aot.export.shapes import stand_in
from neml2aot.schema import REGISTRY
from neml2aot.types import Scalar, straight_through


def function(value, slope):
    class Custom(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: ctx.save_for_backward(x) or value(x))
        backward = staticmethod(lambda ctx, g: g * slope(*ctx.saved_tensors))

    return lambda law, x: Custom.apply(x)


def by_autograd(prepare, create_graph=True):
    def cube(law, x):
        with torch.enable_grad():
            x = prepare(x).requires_grad_()
            return torch.autograd.grad((x**4 / 4).sum(), x, create_graph=create_graph)[0]

    return cube


def by_backward(law, x):
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        (x**4 / 4).sum().backward()
    return x.grad


def hooked(law, x):
    y = x**3
    if y.requires_grad:
        y.register_hook(lambda g: g.clamp(-0.1, 0.1))
    return y


def peak(law, x):
    law.peak = torch.maximum(getattr(law, "peak", x), x).detach()
    return law.peak + 0 * x


def counted(law, x):
    law.calls = getattr(law, "calls", 0) + 1
    return x * law.calls


def kept_for_a_look(law, x):
    law.table = law.table.to(x)
    law.last = x**3 * torch.broadcast_tensors(law.table[1], x)[0]
    return law.last


# Each is x^3 in value.
LOSE_THE_SLOPE = {
    "numpy": (lambda law, x: torch.as_tensor(x.detach().numpy() ** 3), "out of torch"),
    "array": (lambda law, x: torch.tensor(np.asarray(x.detach()) ** 3), "out of torch"),
    "math": (lambda law, x: x * math.pow(x.detach(), 2), "out of torch"),
    "item": (lambda law, x: x * (x * x).item(), "out of torch"),
    "tolist": (lambda law, x: x * x[None].tolist()[0] ** 2, "out of torch"),
    "list": (lambda law, x: x * torch.tensor([x.detach()] * 2, dtype=x.dtype).prod(), "stack"),
    "detached": (by_autograd(torch.detach), "torch.func.grad"),
    "no_graph": (by_autograd(torch.clone, create_graph=False), "create_graph"),
    "backward": (by_backward, "backward"),
}
REFUSED = LOSE_THE_SLOPE | {
    "branch": (lambda law, x: x**3 if x > -1e20 else x, "where"),
    "mask": (lambda law, x: x[None][x[None] > 0].sum(), "size depends"),
    "index": (lambda law, x: law.table[(x > 1).long()] * x, "Python number"),
    "filled": (lambda law, x: torch.full_like(x, x.detach()), "plain numbers"),
    "peak": (peak, "name~1"),
    "first": (lambda law, x: x - vars(law).setdefault("first", x), "name~1"),
    "first_number": (lambda law, x: x - (law.k or vars(law).update(k=float(x)) or 0), "of torch"),
    "in_place": (lambda law, x: law.table.add_(x.detach()).sum(), "name~1"),
    "counter": (counted, "each time"),
    "noise": (lambda law, x: x + 1e-14 * torch.rand_like(x), "random"),
    "dice": (lambda law, x: x * random.random(), "random"),
    "text": (lambda law, x: x * len(repr(x.detach())), "its trace lacks"),
    "through": (function(torch.floor, torch.ones_like), "straight_through"),
    "clipped": (function(torch.square, lambda x: (2 * x).clamp(max=1e4)), "other slopes"),
    "hook": (hooked, "hook"),
}
CUBES = {
    "func": lambda law, x: torch.func.grad(lambda e: (e**4 / 4).sum())(x),
    "attached": by_autograd(torch.clone),
    "own_backward": function(lambda x: x**3, lambda x: 3 * x**2),
    "constants": lambda law, x: x**3 * law.table.numpy()[1] * float(law.parameter("p").data),
    "kept": kept_for_a_look,
}
SOUND = CUBES | {
    "domain": lambda law, x: (x - 5).log() * (40 - x).sqrt(),
    "raises": lambda law, x: torch.linalg.cholesky(x.reshape(1, 1)).sum(),
    "huge": lambda law, x: 1e250 * (x * 1e9).exp(),
    "tiny": lambda law, x: 1e-200 * (-x).exp(),
    "held": lambda law, x: x * x.detach(),
    "clamp": lambda law, x: straight_through(Scalar(x), Scalar(x.clamp(0, 1))).data,
    "single": lambda law, x: law.network(x[None].float())[0].double(),
}


class Tried(Leaf):
    """One of the functions above."""

    x = Input(Scalar)
    y = Output(Scalar, default="{block}")
    p = Parameter(Scalar, default=1.0)
    how = Option(str)

    def setup(self):
        self.table, self.k, nn = torch.arange(3.0, dtype=torch.float64), None, torch.nn
        if self.how == "single":
            layers = nn.Linear(1, 8), nn.LayerNorm(8), nn.GELU(), nn.Softmax(-1), nn.Linear(8, 1)
            self.network = nn.Sequential(*layers)

    def forward(self, x, p):
        return x.like((SOUND.get(self.how) or REFUSED[self.how][0])(self, x.data))


@pytest.fixture
def write(tmp_path):
    def write(*hows, top="type = ComposedModel\nmodels = '{}'"):
        blocks = "".join(f"[{how}]\ntype = Tried\nhow = {how}\n[]\n" for how in hows)
        text = f"[Models]\n{blocks}[model]\n{top.format(' '.join(hows))}\n[]\n[]"
        (tmp_path / "model.i").write_text(text)
        return tmp_path / "model.i"

    with mock.patch.dict(REGISTRY):
        register(Tried)
        yield write


def two(**options):
    return torch.tensor(2.0, dtype=torch.float64, **options)


@pytest.mark.parametrize("how", REFUSED)
def test_law_that_a_trace_would_change_is_refused(how, write, tmp_path):
    where = rf"model.i:2.*\[Models/{how}\].*cannot be compiled.*{REFUSED[how][1]}"
    with pytest.raises(InputError, match=where):
        compiled(write(how), tmp_path / "model")


def test_law_within_another_model_is_named(write, tmp_path):
    top = "type = Normality\nmodel = {0}\nfunction = {0}\nfrom = x\nto = slope"
    with pytest.raises(InputError, match=r"\[Models/hook\].*other slopes"):
        compiled(write("hook", top=top), tmp_path / "model")


@pytest.mark.parametrize("how", SOUND)
def test_sound_law_passes(how, write):
    law = neml2aot.load_model(write(how), how).requires_grad_(False)
    with mock.patch.object(faithful, "_differ", wraps=faithful._differ) as differ:
        faithful.check_laws(law, {"x": stand_in(Scalar, ())})
    assert sum(bool(call.args[0] and call.args[1]) for call in differ.call_args_list) >= 8


def test_unusual_laws_compile_rightly(write, tmp_path):
    model = compiled(write(*CUBES), tmp_path / "model", derivatives=[":"])
    values, slopes = model.jacobian({"x": two()})
    assert {how: (values[how], slopes[how]["x"]) for how in CUBES} == dict.fromkeys(CUBES, (8, 12))


def test_built_in_laws_are_not_checked(write):
    path = write(top="type = ScalarVariableRate\nvariable = x")
    with mock.patch.object(faithful, "_check") as check:
        faithful.check_laws(neml2aot.load_model(path, "model"), {})
    assert not check.called


@pytest.mark.parametrize("how", LOSE_THE_SLOPE)
def test_eager_has_the_value_and_refuses_a_lost_slope(how, write):
    law, x = neml2aot.load_model(write(how), how), two(requires_grad=True)
    y = law(x).data
    assert y == 8
    with pytest.raises(InputError, match=f"has no slope.*{LOSE_THE_SLOPE[how][1]}"):
        y.backward()
    for derivative in (lambda: law.jacobian({"x": 2.0}), lambda: law.jvp({"x": 2.0}, {"x": 1.0})):
        with pytest.raises(InputError, match=rf"\[Models/{how}\]"):
            derivative()


@pytest.mark.parametrize("how", ["branch", *CUBES])
def test_eager_keeps_a_slope_that_is_right(how, write):
    law = neml2aot.load_model(write(how), how).requires_grad_(False)
    for x in (two(requires_grad=True), two(requires_grad=True)):
        assert torch.autograd.grad(law(x).data, x) == (12,)


def test_compile_in_process_leaves_such_a_law_eager(write):
    model = neml2aot.compile(neml2aot.load_model(write("numpy"), "model"))
    with pytest.warns(UserWarning, match="stays eager.*out of torch"):
        assert model(two())[0].data == 8
