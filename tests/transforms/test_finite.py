"""Finite strain, against closed forms, differences and rigid turns."""

import ctypes
import math
import subprocess

import pytest
import torch
from support import HIT, ROOT, assert_matches
from transforming import UNIAXIAL_STRESS, Transformed, exported, tensor

from neml2aot.errors import ConvergenceError, InputError
from neml2aot.transforms.condense import PLANE_STRESS
from neml2aot.transforms.finite import finite_strain
from neml2aot.transforms.measures import full, packed

VENANT = ROOT / "examples/solvers/venant.i"
EYE = torch.eye(3, dtype=torch.float64)
STRETCH = tensor([[0.3, 0.2, -0.1], [-0.05, -0.1, 0.15], [0.1, 0.25, 0.05]])
IN_PLANE = STRETCH * tensor([[1, 1, 0], [1, 1, 0], [0, 0, 0]])
TURN = torch.linalg.matrix_exp(5 * (STRETCH - STRETCH.T))


def finite(source, free=(), hencky=False, **options):
    return Transformed(source, lambda program: finite_strain(program, free, hencky), **options)


def path(*gradients):
    return [{"deformation_gradient": F, "t": i + 1} for i, F in enumerate(gradients)]


def walk(model, *gradients, **start):
    return list(model.walk(path(*gradients), {"deformation_gradient~1": EYE} | start))


def whole(F, outputs):
    """With the thickness of a sheet filled in."""
    return F + torch.diag(outputs.get("free_strain", 0 * F[0])[:3].expm1())


def check_tangent(model, inputs, outputs, tangents, directions=slice(6)):
    """Abaqus's: that of the Kirchhoff stress under a stretching with no spin, over J."""
    F, h = inputs["deformation_gradient"], 1e-7

    def kirchhoff(d):
        moved = F + full(d) @ F
        results = model.kernel.forward(inputs | {"deformation_gradient": moved})
        return results["stress"] * whole(moved, results).det()

    slopes = [
        (kirchhoff(d) - kirchhoff(-d)) / (2 * h) for d in h * tensor(torch.eye(6))[directions]
    ]
    expected = torch.stack(slopes, 1) / whole(F, outputs).det()
    assert_matches(tangents["stretching"][:, directions], expected, 1e-6)


@pytest.fixture(scope="module")
def steel():
    return finite(HIT / "j2_plasticity.i", hencky=True)


@pytest.fixture(scope="module")
def venant():
    return finite(VENANT)


def test_hencky_tension_has_its_closed_form(steel):
    E, nu, sy, H, p = 210000, 0.3, 355, 1500, 0.7
    tau = sy + H * p
    F = TURN @ torch.diag(tensor([tau / E + p, *[-nu * tau / E - p / 2] * 2]).exp())
    ((_, outputs, _),) = walk(steel, F)
    expected = TURN @ torch.diag(tensor([tau, 0, 0])) @ TURN.T / F.det()
    assert_matches(outputs["stress"], packed(expected))
    assert float(outputs["equivalent_plastic_strain"]) == pytest.approx(p)


def test_hencky_stress_does_the_work_of_its_dual_where_the_axes_have_turned(steel):
    F, d = EYE + STRETCH.T @ STRETCH - STRETCH, 1e-6 * STRETCH
    _, (inputs, outputs, tangents) = walk(steel, EYE + STRETCH, F)

    def strain(F):
        squares, axes = torch.linalg.eigh(F.T @ F)
        return packed(axes * squares.log() / 2 @ axes.T)

    work = outputs["hencky_stress"] @ (strain(F + d @ F) - strain(F - d @ F)) / 2
    assert float(F.det() * (full(outputs["stress"]) * d).sum()) == pytest.approx(float(work), 1e-7)
    check_tangent(steel, inputs, outputs, tangents)


def test_a_rigid_turn_only_turns_the_stress(steel):
    (_, before, _), (_, after, _) = walk(steel, EYE + STRETCH, TURN @ (EYE + STRETCH))
    assert_matches(after["stress"], packed(TURN @ full(before["stress"]) @ TURN.T))
    assert_matches(after["plastic_strain"], before["plastic_strain"])


def test_at_rest_the_tangent_is_hookes(steel):
    ((_, outputs, tangents),) = walk(steel, EYE)
    trace, shear = tensor([1, 1, 1, 0, 0, 0]), 210000 / 1.3
    assert not outputs["stress"].any()
    assert_matches(tangents["stretching"], shear * (0.75 * trace.outer(trace) + torch.eye(6)))


def test_an_element_that_is_inside_out_has_no_stress(steel, venant):
    for model in (steel, venant):
        with pytest.raises(ConvergenceError, match="not finite"):
            walk(model, torch.diag(tensor([1, 1, -1])))


