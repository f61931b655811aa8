import numpy as np
import pytest
import torch
from programs import evaluate, random_points, random_program
from support import ROOT, assert_matches, compiled, step_inputs

from neml2aot.kernel import tape as tapes
from neml2aot.kernel.ir import Compute
from neml2aot.kernel.scalar.opcodes import OPCODES


@pytest.mark.parametrize("seed", range(10))
def test_tape_stores_all_at_once(seed):
    g, loads, results = random_program(seed)
    nodes, points = [loads[1], loads[0], *results], random_points(seed)
    compute = Compute("all", tuple(enumerate(nodes)))
    places = dict(enumerate(points))
    for op, result, args, number in tapes.tape(g, compute, range(len(nodes))):
        rule = {"const": lambda x=number: x, "copy": lambda x: x}.get(op) or OPCODES[op].evaluate
        with np.errstate(all="ignore"):
            places[result] = rule(*(places[arg] for arg in args))
    for cell, expected in enumerate(evaluate(g, nodes, points)):
        np.testing.assert_array_equal(places[cell], expected)


def test_kernel_plays_its_tapes(tmp_path, monkeypatch):
    """A line search runs most of the cold roles, and -O0 takes its Jacobian from the probe."""
    monkeypatch.setattr(tapes, "MAX_COMPILED", 0)
    text = (ROOT / "hit/diffusion.i").read_text()
    (tmp_path / "model.i").write_text(text.replace("= Newton", "= NewtonWithLineSearch"))
    options = {"driver": "driver", "derivatives": [":concentration~1"], "opt_level": 0}
    model = compiled(tmp_path / "model.i", tmp_path / "model", None, **options)
    _, inputs = step_inputs(tmp_path / "model.i", 3)
    outputs, blocks = model.jacobian(inputs)
    second = torch.eye(10, dtype=torch.float64).diff(dim=0)
    inverse = torch.linalg.inv(torch.eye(10) + 0.02 / 0.1**2 * second.T @ second)
    assert_matches(outputs["concentration"], inverse @ inputs["concentration~1"])
    assert_matches(blocks["concentration"]["concentration~1"], inverse)
