"""Steps that are divided, and stress control across a plateau, against closed forms."""

import math

import numpy as np
import pytest
import torch
from support import assert_matches, compiled

import neml2aot
from neml2aot import ConvergenceError, Input, InputError, Leaf, Output, aoti
from neml2aot.schema import REGISTRY
from neml2aot.types import Scalar

E, YIELD, C, GAMMA = 2e5, 250, 2e4, 140
STEEL = f"""[Models/model]
  type = InelasticMaterial  E = {E}  nu = 0.3  yield_stress = {YIELD}
  [X] type = ArmstrongFrederick  C = {C}  gamma = {GAMMA} []
[]
[Drivers/pull] type = TensionTest  model = model  amplitude = 0.02  steps = 2  tolerance = 1e-4 []
"""
PLATEAU = """[Models/model]
  type = InelasticMaterial  E = 210000  nu = 0.3
  [tabular] plastic_strain = '0 0.015 0.03 0.06 0.15'  stress = '355 355 420 490 560' []
[]
[Drivers/pull] type = TensionTest  model = model  control = stress  amplitude = 450  steps = 1 []
"""
AXIAL = torch.eye(6, dtype=torch.float64)[0]


def build(text, folder, **options):
    (folder / "a.i").write_text(text)
    model = compiled(folder / "a.i", folder / "model", **options)
    neml2aot.emit_aoti_stub(
        folder / "a.i", "model", folder / "model", folder / "stub.i", keep_drivers=True
    )
    return aoti.Module(model)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("steel")


@pytest.fixture(scope="module")
def steel(folder):
    return build(STEEL, folder, promoted=["X.C", "X.gamma"], derivatives=[":"])


def cycles(count):
    """Strains and stresses of Armstrong and Frederick's law, with `count` rows to each branch."""
    rows, back, plastic = [(0, 0)], 0, 0
    for sign in (1, -1, 1, -1):
        for change in [0] + [0.02 / count] * count:
            back = sign * C / GAMMA + (back - sign * C / GAMMA) * math.exp(-GAMMA * change)
            plastic += sign * change
            rows.append((plastic + (back + sign * YIELD) / E, back + sign * YIELD))
    return torch.tensor(rows, dtype=torch.float64).T


@pytest.mark.parametrize("count", [2, 20])
@pytest.mark.parametrize("tolerance", [5e-4, 1e-2])
def test_the_error_is_within_the_tolerance_however_often_it_is_logged(steel, count, tolerance):
    strain, stress = cycles(count)
    loads = {"strain": strain[:, None] * AXIAL}
    found = steel.history(loads, free=range(1, 6), tolerance=tolerance)["stress"][:, 0]
    assert_matches(found, stress, 1.1 * tolerance)
    assert (steel.history(loads, free=range(1, 6))["stress"][:, 0] - stress).abs().max() > 2


def test_a_test_is_refined_as_if_it_were_alone(steel):
    strains = cycles(2)[0][:, None, None] * torch.tensor([1, 0.3])[:, None] * AXIAL
    both = steel.history({"strain": strains}, free=range(1, 6), tolerance=1e-3)["stress"]
    alone = steel.history({"strain": strains[:, 1]}, free=range(1, 6), tolerance=1e-3)["stress"]
    assert torch.equal(both[:, 1], alone)


def test_sensitivities_through_refined_steps(steel):
    """At the end of one branch the stress is the yield stress and C (1 - exp(-gamma p)) / gamma."""
    stress = torch.tensor([0, 370], dtype=torch.float64)[:, None] * AXIAL

    def strain(gamma):
        options = {"free": range(6), "tolerance": 1e-3, "parameters": {"X.gamma": gamma}}
        return steel.history({"stress": stress}, **options)["strain"][1, 0]

    gamma = torch.tensor(float(GAMMA), dtype=torch.float64)
    exact = torch.func.grad(lambda x: -torch.log(1 - 120 * x / C) / x)(gamma)
    backward, forward = torch.func.grad(strain)(gamma), torch.func.jacfwd(strain)(gamma)
    assert_matches(backward, forward, 1e-10)
    assert_matches(backward, exact, 1e-2)
    assert_matches(backward, (strain(gamma + 1e-5) - strain(gamma - 1e-5)) / 2e-5, 1e-5)


