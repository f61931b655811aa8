"""Singular points, tables and refusals of the laws outside elasticity and plasticity."""

import math
from dataclasses import replace

import pytest
import torch
from laws import cases_common, cases_deformation, cases_transport
from laws.harness import Case, bins, joined, load

from neml2aot import InputError
from neml2aot.types import SR2, Scalar
from neml2aot.types.interpolation import bilinear_interpolation, linear_interpolation

CASES = {c.id: c for m in (cases_common, cases_deformation, cases_transport) for c in m.CASES}
TABLE = Case("ScalarLinearInterpolation", "abscissa='0 1 2 2 4' ordinate='0 2 1 5 6'")
ENERGY = CASES["LinearIsotropicStrainEnergyDensity"]


@pytest.mark.parametrize(
    ("name", "point", "value", "slope"),
    [
        ("AvramiErofeevNucleation", [0], 0, 0),
        ("AvramiErofeevNucleation", [1], 0, 0),
        ("ContractingGeometry", [0, 2], 2, -3),
        ("ContractingGeometry", [1, 2], 0, 0),
        ("CylindricalChannelGeometry", [0, 0], 1, -0.5),
        ("CylindricalChannelGeometry", [1, 0], 0, 0),
        ("CylindricalChannelGeometry", [0.7, 0.5], 0, 0),
        ("IrreversibleScalar", [1, 1], 1, 0),
        ("MacaulaySplit", [0], 0, 0.5),
        ("MinMapComplementarity-GEGE", [0, 0], 0, 0),
        ("FBComplementarity-GEGE", [0, 0], 0, 1),
        ("ScalarPNorm-plain", [0, 0], 0, 0),
        ("HermiteSmoothStep", [0.3], 0, 0),
        ("HermiteSmoothStep", [0.7], 1, 0),
        ("SymmetricHermiteInterpolation", [0.5], 5, 0),
        ("PowerDegradationFunction", [1], 0.1, 0),
        ("RationalDegradationFunction", [1], 0.1, 0),
        ("PowerLawPermeability", [0], 0, 0),
        ("ModeMixity", [0, 1], 0, 0),
        ("CamanhoDavilaCriticalSeparation", [0, 0], 0.5, 0),
        ("BenzeggaghKenaneFullSeparation", [0, 0, 0], 1.5, 0),
        ("PowerLawFullSeparation", [1, 0, 0.4], 1, 0),
        ("BilinearTraction", [0] * 6, 0, 0),
        ("BilinearTraction-wired", [0.6, 1, 1, 1, 0, 0.5, 0.5], 0, 0),
        ("BrooksCoreyCapillaryPressure-extended", [0], None, None),
        ("VanGenuchtenCapillaryPressure-extended", [-0.1], None, None),
        ("VanGenuchtenCapillaryPressure", [1], 0, None),
        ("VanGenuchtenCapillaryPressure", [1.1], 0, None),
        ("SalehaniIraniTraction", [0] * 4, 0, None),
    ],
)
def test_singular_point(name, point, value, slope):
    """The first output and its slope in the first input; every other slope is finite."""
    model = CASES[name].build()
    inputs = [torch.tensor(float(x), dtype=torch.float64, requires_grad=True) for x in point]
    outputs = list(model.call_by_name(dict(zip(model.input_spec, inputs, strict=True))).values())
    results = [output.data.sum() for output in outputs]
    for result in reversed(results):
        sources = [*inputs, *model.parameters()]
        slopes = torch.autograd.grad(result, sources, retain_graph=True, materialize_grads=True)
        assert torch.stack([result, *slopes]).isfinite().all()
    assert value is None or results[0].item() == pytest.approx(value, abs=1e-7)
    assert slope is None or slopes[0].item() == pytest.approx(slope, abs=1e-7)


def test_newton_can_leave_full_saturation():
    _, slopes = CASES["VanGenuchtenCapillaryPressure"].at(effective_saturation=1.0)
    assert slopes["capillary_pressure"]["effective_saturation"] < 0


def test_irreversibility_does_not_hide_a_failure():
    assert CASES["IrreversibleScalar"].build()(math.nan, 1.0).data.isnan()


def test_split_energy_keeps_its_bulk_stiffness_at_zero_strain():
    def stiffness(case):
        model = case.build()

        def energy(strain):
            return sum(part.data for part in model(strain))

        return torch.func.jacrev(torch.func.grad(energy))(SR2.zeros().data)

    torch.testing.assert_close(stiffness(CASES[ENERGY.id + "-split"]), stiffness(ENERGY))


def test_quadratic_degradation_keeps_its_curvature_when_broken():
    model = CASES["PowerDegradationFunction"].build()
    curvature = torch.func.grad(torch.func.grad(lambda d: model(d).data))(Scalar(1.0).data)
    assert curvature.item() == pytest.approx(1.8)


