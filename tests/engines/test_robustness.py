"""A small run of benchmarks/robustness.py."""

import runpy
from types import SimpleNamespace

import pytest
import torch
from support import ROOT

sweep = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/robustness.py")))


OTHER_BUILDS = [pytest.param(x, marks=pytest.mark.slow) for x in (("kernel", 0), ("pt2", 2))]


@pytest.mark.parametrize("build", [("kernel", 2), *OTHER_BUILDS], ids=str)
@pytest.mark.parametrize("material", sweep.MATERIALS)
def test_random_point_gives_a_root_or_is_reported(material, build, tmp_path):
    path, inputs = sweep.restated(material, 1e6, tmp_path), sweep.sample(material, 2000, 1e6)
    outputs, succeeded = sweep.run_compiled(path, inputs, *build)
    failed, wrong, _ = sweep.count_outcomes(path, inputs, outputs, succeeded)
    assert wrong == 0
    assert failed <= (6 if material == "gurson" else 0)
    for value in outputs.values():
        assert torch.equal(value.reshape(2000, -1).isfinite().all(-1), succeeded)


def test_a_steep_crystal_does_not_run_away_in_a_long_step(tmp_path):
    """Beside an iterate that has run away any step is small, so the stress is the judge. No slip
    rate here is over 1e8 times gamma0, nor so a shear over 2.6 times the greatest strength."""
    path, inputs = tmp_path / "steep.i", sweep.sample("crystal_plasticity", 1000)
    path.write_text((sweep.HIT / "crystal_plasticity.i").read_text().replace("n = 6", "n = 20"))
    inputs["deformation_rate"] -= (inputs["deformation_rate"] @ sweep.IDENTITY / 3).outer(
        sweep.IDENTITY
    )
    inputs["elastic_strain~1"] *= 0
    outputs, succeeded = sweep.run_compiled(path, inputs)
    assert sweep.count_outcomes(path, inputs, outputs, succeeded)[:2] == (0, 0)
    # A face-centred crystal's deviatoric stress is within 3 shears, and its least 2 G is 47 GPa.
    assert outputs["elastic_strain"].norm(dim=-1).max() < 3 * 2.6 * (35 + 110) / 47e3
