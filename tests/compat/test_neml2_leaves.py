"""NEML2's own leaves, loaded from its installed package as a user's would be, against ours."""

import re
import warnings
from pathlib import Path

import pytest
import torch
from laws.harness import all_cases, joined
from support import assert_matches, command

import neml2aot
from neml2aot.compat.slopes import DerivativeWarning
from neml2aot.loading import import_extensions

pytestmark = pytest.mark.slow

SOURCES = {
    name: path
    for path in Path.home().glob(".cache/neml2-peer/lib/*/site-packages/neml2/models/**/[A-Z]*.py")
    for name in re.findall(r'@register_neml2_object\("(\w+)"\)', path.read_text())
}
if not SOURCES:
    pytest.skip("NEML2 is not installed at ~/.cache/neml2-peer", allow_module_level=True)

CASES = [case for case in all_cases() if case.type in SOURCES]
FAMILIES = [
    "PerzynaPlasticFlowRate",
    "LinearIsotropicElasticity",
    "ThermalEigenstrain",
    "ResolvedShear",
    "ZenerElement",
    "BilinearTraction",
    "ZeldovichFactor",
    "VanGenuchtenCapillaryPressure",
    "FiniteVolumeGradient",
    "AvramiErofeevNucleation",
    "RationalDegradationFunction",
    "SR2BackwardEulerTimeIntegration",
]

# Their derivatives pass through a clamp, or leave out an input. Those of all others are exact.
INEXACT = [
    "ContractingGeometry",
    "CylindricalChannelGeometry",
    "VanGenuchtenCapillaryPressure",
    "SlipSystemElasticInteraction",
    "CrystalPlasticityStrainPredictor",
    "ScalarConstantParameter",
    "CrystalPlasticityDeformationGradientPredictor",
    "ScalarLinearCombination",
]
# What NEML2's leaves answer to a case that uses more than they offer.
BEYOND = "not an option|takes numbers or|takes 1 number|twice|not in list|not yet ported"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_values_are_those_of_our_type(case, tmp_path):
    ours = case.build()
    # A copy with absolute imports, as a user has them. It also lets the file register once more.
    path = SOURCES[case.type]
    package = path.parts[path.parts.index("site-packages") + 1 :]
    text = re.sub(
        r"(?m)^(\s*from )(\.+)",
        lambda found: f"{found[1]}{'.'.join(package[: -len(found[2])])}.",
        path.read_text(),
    )
    (tmp_path / "leaf.py").write_text(text)
    import_extensions([tmp_path / "leaf.py"])
    inputs = case.inputs(ours)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if case.type in INEXACT else "error", DerivativeWarning)
        try:
            theirs = case.build()
            found = theirs.call_by_name(inputs)
        except (neml2aot.InputError, NotImplementedError) as error:
            assert re.search(BEYOND, str(error))
            pytest.skip(str(error))
    assert not type(theirs).__module__.startswith("neml2aot")
    for name, value in ours.call_by_name(inputs).items():
        assert_matches(*torch.broadcast_tensors(found[name].data, value.data), rtol=1e-7)


def test_twelve_families_compile_to_a_kernel_that_matches_ours(tmp_path):
    cases = [next(case for case in CASES if case.type == name) for name in FAMILIES]
    (tmp_path / "laws.i").write_text(joined(cases))
    factory, inputs, flags = neml2aot.load_input(tmp_path / "laws.i"), {}, []
    for i, case in enumerate(cases):
        values = case.inputs(case.build()).values()
        inputs |= zip(factory.get_model(f"c{i}").input_spec, values, strict=True)
        flags += ["--load", SOURCES[case.type]]
    for name, x in inputs.items():
        flags += ["--example-batch-shape", f"{name}=(2; {', '.join(map(str, x.sub_batch_shape))})"]
    flags += ["--model", "model", "-p", "*", "-d", ":", "--emit", "kernel"]
    said = command("compile", "laws.i", *flags, cwd=tmp_path).stderr
    assert re.findall(r"(\w+) has a hand-written", said) == ["VanGenuchtenCapillaryPressure"]
    kernel, ours = neml2aot.aoti.Model(tmp_path / "aoti/model"), factory.get_model("model")
    assert kernel.engine == "kernel"
    (outputs, blocks), expected = kernel.jacobian(inputs), ours.jacobian(inputs)
    assert_matches(outputs, expected[0])
    for name, row in expected[1].items():
        assert_matches({key: blocks[name][key].expand_as(x) for key, x in row.items()}, row, 1e-8)
