"""Hexagonal slip systems and Bunge's angles, against closed forms, orix and DAMASK."""

import math
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import ROOT

from neml2aot import InputError
from neml2aot.loading import load_string
from neml2aot.types import euler_rodrigues

FAMILIES = ("basal", "prismatic", "pyramidal_a", "pyramidal_ca1", "pyramidal_ca2")
ANGLES = np.random.default_rng(0).uniform(0, [360, 180, 360], (20, 3)).round(2)
ANGLES[:4] = [[0, 0, 0], [30, 0, 45], [10, 180, 20], [180, 0, 0]]


def crystal(options, ratio=1.587):
    text = f"[Data/hcp]\ntype = HexagonalCrystal\nc_over_a = {ratio}\n{options}\n[]"
    return load_string(text).get("Data", "hcp")


def schmid_factors(family, load, ratio=1.587, options=""):
    A, load = crystal(f"slip_families = {family} {options}", ratio).A.data.numpy(), np.array(load)
    return np.sort(abs(load @ A @ load)) / (load @ load)


def orientations(folder, text, options="angle_unit = degrees"):
    (folder / "grains.csv").write_text(text)
    block = f"[Tensors/r]\ntype = CSVBungeAngles\ncsv_file = '{folder}/grains.csv'\n{options}\n[]"
    return load_string(block).get_tensor("r")


def table(angles, header="phi1,Phi,phi2"):
    return "\n".join([header, *(",".join(map(str, row)) for row in angles.tolist())])


def test_families_have_their_sizes_and_keep_the_volume():
    hcp = crystal(f"slip_families = '{' '.join(FAMILIES)}'")
    assert hcp.family_sizes == [3, 3, 6, 12, 6]
    assert hcp.A.data.diagonal(dim1=1, dim2=2).sum(-1).abs().max() < 1e-15
    torch.testing.assert_close(hcp.A.data.square().sum((1, 2)), torch.ones(30).double())


@pytest.mark.parametrize("k", [1.587, 1.624, 1.856])
def test_schmid_factors_have_their_closed_forms(k):
    along_c = [0, 0, 0, k * math.sqrt(3 / (3 + 4 * k * k) / (1 + k * k)), k / (1 + k * k)]
    for family, factor in zip(FAMILIES, along_c, strict=True):
        np.testing.assert_allclose(schmid_factors(family, [0, 0, 1], k), factor, atol=1e-15)
    np.testing.assert_allclose(schmid_factors("basal", [1, 0, 1], k), [0.25, 0.25, 0.5])
    np.testing.assert_allclose(schmid_factors("prismatic", [1, 0, 0], k)[1:], math.sqrt(3) / 4)


def test_the_other_frame_is_turned_by_thirty_degrees():
    x, y, c, s = 0.3, 0.8, math.cos(math.pi / 6), 0.5
    for family in FAMILIES:
        turned = schmid_factors(family, [c * x + s * y, c * y - s * x, 0.5], options="x_axis = a*")
        np.testing.assert_allclose(turned, schmid_factors(family, [x, y, 0.5]), atol=1e-15)


def test_indices_give_the_same_as_a_name():
    own = crystal("slip_directions = '1 1 -2 0; 1 1 -2 3'\nslip_planes = '0 0 0 2; 1 1 -2 2'")
    named = crystal("slip_families = 'basal pyramidal_ca2'")
    overlap = (own.M.data @ named.M.data.T).abs()
    assert own.family_sizes == [3, 6]
    torch.testing.assert_close(overlap.max(0).values, torch.full((9,), 0.5).double())


@pytest.mark.slow
@pytest.mark.parametrize("ratio", [1.587, 1.624])
def test_schmid_tensors_are_damasks(ratio):
    damask = pytest.importorskip("damask")
    theirs = damask.Crystal(lattice="hP", a=1.0, c=ratio)
    sizes = [len(family) for family in theirs.kinematics("slip")["direction"]]
    tensors = np.split(theirs.Schmid(N_slip="*"), np.cumsum(sizes)[:-1])
    for family, wanted in zip(FAMILIES, tensors, strict=True):
        ours = crystal(f"slip_families = {family}", ratio).A.data.numpy()
        gaps = np.minimum(*(abs(ours[:, None] + s * wanted).max((2, 3)) for s in (1, -1)))
        assert sorted(gaps.argmin(1)) == list(range(len(wanted)))
        assert gaps.min(1).max() < 1e-14


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("slip_families = prism", ":4: .*Did you mean 'prismatic'"),
        ("slip_families = 'basal basal'", ":4: .*twice"),
        ("", "needs 'slip_families'"),
        ("slip_directions = '1 1 0'\nslip_planes = '0 0 1'", ":4: .*four Miller-Bravais"),
        ("slip_directions = '1 1 2 0'\nslip_planes = '0 0 0 1'", ":4: .*add up to 0"),
        ("slip_directions = '1 1 -2 3'\nslip_planes = '0 0 0 1'", ":5: .*no direction like"),
        ("slip_directions = '1 1 -2 3'", "0 plane.* for 1 direction"),
    ],
)
def test_a_wrong_crystal_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        crystal(options)


def test_bunge_angles_give_the_transpose_of_his_matrix(tmp_path):
    (c1, c, c2), (s1, s, s2) = np.cos(np.radians(ANGLES.T)), np.sin(np.radians(ANGLES.T))
    g = [
        [c1 * c2 - s1 * s2 * c, s1 * c2 + c1 * s2 * c, s2 * s],
        [-c1 * s2 - s1 * c2 * c, -s1 * s2 + c1 * c2 * c, c2 * s],
        [s1 * s, -c1 * s, c],
    ]
    grains = orientations(tmp_path, table(ANGLES))
    assert grains.sub_batch_shape == (20,) and grains.data.norm(dim=-1).max() <= 1 + 1e-15
    np.testing.assert_allclose(euler_rodrigues(grains).data, np.array(g).T, atol=1e-14)
    options = "angle_unit = radians  rows = points  column_names = 'Euler1 Euler2 Euler3'"
    points = orientations(tmp_path, table(np.radians(ANGLES), "Euler1,Euler2,Euler3"), options)
    assert points.dynamic_batch_shape == (20,)
    np.testing.assert_allclose(euler_rodrigues(points).data, np.array(g).T, atol=1e-14)


def test_the_wrong_unit_is_noticed(tmp_path):
    with pytest.raises(InputError, match=r":4: .*looks like degrees"):
        orientations(tmp_path, table(ANGLES), "angle_unit = radians")
    with pytest.warns(UserWarning, match="in radians"):
        orientations(tmp_path, table(np.radians(ANGLES)))
    with pytest.raises(InputError, match="needs the option 'angle_unit'"):
        orientations(tmp_path, table(ANGLES), "")


@pytest.mark.slow
def test_poles_point_where_orix_has_them(tmp_path):
    quaternion = pytest.importorskip("orix.quaternion")
    theirs = ~quaternion.Orientation.from_euler(ANGLES, degrees=True)
    ours = euler_rodrigues(orientations(tmp_path, table(ANGLES))).data
    np.testing.assert_allclose(ours, theirs.to_matrix(), atol=1e-9)


@pytest.mark.slow
def test_rolling_turns_the_c_axes_of_magnesium_to_the_normal(tmp_path):
    pytest.importorskip("orix")
    line = [sys.executable, ROOT / "examples/texture/rolling.py", tmp_path / "poles.png"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    before, after = map(int, re.findall(r"(\d+)%", done.stdout))
    # A random texture has 13 %.
    assert before < 16 and after > 2 * before and (tmp_path / "poles.png").stat().st_size > 10_000
