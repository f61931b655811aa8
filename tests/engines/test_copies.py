"""Copies of models and errors, as process pools make them; and calls that are cut short."""

import copy
import pickle
import signal

import pytest
import torch
from support import HIT, assert_matches, compiled, step_inputs

import neml2aot
from neml2aot import ConvergenceError, aoti
from neml2aot.errors import ArtifactError

SOURCE = HIT / "viscoplasticity.i"


def pickled(x):
    return pickle.loads(pickle.dumps(x))


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copies") / "model"
    compiled(SOURCE, folder, derivatives=["stress:strain"], opt_level=0)
    return folder


@pytest.fixture(scope="module")
def inputs():
    values = step_inputs(SOURCE, 20)[1]
    return {
        name: x.reshape(-1, 6)[0] if x.shape[-1:] == (6,) else x.reshape(-1)[0]
        for name, x in values.items()
    }


@pytest.mark.parametrize("twin_of", [copy.deepcopy, pickled])
def test_copy_keeps_the_solver_settings(artifact, inputs, twin_of, tmp_path, monkeypatch):
    monkeypatch.chdir(artifact.parent)
    stub = f"[Models]\n[model]\ntype = AOTIModel\nartifact_path = {artifact.name}\n[]\n[]"
    for model in (aoti.Model(artifact.name), neml2aot.load_string(stub).get_model("model")):
        monkeypatch.chdir(tmp_path)
        patient = twin_of(model)
        model.set_solver_config(max_its=0)
        with pytest.raises(ConvergenceError, match="in 0 iterations"):
            twin_of(model).jacobian(inputs)
        assert_matches(patient.jacobian(inputs)[1], aoti.Model(artifact).jacobian(inputs)[1], 0)


def test_copy_of_a_replaced_artifact_is_refused(tmp_path):
    model = compiled(HIT / "elasticity.i", tmp_path / "model", model=None)
    changed = ["Models/elasticity/coefficients:='5 0.1'"]
    compiled(HIT / "elasticity.i", tmp_path / "model", model=None, additional_args=changed)
    with pytest.raises(ArtifactError, match="compiled again"):
        copy.deepcopy(model)


@pytest.mark.parametrize("source", sorted(HIT.glob("*.i")), ids=lambda path: path.stem)
def test_eager_model_is_copied_with_its_parameters(source):
    file = neml2aot.load_input(source)
    for name in file.document.section("Models"):
        file.get_model(name)
    model = file.get_model(name)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter *= 1.5
    twin = pickled(model)
    assert [type(part) for part in twin.modules()] == [type(part) for part in model.modules()]
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("twin_of", [copy.deepcopy, pickled])
def test_eager_copy_evaluates_after_a_run(twin_of):
    driver = neml2aot.load_input(HIT / "maxwell.i").get_driver("driver")
    driver.run()
    model, at = driver.model, driver.result_in[-1]
    assert torch.equal(
        twin_of(model).call_by_name(at)["stress"].data, driver.result_out[-1]["stress"].data
    )


def test_error_is_pickled_whole(artifact, inputs):
    strain = torch.stack([inputs["strain"], inputs["strain"] * torch.nan])
    with pytest.raises(ConvergenceError) as caught:
        aoti.Model(artifact).forward(inputs | {"strain": strain})
    twin = pickled(caught.value)
    assert str(twin) == str(caught.value) and twin.point.index == [1]
    assert twin.converged_mask.tolist() == [True, False]
    assert torch.equal(twin.outputs["stress"][0], caught.value.outputs["stress"][0])


@pytest.mark.parametrize("threads", [1, 2])
def test_call_in_slices_has_the_bits_and_failures_of_single_points(artifact, inputs, threads):
    strain = inputs["strain"] * torch.linspace(0, 2, 999, dtype=torch.float64)[:, None]
    # A model's first large call is sliced, since it does not yet know its pace.
    model = aoti.Model(artifact, threads=threads)
    outputs, blocks = model.jacobian(inputs | {"strain": strain})
    alone = [model.jacobian(inputs | {"strain": x}) for x in strain]
    assert torch.equal(outputs["stress"], torch.stack([y["stress"] for y, _ in alone]))
    tangents = [block["stress"]["strain"] for _, block in alone]
    assert torch.equal(blocks["stress"]["strain"], torch.stack(tangents))
    for bad, message in (
        ([700, 900], "2 of 999 .* point 700: an"),
        ([3], "3 of 999 .* point 3: an"),
    ):
        strain[bad] = torch.nan
        with pytest.raises(ConvergenceError, match=message):
            aoti.Model(artifact, threads=threads).forward(inputs | {"strain": strain})


@pytest.mark.parametrize("threads", [1, 2])
def test_interrupt_ends_a_call(artifact, inputs, threads):
    """Python runs a handler once for all the signals that come while native code runs."""
    model, handled = aoti.Model(artifact, threads=threads), []

    def interrupt(_, frame):
        handled.append(frame.f_code.co_name)
        if handled.count("_evaluate") == 2:
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.forward(inputs | {"strain": inputs["strain"].expand(8_000_000, 6)})
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
