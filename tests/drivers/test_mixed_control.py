"""Uniaxial stress against closed forms, in any unit, and loads that no strain can carry."""

import pytest
import torch
from support import HIT, assert_matches

import neml2aot
from neml2aot import ConvergenceError
from neml2aot.drivers.mixed_control import balanced_strain

# hit/j2_plasticity.i, in MPa.
E, NU, YIELD, H = 210e3, 0.3, 355, 1500
AXIAL, FLOW = torch.tensor([[1, -NU, -NU, 0, 0, 0], [1, -0.5, -0.5, 0, 0, 0]], dtype=torch.float64)
PULL = torch.eye(6, dtype=torch.float64)[0]
UNITS = pytest.mark.parametrize("unit", [1e-3, 1e6], ids=["GPa", "Pa"])


@pytest.fixture(scope="module")
def j2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("j2")
    promoted = ["elasticity.E", "hardening.K", "yield_function.sy"]
    options = {"emit": "kernel", "derivatives": ["stress:strain"], "promoted": promoted}
    neml2aot.export_model_for_aoti(HIT / "j2_plasticity.i", "model", folder, **options)
    model = neml2aot.aoti.Module(folder).requires_grad_(False)

    def strains(loads, unit, hardening=H, plastic=0.0):
        for parameter, value in zip(promoted, (E, hardening, YIELD), strict=True):
            model.get_parameter(parameter).fill_(value * unit)
        loads = torch.tensor(loads, dtype=torch.float64)[..., None]
        initial = {
            "strain": loads[0] / E * AXIAL + plastic * FLOW,
            "plastic_strain": plastic * FLOW,
        }
        prescribed = {"stress": unit * loads * PULL, "t": torch.arange(len(loads)).double()}
        with torch.no_grad():
            return model.history(prescribed, initial, free=range(6))["strain"]

    return strains


@UNITS
def test_loading_and_unloading_to_zero(j2, unit):
    loads = torch.tensor([0, 0, 1e-9, 100, 0, 0, 400, 400, 0, 0, -400, 0], dtype=torch.float64)
    plastic = (loads.cummax(0).values - YIELD).clamp(min=0) / H
    strains = j2(loads.tolist(), unit)
    assert_matches(strains, (loads / E).outer(AXIAL) + plastic.outer(FLOW), 1e-12)
    assert_matches(1e14 * strains[2], 1e5 / E * AXIAL, 1e-12)


@UNITS
def test_a_small_rise_of_load_after_much_flow_is_followed(j2, unit):
    strains = j2([YIELD, YIELD + 0.01], unit, hardening=1, plastic=0.5)
    assert_matches(strains[1], (YIELD + 0.01) / E * AXIAL + 0.51 * FLOW, 1e-8)


@UNITS
@pytest.mark.parametrize("excess", [1e-4, 0.1, 10])
@pytest.mark.parametrize(("start", "plastic"), [(0, 0), (YIELD, 0.5)])
def test_a_load_above_the_limit_is_refused(j2, unit, excess, start, plastic):
    with pytest.raises(ConvergenceError, match="no strain gives"):
        j2([start, YIELD * (1 + excess)], unit, hardening=0, plastic=plastic)


@UNITS
def test_the_limit_load_itself_can_be_held_and_taken_off(j2, unit):
    strains = j2([YIELD, YIELD, 0], unit, hardening=0, plastic=0.5)
    assert_matches(strains[1:], torch.stack([YIELD / E * AXIAL, 0 * AXIAL]) + 0.5 * FLOW)


def solve(law, load):
    def linearise(x):
        return law(x), torch.func.jacrev(law)(x)

    zero = torch.zeros_like(load)
    return balanced_strain(law, linearise, zero, zero, load, range(6))


@UNITS
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_a_law_that_saturates(unit, dtype):
    def law(x):
        return unit * YIELD * x / (x.abs() + 0.002)

    limit = (unit * YIELD * PULL).to(dtype)
    assert_matches(solve(law, 0.9 * limit), 0.018 * PULL, 100 * torch.finfo(dtype).eps)
    for share in (1 + 1e-6, 1.01, 2):
        with pytest.raises(ConvergenceError):
            solve(law, share * limit)


def test_the_slope_is_right_and_a_second_one_raises():
    load = (2 * PULL).requires_grad_()
    (slope,) = torch.autograd.grad(solve(lambda x: x + x**3, load)[0], load, create_graph=True)
    assert_matches(slope, PULL / 4)
    with pytest.raises(RuntimeError, match="second derivative"):
        torch.autograd.grad(slope[0], load)
