"""The verifier follows reads and writes through every loop, branch and solve."""

import dataclasses

import pytest
from support import HIT

import neml2aot
from neml2aot.compiler import kernels
from neml2aot.errors import CompilerBug
from neml2aot.kernel.ir import Choice, Compute, DenseFactor, For, If, Solve
from neml2aot.kernel.place import place
from neml2aot.kernel.verify import verify


@pytest.fixture(scope="module", params=[0, 2], ids=["shortcut", "substeps"])
def kernel(request):
    built = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "run_passes", lambda kernel, *_: built.append(kernel) or kernel)
        lines = [f"Models/update/max_substepping_level = {request.param}"]
        neml2aot.plan_export_artifacts(
            HIT / "viscoplasticity.i", emit="kernel", derivatives=[":"], additional_args=lines
        )
    return verify(place(verify(built[0])))


def test_each_statement_that_first_writes_a_cell_is_missed(kernel):
    first_writers = [f"_{x}_0" for x in ("start", "residual", "step", "bound", "probe", "rhs")]
    names = [x.name for x in kernel.computes if x.name.endswith(tuple(first_writers))]
    assert len(names) >= len(first_writers)
    for name in names:
        broken = kernel.transformed(lambda x, name=name: [x] * (getattr(x, "name", "") != name))
        with pytest.raises(CompilerBug, match="before it is written"):
            verify(broken)


def test_a_dense_solve_needs_its_factors(kernel):
    with pytest.raises(CompilerBug, match="DenseSolve reads matrix"):
        verify(kernel.transformed(lambda x: [] if isinstance(x, DenseFactor) else [x]))


def test_what_a_branch_writes_does_not_count_after_it(kernel):
    def guard(x):
        is_last = isinstance(x, Compute) and x.name == "outputs_0"
        return [If(kernel.inputs[0].cells[0], (x,)) if is_last else x]

    with pytest.raises(CompilerBug, match="the caller of the mode forward"):
        verify(kernel.transformed(guard))


def test_a_direction_exists_only_in_its_loop(kernel):
    with pytest.raises(CompilerBug, match="outside a loop"):
        verify(kernel.transformed(lambda x: x.body if isinstance(x, For) else [x]))


def test_a_role_cannot_use_what_a_later_one_writes(kernel):
    def backwards(x):
        is_solve = isinstance(x, Solve)
        return [x.with_bodies(dict(reversed(x.roles.items()))) if is_solve else x]

    with pytest.raises(CompilerBug, match="before it is written"):
        verify(kernel.transformed(backwards))


def test_both_ways_of_a_choice_must_give_the_results(kernel):
    (solve, *_) = (x for x in kernel.statements if isinstance(x, Solve))
    assert isinstance(kernel.modes[0].body[-1], Choice) == (solve.level == 0)
    if solve.level == 0:
        empty = kernel.transformed(
            lambda x: [dataclasses.replace(x, quick=()) if isinstance(x, Choice) else x]
        )
        with pytest.raises(CompilerBug, match="the caller"):
            verify(empty)