def test_the_second_piola_kirchhoff_stress_is_pushed_forward(venant):
    F = TURN @ (EYE + STRETCH)
    ((inputs, outputs, tangents),) = walk(venant, F)
    E = (F.T @ F - EYE) / 2
    S = 3000 / 1.3 * (E + 0.75 * E.trace() * EYE)
    assert_matches(outputs["stress"], packed(F @ S @ F.T / F.det()))
    check_tangent(venant, inputs, outputs, tangents)


def test_a_bar_finds_its_lateral_stretch():
    ((_, outputs, _),) = walk(finite(VENANT, UNIAXIAL_STRESS), EYE + STRETCH)
    strain = (1.3**2 - 1) / 2
    area = 1 - 2 * 0.3 * strain
    assert_matches(outputs["stress"], tensor([3000 * strain * 1.3 / area, 0, 0, 0, 0, 0]))
    assert_matches(outputs["free_strain"], tensor([0, 1, 1, 0, 0, 0]) * math.log(area) / 2)


@pytest.mark.parametrize("name", ["steel", "venant"])
def test_a_sheet_is_the_solid_at_the_thickness_found(name, request):
    source = {"steel": HIT / "j2_plasticity.i", "venant": VENANT}[name]
    sheet = finite(source, PLANE_STRESS, hencky=name == "steel")
    gradients = [EYE + IN_PLANE / 100, EYE + IN_PLANE, EYE + IN_PLANE @ IN_PLANE - IN_PLANE.T]
    thin = walk(sheet, *gradients)
    filled = [whole(F, outputs) for F, (_, outputs, _) in zip(gradients, thin, strict=True)]
    for (_, a, _), (_, b, _) in zip(
        thin, walk(request.getfixturevalue(name), *filled), strict=True
    ):
        assert_matches(a["stress"], b["stress"])
    check_tangent(sheet, *thin[-1], [0, 1, 5])


@pytest.mark.slow
def test_a_law_in_rates_is_driven_by_the_rate_of_the_hencky_strain():
    source, start = HIT / "crystal_plasticity.i", {"orientation~1": tensor([0.1, 0.2, -0.3])}
    crystal, solid = finite(source, hencky=True), Transformed(source, lambda program: program)
    logs = [packed(STRETCH + STRETCH.T) * x for x in (1e-3, 2e-3, 3e-3)]
    found = walk(crystal, *(TURN @ torch.linalg.matrix_exp(full(x)) for x in logs), **start)
    steps = [{"deformation_rate": logs[0], "t": i + 1} for i in range(3)]
    for (_, a, _), (_, b, _) in zip(found, solid.walk(steps, start), strict=True):
        assert_matches(a["hencky_stress"], b[solid.stress], 1e-7)
    check_tangent(crystal, *found[-1])


@pytest.mark.parametrize(
    ("source", "hencky", "options", "message"),
    [
        (VENANT, True, {}, "finite strain already"),
        (HIT / "j2_plasticity.i", False, {}, "--finite-strain hencky"),
        (VENANT, False, {"overrides": ("Models/elasticity/stress:=stress",)}, "stress:MEASURE"),
        (VENANT, False, {"overrides": ("Models/elasticity/stress:=x",)}, "x:MEASURE"),
    ],
)
def test_what_does_not_fit_is_refused(source, hencky, options, message):
    with pytest.raises(InputError, match=message):
        finite_strain(exported(source, **options), hencky=hencky)


HOST = """
#include <algorithm>
#include "neml2aot/finite_strain.h"
using neml2aot::FiniteStrain;
using Matrix = FiniteStrain::Matrix;
extern "C" void convert(int measure, const Matrix& F, const Matrix& dF, const double* stress,
                        const double* tangent, Matrix& value, Matrix& change) {
  const FiniteStrain point(F, stress, tangent);
  value = point.stress(FiniteStrain::Measure(measure));
  change = point.by_gradient(FiniteStrain::Measure(measure), dF);
}"""


def test_the_header_gives_each_measure_and_its_slope(steel, tmp_path):
    build = ["g++", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/cpp/include"]
    subprocess.run([*build, "-xc++", "-", "-o", tmp_path / "a.so"], input=HOST.encode(), check=True)
    F, dF = EYE - STRETCH.T, 1e-7 * TURN
    _, (inputs, outputs, tangents) = walk(steel, EYE + STRETCH, F)

    def measures(F):
        cauchy = full(steel.kernel.forward(inputs | {"deformation_gradient": F})["stress"])
        pk1 = F.det() * cauchy @ F.inverse().T
        return torch.stack([cauchy, F.det() * cauchy, pk1, F.inverse() @ pk1])

    values, changes = torch.zeros(2, 4, 3, 3, dtype=torch.float64)
    for i in range(4):
        arrays = F, dF, outputs["stress"], tangents["stretching"], values[i], changes[i]
        arrays = [x.contiguous().numpy() for x in arrays]
        ctypes.CDLL(tmp_path / "a.so").convert(i, *(x.ctypes for x in arrays))
    assert_matches(values, measures(F))
    assert_matches(changes, (measures(F + dF) - measures(F - dF)) / 2, 1e-6)
