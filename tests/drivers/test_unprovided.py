"""An input that stays zero because nothing provides it is named once."""

import warnings

import pytest
import torch
from support import HIT, compiled

import neml2aot
from neml2aot import aoti
from neml2aot.drivers.unprovided import unprovided
from neml2aot.errors import ZeroInputWarning

TEXT = """
[Tensors]
  [times]
    type = Python
    expr = 'Scalar([0.0, 1.0, 2.0, 3.0])'
  []
[]
[Models]
  [model]
    type = LinearIsotropicElasticity
    coefficients = '1000 nu'
    coefficient_types = 'YOUNGS_MODULUS POISSONS_RATIO'
    strain = strain
    stress = stress
  []
[]
[Drivers]
  [steps]
    type = TransientDriver
    model = model
    prescribed_time = times
  []
  [test]
    type = TensionTest
    model = model
    amplitude = 0.01
    steps = 2
  []
[]
"""


def said(*runs):
    with warnings.catch_warnings(record=True, action="always") as caught:
        for run in runs:
            run()
    return [str(x.message) for x in caught if x.category is ZeroInputWarning]


@pytest.mark.parametrize(("name", "listed"), [("steps", "'strain', 'nu'"), ("test", "'nu'")])
def test_driver_names_it_once(name, listed):
    driver = neml2aot.load_string(TEXT).get_driver(name)
    (message,) = said(driver.run, driver.run)
    assert f"[Drivers/{name}] takes {listed} as zero" in message


def test_zero_that_is_given_is_not_named():
    given = [f"Drivers/test/prescribed_Scalar_{x}" for x in ("names=nu", "values=0")]
    assert not said(neml2aot.load_string(TEXT, additional_args=given).get_driver("test").run)


def test_history_names_it_once(tmp_path):
    (tmp_path / "model.i").write_text(TEXT)
    module = aoti.Module(compiled(tmp_path / "model.i", tmp_path / "model", derivatives=[":"]))
    strain = torch.ones(3, 6, dtype=torch.float64)
    assert not said(lambda: module.history({"stress": strain, "nu": strain[:, 0] / 4}, free=[0]))
    (message,) = said(*[lambda: module.history({"strain": strain})] * 2)
    assert "takes 'nu' as zero" in message


def test_history_that_is_fed_back_is_provided():
    inputs = ["t", "t~1", "t~2", "x", "x~1", "T", "T~1", "lost~1", "y~2"]
    assert unprovided(inputs, ["x", "y"], ["t"]) == ["T", "lost~1"]


@pytest.mark.parametrize("source", sorted(HIT.glob("*.i")), ids=lambda path: path.stem)
def test_our_own_inputs_provide_everything(source):
    driver = neml2aot.load_input(source).get_driver("driver")
    assert not unprovided(driver.model.input_spec, driver.model.output_spec, driver.prescribed)
