"""Times hit/hot_steel.i beside the same steel in NEML2's own blocks, as kernels on one thread."""

import argparse
import math
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from recording import HIT, build

import neml2aot

R = math.sqrt(2 / 3)
# Each option of hit/chaboche.i, and its values at 20, 300 and 600 degrees.
TABLES = {
    "yield_function/yield_stress": [190, 125, 100],
    "hardening/saturated_hardening": [50, 60, 70],
    "fast/C": [60000, 52000, 45000],
    "slow/C": [6000, 5200, 4500],
    "flow_rate/reference_stress": [K * R ** (4 / 3) for K in (150, 200, 260)],
}


def long_form() -> Iterator[str]:
    """Overrides that make hit/chaboche.i the same steel."""

    def table(name: str, values: list) -> str:
        kind = "type = ScalarLinearInterpolation argument = temperature abscissa = '20 300 600'"
        return f"[Models/{name}] {kind} ordinate = '{' '.join(map(str, values))}' []"

    yield from (table("E", [195000, 175000, 150000]), "Models/elasticity/coefficients := 'E 0.29'")
    for i, (option, values) in enumerate(TABLES.items()):
        yield from (table(f"table{i}", values), f"Models/{option} := table{i}")
    for name, gamma in (("fast", 670), ("slow", 43)):
        yield from (f"Models/{name}/g := {R * gamma}", f"Models/{name}/A := 0")


def cycle(model: neml2aot.aoti.Model, amplitude: float, points: int) -> tuple[np.ndarray, float]:
    """The last stress and the CPU seconds of 40 steps round an ellipse in strain, with the tangent.
    Each point keeps its own temperature, since the long form lacks the term in its rate."""
    random = np.random.default_rng(0)
    first, second = amplitude * random.normal(size=(2, points, 6)) / math.sqrt(6)
    known = {"temperature": random.uniform(20, 600, points), "t": np.zeros(points)}
    seconds = 0.0
    for angle in np.linspace(0, math.tau, 41)[1:]:
        strain = math.sin(angle) * first + (1 - math.cos(angle)) * second
        now = {"strain": strain, "t": np.full(points, 4 * angle)}
        inputs = {}
        for port in model.metadata["inputs"]:
            old = known.get(
                port["name"].removesuffix("~1"), np.zeros((points, *port["base_shape"]))
            )
            inputs[port["name"]] = now.get(port["name"], old)
        start = time.process_time()
        outputs, _ = model.jacobian(inputs)
        seconds += time.process_time() - start
        known |= now | outputs
    return known["stress"], seconds / 40


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        models = [
            build(HIT / name, Path(folder, name), "stress:strain", additional_args=overrides)
            for name, overrides in (("hot_steel.i", []), ("chaboche.i", [*long_form()]))
        ]
        for load, amplitude in (("elastic", 1e-4), ("plastic", 6e-3)):
            runs = [[cycle(x, amplitude, args.points) for x in models] for _ in range(args.rounds)]
            np.testing.assert_allclose(*(stress for stress, _ in runs[0]), rtol=0, atol=1e-6)
            short, long = 1e6 / args.points * np.min([[t for _, t in run] for run in runs], 0)
            print(f"{load}: one block {short:.3f} us, long form {long:.3f} us, {short / long:.2f}")


if __name__ == "__main__":
    main()
