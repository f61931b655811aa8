"""Large tables are searched. NumPy says what they hold, at knots, between them and outside."""

import numpy as np
import pytest
import torch
from support import HIT, compiled

from neml2aot.types import Scalar
from neml2aot.types.interpolation import linear_interpolation

RANDOM = np.random.default_rng(0)
# Exact in float32, so that both precisions have the same knots.
KNOTS = {
    "small": np.array([-1, 0, 0.25, 2]),
    "uniform": np.arange(-500, 1501) / 512,
    "random": np.unique(RANDOM.normal(size=300).astype(np.float32)).astype(float),
    "crowded": 2.0 ** np.arange(-40, 2),
    "jumps": np.sort(np.r_[0:30, 7, 8, 8]) / 16,
    "promoted": np.arange(25) ** 2 / 256,
}
VALUES = {name: RANDOM.integers(-64, 64, len(x)) / 8 for name, x in KNOTS.items()}
ROWS, COLUMNS = KNOTS["crowded"][-9:], np.arange(-20, 20) / 8
GRID = RANDOM.integers(-64, 64, (len(ROWS), len(COLUMNS), 3)) / 8


def interval(knots, x):
    i = np.clip(np.searchsorted(knots, x, "right") - 1, 0, len(knots) - 2)
    return i, (x - knots[i]) / np.diff(knots)[i], np.diff(knots)[i]


def listed(numbers):
    return " ".join(map(repr, numbers.tolist()))


def model_text():
    def block(path, **fields):
        return f"[{path}]\n" + "".join(f"{k} = '{v}'\n" for k, v in fields.items()) + "[]\n"

    text = block("Tensors/grid", type="Python", expr=f"Vec(torch.tensor({GRID.tolist()}).double())")
    for name, knots in KNOTS.items():
        table = {"abscissa": listed(knots), "ordinate": listed(VALUES[name])}
        text += block(f"Models/{name}", type="ScalarLinearInterpolation", argument="x", **table)
    table = {"abscissa1": listed(ROWS), "abscissa2": listed(COLUMNS), "ordinate": "grid"}
    arguments = {"argument1": "x", "argument2": "z"}
    text += block("Models/surface", type="VecBilinearInterpolation", **arguments, **table)
    return text + block("Models/model", type="ComposedModel", models=" ".join([*KNOTS, "surface"]))


@pytest.fixture(scope="module", params=["float64", "float32"])
def case(request, tmp_path_factory):
    folder, dtype = tmp_path_factory.mktemp("tables"), np.dtype(request.param)
    (folder / "model.i").write_text(model_text())
    promoted = ["promoted.*"] if request.param == "float64" else []
    options = {"promoted": promoted, "derivatives": [":"], "dtype": request.param}
    model = compiled(folder / "model.i", folder / "model", **options)
    knots = np.concatenate([*KNOTS.values(), [-1e6, 1e6]]).astype(dtype)
    x = np.r_[knots, np.nextafter(knots, -np.inf), RANDOM.normal(size=500).astype(dtype)]
    z = (RANDOM.integers(-100, 100, len(x)) / 32).astype(dtype)
    inputs = {"x": torch.from_numpy(x), "z": torch.from_numpy(z)}
    return model, inputs, x.astype(float), z.astype(float), 20 * np.finfo(dtype).eps


def assert_close(actual, expected, tolerance, size=16):
    assert (abs(actual.numpy() - expected) <= tolerance * (size + abs(expected))).all()


@pytest.mark.parametrize("name", KNOTS)
def test_value_and_slope(case, name):
    model, inputs, x, _, tolerance = case
    outputs, blocks = model.jacobian(inputs)
    (i, share, width), rise = interval(KNOTS[name], x), np.diff(VALUES[name])
    assert_close(outputs[name], VALUES[name][i] + share * rise[i], tolerance)
    assert_close(blocks[name]["x"], rise[i] / width, tolerance, 0)


def test_bilinear_value_and_slopes(case):
    model, inputs, x, z, tolerance = case
    outputs, blocks = model.jacobian(inputs)
    (i, *along_x), (j, *along_z) = interval(ROWS, x), interval(COLUMNS, z)
    s, width, t, height = (y[:, None] for y in (*along_x, *along_z))
    a, b, c, d = GRID[i, j], GRID[i, j + 1], GRID[i + 1, j], GRID[i + 1, j + 1]
    near, far, size = a + t * (b - a), c + t * (d - c), 16 * (1 + abs(s)) * (1 + abs(t))
    assert_close(outputs["surface"], near + s * (far - near), tolerance, size)
    assert_close(blocks["surface"]["x"], (far - near) / width, tolerance, size / width)
    slope = ((1 - s) * (b - a) + s * (d - c)) / height
    assert_close(blocks["surface"]["z"], slope, tolerance, size / height)


@pytest.mark.parametrize("case", ["float64"], indirect=True)
def test_promoted_table_has_slopes_in_its_knots_and_values(case):
    model, inputs, x, _, tolerance = case
    blocks = model.param_jacobian(inputs)[1]["promoted"]
    (i, share, width), unit = interval(KNOTS["promoted"], x), np.eye(len(KNOTS["promoted"]))
    weights = (1 - share[:, None]) * unit[i] + share[:, None] * unit[i + 1]
    slope = (np.diff(VALUES["promoted"])[i] / width)[:, None]
    assert_close(blocks["promoted.ordinate"], weights, tolerance)
    assert_close(blocks["promoted.abscissa"], -slope * weights, tolerance, abs(slope))


def test_search_agrees_with_comparing_every_interval():
    """Eager compares when autograd follows the table."""
    found = []
    for followed in (False, True):
        x = torch.tensor([np.nan, -np.inf, np.inf, 0.4375, 0.5, -3, 9]).double().requires_grad_()
        knots, values = (torch.tensor(y["jumps"], requires_grad=followed) for y in (KNOTS, VALUES))
        y = linear_interpolation(Scalar(x), Scalar(knots), Scalar(values)).data
        found.append((y, *torch.autograd.grad(y.sum(), x)))
    torch.testing.assert_close(*found, rtol=0, atol=0, equal_nan=True)


def test_hardening_table_within_a_solve(tmp_path):
    """Pure shear has a closed form. The first point stays elastic."""
    strains = np.linspace(0, 0.1, 50) ** 2
    rise = 2000 * np.sqrt(strains)
    table = "ScalarLinearInterpolation\nargument = equivalent_plastic_strain\n"
    table += f"output = isotropic_hardening\nabscissa = '{listed(strains)}'"
    text = (HIT / "j2_plasticity.i").read_text().replace("LinearIsotropicHardening", table)
    text = text.replace("hardening_modulus = 1500", f"ordinate = '{listed(rise)}'")
    (tmp_path / "model.i").write_text(text)
    model = compiled(tmp_path / "model.i", tmp_path / "model")
    plastic, modulus = np.linspace(0, 0.009, 37), 210000 / 1.3
    stress = (2 / 3) ** 0.5 * (355 + np.interp(plastic, strains, rise)) * np.r_[0.5, [1] * 36]
    shapes = {port["name"]: port["base_shape"] for port in model.metadata["inputs"]}
    inputs = {name: torch.zeros(37, *shape).double() for name, shape in shapes.items()}
    inputs["t"] += 1
    inputs["strain"][:, 5] = torch.from_numpy(stress / modulus + 1.5**0.5 * plastic)
    found = model.forward(inputs)["stress"]
    assert_close(found[:, 5], stress, 1e-9)
    for i in (0, 20):
        assert model.forward({name: x[i] for name, x in inputs.items()})["stress"].equal(found[i])