def test_a_driver_takes_a_tolerance(steel, folder):
    driver = neml2aot.load_input(folder / "stub.i").get_driver("pull")
    driver.run()
    stress = driver.result()["output.2.stress"][0].item()
    exact = YIELD + C / GAMMA * (1 - math.exp(-GAMMA * (0.02 - stress / E)))
    assert stress == pytest.approx(exact, rel=1.1e-4)
    with pytest.raises(InputError, match="tolerance: needs a stub"):
        neml2aot.load_input(folder / "a.i").get_driver("pull").run()


class Sums(Leaf):
    """Adds up a rate and an increment. It fails a step that is longer than 0.3."""

    t = Input(Scalar)
    t_old = Input(Scalar, None, default="t~1")
    speed = Input(Scalar)
    dgamma = Input(Scalar)
    old = Input(Scalar, None, default="total~1")
    total = Output(Scalar)

    def forward(self, t, t_old, speed, dgamma, old):
        return old + speed * (t - t_old) + dgamma + 1e-300 * (0.3 - (t - t_old)) ** 0.5


@pytest.mark.parametrize("is_stated", [True, False])
def test_a_cut_step_holds_a_rate_and_shares_an_increment(tmp_path, monkeypatch, is_stated):
    monkeypatch.setitem(REGISTRY, "Sums", Sums)
    roles = "[roles] rates = speed  increments = dgamma []" * is_stated
    renames = {"outputs": {"total": "sum"}, "inputs": {"t": "clock"}}
    text = f"[Models/model] type = Sums {roles} []"
    module = build(text, tmp_path, derivatives=[":"], renames=renames)
    random = torch.Generator().manual_seed(0)
    speed, dgamma = torch.rand(2, 4, generator=random, dtype=torch.float64).requires_grad_()
    loads = {"clock": torch.arange(4.0).double(), "speed": speed, "dgamma": dgamma}
    if not is_stated:
        with pytest.raises(ConvergenceError, match=r"not cut, since the model's \[roles\]"):
            module.history(loads)
        return
    total = module.history(loads)["sum"]
    assert_matches(total[1:], (speed + dgamma)[1:].cumsum(0), 1e-14)
    for slope in torch.autograd.grad(total[-1], (speed, dgamma)):
        assert slope.tolist() == pytest.approx([0, 1, 1, 1])
    with pytest.raises(InputError, match="time runs backwards at step 1"):
        module.history(loads | {"clock": -loads["clock"]})


def test_stress_control_crosses_a_plateau(tmp_path):
    def exact(stress):
        plastic = np.interp(stress, [355, 420, 490, 560], [0.015, 0.03, 0.06, 0.15])
        return stress / 210000 + plastic * (stress > 355)

    module = build(PLATEAU, tmp_path, derivatives=["stress:strain"])
    ends = np.random.default_rng(0).uniform(300, 559, 50)
    for steps in (1, 7, 200):
        stress = torch.from_numpy(np.linspace(0, ends, steps + 1))[..., None] * AXIAL
        strain = module.history({"stress": stress}, free=range(6))["strain"][-1, :, 0]
        assert strain.numpy() == pytest.approx(exact(ends), rel=1e-6)
    with pytest.raises(ConvergenceError, match="more than the material can carry"):
        module.history(
            {"stress": torch.tensor([0, 561.0]).double()[:, None] * AXIAL}, free=range(6)
        )

    eager = neml2aot.load_input(tmp_path / "a.i").get_driver("pull")
    with torch.no_grad():
        eager.run()
    assert eager.result()["input.1.strain"][0].item() == pytest.approx(exact(450), rel=1e-6)
