"""The driver and `history` hand a step's values on by one rule."""

import torch
from support import compiled

import neml2aot
from neml2aot.program.roles import Roles
from neml2aot.program.state import State

# It reads x~2 and not x~1.
DELAY = """
[Tensors]
  [times]
    type = Python
    expr = 'Scalar(torch.arange(6.0))'
  []
  [values]
    type = Python
    expr = 'Scalar(1 + torch.arange(6.0) ** 2)'
  []
[]
[Drivers]
  [driver]
    type = TransientDriver
    model = model
    prescribed_time = times
    prescribed_Scalar_names = x
    prescribed_Scalar_values = values
  []
[]
[Models]
  [model]
    type = ScalarLinearCombination
    from = 'x x~2'
    to = y
    weights = '1 -1'
  []
[]
"""


def test_each_history_has_its_source():
    state = State(["x", "x~2", "t~1", "a~b"])
    assert state.sources == {"x~1": "x", "x~2": "x~1", "t~1": "t"}
    assert Roles(history=state.sources).after({"x": 3, "x~1": 2, "x~2": 1}) == {"x~1": 3, "x~2": 2}


def test_a_history_passes_through_a_step_that_is_not_read(tmp_path):
    (source := tmp_path / "delay.i").write_text(DELAY)
    x = 1 + torch.arange(6, dtype=torch.float64) ** 2
    expected = [2, 5 - 1, 10 - 2, 17 - 5, 26 - 10]
    driver = neml2aot.load_input(source).get_driver("driver")
    driver.run()
    assert [outputs["y"].data.item() for outputs in driver.result_out[1:]] == expected
    module = neml2aot.aoti.Module(compiled(source, tmp_path / "a"))
    assert module.history({"x": x})["y"][1:].tolist() == expected
