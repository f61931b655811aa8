"""With von Mises' criterion a step is one equation in one unknown, which bisection solves."""

import itertools

import numpy as np
import pytest
import torch
from material.stepping import eager, history, source
from support import compiled

from neml2aot import Model

IDENTITY = np.array([1.0, 1, 1, 0, 0, 0])


def at(T, cold, hot):
    return np.interp(T, [300, 900], [cold, hot])


def johnson_cook(p, rate, T):
    soft = 1 - np.clip((T - 290) / 1500, 0, 1) ** 0.8
    return (300 + 500 * p**0.3) * (1 + 0.03 * np.log(np.maximum(rate / 1e-3, 1))) * soft


def tabular(p, rate, T):
    cold, hot = (np.interp(p, [0, 0.002, 0.05], x) for x in ([200, 280, 400], [100, 100, 130]))
    return cold + at(T, 0, 1) * (hot - cold)


# Each part as a file has it, where `u` follows a stress, and as a function in MPa.
HARDENING = {
    "perfect": ("yield_stress = '250u 90u'", lambda p, rate, T: at(T, 250, 90)),
    "voce": (
        "yield_stress = 200u [voce] Q = '150u -40u' b = 30 [] [linear] H = 900u []",
        lambda p, rate, T: 200 + at(T, 150, -40) * (1 - np.exp(-30 * p)) + 900 * p,
    ),
    "ludwik": (
        "yield_stress = 150u [power_law] K = 600u n = '0.1 0.5' []",
        lambda p, rate, T: 150 + 600 * p ** at(T, 0.1, 0.5),
    ),
    "hollomon": (
        "yield_stress = 0 [power_law] K = 600u n = 0.2 []",
        lambda p, rate, T: 600 * p**0.2,
    ),
    "swift": (
        "[swift] K = '300:800u 900:400u' p0 = 0.004 n = 0.2 []",
        lambda p, rate, T: at(T, 800, 400) * (0.004 + p) ** 0.2,
    ),
    "tabular": (
        "[tabular] plastic_strain = '0 0.002 0.05' stress = '200u 280u 400u; 100u 100u 130u' []",
        tabular,
    ),
    "johnson_cook": (
        "[johnson_cook] A = 300u B = 500u n = 0.3 C = 0.03 reference_rate = 1e-3"
        " m = 0.8 Tr = 290 Tm = 1790 []",
        johnson_cook,
    ),
    "creep": ("", lambda p, rate, T: 0),
}
# The stress that a rate takes.
RATE = {
    "none": ("", lambda rate, T: 0),
    "norton": (
        "[norton] K = '100u 400u' n = '12 4' []",
        lambda rate, T: at(T, 100, 400) * rate ** (1 / at(T, 12, 4)),
    ),
    "linear": ("[norton] K = 100u n = 1 A = 1e-3 []", lambda rate, T: 1e5 * rate),
    "sinh": (
        "[hyperbolic_sine] A = 1e-4 K = 60u n = 4 []",
        lambda rate, T: 60 * np.arcsinh((rate / 1e-4) ** 0.25),
    ),
}
STEEP = ("norton", "sinh")
# C when cold and when hot, and gamma.
BACK = {
    "none": ("", []),
    "two": (
        "[X1] type = Chaboche C = '60000u 20000u' gamma = 600 [] [prager] C = 2000u []",
        [(60000, 20000, 600), (2000, 2000, 0)],
    ),
}
ELASTIC = "temperatures = '300 900' E = '200000u 140000u' nu = 0.3 alpha = '1e-5 2e-5' T0 = 300"

COMBINATIONS = [
    (h, r, b)
    for h, r, b in itertools.product(HARDENING, RATE, BACK)
    if (h, r) != ("creep", "none") and (h != "johnson_cook" or r == "none")
]
# Among them they have every part.
FEW = [
    ("perfect", "none", "two"),
    ("voce", "norton", "two"),
    ("ludwik", "none", "none"),
    ("hollomon", "none", "none"),
    ("swift", "linear", "none"),
    ("tabular", "none", "none"),
    ("johnson_cook", "none", "none"),
    ("creep", "sinh", "none"),
]


def body(parts, unit):
    texts = (table[name][0] for table, name in zip((HARDENING, RATE, BACK), parts, strict=True))
    return "\n".join([ELASTIC, *texts]).replace("0u", f"0{unit}")


