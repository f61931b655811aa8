"""Yield criteria, rubber and the other laws in principal values, against LAPACK's."""

import math

import torch
from laws.harness import Case
from spectral.principal import full, mandel

STRESS = {"stress": (-1, 1)}
EYE = torch.eye(3, dtype=torch.float64)
STRETCH = {"deformation_gradient": ((EYE - 0.25).tolist(), (EYE + 0.25).tolist())}
# AA2090-T3, from Barlat and others (2005).
FIRST = [-0.069888, 0.936408, 0.079143, 1.003060, 0.524741, 1.363180, 1.023770, 1.069060, 0.954322]
SECOND = [0.981171, 0.476741, 0.575316, 0.866827, 1.145010, -0.079294, 1.051660, 1.147100, 1.404620]
AA2090 = "exponent=8 first_transformation='{}' second_transformation='{}'".format(
    *(" ".join(map(str, c)) for c in (FIRST, SECOND))
)
# Treloar's rubber, from Ogden (1972), in MPa.
MU, ALPHA = [0.618, 0.0012, -0.01], [1.3, 5.0, -2.0]
TRELOAR = "moduli='0.618 0.0012 -0.01' exponents='1.3 5 -2' bulk_modulus=20"


def roots(x):
    return torch.linalg.eigvalsh(full(x))


def hill(x):
    s = full(x)
    a, b, c = s.diagonal(dim1=1, dim2=2).T
    normal = 0.4 * (b - c) ** 2 + 0.6 * (c - a) ** 2 + 0.5 * (a - b) ** 2
    return (
        normal + 2 * (1.4 * s[:, 1, 2] ** 2 + 1.5 * s[:, 0, 2] ** 2 + 1.7 * s[:, 0, 1] ** 2)
    ).sqrt()


def hosford(x, a=6.5):
    return ((roots(x) - roots(x).roll(1, -1)).abs().pow(a).sum(-1) / 2) ** (1 / a)


def barlat(x):
    s = torch.cat([x[:, :3] - x[:, :3].mean(-1, keepdim=True), x[:, 3:]], -1)

    def mapped(c):
        normal = -torch.tensor([[0, c[0], c[1]], [c[2], 0, c[3]], [c[4], c[5], 0]], dtype=x.dtype)
        return roots(s @ torch.block_diag(normal, torch.tensor(c[6:], dtype=x.dtype).diag()).T)

    return ((mapped(FIRST)[:, :, None] - mapped(SECOND)[:, None]).pow(8).sum((1, 2)) / 4) ** (1 / 8)


def drucker_prager(x):
    slope = math.tan(math.radians(35))
    return (hosford(x, 2) ** 2 + (0.1 * slope) ** 2).sqrt() + slope * roots(x).mean(-1)


def mohr_coulomb(x, degrees=30):
    """Away from the corners."""
    low, _, high = roots(x).T
    phi = math.radians(degrees)
    return ((high - low) / 2 + math.sin(phi) * (high + low) / 2) / math.cos(phi)


def ogden(mu, alpha, K=20):
    def stress_and_energy(F):
        squares, axes = torch.linalg.eigh(F @ F.mT)
        J = torch.linalg.det(F)[:, None]
        l = squares.sqrt() / J ** (1 / 3)
        terms = list(zip(mu, alpha, strict=True))
        tau = sum(m * (l**a - (l**a).mean(-1, keepdim=True)) for m, a in terms)
        W = sum(m / a * ((l**a).sum(-1) - 3) for m, a in terms) + K / 2 * (J[:, 0] - 1) ** 2
        return mandel(axes @ torch.diag_embed(tau / J + K * (J - 1)) @ axes.mT), W

    return stress_and_energy


def hencky(F):
    _, stretches, axes = torch.linalg.svd(F)
    return mandel(axes.mT @ torch.diag_embed(stretches.log()) @ axes)


def true_stress(F, stress):
    """On the principal axes, a shear is scaled by 2 log(a / b) / (a / b - b / a)."""
    turned, stretches, axes = torch.linalg.svd(F)
    gaps = stretches.log()[:, :, None] - stretches.log()[:, None]
    kirchhoff = (axes @ full(stress) @ axes.mT) * (gaps / gaps.sinh()).nan_to_num(1)
    return mandel(turned @ kirchhoff @ turned.mT) / stretches.prod(-1, keepdim=True)


def miehe(x, K=3, G=2):
    def part(sign):
        volume, each = (sign * roots(x).sum(-1)).relu(), (sign * roots(x)).relu()
        return (K - 2 * G / 3) / 2 * volume**2 + G * each.square().sum(-1)

    return part(1), part(-1)


SHEAR = {"stress": ([0.9, -0.1, -1.1, -0.2, -0.2, -0.2], [1.1, 0.1, -0.9, 0.2, 0.2, 0.2])}
CASES = [
    Case("Hill48Criterion", "F=0.4 G=0.6 H=0.5 L=1.4 M=1.5 N=1.7", STRESS, expected=hill),
    Case("HosfordCriterion", "exponent=6.5", STRESS, expected=hosford),
    Case("BarlatYld2004Criterion", AA2090, STRESS, expected=barlat),
    Case(
        "DruckerPragerCriterion",
        "friction_angle=35 apex_rounding=0.1",
        STRESS,
        expected=drucker_prager,
    ),
    Case(
        "MohrCoulombCriterion", "friction_angle=30 apex_rounding=1e-6", SHEAR, expected=mohr_coulomb
    ),
    Case("TrescaCriterion", "", SHEAR, expected=lambda x: 2 * mohr_coulomb(x, 0)),
    Case("HenckyStrain", "", STRETCH, expected=hencky),
    Case("HenckyStress", "", STRETCH | STRESS, expected=true_stress),
    Case(
        "NeoHookeanElasticity", "shear_modulus=2 bulk_modulus=20", STRETCH, expected=ogden([2], [2])
    ),
    Case(
        "MooneyRivlinElasticity",
        "C10=0.3 C01=0.1 bulk_modulus=20",
        STRETCH,
        expected=ogden([0.6, -0.2], [2, -2]),
    ),
    Case("OgdenElasticity", TRELOAR, STRETCH, expected=ogden(MU, ALPHA)),
    Case(
        "LinearIsotropicStrainEnergyDensity",
        "coefficients='3 2' coefficient_types='BULK_MODULUS SHEAR_MODULUS' decomposition=SPECTRAL",
        {"strain": (-1, 1)},
        expected=miehe,
        label="spectral",
    ),
]
