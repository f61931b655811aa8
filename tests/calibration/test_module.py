import copy

import pytest
import torch
from support import HIT, assert_matches, compiled

import neml2aot
from neml2aot import ConvergenceError, InputError, aoti

FITTED = ["yield_function.sy", "fast.C", "fast.g", "elasticity.E"]
TIMES = torch.linspace(0, 10, 11, dtype=torch.float64)
STRAINS = 4e-3 * (0.6 * TIMES).sin()[:, None] * torch.tensor([1, -0.4, -0.3, 0.1, 0, 0.5])


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chaboche")
    compiled(HIT / "chaboche.i", folder, promoted=FITTED, derivatives=[":"])
    return folder


class History(torch.nn.Module):
    def __init__(self, artifact, **options):
        super().__init__()
        self.model, self.options = aoti.Module(artifact), options

    def forward(self, strains):
        results = self.model.history({"t": TIMES, "strain": strains}, **self.options)
        return results["stress"] / 100, results["X1"] / 100, results.get("strain", strains) * 1e3


@pytest.mark.parametrize("free", [(), (1, 2, 3, 4, 5)])
def test_gradcheck_through_ten_steps(artifact, free):
    history = History(artifact, free=free)
    start = {name: x.detach() for name, x in history.named_parameters()}

    def function(factors, strains):
        values = {
            name: x * factor for (name, x), factor in zip(start.items(), factors, strict=True)
        }
        return torch.func.functional_call(history, values, (strains * 1e-3,))

    arguments = torch.ones(len(start), dtype=torch.float64), STRAINS * 1e3
    assert history(STRAINS)[1].abs().max() > 0.1, "the material must flow"
    assert torch.autograd.gradcheck(
        function, [x.requires_grad_() for x in arguments], fast_mode=bool(free)
    )


def test_values_and_gradients_are_those_of_the_eager_driver(artifact):
    driver = neml2aot.load_input(HIT / "chaboche.i").get_driver("driver")
    driver.nsteps = 7
    driver.run()
    expected = torch.stack([outputs["stress"].data for outputs in driver.result_out[1:]])
    model = aoti.Module(artifact)
    loading = {name: x.data[:7] for name, x in driver.prescribed.items()}
    stress = model.history(loading)["stress"][1:]
    assert_matches(stress, expected)
    (stress.square().sum() + expected.square().sum()).backward()
    assert [name for name, _ in model.named_parameters()] == FITTED
    for name, parameter in model.named_parameters():
        twin = next(x for key, x in driver.model.named_parameters() if key.endswith(name))
        assert_matches(parameter.grad, twin.grad, 1e-7)


def test_uniaxial_history_with_a_parameter_for_each_point(artifact):
    model = aoti.Module(artifact)
    model.elasticity.E = torch.nn.Parameter(torch.tensor([1e5, 2e5], dtype=torch.float64))
    results = model.history({"t": TIMES, "strain": STRAINS / 100}, free=range(1, 6))
    axial = STRAINS[:, :1] / 100
    assert_matches(results["stress"][..., 0], axial * model.elasticity.E)
    assert_matches(results["strain"][..., 1], -0.29 * axial.expand(-1, 2))
    results["stress"].sum().backward()
    assert_matches(model.elasticity.E.grad, axial.sum().expand(2))


def test_parameters_round_trip(artifact, tmp_path):
    model, other = aoti.Module(artifact), aoti.Module(aoti.Model(artifact))
    with torch.no_grad():
        model.fast.C *= 2
    other.load_state_dict(model.state_dict())
    other.save_parameters(tmp_path / "saved")
    plain = aoti.Model(artifact)
    plain.load_parameters(tmp_path / "saved")
    assert plain.named_parameters()["fast.C"] == 90000


@pytest.mark.parametrize(
    ("prescribed", "error", "message"),
    [
        ({"t": TIMES, "strian": STRAINS}, InputError, "Did you mean 'strain'"),
        ({"t": TIMES[:5], "strain": STRAINS}, InputError, "same number of steps"),
        ({"t": TIMES, "strain": STRAINS[:, :3]}, InputError, "'strain' has the shape"),
        ({"t": TIMES, "strain": STRAINS * torch.nan}, ConvergenceError, "step 1 of 10"),
    ],
)
def test_bad_histories(artifact, prescribed, error, message):
    with pytest.raises(error, match=message):
        aoti.Module(artifact).history(prescribed)


def test_a_missing_derivative_names_its_flag(tmp_path):
    options = {"promoted": ["elasticity.E", "elasticity.nu"], "derivatives": [":elasticity.E"]}
    model = aoti.Module(compiled(HIT / "elasticity.i", tmp_path, None, **options))
    with pytest.raises(InputError, match=r"Add -d :elasticity\.nu"):
        model({"strain": STRAINS})["stress"].sum().backward()
    model.elasticity.nu.requires_grad_(False)
    stress = model({"strain": STRAINS})["stress"].sum()
    stress.backward()
    assert_matches(model.elasticity.E.grad, stress / model.elasticity.E)
    with pytest.raises(InputError, match="Add -d :strain"):
        model({"strain": STRAINS.clone().requires_grad_()})["stress"].sum().backward()
    with pytest.raises(InputError, match="-d stress:strain"):
        model.history({"strain": STRAINS}, free=[1])


@pytest.mark.parametrize("route", ["path", "model", "copy"])
def test_values_that_are_set_or_loaded_reach_the_module(artifact, tmp_path, route):
    module = aoti.Module(aoti.Model(artifact) if route == "model" else artifact)
    module = copy.deepcopy(module) if route == "copy" else module
    held = module.elasticity.E

    def modulus():
        results = module.history({"t": TIMES, "strain": STRAINS / 100}, free=[1, 2, 3, 4, 5])
        return (100 * results["stress"][1, 0] / STRAINS[1, 0]).item()

    module.compiled.set_parameter("elasticity.E", 1000.0)
    assert modulus() == pytest.approx(1000) and held.item() == 1000
    module.save_parameters(tmp_path / "saved")
    held.data.mul_(2)
    assert modulus() == pytest.approx(2000)
    own = module.compiled.named_parameters()["elasticity.E"]
    assert own.item() == (1000 if route == "model" else 2000)
    module.compiled.load_parameters(tmp_path / "saved")
    assert modulus() == pytest.approx(1000) and module.elasticity.E is held
