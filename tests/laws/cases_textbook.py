"""The laws that an InelasticMaterial is made of."""

import torch
from laws.harness import Case

JOHNSON_COOK = "A=90 B=290 n=0.31"
RATE = "C=0.025 reference_rate=0.4 plastic_strain_rate=rate"
HEAT = "m=1.09 Tr=0.3 Tm=0.9 temperature=T"
WIDE = {"x": (-1, 3), "y": (-1, 3)}


def johnson_cook(p, rate, T):
    fast = torch.where(rate > 0.4, 1 + 0.025 * (rate / 0.4).log(), 1)
    soft = torch.where(T > 0.3, 1 - ((T - 0.3).abs() / 0.6) ** 1.09, 1)
    return (90 + 290 * p**0.31) * fast * soft


def recovering(rate, N, a, X):
    J = (1.5 * X.square().sum(-1, keepdim=True)).sqrt()
    return rate[:, None] * (N - 4 * a) - (J / 2) ** 3 * a / J


def corner(x, y):
    x, y = x.clamp(0, 2) / 2, y.clamp(0, 1)
    return (1 - x) * (1 + y) + x * (3 + 4 * y)


def orthotropic(strain):
    compliance = torch.diag(1 / torch.tensor([10, 20, 40, 2 * 7, 2 * 6, 2 * 5]).double())
    for i, j, nu in ((0, 1, 0.3), (0, 2, 0.1), (1, 2, 0.2)):
        compliance[i, j] = compliance[j, i] = -nu * compliance[i, i]
    return torch.linalg.solve(compliance, strain.T).T


CASES = [
    Case(
        "HookeElasticity",
        "E=260 nu=0.3",
        expected=lambda e: 200 * e + 150 * e[:, :3].sum(-1, keepdim=True) * (torch.arange(6) < 3),
    ),
    Case(
        "OrthotropicElasticity",
        "E1=10 E2=20 E3=40 nu12=0.3 nu13=0.1 nu23=0.2 G12=5 G13=6 G23=7",
        expected=orthotropic,
    ),
    Case("PowerLawIsotropicHardening", "K=500 n=0.3", expected=lambda p: 500 * p**0.3),
    Case(
        "PowerLawIsotropicHardening",
        "K=500 n=0.3 p0=0.1",
        expected=lambda p: 500 * (p + 0.1) ** 0.3,
        label="offset",
    ),
    Case(
        "SwiftIsotropicHardening", "K=500 p0=0.01 n=0.2", expected=lambda p: 500 * (0.01 + p) ** 0.2
    ),
    Case("JohnsonCookIsotropicHardening", JOHNSON_COOK, expected=lambda p: 90 + 290 * p**0.31),
    Case(
        "JohnsonCookIsotropicHardening",
        f"{JOHNSON_COOK} {RATE} {HEAT}",
        expected=johnson_cook,
        label="whole",
    ),
    Case("BackStressFromStrain", "C=30", expected=lambda a: 20 * a),
    Case("BackStrainRate", "gamma=4", expected=lambda r, N, a, X: r[:, None] * (N - 4 * a)),
    Case("BackStrainRate", "gamma=4 M=2 m=3", expected=recovering, label="static"),
    Case(
        "Overstress",
        "yield_stress=3 isotropic_hardening='a b'",
        expected=lambda s, a, b: s - 3 - a - b,
    ),
    Case(
        "NortonFlowRate",
        "K=2 n=3.5 A=7",
        {"yield_function": (-1, 2)},
        expected=lambda f: 7 * (f.clamp(min=0) / 2) ** 3.5,
    ),
    Case(
        "HyperbolicSineFlowRate",
        "K=2 n=3.5 A=7",
        {"yield_function": (-1, 2)},
        expected=lambda f: 7 * (f.clamp(min=0) / 2).sinh() ** 3.5,
    ),
    Case(
        "ScalarLinearInterpolation",
        "argument=x abscissa='0 2' ordinate='1 5' extrapolate=false",
        {"x": WIDE["x"]},
        expected=lambda x: 1 + 2 * x.clamp(0, 2),
        label="held",
    ),
    Case(
        "ScalarBilinearInterpolation",
        "argument1=x argument2=y abscissa1='0 2' abscissa2='0 1' ordinate='1 2; 3 7' "
        "extrapolate=false",
        WIDE,
        expected=corner,
        label="held",
    ),
]
