"""CalculiX runs a bar of two metals, a bar of rubber, and a cube of steel at large strain.

All four laws are linked in one UMAT. The bars also run with CalculiX's own materials.
"""

import itertools
import os
import re
from pathlib import Path

import numpy as np
from libraries import HERE, difference, main, neml2aot, ours, run

BUILT_IN = {
    "J2": "*ELASTIC\n210000, 0.3\n*PLASTIC\n355, 0\n1855, 1",
    "Alloy": "*ELASTIC\n70000, 0.33\n*PLASTIC\n240, 0\n1740, 1",
    "Rubber": "*HYPERELASTIC, NEO HOOKE\n0.5, 0.1",
}
# The laws of the two halves; whether the strain is large; the end's shift and twist; increments.
BARS = {
    "two metals": (("J2", "Alloy"), False, (0.5, 0.2, 0.15), 0.05, 10),
    "rubber, large strain": (("Rubber", "Rubber"), True, (10, 4, 25), 1.6, 20),
}
CELLS, SIZE = (3, 3, 8), np.array([10, 10, 40])


def deck(materials, is_large, shift, twist, increments):
    """A square bar that is clamped at z = 0, whose other end is moved as a whole. At small strain
    it is then brought back."""
    grid = itertools.product(*(range(count + 1) for count in CELLS))
    nodes = {index: number for number, index in enumerate(grid, 1)}
    places = {number: SIZE * index / CELLS - (5, 5, 0) for index, number in nodes.items()}
    lines = ["*NODE", *(f"{n}, {x:.9f}, {y:.9f}, {z:.9f}" for n, (x, y, z) in places.items())]
    for number, (i, j, k) in enumerate(itertools.product(*map(range, CELLS)), 1):
        square = [(0, 0), (1, 0), (1, 1), (0, 1)]
        corners = [nodes[i + a, j + b, k + c] for c in (0, 1) for a, b in square]
        lines.append(f"*ELEMENT, TYPE=C3D8, ELSET=HALF{2 * k // CELLS[2]}")
        lines.append(", ".join(map(str, [number, *corners])))
    lines += ["*ELSET, ELSET=EALL", "HALF0, HALF1", "*NSET, NSET=ROOT"]
    lines += [*(str(n) for index, n in nodes.items() if not index[2]), *dict.fromkeys(materials)]
    for half, material in enumerate(materials):
        name = re.search(r"^\*MATERIAL, NAME=(\w+)", material, re.MULTILINE)[1]
        lines.append(f"*SOLID SECTION, ELSET=HALF{half}, MATERIAL={name}")
    # The first iteration moves the end's nodes alone, so the motion has to start gently.
    times = np.linspace(0, 1, increments + 1)
    lines += ["*AMPLITUDE, NAME=RAMP", *(f"{t:.9f}, {t * t:.9f}" for t in times)]
    lines += ["*BOUNDARY", "ROOT, 1, 3", "*STEP, INC=1000" + ", NLGEOM" * is_large]
    lines += ["*CONTROLS, PARAMETERS=FIELD", "1e-7, 1e-7, , , 1e-7"]
    lines += ["*STATIC, DIRECT", f"{1 / increments}, 1", "*BOUNDARY, AMPLITUDE=RAMP"]
    for n, (x, y, z) in places.items():
        turn = (np.exp(1j * twist) - 1) * (x + 1j * y)
        motion = np.add(shift, (turn.real, turn.imag, 0)) if z == SIZE[2] else ()
        lines += [f"{n}, {axis}, {axis}, {u:.9f}" for axis, u in enumerate(motion, 1)]
    lines += ["*NODE PRINT, NSET=ROOT, TOTALS=ONLY", "RF", "*EL PRINT, ELSET=EALL", "S"]
    if not is_large:
        lines += ["*END STEP", "*STEP", "*STATIC, DIRECT", f"{1 / increments}, 1", "*BOUNDARY"]
        lines += [f"{n}, 1, 3" for index, n in nodes.items() if index[2] == CELLS[2]]
    return "\n".join([*lines, "*END STEP", ""])


def solve(ccx, file, text):
    """The stresses of all points and increments, the reactions, and the count of iterations."""
    file.write_text(text)
    said = run(ccx, file.stem, cwd=file.parent)
    if "*ERROR" in said:
        raise SystemExit(f"CalculiX failed:\n{said[-2000:]}")
    rows = [line.split() for line in file.with_suffix(".dat").read_text().splitlines()]
    stresses = np.array([row[2:] for row in rows if len(row) == 8 and row[0].isdigit()], float)
    forces = np.array([row for row in rows if len(row) == 3], float)
    return stresses, forces, len(re.findall(r"^ iteration \d", said, re.MULTILINE))


def tension(stretches):
    """The true stress and the force on a unit area, of J2 in Hencky strain."""
    E, nu, sy, H = 210000, 0.3, 355, 1500
    plastic = accumulated = 0
    for stretch in stretches:
        trial = E * (np.log(stretch) - plastic)
        flow = max(abs(trial) - sy - H * accumulated, 0) / (E + H)
        plastic, accumulated = plastic + np.sign(trial) * flow, accumulated + flow
        kirchhoff = E * (np.log(stretch) - plastic)
        yield kirchhoff / np.exp((1 - 2 * nu) * kirchhoff / E), kirchhoff / stretch


def comparisons(work):
    artifacts = {law: ours(law, "umat", work) for law in (*BUILT_IN, "Hencky")}
    neml2aot("link", *artifacts.values(), "--output-dir", work / "linked")
    build = Path(os.environ.get("NEML2AOT_CALCULIX", work / "calculix")).resolve()
    run(HERE.parent / "calculix/build.sh", work / "linked/umat/umat.o", build)

    def user_material(law, is_large):
        lines = (artifacts[law] / "umat/material.inp").read_text().strip()
        prefix = "ABAQUSNL_" if is_large else "ABAQUS_"
        return lines.replace("*MATERIAL, NAME=", f"*MATERIAL, NAME={prefix}")

    for label, (laws, is_large, *motion) in BARS.items():
        sides = {
            "umat": [user_material(law, is_large) for law in laws],
            "built_in": [f"*MATERIAL, NAME={law}\n{BUILT_IN[law]}" for law in laws],
        }
        a, b = (
            solve(build / "ccx", work / f"{laws[0]}_{side}.inp", deck(materials, is_large, *motion))
            for side, materials in sides.items()
        )
        print(f"{label}: {a[2]} iterations with the UMAT, {b[2]} built in")
        yield f"{label}: stress", difference(a[0], b[0]), 1e-5
        yield f"{label}: reaction", difference(a[1], b[1]), 1e-5

    (work / "material.inp").write_text(user_material("Hencky", True) + "\n")
    stresses, forces, _ = solve(build / "ccx", work / "cube.inp", (HERE / "cube.inp").read_text())
    stretches = np.interp(np.arange(1, 101), (0, 50, 100), (1, 1.5, 1.3))
    stress, force = np.transpose(list(tension(stretches)))
    yield "steel, large strain: stress", difference(stresses[::8, 2], stress), 1e-5
    yield "steel, large strain: reaction", difference(-forces[:, 2], force), 1e-5


if __name__ == "__main__":
    main(__doc__, comparisons)
