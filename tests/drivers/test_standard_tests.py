"""The four standard tests against closed forms, eager and compiled."""

import math

import pytest
import torch
from support import HIT, assert_matches, compiled

import neml2aot
from neml2aot import ConvergenceError, InputError

# hit/maxwell.i, whose dashpot takes the whole stress, and hit/j2_plasticity.i.
E_MAXWELL, ETA = 2700, 10000
E, NU, YIELD, H = 210000, 0.3, 355, 1500


@pytest.fixture(scope="module")
def stubs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stubs")
    for name in ("maxwell.i", "j2_plasticity.i"):
        compiled(HIT / name, folder / name[:-2], derivatives=["stress:strain"])
        neml2aot.emit_aoti_stub(HIT / name, "model", folder / name[:-2], folder / name)
    return folder


@pytest.fixture(params=["eager", "compiled"])
def folder(request):
    return HIT if request.param == "eager" else request.getfixturevalue("stubs")


def build(path, kind, *more, **options):
    fields = " ".join(f"{key} = {value}" for key, value in options.items())
    block = f"[Drivers/test] type = {kind} model = model {fields} []"
    return neml2aot.load_input(path, post=[block, *more]).get_driver("test")


def run(path, kind, axis=0, **options):
    """The time, strain and stress after step 0. No other stress may arise."""
    driver = build(path, kind, **options)
    with torch.no_grad():
        driver.run()
    strain = torch.stack([step["strain"].data for step in driver.result_in[1:]])
    stress = torch.stack([step["stress"].data for step in driver.result_out[1:]])
    assert_matches(stress, stress * torch.eye(6)[axis], 1e-8)
    return driver.times.data[1:], strain[:, axis], stress[:, axis]


def test_maxwell_tension_and_cycles(folder):
    """Backward Euler relaxes the stress towards eta times the strain rate by a fixed factor."""
    decay = 1 / (1 + 0.5 * E_MAXWELL / ETA)
    t, strain, stress = run(
        folder / "maxwell.i", "TensionTest", amplitude=0.01, duration=4, steps=8
    )
    assert_matches(strain, t / 400)
    assert_matches(stress, ETA / 400 * (1 - decay ** (2 * t)))

    options = {"amplitude": 0.01, "duration": 4, "steps": 8, "cycles": 1}
    t, strain, stress = run(folder / "maxwell.i", "CyclicTest", **options)
    assert_matches(strain, torch.tensor([1, 2, 1, 0, -1, -2, -1, 0]).double() / 200)
    ramp = [1 - decay ** (2 * (t - start).clamp(min=0)) for start in (0, 1, 3)]
    assert_matches(stress, ETA / 100 * (ramp[0] - 2 * ramp[1] + 2 * ramp[2]))


def test_maxwell_creep(folder):
    t, strain, stress = run(folder / "maxwell.i", "CreepTest", amplitude=10, duration=20, steps=5)
    assert_matches(stress, torch.full_like(t, 10))
    assert_matches(strain, 10 / E_MAXWELL + 10 * t / ETA)


def test_maxwell_relaxation_converges_to_the_exponential(stubs):
    errors = []
    for steps in (50, 100):
        options = {"amplitude": 0.01, "duration": 4, "steps": steps}
        t, _, stress = run(stubs / "maxwell.i", "RelaxationTest", **options)
        errors.append((stress / (0.01 * E_MAXWELL) - (-t * E_MAXWELL / ETA).exp()).abs().max())
    assert errors[1] < 3e-3
    assert errors[0] / errors[1] == pytest.approx(2, rel=0.01)


def monotonic(strain):
    return torch.minimum(E * strain, E * (YIELD + H * strain) / (E + H))


def test_hardening_tension_and_cycles(folder):
    _, strain, stress = run(folder / "j2_plasticity.i", "TensionTest", amplitude=0.005, steps=5)
    assert_matches(stress, monotonic(strain))

    options = {"amplitude": 0.005, "steps": 8, "cycles": 1}
    _, strain, stress = run(folder / "j2_plasticity.i", "CyclicTest", **options)
    peak = monotonic(strain[1])
    # On the way back it is elastic down to -peak, and then hardens as before.
    trial = peak + E * (strain[2:6] - strain[1])
    assert_matches(stress[2:6], torch.maximum(trial, -peak + (trial + peak) * H / (E + H)))


def test_hardening_neither_creeps_nor_relaxes(folder):
    _, strain, _ = run(folder / "j2_plasticity.i", "CreepTest", amplitude=400, steps=2)
    assert_matches(strain, torch.full_like(strain, 400 / E + (400 - YIELD) / H))
    _, strain, stress = run(folder / "j2_plasticity.i", "RelaxationTest", amplitude=0.01, steps=2)
    assert_matches(stress, monotonic(torch.full_like(strain, 0.01)))


def test_shear_under_stress_control(stubs):
    options = {"amplitude": 220, "steps": 8, "control": "stress", "component": "xy"}
    _, strain, stress = run(stubs / "j2_plasticity.i", "CyclicTest", 5, **options)
    plastic = math.sqrt(3) / 2 * (math.sqrt(3) * 220 - YIELD) / H
    assert_matches(strain[1:], stress[1:] * (1 + NU) / E + math.sqrt(2) * plastic, 1e-7)


def test_a_batch_of_parameters_and_its_gradient():
    moduli = "[Tensors/eta] type = Python expr = 'Scalar(torch.tensor([1e4, 2e4]))' []"
    options = {"amplitude": 10, "duration": 20, "steps": 2}
    driver = build(
        HIT / "maxwell.i", "CreepTest", moduli, "Models/dashpot/viscosity:=eta", **options
    )
    driver.run()
    strain = driver.result()["input.3.strain"][:, 0]
    (eta,) = (x for x in driver.model.parameters() if x.shape == (2,))
    assert_matches(strain, 10 / E_MAXWELL + 200 / eta)
    assert_matches(torch.autograd.grad(strain.sum(), eta)[0], -200 / eta**2)


def test_a_load_that_cannot_be_carried():
    perfect = "Models/hardening/hardening_modulus:=0"
    with pytest.raises(ConvergenceError, match=r"step 1 of 2: no strain gives"):
        build(HIT / "j2_plasticity.i", "CreepTest", perfect, amplitude=400, steps=1).run()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("maxwell.i", {"steps": 10}, "multiple of 4"),
        ("maxwell.i", {"duration": 0}, "more than 0"),
        ("maxwell.i", {"stress": "stres"}, "Did you mean 'stress'"),
        ("crystal_plasticity.i", {}, "no SR2 input that is the strain"),
    ],
)
def test_bad_options(name, options, message):
    with pytest.raises(InputError, match=message):
        build(HIT / name, "CyclicTest", amplitude=1, **options)
