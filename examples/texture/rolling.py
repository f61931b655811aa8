"""Rolls a magnesium polycrystal, and draws its pole figures with orix.

python rolling.py poles.png
"""

import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import orix.plot  # noqa: F401  (it gives Matplotlib the stereographic projection)
from diffpy.structure import Lattice, Structure
from orix.crystal_map import Phase
from orix.quaternion import Rotation
from orix.vector import Miller

import neml2aot
from neml2aot.types import MRP, to_quaternion

SOURCE = Path(__file__).with_name("magnesium.i")
# In orix, as in HexagonalCrystal, a1 lies along x and c along z.
CELL = Structure(lattice=Lattice(1, 1, 1.624, 90, 90, 120))
MAGNESIUM = Phase(point_group="6/mmm", structure=CELL)
PLANES = {"(0001)": [0, 0, 0, 1], r"$\{10\bar{1}0\}$": [1, 0, -1, 0]}


def roll():
    """The orientations before and after."""
    start = neml2aot.load_input(SOURCE).get_tensor("grains")
    with tempfile.TemporaryDirectory() as folder:
        artifact, stub = Path(folder, "model"), Path(folder, "stub.i")
        neml2aot.export_model_for_aoti(SOURCE, "model", artifact, emit="kernel")
        neml2aot.emit_aoti_stub(SOURCE, "model", artifact, stub, keep_drivers=True)
        driver = neml2aot.load_input(stub).get_driver("driver")
        driver.run()
    return {"as cast": start, "rolled": MRP(driver.result_out[-1]["orientation"])}


def poles(orientations, plane):
    """The normals of all planes of this kind, in the sample frame."""
    # Ours turn the crystal frame into the sample frame. An orix Orientation is the inverse.
    rotations = Rotation(to_quaternion(orientations).data.numpy())
    return rotations.outer(Miller(hkil=plane, phase=MAGNESIUM).symmetrise(unique=True)).unit


def main(picture):
    states = roll()
    figure, rows = plt.subplots(
        2, 2, figsize=(7, 7), layout="constrained", subplot_kw={"projection": "stereographic"}
    )
    for row, (state, orientations) in zip(rows, states.items(), strict=True):
        is_upright = abs(poles(orientations, PLANES["(0001)"]).z) > np.cos(np.radians(30))
        print(f"{state}: {is_upright.mean():.0%} of c axes lie within 30 degrees of the normal")
        for axes, (name, plane) in zip(row, PLANES.items(), strict=True):
            axes.scatter(poles(orientations, plane), s=10, alpha=0.6, linewidths=0)
            axes.set_labels("RD", "TD", None)
            axes.set_title(f"{name}, {state}", loc="left", pad=16)
    figure.savefig(picture, dpi=80)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "poles.png")
