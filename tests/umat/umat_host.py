"""A compiled UMAT, called from the Fortran example or through ctypes."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from callers import umat
from numpy.testing import assert_allclose
from support import HIT, ROOT

import neml2aot

HERE = Path(__file__).parent
J2, ANISOTROPIC = HIT / "j2_plasticity.i", HERE / "anisotropic.i"
RENAMES = {"inputs": {"eps": "strain", "theta": "T"}, "outputs": {"sigma": "stress"}}
# Those of J2.
E, NU, YIELD, HARDENING = 210000, 0.3, 355, 1500
# The tensor indices of Abaqus's components, and of Mandel's.
VOIGT = np.array([(0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2)]).T
MANDEL = np.array([(0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1)]).T
SHEAR = np.array([0, 0, 0, 1, 1, 1])


def close(actual, expected, rtol):
    assert_allclose(actual, expected, rtol=0, atol=rtol * np.abs(expected).max())


def matrix(components, order=VOIGT):
    full = np.zeros((3, 3))
    full[*order] = full[*order[::-1]] = components
    return full


def mandel_strain(engineering):
    return matrix(np.asarray(engineering) / 2.0**SHEAR)[*MANDEL] * 2 ** (SHEAR / 2)


def voigt_stress(mandel):
    return matrix(np.asarray(mandel) / 2 ** (SHEAR / 2), MANDEL)[*VOIGT]


class Umat:
    def __init__(self, source, folder, model="model", **options):
        neml2aot.export_model_for_aoti(source, model, folder, emit="kernel", umat=True, **options)
        self.folder, self.deck = folder, (folder / "umat/material.inp").read_text()
        self.library = folder / "umat/libumat.so"
        self.props = [float(word) for word in self.data("*USER MATERIAL")]
        self.nstatv = int((self.data("*DEPVAR") or [0])[0])

    def data(self, keyword):
        lines = self.deck.partition("\n" + keyword)[2].partition("\n*")[0].splitlines()[1:]
        return [word.strip() for line in lines for word in line.split(",")]

    def span(self, name):
        line = next(x for x in self.deck.splitlines() if "STATEV" in x and f"): '{name}'," in x)
        ends = line.partition("(")[2].partition(")")[0].split(":")
        return slice(int(ends[0]) - 1, int(ends[-1]))

    def call(self, dstran, **given):
        """The arguments after one call."""
        defaults = {"statev": np.zeros(self.nstatv), "props": self.props}
        return umat(self.library, dstran, **defaults | given)

    def steps(self, increments, **given):
        """The arguments after each call. An increment is DSTRAN, or else the F at its end."""
        kept, found = {"statev": np.zeros(self.nstatv + 6)} | given, []
        for k, increment in enumerate(increments):
            is_finite = np.ndim(increment) == 2
            kept |= {"time": [k, k]} | ({"dfgrd1": increment} if is_finite else {})
            size = given.get("ndi", 3) + given.get("nshr", 3)
            found.append(last := self.call(np.zeros(size) if is_finite else increment, **kept))
            assert last["pnewdt"] > 1
            kept |= {name: last[name] for name in ("stress", "statev", "sse", "spd", "scd")}
            kept |= {"stran": last["stran"] + last["dstran"], "dfgrd0": last["dfgrd1"]}
        return {name: np.array([x[name] for x in found]) for name in found[0]}

    def fortran(self, increments, temp=300, props=None, nstatv=None):
        """Each increment is DTIME, DTEMP and DSTRAN. Returns the finished process."""
        if not shutil.which("gfortran"):
            pytest.skip("gfortran is not installed")
        program = self.folder.with_name("material_point")
        if not program.exists():
            files = ROOT / "examples/fortran/material_point.f90", self.folder / "umat/umat.o"
            flags = "-Wall", "-Werror", "-ffpe-trap=invalid,zero,overflow"
            subprocess.run(["gfortran", *flags, *files, "-o", program], check=True)
        props = self.props if props is None else props
        nstatv = self.nstatv if nstatv is None else nstatv
        rows = [(len(increments[0]) - 2, nstatv, len(props)), (temp, *props, *[0] * nstatv)]
        text = "".join(" ".join(map(str, row)) + "\n" for row in (*rows, *increments))
        return subprocess.run([program], input=text, capture_output=True, text=True)

    def history(self, increments, **options):
        """What the Fortran program printed, as a row for each increment."""
        done, found = self.fortran(increments, **options), {}
        assert done.returncode == 0, done.stderr
        for name, *numbers in map(str.split, done.stdout.splitlines()):
            found.setdefault(name, []).append(numbers)
        found = {name: np.array(rows, float) for name, rows in found.items()}
        ntens = found["stress"].shape[1]
        return found | {"ddsdde": found["ddsdde"].reshape(-1, ntens, ntens)}

    def differences(self, increments, columns, h, **options):
        """The slopes of the last stress in some numbers of the last increment."""

        def stress(column, change):
            moved = np.array(increments, float)
            moved[-1, column] += change
            return self.history(moved, **options)["stress"][-1]

        return np.transpose([(stress(j, h) - stress(j, -h)) / (2 * h) for j in columns])
