"""Every law as a kernel, against eager evaluation. Many share one compile."""

import functools

import pytest
import torch
from engines.agreement import Reference, assert_agrees, raw
from laws.harness import Case, all_cases, joined
from support import compiled

import neml2aot
from neml2aot.models.reduction import BatchReduction

REDUCTIONS = [case for case in all_cases() if isinstance(case.build(), BatchReduction)]
CASES = [case for case in all_cases() if case not in REDUCTIONS]
GROUP = 10
BATCH = (5,)
SPRING = Case("ScalarLinearCombination", "from=x to=y weights=2")


def compile_together(cases, folder):
    """The kernel, and for each case its eager leaf and its inputs."""
    path, cases = folder / "laws.i", [SPRING, *cases]
    path.write_text(joined(cases))
    factory, members, shapes, pairs = neml2aot.load_input(path), [], {}, []
    for i, case in enumerate(cases):
        leaf = factory.get_model(f"c{i}")
        values = case.inputs(case.build(), BATCH).values()
        inputs = dict(zip(leaf.input_spec, values, strict=True))
        members.append((leaf, inputs))
        for name, x in inputs.items():
            shapes[name] = f"(2; {', '.join(map(str, x.sub_batch_shape))})"
        # The adjoint needs a derivative by some input and by some parameter.
        parameters = [f"c{i}.{name}" for name in leaf.parameter_layouts]
        sources = [*(inputs or ["c0_x"]), *(parameters or ["c0.weight_0"])]
        pairs += [f"{output}:{source}" for output in leaf.output_spec for source in sources]
    options = {"promoted": "*", "derivatives": pairs, "example_batch_shape": shapes}
    return compiled(path, folder / "model", **options), members


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    @functools.cache
    def from_case(first):
        return compile_together(CASES[first : first + GROUP], tmp_path_factory.mktemp("laws"))

    return from_case


@pytest.mark.parametrize("index", range(len(CASES)), ids=[case.id for case in CASES])
def test_kernel_agrees_with_eager(group, index):
    model, members = group(index - index % GROUP)
    leaf, inputs = members[1 + index % GROUP]
    names = [f"{leaf.block.name}.{name}" for name in leaf.parameter_layouts]
    others = {name: x for _, values in members for name, x in raw(values).items()}
    assert_agrees(model, Reference.of(leaf, inputs, names, BATCH), 1e-10, others)


def test_reductions_over_the_batch_are_outputs(tmp_path):
    path = tmp_path / "sums.i"
    path.write_text(joined(REDUCTIONS))
    eager, model = neml2aot.load_model(path, "model"), compiled(path, tmp_path / "model")
    generator = torch.Generator().manual_seed(0)
    inputs = {
        name: torch.rand(2, 3, 5, 6, generator=generator, dtype=torch.float64)
        for name in model.input_names
    }
    assert len(inputs) >= 2
    torch.testing.assert_close(model.forward(inputs), raw(eager.call_by_name(inputs)))
    with pytest.raises(neml2aot.InputError, match="is reduced over the batch axis"):
        model.forward({name: x[0, 0, 0] for name, x in inputs.items()})
