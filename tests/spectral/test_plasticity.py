"""Each criterion in a compiled material: as a laboratory loads it, and beside MFront's brick."""

import functools
import math
import os
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from laws.cases_spectral import AA2090, barlat, hill
from spectral.principal import error, full
from support import ROOT, compiled

import neml2aot
from neml2aot.cli.compile import main as compile_main

brick = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks" / "brick.py")))

E, NU, YIELD, H = 70e9, 0.3, 280e6, 1.5e9
AXES = torch.eye(6, dtype=torch.float64)
TAN = math.tan(math.radians(20))


def rounded_corner(sign, degrees):
    """Mohr-Coulomb's measure of a unit stress of this sign along x, which lies on a corner. From a
    Lode angle of 29 degrees, a quadratic in sin(3 angle) joins on with the same two slopes."""
    phi, t = math.radians(degrees), -sign * math.radians(29)
    friction = math.sin(phi) / math.sqrt(3)
    value, slope = math.cos(t) - friction * math.sin(t), -math.sin(t) - friction * math.cos(t)
    terms = [
        [1, math.sin(3 * t), math.sin(3 * t) ** 2],
        [0, 3 * math.cos(3 * t), 3 * math.sin(6 * t)],
        [0, -9 * math.sin(3 * t), 18 * math.cos(6 * t)],
    ]
    a, b, c = np.linalg.solve(terms, [value, slope, -value])
    return (a - sign * b + c + sign * friction) / (math.sqrt(3) * math.cos(phi))


# Each one's options, and its measure of a unit tension and a unit compression along x.
CRITERIA = {
    "Hill": ("F = 0.4  G = 0.6  H = 0.5  L = 1.4  M = 1.5  N = 1.7", *[hill(AXES)[0]] * 2),
    "Hosford": ("exponent = 8", 1, 1),
    "Barlat": (AA2090, *[barlat(AXES)[0]] * 2),
    "DruckerPrager": ("friction_angle = 20", 1 + TAN / 3, 1 - TAN / 3),
    "MohrCoulomb": ("friction_angle = 20", rounded_corner(1, 20), rounded_corner(-1, 20)),
    "Tresca": ("", *[2 * rounded_corner(1, 0)] * 2),
}
each_criterion = pytest.mark.parametrize(
    "name", [x if x == "Hosford" else pytest.param(x, marks=pytest.mark.slow) for x in CRITERIA]
)


def material(name):
    return (
        f"[Models]\n[model]\ntype = InelasticMaterial\nE = {E}\nnu = {NU}\nyield_stress = {YIELD}\n"
        f"[{name}]\n{CRITERIA[name][0]}\n[]\n[linear]\nH = {H}\n[]\n[]\n[]\n"
        "[Drivers]\n[driver]\ntype = CyclicTest\nmodel = model\n"
        "amplitude = 0.02\ncycles = 1\nsteps = 8\n[]\n[]"
    )


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    @functools.cache
    def of(name):
        folder = tmp_path_factory.mktemp(name)
        (folder / "model.i").write_text(material(name))
        flags = ["--driver", "driver", "--emit", "kernel", "-d", "stress:strain", "-q"]
        assert not compile_main([str(folder / "model.i"), *flags, "--output-dir", str(folder)])
        return neml2aot.aoti.Model(folder / "model"), folder

    return of


def from_rest(model, strain):
    batch = strain.shape[:-1]
    zeros = {
        x["name"]: strain.new_zeros(*batch, *x["base_shape"]) for x in model.metadata["inputs"]
    }
    return zeros | {"strain": strain}


@each_criterion
@pytest.mark.parametrize("source", ["model_aoti.i", "model.i"])
def test_uniaxial_cycle_has_the_closed_form(kernel, name, source):
    driver = neml2aot.load_input(kernel(name)[1] / source).get_driver("driver")
    with torch.no_grad():
        driver.run()
    plastic, p = 0.0, 0.0
    for given, found in zip(driver.result_in[1:], driver.result_out[1:], strict=True):
        trial = E * (float(given["strain"].data[0]) - plastic)
        k, sign = float(CRITERIA[name][1 if trial > 0 else 2]), math.copysign(1, trial)
        step = max(k * abs(trial) - YIELD - H * p, 0) / (E * k * k + H)
        plastic, p = plastic + sign * k * step, p + step
        expected = trial - E * sign * k * step
        assert found["stress"].data[0] == pytest.approx(expected, rel=1e-8)
    assert p > 0.02