@pytest.mark.parametrize(
    ("x", "value", "slope"),
    [(-1, -2, 2), (0, 0, 2), (1, 2, -1), (1.5, 1.5, -1), (2, 5, 0.5), (4, 6, 0.5), (6, 7, 0.5)],
)
def test_table_at_knots_jumps_and_beyond(x, value, slope):
    values, slopes = TABLE.at(argument=x)
    assert (values["model"], slopes["model"]["argument"]) == (value, slope)


def test_table_passes_nan_on():
    assert TABLE.build()(math.nan).data.isnan()


def test_each_point_may_have_its_own_table():
    X, Y = Scalar([[0, 1, 2], [0, 2, 4]]), Scalar([[0, 1, 4], [0, 3, 9]])
    assert linear_interpolation(Scalar([1.5, 1.0]), X, Y).data.tolist() == [2.5, 1.5]


def test_bilinear_interpolation_uses_the_cell_that_holds_the_point():
    X, Z = Scalar([0, 1, 2]), Scalar([[0, 0, 0], [0, 8, 0], [4, 0, 0]])
    result = bilinear_interpolation(Scalar([0.5, 1.5, 1]), Scalar([1.5, 0.5, 1]), X, X, Z)
    assert result.data.tolist() == [2, 3, 8]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("ScalarLinearInterpolation", "abscissa='0 2 1'", "increasing order"),
        ("ScalarLinearInterpolation", "abscissa='0 1 1'", "increasing order"),
        ("ScalarLinearInterpolation", "abscissa=1", "at least two"),
        ("ScalarLinearInterpolation", "abscissa='0 1 x'", "'x'"),
        ("ScalarLinearInterpolation", "ordinate='1 2'", "'abscissa' has 3 values"),
        ("VecBilinearInterpolation", "abscissa2=X", "'abscissa2' has 3 values"),
        ("ScalarMultiplication", "reciprocal='true false'", "1 or 3 value"),
        ("ScalarPNorm", "weights='1 2 3'", "1 or 2 value"),
        ("VecComponents", "to='x y'", "takes 3 names"),
        ("EffectiveVolume", "densities=1", "takes 2 value"),
        ("CurrentConcentration", "precipitate_concentrations=1", "takes 2 value"),
        ("ChemicalGibbsFreeEnergyDifference", "equilibrium_potentials=1", "takes 2 value"),
        ("IdealSolutionVolumetricDrivingForce", "weights=''", "1 or 2 value"),
        ("ProjectedDiffusivitySum", "diffusivities=1", "takes 2 value"),
        ("FBComplementarity-LEGE", "a_inequality=LT", "not allowed"),
        ("BrooksCoreyCapillaryPressure", "log_extension=true", "above 0"),
        ("BrooksCoreyCapillaryPressure", "transition_saturation=2", "more than 1"),
        (ENERGY.id, "decomposition=CRACKED", "not allowed"),
        (ENERGY.id, "coefficients='0.5 1'", "infinite"),
        (ENERGY.id, "coefficient_types='BULK_MODULUS POISSONS_RATIO'", "either order"),
    ],
)
def test_bad_option_is_refused_with_its_line(name, change, message):
    case = CASES[name]
    with pytest.raises(InputError, match=rf"case\.i:\d+.*{message}"):
        replace(case, options=f"{case.options} {change}").build()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("FiniteVolumeGradient", {"sub_batch": {}}, "sub-batch axis"),
        ("LinearlyInterpolateToCellEdges", {"sub_batch": {"q": (2,)}}, "n centres"),
        ("SR2IntermediateDiff", {"sub_batch": {"from": (2,)}}, "more than 2 entries"),
        ("SR2DynamicSum", {"options": "dim=1"}, "no axis 1"),
        (
            "FiniteVolumeAppendBoundaryCondition",
            {"options": "bc_value=b", "tensors": {"b": bins(1, 2)}},
            "one value",
        ),
    ],
)
def test_wrong_axes_are_refused(name, change, message):
    case = replace(CASES[name], **change)
    model = case.build()
    with pytest.raises(InputError, match=rf"case\.i:\d+.*{message}"):
        model.call_by_name(case.inputs(model))


def test_cases_can_share_one_file():
    cases = [
        CASES[name] for name in ("BilinearTraction-wired", "ZenerElement", "SmearedDeltaSource")
    ]
    inputs, expected = {}, {}
    for i, case in enumerate(cases):
        model = case.build()
        inputs |= case.inputs(model, prefix=f"c{i}_")
        expected |= {f"c{i}_{k}": v.data for k, v in model.call_by_name(case.inputs(model)).items()}
    outputs = load(joined(cases)).get_model("model").call_by_name(inputs)
    torch.testing.assert_close({name: value.data for name, value in outputs.items()}, expected)
