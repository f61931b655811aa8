"""code_aster pulls a plate with a hole, with our libraries and with its own von Mises law."""

import re

import numpy as np
import plate
from libraries import HERE, difference, environment, generic, main, properties, run

TIMES = np.linspace(0, 1, 41)
SMALL, LARGE = 0.04 * np.sin(2.5 * TIMES), TIMES**3
# The law, the hypothesis, and the top's motion at each step.
JOBS = {
    "J2, plane strain": ("J2", "D_PLAN", SMALL),
    "J2, plane stress": ("J2", "C_PLAN", SMALL),
    "Hencky, axisymmetric": ("Hencky", "AXIS", LARGE),
}


def mesh_file():
    points, cells = plate.mesh()
    lines = ["COOR_2D", *(f"N{i} {x:.15e} {y:.15e}" for i, (x, y) in enumerate(points)), "FINSF"]
    lines += ["QUAD4", *(f"M{i} N{a} N{b} N{c} N{d}" for i, (a, b, c, d) in enumerate(cells))]
    x, y = points.T
    for name, distance in {"LEFT": x, "BOTTOM": y, "TOP": plate.WIDTH - y}.items():
        lines += ["FINSF", "GROUP_NO", name, *(f"N{i}" for i in np.flatnonzero(distance < 1e-9))]
    return "\n".join([*lines, "FINSF", "FIN", ""])


def solve(folder, library, law, hypothesis, pull):
    """With no library, the built-in law. Gives displacements, stresses and Newton's iterations."""
    folder.mkdir(exist_ok=True)
    large = "GREEN_LAGRANGE" if library else "GDEF_LOG"
    job = {
        "law": library and law,
        "properties": list(properties(law).values()),
        "hypothesis": hypothesis,
        "kinematics": large if law == "Hencky" else "PETIT",
        "prediction": "EXTRAPOLE" if law == "Hencky" else "ELASTIQUE",
        "pull": pull.tolist(),
        "results": str(folder / "results.npz"),
    }
    (folder / "plate.comm").write_text(f"JOB = {job!r}\n{(HERE / 'plate.comm').read_text()}")
    (folder / "plate.mail").write_text(mesh_file())
    files = ["F comm plate.comm D 1", "F mail plate.mail D 20"]
    files += [f"F libr {library} D 39"] if library else []
    lines = ["P time_limit 3600", "P memory_limit 2000", "P ncpus 1", *files, ""]
    (folder / "plate.export").write_text("\n".join(lines))
    prefix = environment("ASTER_ENV", "the conda environment that has code_aster")
    said = run("micromamba", "run", "-p", prefix, "run_aster", "plate.export", cwd=folder)
    (folder / "plate.mess").write_text(said)
    results = np.load(job["results"])
    # The vector of displacements ends with the supports' multipliers.
    return results["DEPL"], results["SIEF_ELGA"], len(re.findall(r"^\| +\d+ ", said, re.M))


def comparisons(work):
    for label, (law, hypothesis, pull) in JOBS.items():
        libraries = {"ours": generic(law, work), "built_in": None}
        a, b = (
            solve(work / f"aster_{hypothesis}_{side}", library, law, hypothesis, pull)
            for side, library in libraries.items()
        )
        print(f"{label}: {a[2]} iterations with our library, {b[2]} with the built-in law")
        yield f"{label}: displacement", difference(a[0], b[0]), 1e-6
        yield f"{label}: stress", difference(a[1], b[1]), 1e-6


if __name__ == "__main__":
    main(__doc__, comparisons)
