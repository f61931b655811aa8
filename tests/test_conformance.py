"""NEML2's own cases, judged by the script that comes with them."""

import subprocess
import sys

import pytest
import torch
from support import SHARED, compiled, needs_shared

import neml2aot

pytestmark = needs_shared

SOLIDS = "regression/solid_mechanics"
# Between them: line search, a complementarity row, several segments, a looping predictor,
# mixed control, sub-batch axes, interpolation and a forward-only model.
OF_EACH_KIND = [
    f"{SOLIDS}/viscoplasticity/chaboche",
    f"{SOLIDS}/viscoplasticity/radial_return",
    f"{SOLIDS}/viscoplasticity/isokinharden_cd_predictor",
    f"{SOLIDS}/crystal_plasticity/single_crystal_coupled",
    f"{SOLIDS}/rate_independent_plasticity/gurson",
    f"{SOLIDS}/km_flow/mixed_control",
    f"{SOLIDS}/traction_separation_law/bilinear_unload",
    "regression/finite_volume/combined",
    "regression/chemical_reactions/pyrolysis",
    "verification/solid_mechanics/viscoelasticity",
]
ON_PT2 = [
    f"{SOLIDS}/viscoplasticity/perfect_cd_predictor",
    f"{SOLIDS}/traction_separation_law/bilinear_unload",
    "regression/finite_volume/combined",
]


def check(script, *args):
    done = subprocess.run(
        [sys.executable, "-B", SHARED / script, *args], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_input_forms():
    check("inputs/check.py")


def test_unit_cases():
    check("cases/check.py", "unit")


@pytest.mark.parametrize("route", ["eager", "kernel"])
def test_a_case_of_each_kind(route):
    check("cases/check.py", "--route", route, *OF_EACH_KIND)


def test_a_few_cases_on_pt2():
    check("cases/check.py", "--route", "pt2", *ON_PT2)


@pytest.mark.slow
@pytest.mark.parametrize("route", ["eager", "kernel", "pt2"])
def test_every_case(route):
    """Those of precipitation have a test of their own."""
    folders = [x for x in (SHARED / "cases/regression").iterdir() if x.name != "kwn"]
    check("cases/check.py", "--route", route, *folders, "verification")


@pytest.mark.parametrize(
    ("case", "route", "volume_fraction"),
    [
        ("growth-nucleation-scaled", "eager", 0.0515085696438645),
        pytest.param("growth-only-scaled", "kernel", 0.005080268426836071, marks=pytest.mark.slow),
        pytest.param("growth-only-scaled", "eager", 0.005080268426836071, marks=pytest.mark.slow),
    ],
)
def test_precipitation_goes_on_where_the_references_freeze(case, route, volume_fraction, tmp_path):
    """Their densities are so small that `abs_tol` let NEML2 skip steps. These last values are
    NEML2 3.1.0's with `abs_tol = 1e-21`. Bins that empty end far below the others' round-off."""
    source = SHARED / "cases/regression/kwn" / case / "model.i"
    if route == "kernel":
        compiled(source, tmp_path / "model", driver="driver")
        neml2aot.emit_aoti_stub(
            source, "model", tmp_path / "model", tmp_path / "a.i", keep_drivers=True
        )
        source = tmp_path / "a.i"
    driver = neml2aot.load_input(source).get_driver("driver")
    with torch.no_grad():
        driver.run()
    assert float(driver.result_out[-1]["vf"].data) == pytest.approx(volume_fraction, rel=1e-10)
