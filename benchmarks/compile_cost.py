"""How the cost of compiling a kernel grows with a model: CPU time and peak memory, with no cache.

For tables, also the time for a point with the slope, at arguments in random order.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from recording import HIT
from replay import seconds

import neml2aot

# Writes model.i into a folder, and returns the flags for it.
Case = Callable[[Path], list[str]]


def block(path: str, **fields: object) -> str:
    return f"[{path}]\n" + "".join(f"  {k} = '{v}'\n" for k, v in fields.items()) + "[]\n"


def edited(stem: str, edits: dict[str, str], flags: list[str], folder: Path) -> list[str]:
    text = (HIT / f"{stem}.i").read_text()
    for old, new in edits.items():
        assert old in text
        text = text.replace(old, new)
    (folder / "model.i").write_text(text)
    return ["--driver", "driver", *flags]


def prony(terms: int, folder: Path) -> list[str]:
    """Maxwell arms side by side, all in one implicit system."""
    text, arms = "", range(terms)

    def each(*patterns: str) -> str:
        return " ".join(pattern.format(i) for i in arms for pattern in patterns)

    for i in arms:
        strain, viscous, stress = f"elastic{i}", f"viscous{i}", f"stress{i}"
        difference = {"from": f"strain {viscous}", "to": strain, "weights": "1 -1"}
        text += block(f"Models/split{i}", type="SR2LinearCombination", **difference)
        text += block(
            f"Models/spring{i}",
            type="LinearIsotropicElasticity",
            coefficients=f"{1000 + 37 * i} 0.35",
            coefficient_types="YOUNGS_MODULUS POISSONS_RATIO",
            strain=strain,
            stress=stress,
        )
        text += block(
            f"Models/dashpot{i}",
            type="LinearDashpot",
            viscosity=10 ** (1 + i / 7),
            stress=stress,
            viscous_strain_rate=f"{viscous}_rate",
        )
        text += block(f"Models/step{i}", type="SR2BackwardEulerTimeIntegration", variable=viscous)
    springs, unknowns = each("split{}", "spring{}"), each("viscous{}")
    total = {"from": each("stress{}"), "to": "stress"}
    solve = {"equation_system": "system", "solver": "newton", "predictor": "predictor"}
    members = f"{springs} {each('dashpot{}', 'step{}')}"
    text += block("Models/total", type="SR2LinearCombination", **total)
    text += block("Models/equations", type="ComposedModel", models=members)
    text += block("Models/predictor", type="ConstantExtrapolationPredictor", unknowns_SR2=unknowns)
    text += block("Models/update", type="ImplicitUpdate", **solve)
    members = f"update {springs} total"
    text += block("Models/model", type="ComposedModel", models=members, additional_outputs=unknowns)
    system = {"model": "equations", "unknowns": unknowns}
    text += block("EquationSystems/system", type="NonlinearSystem", **system)
    text += block("Solvers/newton", type="Newton", linear_solver="lu")
    text += block("Solvers/lu", type="DenseLU")
    (folder / "model.i").write_text(text)
    return ["--model", "model", "-d", "stress:strain"]


def table(rows: int, folder: Path) -> list[str]:
    """Knots at random, which a uniform grid would not find."""
    knots = np.sort(np.random.default_rng(0).random(rows))
    np.savetxt(folder / "t.csv", np.c_[knots, knots**2], delimiter=",", header="x,y", comments="")
    text = "".join(
        block(f"Tensors/{x}s", type="CSVScalar", csv_file="t.csv", variable=x) for x in "xy"
    )
    law = {"argument": "x", "abscissa": "xs", "ordinate": "ys", "output": "y"}
    text += block("Models/model", type="ScalarLinearInterpolation", **law)
    (folder / "model.i").write_text(text)
    return ["-d"]


# The {123}<111> family has 24 systems, and {110} and {112} have 12 each.
BCC = {
    "torch.tensor([1.0, 1.0, 1.0])": "torch.tensor([[1.0, 1, 0], [1, 1, 2], [1, 2, 3]])",
    "torch.tensor([1.0, 1.0, 0.0])": "torch.tensor([[1.0, 1, 1]] * 3)",
}
CASES: dict[str, Case] = {
    "chaboche": partial(edited, "chaboche", {}, ["-d", "stress:strain"]),
    "48-slip-systems": partial(
        edited, "crystal_plasticity", BCC, ["-d", "stress:deformation_rate"]
    ),
    "1000-cells": partial(edited, "diffusion", {"[0.0] * 8": "[0.0] * 998"}, []),
    "50-prony-terms": partial(prony, 50),
    **{f"table-{rows}": partial(table, rows) for rows in (10, 100, 1000, 10_000)},
}


def cost(folder: Path, flags: list[str]) -> tuple[float, float]:
    """The seconds of all the processes, and the megabytes of the largest."""
    command = ["neml2-compile", "model.i", "--emit", "kernel", "--allow-python", *flags]
    environment = os.environ | {"NEML2AOT_CACHE": str(folder / "cache")}
    child = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{folder.name} did not compile")
    shutil.rmtree(folder / "cache")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def nanoseconds(folder: Path, points: int = 20_000) -> float:
    model = neml2aot.aoti.Model(next(folder.rglob("metadata.json")).parent, threads=1)
    call = {"x": torch.rand(points, dtype=torch.float64)}
    return 1e9 * min(seconds(model.jacobian, [call]) for _ in range(20)) / points


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    first = 0.0
    print(f"{'':16} {'CPU s':>6} {'ratio':>6} {'MB':>6} {'ns/point':>9}")
    with tempfile.TemporaryDirectory() as root:
        for name in parser.parse_args().cases:
            folder = Path(root, name)
            folder.mkdir()
            time, memory = cost(folder, ["-q", *CASES[name](folder)])
            first = first or time
            run = f"{nanoseconds(folder):9.1f}" if name.startswith("table") else ""
            print(f"{name:16} {time:6.1f} {time / first:6.2f} {memory:6.0f} {run}", flush=True)


if __name__ == "__main__":
    main()
