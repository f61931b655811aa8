"""The same constants in MFront's StandardElastoViscoPlasticity brick give the same stresses."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from material.stepping import STEEL, history, path, source
from support import HIT, compiled

ENV = Path(os.environ.get("MFRONT_ENV", "/nowhere"))
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (ENV / "bin/mtest").exists(), reason="MFRONT_ENV names no MFront"),
]

HOOKE = "young_modulus: 2e5, poisson_ratio: 0.3"
LIBRARIES = ["-lTFELMaterial", "-lTFELMath", "-lTFELUtilities", "-lTFELException"]
# MFront has the shears in the order 12 13 23.
ORDER = [0, 1, 2, 5, 4, 3]
MISES = 'criterion: "Mises"'


def mfront(folder, potential, flow, t, strain, temperature, code=""):
    """The stress after each step."""
    (folder / "B.mfront").write_text(
        "@DSL Implicit; @Behaviour B; @ModellingHypothesis Tridimensional; @Theta 1;\n"
        "@Epsilon 1e-15; @IterMax 200;\n@Brick StandardElastoViscoPlasticity "
        f'{{stress_potential: "Hooke" {{{potential}}}, inelastic_flow: {flow}}};\n{code}\n'
    )

    def evolution(values):
        return str(dict(zip(t.tolist(), values.tolist(), strict=True)))

    names = ("EXX", "EYY", "EZZ", "EXY", "EXZ", "EYZ")
    lines = ["@Behaviour<generic> './B.so' 'B'", "@MaximumNumberOfSubSteps 1"]
    lines += ["@OutputFilePrecision 15", f"@Times {{{str(t.tolist())[1:-1]}}}"]
    lines += [f"@ExternalStateVariable 'Temperature' {evolution(temperature)}"]
    lines += [f"@ImposedStrain '{x}' {evolution(strain[:, ORDER[i]])}" for i, x in enumerate(names)]
    (folder / "B.mtest").write_text(";\n".join([*lines, ""]))
    build = ["g++", "-std=c++20", "-w", "-shared", "-fPIC", "-Iinclude", f"-I{ENV}/include"]
    build += ["src/B.cxx", "src/B-generic.cxx", f"-L{ENV}/lib", f"-Wl,-rpath,{ENV}/lib"]
    for line in (
        [ENV / "bin/mfront", "--interface=generic", "B.mfront"],
        [*build, *LIBRARIES, "-o", "B.so"],
        [ENV / "bin/mtest", "--verbose=quiet", "B.mtest"],
    ):
        env = os.environ | {"TFELHOME": str(ENV)}
        done = subprocess.run(line, cwd=folder, env=env, capture_output=True, text=True)
        assert not done.returncode, done.stdout + done.stderr
    return torch.tensor(np.loadtxt(folder / "B.res")[1:, 7:13][:, ORDER])


def compare(folder, text, potential, flow, temperature=None, code=""):
    t, strain = path()
    loads = {"t": t, "strain": strain, "temperature": temperature(t) if temperature else 0 * t}
    (folder / "model.i").write_text(text)
    ours = history(compiled(folder / "model.i", folder / "model"), **loads)
    theirs = mfront(folder, potential, flow, **loads, code=code)
    gap = float((ours["stress"] - theirs).abs().max() / theirs.abs().max())
    print(f"relative gap {gap:.1e}")
    assert ours["equivalent_plastic_strain"][-1] > 0.01
    assert gap < 1e-8


def hardening(*rules):
    return ", ".join(f"isotropic_hardening: {rule}" for rule in rules)


def plastic(*rules, more=MISES):
    return f'"Plastic" {{{more}, {hardening(*rules)}}}'


@pytest.mark.parametrize(
    ("body", "flow"),
    [
        pytest.param(
            "[swift] K = 800  p0 = 0.004  n = 0.2 []",
            plastic(f'"Swift" {{R0: {800 * 0.004**0.2}, p0: 0.004, n: 0.2}}'),
            id="swift",
        ),
        pytest.param(
            "yield_stress = 150 [power_law] K = 600  n = 0.4  p0 = 1e-5 []",
            plastic('"Linear" {R0: 150}', '"Power" {R0: 600, n: 0.4, p0: 1e-5}'),
            id="power",
        ),
        pytest.param(
            "[tabular] plastic_strain = '0 0.002 0.01 0.03' stress = '200 260 330 350' []\n"
            "[prager] C = 3000 []",
            plastic(
                '"Data" {values: {0: 200, 0.002: 260, 0.01: 330, 0.03: 350}, extrapolation: false}',
                more=MISES + ', kinematic_hardening: "Prager" {C: 3000}',
            ),
            id="tabular-prager",
        ),
        pytest.param(
            "yield_stress = 100 [linear] H = 900 [] [hyperbolic_sine] A = 1e-3  K = 150  n = 2 []",
            f'"HyperbolicSine" {{{MISES}, A: 1e-3, K: 150, n: 2, '
            + hardening('"Linear" {R0: 100, H: 900}}'),
            id="sinh",
        ),
        pytest.param(
            "yield_stress = 200 [hosford] exponent = 6 [] [chaboche] C = 9000  gamma = 80 []",
            plastic(
                '"Linear" {R0: 200}',
                more='criterion: "Hosford" {a: 6, eigen_solver: "Jacobi"}, '
                'kinematic_hardening: "Armstrong-Frederick" {C: 9000, D: 80}',
            ),
            id="hosford-back-stress",
        ),
    ],
)
def test_rule(tmp_path, body, flow):
    compare(tmp_path, source(f"{STEEL}\n{body}"), HOOKE, flow)


def test_johnson_cook(tmp_path):
    body = (
        "A = 300  B = 500  n = 0.6  C = 0.03  reference_rate = 1e-3  m = 1.1  Tr = 290  Tm = 1800"
    )
    soft = "(1 - ((T - 290) / 1510) ** 1.1)"
    rules = f'"Linear" {{R0: "300 * {soft}"}}', f'"Power" {{R0: "500 * {soft}", n: 0.6, p0: 1e-20}}'
    rule = (
        '"StrainRateSensitive" {rate_sensitivity_factor: "JohnsonCook" {A: 0.03, dp0: 1e-3}, '
        + hardening(*rules).replace("isotropic", "rate_independent_isotropic")
    )
    # MFront's Newton cannot leave p = 0 with an infinite slope, unless it is given a start.
    start = "@Predictor { dp = 2e-8; }"
    text = source(f"{STEEL} [johnson_cook] {body} []")
    compare(tmp_path, text, HOOKE, plastic(rule + "}"), lambda t: 300 + 100 * t, start)


def steel(E, sy, Q, C1, C2, K):
    back = 'kinematic_hardening: "Armstrong-Frederick" {{C: {}, D: {}}}'.format
    rules = f'"Linear" {{R0: {sy}}}', f'"Voce" {{R0: 0, Rinf: {Q}, b: 8}}'
    flow = f"{MISES}, K: {K}, n: 3, {hardening(*rules)}, {back(C1, 670)}, {back(C2, 43)}"
    return f"young_modulus: {E}, poisson_ratio: 0.29", f'"Norton" {{{flow}}}'


def test_the_steel_at_one_temperature(tmp_path):
    constants = steel(175000, 125, 60, 52000, 5200, 200)
    compare(tmp_path, (HIT / "hot_steel.i").read_text(), *constants, lambda t: 0 * t + 300)


def test_the_steel_as_it_heats_and_cools(tmp_path):
    """MFront also keeps back strains, so it too has the term in the rate of temperature."""
    ends = [(175000, 150000), (125, 100), (60, 70), (52000, 45000), (5200, 4500), (200, 260)]
    hooke, flow = steel(*(f'"{a} + ({b - a}) * (T - 300) / 300"' for a, b in ends))
    hooke += ', thermal_expansion: "1.5e-5 + 1e-8 * (T - 300)"'
    hooke += ", thermal_expansion_reference_temperature: 300.0"
    hooke += ", initial_geometry_reference_temperature: 300.0"
    expansion = "alpha = '300:1.5e-5 600:1.8e-5'  T0 = 300  nu ="
    text = re.sub("nu =", expansion, (HIT / "hot_steel.i").read_text())
    compare(tmp_path, text, hooke, flow, lambda t: 450 - 150 * torch.cos(2 * t))
