"""The yield criteria alone: special cases, singular points, convexity and impossible constants."""

import math

import pytest
import torch
from laws.cases_spectral import AA2090, TRELOAR, hosford
from laws.harness import Case
from spectral.principal import error, full, slopes, tensors

from neml2aot import InputError

MISES = "F=0.5 G=0.5 H=0.5 L=1.5 M=1.5 N=1.5"
ONES = "first_transformation='{0}' second_transformation='{0}'".format("1 " * 9)
CRITERIA = {
    "Hill48": "F=0.4 G=0.6 H=0.5 L=1.4 M=1.5 N=1.7",
    "Hosford": "exponent=8",
    "BarlatYld2004": AA2090,
    "DruckerPrager": "friction_angle=35",
    "MohrCoulomb": "friction_angle=30 transition_angle=25",
    "Tresca": "transition_angle=25",
}
RANDOM = torch.randn(300, 6, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
# Uniaxial, equibiaxial and nearly so, on the axes and turned.
REPEATED = tensors([0, 1e-12, 1e-9, 1e-6, 1e-3])
REPEATED = REPEATED[hosford(REPEATED, 2) > 0.1]


def measure(name, options=""):
    model = Case(f"{name}Criterion", f"{CRITERIA[name]} {options}").build()
    return lambda x: model(x).data


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Hill48", MISES),
        ("Hosford", "exponent=2"),
        ("Hosford", "exponent=4"),
        ("DruckerPrager", "friction_angle=0"),
        ("BarlatYld2004", f"exponent=2 {ONES}"),
    ],
)
def test_special_case_has_the_two_slopes_of_mises(name, options):
    def mises(x):
        normal = x[:, :3] - x[:, :3].mean(-1, keepdim=True)
        return (1.5 * (normal.square().sum(-1) + x[:, 3:].square().sum(-1))).sqrt()

    x = torch.cat([RANDOM, REPEATED])
    assert max(map(error, slopes(measure(name, options), x), slopes(mises, x))) < 1e-8


@pytest.mark.parametrize("name", CRITERIA)
def test_curvature_at_repeated_roots_matches_differences(name):
    function, h = measure(name), 1e-6
    steps = h * torch.eye(6, dtype=torch.float64)[:, None]
    above, below = (slopes(function, (REPEATED + x).view(-1, 6))[1] for x in (steps, -steps))
    expected = ((above - below) / (2 * h)).view(6, -1, 6).movedim(0, 1)
    assert error(slopes(function, REPEATED)[2], expected) < 1e-6


@pytest.mark.parametrize("name", CRITERIA)
def test_units_do_not_matter(name):
    function, x = measure(name), torch.cat([RANDOM[:20], REPEATED])
    expected = slopes(function, x)
    for size in (1e-12, 1e9):
        value, normal, curvature = slopes(function, size * x)
        assert max(map(error, (value / size, normal, curvature * size), expected)) < 1e-7


@pytest.mark.parametrize("name", CRITERIA)
def test_pressure_alone_has_finite_slopes(name):
    x = torch.tensor([0, 1, -1 / 3, 1e8 / 3]).double()[:, None] * torch.tensor([1, 1, 1, 0, 0, 0])
    value, normal, curvature = slopes(measure(name), x)
    degrees = {"DruckerPrager": 35, "MohrCoulomb": 30}.get(name, 0)
    expected = math.tan(math.radians(degrees)) * x[:, 0]
    assert ((value - expected).abs() <= 1e-11 + 1e-14 * x[:, 0].abs()).all()
    assert normal.isfinite().all() and curvature.isfinite().all()


def test_large_exponent_does_not_overflow_and_nears_tresca():
    found = measure("Hosford", "exponent=1000")(1e9 * RANDOM)
    roots = torch.linalg.eigvalsh(full(1e9 * RANDOM))
    assert error(found, roots[:, 2] - roots[:, 0]) < 1e-3


def deviators(degrees):
    """By their angle from uniaxial tension."""
    angles = torch.deg2rad(degrees.double()[:, None] + 120 * torch.arange(6))
    return torch.cos(angles) * (torch.arange(6) < 3)


def test_curvature_has_no_jump_where_a_corner_begins():
    x = deviators(torch.tensor([5.0, 55.0]).double().repeat(2) + 1e-9 * torch.arange(-1.5, 2))
    below, above = slopes(measure("MohrCoulomb"), x)[2].split(2)
    assert (below - above).abs().max() < 1e-6


@pytest.mark.parametrize(("friction", "transition"), [(0, 10), (60, 10), (0, 29.9), (60, 29.9)])
def test_rounded_surface_is_convex_at_the_limits(friction, transition):
    x = deviators(torch.linspace(0, 60, 601))
    function = measure("MohrCoulomb", f"friction_angle={friction} transition_angle={transition}")
    curvatures = torch.linalg.eigvalsh(slopes(function, x)[2])
    assert curvatures.min() > -1e-8 * curvatures.max()


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("Hill48Criterion", f"{MISES} F=-0.3", "no closed, convex surface"),
        ("Hill48Criterion", f"{MISES} F=-1 G=-1 H=-1", "no closed, convex surface"),
        ("Hill48Criterion", f"{MISES} M=0", "M must be positive"),
        ("HosfordCriterion", "exponent=0.5", "at least 1"),
        ("BarlatYld2004Criterion", f"{AA2090} first_transformation='1 1 1'", "takes nine values"),
        ("DruckerPragerCriterion", "friction_angle=90", "below 90 degrees"),
        ("MohrCoulombCriterion", "friction_angle=-5", "below 90 degrees"),
        ("MohrCoulombCriterion", "friction_angle=30 apex_rounding=-1", "not be negative"),
        ("MohrCoulombCriterion", "friction_angle=70", "at most 60 degrees"),
        ("TrescaCriterion", "transition_angle=30", "below 30 degrees"),
        ("TrescaCriterion", "transition_angle=0.5", "from 10"),
        ("NeoHookeanElasticity", "shear_modulus=0 bulk_modulus=1", "must be positive"),
        ("NeoHookeanElasticity", "shear_modulus=1 bulk_modulus=-1", "must be positive"),
        ("MooneyRivlinElasticity", "C10=1 C01=-2 bulk_modulus=1", "the shear modulus"),
        ("OgdenElasticity", f"{TRELOAR} exponents='1 0 2'", "none may be zero"),
        ("OgdenElasticity", f"{TRELOAR} exponents='-1 2 2'", "the shear modulus"),
        ("OgdenElasticity", f"{TRELOAR} exponents=2", "takes 3 value"),
    ],
)
def test_impossible_constant_is_refused_with_its_block_and_line(kind, options, message):
    with pytest.raises(InputError, match=rf"case\.i:\d+.*Models/model.*{message}"):
        Case(kind, options).build()
