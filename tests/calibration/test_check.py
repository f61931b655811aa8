import warnings

import pytest
from support import HIT, SHARED, needs_shared

import neml2aot
from neml2aot.compiler import goldens as reference
from neml2aot.errors import BuildError


def check(source, folder, model=None, **options):
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        options = {"emit": "kernel", "derivatives": [":"], "check": True} | options
        neml2aot.export_model_for_aoti(source, model, folder, **options)
    return "\n".join(str(note.message) for note in notes)


PER_POINT = [
    "[Tensors/eta] type = Python expr = 'Scalar(torch.tensor([1e4, 2e4, 3e4]))' []",
    "Models/dashpot/viscosity:=eta",
]


@pytest.mark.parametrize(
    ("options", "points"),
    [
        ({"promoted": "*"}, "3 driven"),
        ({"additional_args": PER_POINT}, "6 driven"),
        ({"additional_args": [*PER_POINT, "Drivers/driver/prescribed_time:=gone"]}, "4 random"),
        (
            {
                "dtype": "float32",
                "dynamic_batch": False,
                "promoted": "elasticity.E",
                "renames": {
                    "inputs": {"strain": "e"},
                    "outputs": {"stress": "s"},
                    "parameters": {"elasticity.E": "E"},
                },
            },
            "2 driven",
        ),
    ],
)
def test_a_right_build_passes(tmp_path, options, points):
    notes = check(HIT / "maxwell.i", tmp_path, **options)
    assert "agrees with the eager model" in notes
    assert f"{points} points" in notes


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (lambda x: x.outputs["stress"], r"kernel cpu .* 'stress' is off by .* 0\.000999 of"),
        (lambda x: x.derivatives["stress"]["strain"], r"d\(stress\)/d\(strain\) is off"),
        (
            lambda x: x.parameter_derivatives["stress"]["update.equations.elasticity.E"],
            r"d\(stress\)/d\(update.equations.elasticity.E\) is off",
        ),
    ],
)
def test_a_mismatch_is_named_and_nothing_is_published(tmp_path, monkeypatch, part, message):
    compute = reference.goldens

    def spoilt(*arguments):
        goldens = compute(*arguments)
        part(goldens).mul_(1.001)
        return goldens

    monkeypatch.setattr(reference, "goldens", spoilt)
    with pytest.raises(BuildError, match=message):
        check(HIT / "maxwell.i", tmp_path / "out", promoted="*")
    assert not list(tmp_path.iterdir())


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(
    "case", sorted(SHARED.glob("cases/aoti/*/*.i")), ids=lambda x: x.parent.name
)
def test_cases_without_a_driver(case, tmp_path):
    model = "model" if neml2aot.load_input(case).has("Models", "model") else None
    assert "agrees" in check(case, tmp_path, model, promoted="*")
