import csv
from pathlib import Path

import pytest
import torch

from neml2aot import ConvergenceError, InputError, load_input
from neml2aot.drivers.results import read_results, write_results
from neml2aot.files import Output


def driver(path, *options, post=(), **choices):
    post = [*(f"Drivers/driver/{option}" for option in options), *post]
    return load_input(path, post=post, **choices).get_driver("driver")


def test_history_follows_the_closed_form(integral):
    steps, run = [], driver(integral)
    assert run.run(progress=lambda *counts: steps.append(counts)) is True
    result = run.result()
    assert [result[f"output.{n}.y"].tolist() for n in range(4)] == [5, [8, 11], [11, 17], [14, 23]]
    assert result["input.3.y~1"].tolist() == [11, 17]
    assert {key for key in result if ".0." in key} == {"input.0.t", "input.0.x", "output.0.y"}
    assert steps == [(1, 4), (2, 4), (3, 4), (4, 4)]
    assert (list(run.prescribed), list(run.initial)) == (["t", "x"], ["y"])


def test_zero_defaults_take_the_declared_sub_batch(integral):
    settings = ["Settings/example_batch_shape/y := '(2; 3)'"]
    run = driver(integral, "ic_Scalar_names:=", "ic_Scalar_values:=", post=settings)
    run.run()
    assert run.result()["output.1.y"].tolist() == [[3] * 3, [6] * 3]


def test_float32(integral):
    run = driver(integral, dtype="float32")
    run.run()
    assert {value.dtype for value in run.result().values()} == {torch.float32}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["prescribed_Scalar_names:=xx"], "no 'xx'. Did you mean 'x'"),
        (["ic_Scalar_values:=1 2"], "has 1 entries, but ic_Scalar_values has 2"),
        (["ic_Scalar_values:=5MPa"], "no block '5MPa'"),
        (["ic_Scalar_names:=y y", "ic_Scalar_values:=1 2"], "twice"),
        (["ic_SR2_names:=x", "ic_SR2_values:=rates"], "'x' is a Scalar"),
        (["prescribed_Scalar_values:=1"], "4 times, but no steps of 'x'"),
        (["time:=clock"], "reads 't', not 'clock'"),
        (["save_as:=gone/out.pt"], "folder .*gone does not exist"),
        (["save_as:=."], "cannot write"),
        (["save_as:=in.i"], "overwrite the input"),
    ],
)
def test_faults_are_found_before_any_step(integral, options, message):
    with pytest.raises(InputError, match=message):
        driver(integral, *options).run(progress=lambda *_: pytest.fail("a step has run"))


def test_settings_must_fit_the_model_and_the_values(integral):
    with pytest.raises(InputError, match="no 'yy'"):
        driver(integral, post=["Settings/example_batch_shape/yy := '(2; 3)'"])
    post = ["Settings/example_batch_shape/x := '(2; 3)'"]
    post += ["Tensors/rates/expr := 'Scalar(torch.ones(4, 2), sub_batch_ndim=1)'"]
    with pytest.raises(InputError, match=r"\(2,\), but \[Settings\] says \(3,\)"):
        driver(integral, post=post)


@pytest.mark.parametrize("name", ["out.pt", "out.safetensors", "out.CSV", "out.other"])
def test_saved_results_read_back_exactly(integral, name):
    run = driver(integral, f"save_as:={name}", post=["Models/law/gain := 0.1"])
    run.run()
    saved = read_results(Path(name))
    assert saved.keys() == run.result().keys()
    assert all((saved[key] == value).all() for key, value in run.result().items())


def test_a_failed_run_saves_the_steps_done(integral):
    with pytest.raises(ConvergenceError, match="step 3 of 3: too late"):
        driver(integral, "save_as:=out.pt", post=["Models/law/limit := 2"]).run()
    saved = torch.load("out.pt", weights_only=True)
    assert saved["output.2.y"].tolist() == [11, 17]
    assert "output.3.y" not in saved
    assert not saved["output.2.y"].requires_grad

    driver(integral, "save_as:=out.pt").run()
    with pytest.raises(ConvergenceError), pytest.warns(UserWarning, match="out_unfinished.pt"):
        driver(integral, "save_as:=out.pt", post=["Models/law/limit := 2"]).run()
    assert "output.3.y" in torch.load("out.pt", weights_only=True)


def test_names_cannot_become_formulas(tmp_path):
    results = {"output.0.=1+1;@a,[2]": torch.eye(2).double()}
    write_results(results, Output(tmp_path / "out.csv", "results"))
    header = next(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert not set("".join(header)) & set("=+;@,")
    torch.testing.assert_close(read_results(tmp_path / "out.csv"), results)
