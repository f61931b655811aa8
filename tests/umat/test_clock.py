"""The times that a UMAT's model sees, late in an analysis."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from support import HIT
from torch.fx.experimental.proxy_tensor import make_fx
from umat_host import Umat

from neml2aot.hosts.clock import reads_clock
from neml2aot.program import Forward, Piece, PointGraph, Port, Program

SHEAR, G, ETA = [0, 0, 0, 0.01, 0, 0], 1000, 1e-2


@pytest.mark.parametrize(
    ("law", "reads"),
    [
        (lambda t, old, x: x / (t - old), False),
        (lambda t, old, x: ((1 - x) * old + x * t - old).exp(), False),
        (lambda t, old, x: torch.where(t > old, x, 0.0), False),
        (lambda t, old, x: t, True),
        (lambda t, old, x: t - 2 * old, True),
        (lambda t, old, x: t * t - old * old, True),
        (lambda t, old, x: (t - old) * t, True),
        (lambda t, old, x: x.clamp(max=-1e30) * t + t - old, True),
        # These have no slope by the time.
        (lambda t, old, x: torch.where(t > 5, x, 0.0), True),
        (lambda t, old, x: t.floor() - old.floor(), True),
        (lambda t, old, x: t.detach() * x, True),
    ],
)
def test_only_differences_do_not_read_the_clock(law, reads):
    slots = ("t", "t~1", "x")
    module = make_fx(lambda *args: [law(*args)])(*torch.ones(3, dtype=torch.float64))
    segment = Forward("law", (Piece(PointGraph(module, slots, ("y",))),))
    inputs = tuple(Port(slot, slot, "Scalar", (), ()) for slot in slots)
    program = Program("law", inputs, (), (), (segment,), dict.fromkeys(slots, ()))
    assert reads_clock(program, "t") is reads


def maxwell(folder, *changes):
    changes = [f"Models/dashpot/viscosity:={ETA}", *changes]
    return Umat(HIT / "maxwell.i", folder / "model", additional_args=changes)


def relaxed(step):
    return G * SHEAR[3] / (1 + 2 * G * step / ETA)


def test_the_step_is_dtime_at_any_time(tmp_path):
    umat = maxwell(
        tmp_path,
        "Models/update/max_substepping_level=2",
        "Models/predictor/type:=LinearExtrapolationPredictor",
    )
    for time in (0, 0.1, 1e9, 1e18):
        for dtime in (1e-9, 1e-5, 0.3):
            found = umat.call(SHEAR, time=[0, time], dtime=dtime)
            assert_allclose(found["stress"][3], relaxed(dtime), rtol=1e-10)
            assert_allclose(found["ddsdde"][3, 3], relaxed(dtime) / SHEAR[3], rtol=1e-10)
            assert found["statev"][-1] == time, "STATEV keeps t~2 on the host's clock"


def test_a_model_that_reads_the_clock_gets_the_nearest_doubles(tmp_path):
    umat = maxwell(
        tmp_path,
        "[Models/clock] type = CopyScalar from = t to = age []",
        "Models/model/models:='update elastic_strain elasticity clock'",
    )
    for dtime, end in ((1e-5, 1e9 + 1e-5), (1e-9, np.nextafter(1e9, np.inf))):
        found = umat.call(SHEAR, time=[0, 1e9], dtime=dtime)
        assert found["statev"][umat.span("age")] == end
        assert_allclose(found["stress"][3], relaxed(end - 1e9), rtol=1e-10)
