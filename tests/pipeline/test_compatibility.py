"""The promises of docs/artifacts.md. If one of these fails, mend the code, not the frozen files."""

import inspect
import json

import pytest
import torch
from freeze import FROZEN, interface
from support import assert_matches

import neml2aot
from neml2aot import _runtime

needs_x86 = pytest.mark.skipif(
    not _runtime.cpu_rank("x86-64-v2"), reason="the frozen kernel is for x86-64"
)


@pytest.fixture(params=sorted(x.name for x in FROZEN.parent.glob("format[0-9]")))
def frozen(request):
    return FROZEN.with_name(request.param)


def tensors(value):
    if isinstance(value, dict):
        return {key: tensors(item) for key, item in value.items()}
    return torch.tensor(value, dtype=torch.float64)


@needs_x86
def test_a_frozen_artifact_evaluates(frozen):
    expected = tensors(json.loads((frozen / "expected.json").read_text()))
    inputs, model = expected["inputs"], neml2aot.aoti.Model(frozen / "model")
    assert f"format{model.metadata['format_version']}" == frozen.name
    assert expected["outputs"]["equivalent_plastic_strain"][1] > 1e-3
    assert_matches(model.forward(inputs), expected["outputs"], 1e-7)
    assert_matches(model.jacobian(inputs)[1]["stress"]["strain"], expected["by_strain"], 1e-6)
    by_modulus = model.param_jacobian(inputs)[1]["stress"]["elasticity.E"]
    assert_matches(by_modulus, expected["by_modulus"], 1e-6)
    ones = torch.ones(2, 6, dtype=torch.float64)
    change = model.jvp(inputs, {"strain": ones})[1]["stress"]
    assert_matches(change, expected["by_strain"].sum(-1), 1e-6)
    gradient = model.param_vjp(inputs, {"stress": ones})["elasticity.E"]
    assert_matches(gradient, expected["by_modulus"].sum(), 1e-6)
    model.set_parameter("elasticity.E", tensors(100000))
    assert_matches(model.forward(inputs)["stress"], expected["stress_if_softer"], 1e-7)
    model.set_solver_config(max_its=1)
    # From format 3 the return map needs no iteration, so the point is given a huge strain.
    if model.metadata["format_version"] >= 3:
        inputs["strain"][1] *= 1e305
    with pytest.raises(neml2aot.ConvergenceError) as failure:
        model.forward(inputs)
    assert failure.value.converged_mask.tolist() == [True, False]


@needs_x86
def test_a_frozen_stub_runs_its_driver(frozen):
    driver = neml2aot.load_input(frozen / "model_aoti.i").get_driver("driver")
    driver.run()
    # The first step, to an axial strain of 5e-4 at constant volume, is elastic.
    stress = driver.result()["output.1.stress"].flatten()
    assert float(stress[0]) == pytest.approx(160000 / 1.31 * 5e-4)


@needs_x86
def test_a_frozen_artifact_runs_a_history(frozen):
    module, times = neml2aot.aoti.Module(frozen / "model"), tensors([0, 1, 2])
    strain = 1e-4 * times[:, None] * tensors([1, 0, 0, 0, 0, 0])
    with torch.no_grad():
        found = module.history({"t": times, "strain": strain}, free=range(1, 6))
        assert_matches(found["stress"], 160000 * strain)
        # The relaxation of a held strain is refined to what many steps give.
        fine = torch.linspace(0, 2, 20001, dtype=torch.float64)
        ramp = 3e-3 * fine.clamp(max=1)[:, None] * tensors([1, -0.5, -0.5, 0, 0, 0])
        expected = module.history({"t": fine, "strain": ramp})["stress"][::10000]
        found = module.history({"t": times, "strain": ramp[::10000]}, tolerance=1e-3)
        assert_matches(found["stress"], expected, 1.2e-3)
        with pytest.raises(neml2aot.InputError, match="backwards at step 2"):
            module.history({"t": tensors([0, 2, 1]), "strain": strain})


def test_graphs_of_format_1_solve_with_no_bounds_on_round_off():
    pytest.importorskip("jaxlib")
    model = neml2aot.aoti.Model(FROZEN.with_name("format1_graphs"), "neuron")
    assert model.metadata["format_version"] == 1
    expected = tensors(json.loads((FROZEN.with_name("format1") / "expected.json").read_text()))
    inputs = {name: x.float() for name, x in expected["inputs"].items()}
    assert_matches(model.forward(inputs), expected["outputs"], 1e-5)


def _parameters(text):
    return inspect.signature(eval(f"lambda {text[1:-1]}: 0", {"torch": torch})).parameters


def test_public_names_arguments_and_flags_stay(frozen):
    kept, current = json.loads((frozen / "interface.json").read_text()), interface()
    assert kept.keys() - current.keys() == set()
    for name in (name for name in kept if kept[name] not in ("", current[name])):
        old, new = _parameters(kept[name]), _parameters(current[name])
        positional = [key for key, x in old.items() if x.kind <= x.POSITIONAL_OR_KEYWORD]
        assert list(new)[: len(positional)] == positional, name
        for key, x in old.items():
            assert new[key].kind in (x.kind, x.POSITIONAL_OR_KEYWORD), (name, key)
            assert x.default in (x.empty, new[key].default), (name, key)
        for x in (new[key] for key in new.keys() - old.keys()):
            assert x.default is not x.empty or x.kind in (x.VAR_KEYWORD, x.VAR_POSITIONAL), name
