"""An input that nothing provides is an error. NEML2's own driver takes zero, and says so once."""

import warnings

import pytest
import torch
from support import HIT, compiled

import neml2aot
from neml2aot import aoti
from neml2aot.aoti.history import History
from neml2aot.errors import InputError, ZeroInputWarning
from neml2aot.program.roles import resolve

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


def test_neml2s_driver_names_it_once():
    driver = neml2aot.load_string(TEXT).get_driver("steps")
    (message,) = said(driver.run, driver.run)
    assert "[Drivers/steps] takes 'strain', 'nu' as zero" in message


def test_a_standard_test_refuses_it():
    with pytest.raises(InputError, match=r":\d+: \[Drivers/test\] .* has no value for 'nu'"):
        neml2aot.load_string(TEXT).get_driver("test").run()


def test_zero_that_is_given_is_not_named():
    given = [f"Drivers/test/prescribed_Scalar_{x}" for x in ("names=nu", "values=0")]
    assert not said(neml2aot.load_string(TEXT, additional_args=given).get_driver("test").run)


def test_a_history_refuses_it(tmp_path):
    (tmp_path / "model.i").write_text(TEXT)
    module = aoti.Module(compiled(tmp_path / "model.i", tmp_path / "model", derivatives=[":"]))
    strain = torch.ones(3, 6, dtype=torch.float64)
    assert not said(lambda: module.history({"stress": strain, "nu": strain[:, 0] / 4}, free=[0]))
    with pytest.raises(InputError, match=r"nothing provides \['nu'\]"):
        module.history({"strain": strain})
    with pytest.raises(InputError, match="nothing provides 'nu'"):
        History(module.compiled, {"strain": strain}, {}, {}, ["stress"], steps=3).run()


def test_history_that_is_fed_back_is_provided():
    inputs = ["t", "t~1", "t~2", "x", "x~1", "T", "T~1", "lost~1", "y~2"]
    assert resolve(*(dict.fromkeys(x, "Scalar") for x in (inputs, "xy"))).unprovided(["t"]) == [
        "T",
        "lost~1",
    ]


@pytest.mark.parametrize("source", sorted(HIT.glob("*.i")), ids=lambda path: path.stem)
def test_our_own_inputs_provide_everything(source):
    driver = neml2aot.load_input(source).get_driver("driver")
    assert not driver.roles.unprovided(driver.prescribed)
    assert "unknown" not in driver.roles.loads.values()