def loads(points, steps, longest):
    """Steps from 1e-5 in strain and from 1e-3 to 1e3 in time, in and beyond the tables.
    Every other point is strained along one axis, and the second step of some is empty."""
    random = np.random.default_rng(0)
    moves = random.normal(size=(steps, points, 6)) / 2
    moves[:, ::2] = moves[:, ::2, :1] * [1, -0.5, -0.5, 0, 0, 0]
    moves *= 10 ** random.uniform(-5, np.log10(longest), (steps, points, 1))
    T = random.uniform(200, 1000, (steps + 1, points))
    moves[1, ::5], T[2, ::5] = 0, T[1, ::5]
    spans = 10 ** random.uniform(-3, 3, (steps, points))
    strain, t = (np.concatenate([0 * x[:1], x.cumsum(0)]) for x in (moves, spans))
    return {"strain": strain, "t": t, "temperature": T}


def radial_return(parts, strain, t, temperature):
    strength, viscous, centres = HARDENING[parts[0]][1], RATE[parts[1]][1], BACK[parts[2]][1]
    plastic, p, backs = 0, 0, [0] * len(centres)

    def step(e, dt, T):
        nonlocal plastic, p, backs
        E, moduli = at(T, 200000, 140000), [(at(T, *x[:2]), x[2]) for x in centres]
        volume = e @ IDENTITY
        trial = (E / 1.3)[:, None] * (e - volume[:, None] * IDENTITY / 3 - plastic)

        def excess(dp):
            slopes = [C / (1 + gamma * dp) for C, gamma in moduli]
            s = trial - sum(2 / 3 * C[:, None] * a for C, a in zip(slopes, backs, strict=True))
            q = np.sqrt(1.5 * (s * s).sum(-1))
            spent = (3 * E / 2.6 + sum(slopes)) * dp + viscous(dp / dt, T)
            return q - spent - strength(p + dp, dp / dt, T), 1.5 * s / q[:, None]

        low, high = 0 * T, 1 + 0 * T
        for _ in range(80):
            flows = excess(dp := (low + high) / 2)[0] > 0
            low, high = np.where(flows, dp, low), np.where(flows, high, dp)
        flow = low[:, None] * excess(low)[1]
        plastic, p = plastic + flow, p + low
        pairs = zip(backs, moduli, strict=True)
        backs = [(a + flow) / (1 + gamma * low[:, None]) for a, (_, gamma) in pairs]
        pressure = E / 1.2 * (volume - 3 * at(T, 1e-5, 2e-5) * (T - 300))
        return trial - (E / 1.3)[:, None] * flow + pressure[:, None] * IDENTITY

    return np.array([*map(step, strain[1:], np.diff(t, axis=0), temperature[1:])])


def check(model, parts, unit, points):
    # Eager evaluation reads the law at the trial, where a hyperbolic sine would overflow.
    is_limited = parts[1] == "sinh" and isinstance(model, Model)
    given = loads(points, 3, 0.02 if is_limited else 0.1)
    results = history(model, **given)
    assert (results["equivalent_plastic_strain"][-1] > 1e-4).sum() > points / 3
    stress = results["stress"] / float(f"1{unit}")
    torch.testing.assert_close(
        stress, torch.tensor(radial_return(parts, **given)), rtol=0, atol=1e-6
    )


@pytest.mark.parametrize("parts", FEW, ids="-".join)
def test_in_pascals(parts):
    check(eager(body(parts, "e6")), parts, "e6", 60)


@pytest.mark.slow
@pytest.mark.parametrize("parts", COMBINATIONS, ids="-".join)
def test_every_combination_in_megapascals(parts):
    check(eager(body(parts, "")), parts, "", 200)


@pytest.mark.parametrize(
    "parts",
    [pytest.param(x, marks=[] if x[1] in STEEP else pytest.mark.slow) for x in FEW],
    ids="-".join,
)
def test_kernels_in_pascals(tmp_path, parts):
    (tmp_path / "model.i").write_text(source(body(parts, "e6")))
    check(compiled(tmp_path / "model.i", tmp_path / "model"), parts, "e6", 20_000)


@pytest.mark.slow
@pytest.mark.parametrize("parts", [x for x in FEW if x[1] in STEEP], ids="-".join)
def test_a_steep_law_needs_no_return_map(tmp_path, parts):
    (tmp_path / "model.i").write_text(source(body(parts, "")))
    check(compiled(tmp_path / "model.i", tmp_path / "model", opt_level=0), parts, "", 8000)