@each_criterion
def test_tangent_at_repeated_roots_matches_differences(kernel, name):
    model, h = kernel(name)[0], 1e-7
    rows = [[2, -1, -1, 0, 0, 0], [-1, -1, 2, 0, 0, 0], [1, -2, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]]
    strain = 0.01 * torch.tensor(rows, dtype=torch.float64)
    outputs, blocks = model.jacobian(from_rest(model, strain))
    assert (outputs["equivalent_plastic_strain"] > 1e-3).all()
    steps = h * AXES[:, None]
    above, below = (model.forward(from_rest(model, strain + x))["stress"] for x in (steps, -steps))
    assert error(blocks["stress"]["strain"], ((above - below) / (2 * h)).movedim(0, -1)) < 1e-6


@each_criterion
def test_no_strain_and_a_pressure_are_elastic(kernel, name):
    model = kernel(name)[0]
    strain = torch.tensor([[0.0], [-0.1]], dtype=torch.float64) * AXES[:3].sum(0)
    outputs, blocks = model.jacobian(from_rest(model, strain))
    assert not outputs["equivalent_plastic_strain"].any()
    torch.testing.assert_close(outputs["stress"], E / (1 - 2 * NU) * strain)
    assert blocks["stress"]["strain"][:, 5, 5].tolist() == pytest.approx([E / (1 + NU)] * 2)


@pytest.mark.slow
def test_tension_beyond_a_sharp_apex_fails_its_point(kernel):
    model = kernel("DruckerPrager")[0]
    strain = torch.tensor([[1e-3], [0.1]], dtype=torch.float64) * (AXES[:3].sum(0) + 0.01 * AXES[5])
    with pytest.raises(neml2aot.ConvergenceError) as failure:
        model.forward(from_rest(model, strain))
    assert failure.value.converged_mask.tolist() == [True, False]


def test_constant_that_breaks_its_limit_at_run_time_fails_its_point(tmp_path):
    (tmp_path / "model.i").write_text(material("Hill").replace("F = 0.4", "F = weight"))
    model = compiled(tmp_path / "model.i", tmp_path / "model")
    # The second point would be elastic, and the third plastic.
    inputs = from_rest(model, torch.tensor([[0.01], [1e-5], [0.01]], dtype=torch.float64) * AXES[0])
    inputs["weight"] = torch.tensor([0.4, -0.3, -0.3], dtype=torch.float64)
    for call in (model.forward, neml2aot.load_model(tmp_path / "model.i", "model").call_by_name):
        with pytest.raises(neml2aot.ConvergenceError) as failure:
            call(inputs)
        assert failure.value.converged_mask.tolist() == [True, False, False]


def lode_angle(stress):
    """In degrees, from -30 in uniaxial tension to 30 in compression."""
    low, middle, high = np.moveaxis(np.linalg.eigvalsh(full(torch.tensor(stress))), -1, 0)
    return np.degrees(np.arctan((2 * middle - low - high) / (math.sqrt(3) * (high - low))))


@pytest.mark.slow
@pytest.mark.skipif("MFRONT_ENV" not in os.environ, reason="MFRONT_ENV names no MFront")
@pytest.mark.parametrize("name", brick.LAWS)
def test_turning_path_matches_mfront(tmp_path, name):
    law = brick.LAWS[name]
    path = brick.turning_path(law, points=64, steps=100)
    ours, theirs = (side(law, tmp_path).run(path)[:2] for side in (brick.Ours, brick.Brick))
    if name == "mohr_coulomb":
        # MFront 5.1 rounds the corner of uniaxial tension with a jump in curvature, unlike Abbo
        # and others. So only the points that stay away from it can agree.
        kept = (lode_angle(ours[0]) > -25).all(0)
        assert kept.sum() > 32 and (lode_angle(ours[0][-1, kept]) > 25).any()
        ours, theirs = ((stress[:, kept], tangent[kept]) for stress, tangent in (ours, theirs))
    gaps = [np.abs(a - b).max() / np.abs(b).max() for a, b in zip(ours, theirs, strict=True)]
    print(f"{name}: stress {gaps[0]:.1e}, tangent {gaps[1]:.1e}")
    assert max(gaps) < 1e-6
