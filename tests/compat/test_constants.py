"""A kernel that nobody asked for follows a law's constants, wherever Python keeps them."""

import types

import numpy as np
import pytest
import torch

from neml2aot import Input, Leaf, Output, Parameter
from neml2aot.compat import kernels
from neml2aot.loading import load_string
from neml2aot.schema import REGISTRY
from neml2aot.types import Scalar, where

FACTOR, SETTINGS = 1.0, types.SimpleNamespace(limit=5.0)


class Scaled(Leaf):
    x = Input(Scalar)
    gain = Parameter(Scalar, default=1)
    y = Output(Scalar)
    array = np.ones(1)

    def forward(self, x, gain):
        factor = gain * FACTOR * Scalar(torch.from_numpy(self.array)[0])
        return where(x > SETTINGS.limit, 2 * x, x) * factor


def test_a_changed_constant_is_never_stale(monkeypatch):
    monkeypatch.setitem(REGISTRY, "Scaled", Scaled)
    model = load_string("[Models/law] type = Scaled []").get_model("law")
    compiled = kernels.accelerate(model)

    def value():
        compiled.patience = 0.0
        return model.evaluate({"x": Scalar(torch.tensor(3.0).double())})["y"].data.item()

    assert value() == 3
    (kernel,) = compiled.kernels.values()
    model.gain.data.fill_(2)
    assert value() == 6 and [*compiled.kernels.values()] == [kernel]
    # The stand-in point, x = 1, is on the same side of both limits.
    monkeypatch.setattr(SETTINGS, "limit", 2.0)
    assert value() == value() == 12 and compiled.kernels
    for change in (
        lambda patch: patch.setitem(globals(), "FACTOR", 3.0),
        lambda patch: patch.setattr(Scaled, "array", np.full(1, 3.0)),
    ):
        with pytest.MonkeyPatch.context() as patch:
            change(patch)
            assert value() == 36
        assert value() == value() == 12
