"""Passes keep a program's values, and the manager deals with those that fail."""

import importlib

import numpy as np
import pytest
from scalar.programs import assert_same, evaluate, random_points, random_program

from neml2aot.errors import CompilerBug
from neml2aot.kernel.allocate import Layout
from neml2aot.kernel.flow import (
    PassSpec,
    RollbackWarning,
    dump_flow,
    flow,
    read_flow,
    run_passes,
)
from neml2aot.kernel.ir import Buffer, For, Kernel, Mode
from neml2aot.kernel.place import place
from neml2aot.kernel.verify import verify
from neml2aot.kernel.workspace import Workspace, compute

PASSES = sorted({spec.name for spec in flow(2)})


def random_kernel(seed):
    """Two parameters and two inputs; six values in a loop, of which the outputs use three."""
    g, _, results = random_program(seed, stops=True)
    space = Workspace(g)
    sizes = {"parameters": 2, "inputs": 2, "inner": 6, "outputs": 3}
    parameters, inputs, inner, outputs = (space.new(*item) for item in sizes.items())
    products = [g("mul", a, b) for a, b in zip(space.loads(inner[:3]), results[3:], strict=True)]
    sums = [g("add", a, b) for a, b in zip(space.loads(inner), results, strict=True)]
    body = (
        compute("first", (inner, results)),
        For(2, (compute("again", (inner, sums)),)),
        compute("last", (outputs, products)),
    )
    buffers = [(Buffer(0, cells),) for cells in (parameters, inputs, outputs)]
    return Kernel(g, tuple(space.variables), *buffers, (Mode("forward", body),))


def outputs_of(kernel, inputs):
    """Runs the placed statements on a workspace in which variables share their places."""
    kernel = verify(place(kernel))
    offsets, memory = Layout(kernel).offsets, {}
    for cell, values in enumerate(inputs):
        memory[offsets[cell]] = values

    def run(body):
        for statement in body:
            if isinstance(statement, For):
                run(statement.body * statement.over)
                continue
            cells = {cell: memory.get(at, np.nan) for cell, at in offsets.items()}
            given = {node: cells[cell] for node, cell in statement.given.items()}
            found = evaluate(kernel.graph, statement.roots, cells, given)
            memory.update(zip((offsets[c] for c, _ in statement.stores), found, strict=True))

    run(kernel.prepare + kernel.modes[0].body)
    return np.array([memory[offsets[cell]] for cell in kernel.outputs[0].cells])


@pytest.mark.parametrize(
    "specs",
    [pytest.param([PassSpec(name, required=True)], id=name) for name in PASSES]
    + [pytest.param(flow(level), id=f"O{level}") for level in range(3)],
)
def test_random_programs_keep_their_values(specs):
    for seed in range(40):
        kernel, inputs = random_kernel(seed), random_points(seed)
        before = outputs_of(kernel, inputs)
        assert_same(outputs_of(run_passes(kernel, specs, []), inputs), before, 1e-11)
        np.testing.assert_array_equal(outputs_of(kernel, inputs), before)


def test_placement_keeps_the_values():
    for seed in range(40):
        (g, _, results), inputs = random_program(seed, stops=True), random_points(seed)
        values = evaluate(g, results, inputs)
        assert_same(outputs_of(random_kernel(seed), inputs), 3 * values[:3] * values[3:])


def test_the_default_flow_saves_operations():
    kernels = list(map(random_kernel, range(20)))
    after = [run_passes(kernel, flow(2), []) for kernel in kernels]
    assert sum(k.operations for k in after) < sum(k.operations for k in kernels)


@pytest.mark.parametrize("level", range(4))
def test_flow_reads_back(level):
    specs = [*flow(level), PassSpec("expand_powers", {"largest": 3})]
    assert read_flow(dump_flow(specs)) == specs


def crash(kernel):
    raise ZeroDivisionError


def lose_a_block(kernel):
    return kernel.transformed(lambda x: () if getattr(x, "name", "") == "first" else (x,))


@pytest.mark.parametrize("fault", [crash, lose_a_block])
def test_failing_pass_is_undone_unless_required(fault, monkeypatch):
    module = importlib.import_module("neml2aot.kernel.passes.simplify")
    monkeypatch.setattr(module, "simplify", fault)
    kernel, report = random_kernel(0), []
    with pytest.warns(RollbackWarning, match="simplify was undone"):
        assert run_passes(kernel, [PassSpec("simplify")], report) is kernel
    assert [(record.name, record.rolled_back) for record in report] == [("simplify", True)]
    with pytest.raises(CompilerBug, match="simplify failed"):
        run_passes(kernel, [PassSpec("simplify", required=True)], [])
