"""Where a material starts, against closed forms: its state, its stress and its temperature."""

import numpy as np
import pytest
import torch
from support import assert_matches, compiled

import neml2aot
from neml2aot import Input, InputError, Leaf, Output, aoti
from neml2aot.fitting import fit
from neml2aot.schema import REGISTRY
from neml2aot.types import R2, SR2, inv, sym

E, NU, ALPHA = 2e5, 0.3, 1.2e-5
HOT = f"""[Models/model]
  type = InelasticMaterial  E = {E}  nu = {NU}  alpha = {ALPHA}  T0 = 20  yield_stress = 400
  [linear] H = 2000 []
  [initial] stress = '-50 -80 -80 0 0 0'  equivalent_plastic_strain = 0.01 []
[]
[Drivers]
  [clamped]
    type = LoadProgram  model = model  steps = 1
    times = '0 10 20'  strain_xx = 0  temperature = '600 600 500'
  []
  [loaded]
    type = LoadProgram  model = model  steps = 2
    times = '0 1'  stress_xx = '- 50'  temperature = 600
  []
  [pulled]
    type = TensionTest  model = model  amplitude = 0.01  steps = 1
    prescribed_Scalar_names = temperature  prescribed_Scalar_values = 600
  []
[]"""
START = torch.tensor([-50, -80, -80, 0, 0, 0], dtype=torch.float64)
AXIAL = torch.eye(6, dtype=torch.float64)[0]


def pulled(strain, modulus=E):
    """From a deviator of 30, with the flow stress 420 that the initial hardening gives."""
    return -80 + np.minimum(
        30 + modulus * strain, 420 + (30 + modulus * strain - 420) / (1 + modulus / 2000)
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hot")
    (folder / "hot.i").write_text(HOT)
    options = {"promoted": ["E", "alpha"], "derivatives": [":"]}
    compiled(folder / "hot.i", folder / "model", **options)
    stub = folder / "stub.i"
    neml2aot.emit_aoti_stub(folder / "hot.i", "model", folder / "model", stub, keep_drivers=True)
    return folder


@pytest.mark.parametrize("source", ["hot.i", "stub.i"])
def test_a_test_starts_in_equilibrium_and_holds_its_initial_stress(folder, source):
    def run(name):
        driver = neml2aot.load_input(folder / source).get_driver(name)
        with torch.no_grad():
            driver.run()
        return driver.result()

    clamped = run("clamped")
    assert_matches(clamped["output.1.stress"], START, 1e-8)
    assert clamped["input.1.strain"].abs().max() < 1e-12
    assert_matches(clamped["output.2.stress"], START + E * ALPHA * 100 * AXIAL, 1e-8)
    assert_matches(run("loaded")["output.1.stress"], START + 50 * AXIAL, 1e-8)
    assert run("pulled")["output.1.stress"][0].item() == pytest.approx(pulled(0.01), rel=1e-8)


def test_a_history_has_the_models_start(folder):
    strain = torch.tensor([0, 0.01], dtype=torch.float64)[:, None] * AXIAL
    loads = {"strain": strain, "temperature": strain[:, 1] + 20}
    module = aoti.Module(folder / "model")
    found = module.history(loads, free=range(1, 6))
    assert found["equivalent_plastic_strain"][0] == 0.01
    assert_matches(found["stress"], torch.stack([START, START + (pulled(0.01) + 50) * AXIAL]))
    found = module.history(loads, {"equivalent_plastic_strain": 1.0}, free=range(1, 6))
    assert found["stress"][1, 0].item() == pytest.approx(-50 + E * 0.01)


def test_a_fit_starts_as_a_test_does(folder):
    """The strain at the start depends on alpha, so a Jacobian without that would mislead it."""
    strain, cooling = np.linspace(0, 0.004, 21), np.linspace(0, 50, 21)
    columns = strain, pulled(strain + 1.5e-5 * cooling, 1.8e5), 600 - cooling
    np.savetxt(
        folder / "a.csv", np.c_[columns], delimiter=",", header="strain,stress,T", comments=""
    )
    test = {"csv_file": folder / "a.csv", "temperature": "T"}
    held = {"csv_file": folder / "b.csv", "temperature": 600}
    columns = strain, pulled(strain, 1.8e5)
    np.savetxt(folder / "b.csv", np.c_[columns], delimiter=",", header="strain,stress", comments="")
    result = fit(folder / "hot.i", {"E": (1e5, 3e5), "alpha": (1e-6, 1e-4)}, [test, held])
    assert result.values["E"] == pytest.approx(1.8e5, rel=1e-6)
    assert result.values["alpha"] == pytest.approx(1.5e-5, rel=1e-6)
    assert result.trials < 30


@pytest.mark.parametrize("initial", [None, R2.identity()])
def test_a_start_that_cannot_be_evaluated_is_refused(tmp_path, monkeypatch, initial):
    class Multiplicative(Leaf):
        F = Input(R2, "deformation_gradient")
        old = Input(R2, None, default="Fp~1")
        Fp = Output(R2, initial=initial)
        stress = Output(SR2, "cauchy_stress")

        def forward(self, F, old):
            return old, sym(F @ inv(old)) - SR2.identity()

    monkeypatch.setitem(REGISTRY, "Multiplicative", Multiplicative)
    (source := tmp_path / "a.i").write_text("[Models/model] type = Multiplicative []")
    if initial is None:
        with pytest.raises(InputError, match="its initial state, because of 'Fp'"):
            compiled(source, tmp_path / "model", umat=True)
    else:
        F = 2 * torch.eye(3, dtype=torch.float64).expand(2, 3, 3)
        found = aoti.Module(compiled(source, tmp_path / "model")).history(
            {"deformation_gradient": F}
        )
        assert found["cauchy_stress"][1].tolist() == [1, 1, 1, 0, 0, 0]
