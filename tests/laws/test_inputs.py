"""The input files in hit/ and examples/user_laws/ run, and behave as their physics says."""

import functools
import math
from pathlib import Path
from unittest import mock

import pytest
import torch

import neml2aot
from neml2aot.cli import run
from neml2aot.loading import import_extensions
from neml2aot.schema import REGISTRY

ROOT = Path(__file__).parents[2]
USER_LAWS = ROOT / "examples" / "user_laws"


@pytest.fixture(scope="module", autouse=True)
def _laws_are_forgotten():
    with mock.patch.dict(REGISTRY):
        yield


@functools.cache
def history(path):
    """Each output of a file's driver, from the first step on."""
    driver = neml2aot.load_input(path).get_driver("driver")
    with torch.no_grad():
        driver.run()
    steps = {}
    for key, value in driver.result().items():
        side, step, name = key.split(".", 2)
        if side == "output" and step != "0":
            steps.setdefault(name, {})[int(step)] = value
    return {name: torch.stack([rows[i] for i in sorted(rows)]) for name, rows in steps.items()}


def hit(name):
    return history(ROOT / "hit" / f"{name}.i")


def mises(stress):
    """Of a stress that is symmetric about the x axis."""
    return stress[:, 0] - stress[:, 1]


def steps(count):
    return torch.arange(1, count + 1, dtype=torch.float64)


def close(actual, expected, rtol=1e-6):
    expected = torch.as_tensor(expected, dtype=torch.float64).expand_as(actual)
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=1e-9)


@pytest.mark.parametrize("path", sorted((ROOT / "hit").glob("*.i")), ids=lambda path: path.stem)
def test_input_runs(path):
    outputs = history(path)
    assert outputs
    assert all(value.isfinite().all() and value.any() for value in outputs.values())


def test_elasticity_has_the_constrained_modulus():
    close(hit("elasticity")["stress"][-1, 0], 200 * 0.7 / (1.3 * 0.4))


def test_j2_plasticity_is_bilinear():
    strain, stiffness = steps(25) * 4e-4, 3 * 210000 / 2.6
    hardened = (355 + 1500 * strain) / (1 + 1500 / stiffness)
    close(mises(hit("j2_plasticity")["stress"]), torch.minimum(stiffness * strain, hardened))


def test_viscoplasticity_has_the_overstress_of_its_flow_rate():
    result = hit("viscoplasticity")
    p = result["equivalent_plastic_strain"][9:]
    # The yield function, and so the flow rate, is scaled by sqrt(2/3).
    overstress = 1.5**0.5 * 250 * (1.5**0.5 * p.diff() / 0.5) ** (1 / 3)
    expected = 180 + 120 * (1 - torch.exp(-60 * p[1:])) + overstress
    close(mises(result["stress"])[10:], expected)


def test_chaboche_hardens_from_cycle_to_cycle():
    stress = mises(hit("chaboche")["stress"])
    assert 0 < stress[9] < -stress[29] < stress[49] < -stress[69]


def test_gurson_voids_take_up_the_plastic_dilation():
    result = hit("gurson")
    dilation = result["plastic_strain"][:, :3].sum(-1)
    close(result["void_fraction"], 1 - 0.98 * torch.exp(-dilation), rtol=1e-3)


def test_maxwell_relaxes_geometrically():
    close(hit("maxwell")["stress"][:, 5], 2000 * 5e-3 * math.sqrt(2) / 1.1 ** steps(40))


def test_polycrystal_is_in_uniaxial_tension():
    result = hit("polycrystal")
    close(result["stress"][:, 1:], 0)
    close(result["deformation_rate"][:, 0], 1e-3)


def test_cohesive_zone_unloads_to_the_origin():
    traction = hit("cohesive_zone")["traction"][:, 0]
    close(traction[[9, 14, 19, 20, 44]], [120 / 7, 60 / 7, 0, -12, 0])


def test_phase_field_damage_minimises_the_energy():
    energy = 72000 * 0.78 / (1.22 * 0.56) * (steps(30) * 5e-5) ** 2 / 2
    close(hit("phase_field")["damage"], energy / (energy + 0.04))


def test_diffusion_conserves_solute_and_damps_each_cosine_at_its_rate():
    concentration = hit("diffusion")["concentration"]
    close(concentration.sum(-1), 2)
    # Cosines are the eigenvectors of the second difference over ten sealed cells.
    angles = steps(9) * math.pi / 10
    cosines = torch.cos(angles * (steps(10)[:, None] - 0.5))
    decay = 1 / (1 + 0.02 / 0.1**2 * (2 - 2 * angles.cos()))
    close(concentration[:5] @ cosines, cosines[:2].sum(0) * decay ** steps(5)[:, None])


def test_curing_is_second_order_during_the_hold():
    cure = hit("curing")["cure"][20:]
    close(cure.diff() / 30, 4e5 * math.exp(-63000 / 8.314 / 430) * (1 - cure[1:]) ** 2)


@pytest.mark.parametrize("name", ["norton", "network"])
def test_user_law_runs_from_the_command_line(name):
    path = USER_LAWS / name
    assert run.main([f"{path}.i", "driver", "--load", f"{path}.py"]) == 0


def test_norton_creep_relaxes_at_its_rate():
    import_extensions([str(USER_LAWS / "norton.py")])
    stress = mises(history(USER_LAWS / "norton.i")["stress"])
    close(-stress.diff(), 3 * 150000 / 2.6 * (stress[1:] / 900) ** 4, rtol=1e-4)


def test_tangent_through_a_network_matches_central_differences():
    import_extensions([str(USER_LAWS / "network.py")])
    model = neml2aot.load_model(USER_LAWS / "network.i", "model")
    strain = torch.tensor([8.0, -3, -2, 1, 4, -5], dtype=torch.float64) * 1e-4
    rest = {"t": 3.0, "t~1": 0.0, "creep_strain~1": strain / 5}

    def stress(strain):
        return model.call_by_name({"strain": strain, **rest})["stress"].data

    change = 1e-7 * torch.eye(6, dtype=torch.float64)
    numeric = (stress(strain + change) - stress(strain - change)).T / 2e-7
    close(torch.autograd.functional.jacobian(stress, strain), numeric, rtol=1e-4)
