"""Rubber and Hencky strain, in the tests of a laboratory and with impossible stretches."""

import pytest
import torch
from laws.cases_spectral import ALPHA, MU
from laws.harness import load
from scipy.spatial.transform import Rotation
from spectral.principal import error, full
from support import compiled

import neml2aot

K = 1e4
# The principal stretches at constant volume. The last axis is free of stress.
TESTS = {"uniaxial": (1, -0.5, -0.5), "equibiaxial": (1, 1, -2), "pure shear": (1, 0, -1)}
# Each type's options, and the same law as terms of Ogden's.
RUBBERS = {
    "OgdenElasticity": ("moduli = '0.618 0.0012 -0.01'  exponents = '1.3 5 -2'", MU, ALPHA),
    "NeoHookeanElasticity": ("shear_modulus = 0.4", [0.4], [2]),
    "MooneyRivlinElasticity": ("C10 = 0.16  C01 = 0.015", [0.32, -0.03], [2, -2]),
}
STRETCHES = torch.tensor([0.3, 0.8, 1, 1 + 1e-9, 1.001, 1.5, 2, 3, 4, 5], dtype=torch.float64)
TURN, SPIN = torch.tensor(Rotation.random(2, 0).as_matrix())


@pytest.fixture(scope="module")
def eager(source):
    return neml2aot.load_model(source, "model")


@pytest.fixture(scope="module")
def kernel(source):
    pairs = [f"{name}:deformation_gradient" for name in (*RUBBERS, "strain")]
    return compiled(source, source.parent / "model", derivatives=pairs)


@pytest.fixture(params=["eager", "kernel"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rubber")
    blocks = "".join(
        f"[{name}]\ntype = {name}\n{options}\nbulk_modulus = {K}\n"
        f"cauchy_stress = {name}\nstrain_energy_density = W{name}\n[]\n"
        for name, (options, *_) in RUBBERS.items()
    )
    (folder / "model.i").write_text(
        f"[Models]\n{blocks}[hencky]\ntype = HenckyStrain\nframe = CURRENT\n[]\n"
        f"[model]\ntype = ComposedModel\nmodels = 'hencky {' '.join(RUBBERS)}'\n[]\n[]"
    )
    return folder / "model.i"


def stretched(test):
    principal = STRETCHES[:, None] ** torch.tensor(TESTS[test], dtype=torch.float64)
    return principal, TURN @ torch.diag_embed(principal) @ SPIN


@pytest.mark.parametrize("test", TESTS)
def test_stress_has_ogdens_closed_form(model, test):
    principal, F = stretched(test)
    outputs, _ = model.jacobian({"deformation_gradient": F})
    for name, (_, moduli, exponents) in RUBBERS.items():
        stress = TURN.T @ full(outputs[name]) @ TURN
        terms = zip(moduli, exponents, strict=True)
        expected = sum(mu * (principal**a - principal[:, 2:] ** a) for mu, a in terms)
        # A pressure frees the last axis, as it does in an incompressible solid.
        stress = stress - stress[:, 2:, 2:] * torch.eye(3)
        torch.testing.assert_close(stress, torch.diag_embed(expected), rtol=1e-9, atol=1e-8)
    strain = TURN.T @ full(outputs["strain"]) @ TURN
    torch.testing.assert_close(strain, torch.diag_embed(principal.log()), rtol=0, atol=1e-11)


@pytest.mark.parametrize("test", TESTS)
def test_tangent_matches_differences(model, test):
    F, h = stretched(test)[1], 1e-6
    steps = h * torch.eye(9, dtype=torch.float64).view(9, 1, 3, 3)
    blocks = model.jacobian({"deformation_gradient": F})[1]
    above, below = (model.jacobian({"deformation_gradient": F + x})[0] for x in (steps, -steps))
    for name in (*RUBBERS, "strain"):
        found = blocks[name]["deformation_gradient"].flatten(-2)
        expected = ((above[name] - below[name]) / (2 * h)).movedim(0, -1)
        assert error(found, expected) < 1e-6
        # The shears alone, which the bulk modulus would hide.
        assert error(found[:, 3:], expected[:, 3:]) < 1e-4


IMPOSSIBLE = [(1, 1, 0), (1, 1, -1), (-1, -1, -1), (0, 0, 0)]


def test_volume_that_is_not_positive_fails_its_point(kernel):
    F = torch.diag_embed(torch.tensor([(1, 2, 1), *IMPOSSIBLE], dtype=torch.float64))
    with pytest.raises(neml2aot.ConvergenceError) as failure:
        kernel.jacobian({"deformation_gradient": F})
    assert failure.value.converged_mask.tolist() == [True] + [False] * len(IMPOSSIBLE)


@pytest.mark.parametrize("name", [*RUBBERS, "HenckyStrain"])
def test_eager_run_stops_at_a_volume_that_is_not_positive(name):
    options = f"{RUBBERS[name][0]}\nbulk_modulus = {K}" if name in RUBBERS else ""
    stretches = [[(1, 1, 1)] * 5, [(1, 2, 1)] * 5, [(1, 2, 1), *IMPOSSIBLE]]
    driver = load(
        f"[Models]\n[model]\ntype = {name}\n{options}\n[]\n[]\n"
        "[Tensors]\n[t]\ntype = Python\nexpr = 'Scalar([0, 1, 2])'\n[]\n[F]\ntype = Python\n"
        f"expr = 'R2(torch.diag_embed(torch.tensor({stretches}).double()))'\n[]\n[]\n"
        "[Drivers]\n[driver]\ntype = TransientDriver\nmodel = model\nprescribed_time = t\n"
        "prescribed_R2_names = deformation_gradient\nprescribed_R2_values = F\n[]\n[]"
    ).get_driver("driver")
    message = r"step 2 of 2: .*case\.i:2.*gives NaN for '\w+' at 4 of 5 points"
    with pytest.raises(neml2aot.ConvergenceError, match=message) as failure:
        driver.run()
    assert failure.value.converged_mask.tolist() == [True] + [False] * len(IMPOSSIBLE)
