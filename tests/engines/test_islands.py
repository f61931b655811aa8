"""Kernels for the segments that can have one, among graphs for the others."""

import pytest
import torch
from engines.test_systems import EVERYTHING, check, formula, seeded, solve, write
from support import compiled

import neml2aot

pytestmark = pytest.mark.usefixtures("unusual_laws")


def model_file(folder, between="p * a + b", residual="a + p * a**3 - b * c"):
    """A formula, a solve for nine grains and their mean, a formula, and a second solve."""
    return write(
        folder,
        "make_load first make_w second",
        formula("load", "f s", "p * sqrt(a) * b", 0.7),
        formula("u_residual", "u m load", "a + p * a**3 + 0.3 * a * b - c", 0.4),
        formula("m_residual", "m u", "a - p * mean(b * b)", 0.9),
        solve("first", "u; m", "block dense"),
        formula("w", "m s", between, 1.3),
        formula("v_residual", "v w s", residual, 0.2),
        solve("second", "v"),
        settings="[Settings]\n[example_batch_shape]\nf = '(2; 9)'\nu = '(2; 9)'\n[]\n[]",
        additional_outputs="m",
    )


def kinds(paths):
    """Of the files of each segment."""
    own = ([path for path in paths if f"_seg{i}" in path] for i in range(4))
    return [" ".join({path.rpartition(".")[2] for path in found}) for found in own]


def test_only_the_segment_with_the_operation_is_planned_as_graphs(tmp_path):
    path = model_file(tmp_path, residual="a + p * lgamma(2 + a) - b * c")
    plan = neml2aot.plan_export_artifacts(path, "model")
    assert kinds(plan.artifacts) == ["so", "so", "so", "pt2"]
    (note,) = plan.notes
    assert "3 of the 4 segments" in note and "[Models/make_v_residual]" in note
    plan = neml2aot.plan_export_artifacts(path, "model", emit="pt2")
    assert kinds(plan.artifacts) == ["pt2"] * 4 and not plan.notes


def mixed(path, **options):
    with pytest.warns(UserWarning, match="3 of the 4 segments"):
        return compiled(path, path.with_name("model"), emit=(), **options)


def test_values_and_failures_cross_the_joins(tmp_path):
    path = model_file(tmp_path, between="p * lgamma(a) + b")
    model, eager = mixed(path), neml2aot.load_model(path, "model")
    inputs = seeded(model)
    good = model.forward(inputs)
    typed = {name: neml2aot.types.Scalar(x, x.ndim - 1) for name, x in inputs.items()}
    torch.testing.assert_close(good, {name: y.data for name, y in eager.evaluate(typed).items()})

    # The first has no square root. The second is too far from the last solve's root.
    inputs["f"][3, 4], inputs["v"][1] = -1, 1e40
    reason = (
        r"2 of 5 points failed. The first is point 1, in segment 3 \(second\).*norms: 2.00e\+119"
    )
    with pytest.raises(neml2aot.ConvergenceError, match=reason) as caught:
        model.forward(inputs)
    assert caught.value.converged_mask.tolist() == [True, False, True, False, True]
    torch.testing.assert_close(caught.value.outputs["v"][::2], good["v"][::2])
    assert caught.value.outputs["m"][1::2].isnan().all()
    with pytest.raises(neml2aot.ConvergenceError, match="a result is not finite"):
        model.forward({name: x[3] for name, x in inputs.items()})


@pytest.mark.slow
@pytest.mark.parametrize(
    "law",
    [{"between": "p * lgamma(a) + b"}, {"residual": "a + p * lgamma(2 + a) - b * c"}],
    ids=["formula", "solve"],
)
def test_derivatives_chain_through_kernels_and_graphs(tmp_path, law):
    path = model_file(tmp_path, **law)
    model = mixed(path, **EVERYTHING)
    check(path, model, seeded(model))
