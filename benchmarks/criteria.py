"""Microseconds for one point and step, with the tangent, beside MFront's brick, on one thread.

The load turns as it grows, and most steps are plastic. Each time is the least of the rounds, in
which the sides take turns. Ours includes the call from Python.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from brick import LAWS, Brick, Ours, turning_path


def measure(name: str, args: argparse.Namespace) -> float:
    law = LAWS[name]
    path = turning_path(law, args.points, args.steps)
    with tempfile.TemporaryDirectory() as folder:
        sides = Ours(law, Path(folder)), Brick(law, Path(folder))
        ours, theirs = (side.run(path)[0] for side in sides)
        times = [[side.run(path)[2] for side in sides] for _ in range(args.rounds)]
    difference = np.abs(ours - theirs).max() / np.abs(theirs).max()
    if not difference < 1e-6:
        sys.exit(f"{name}: the stress differs from MFront's by {difference:.1e}")
    us, mfront = 1e6 * np.min(times, 0) / (args.points * args.steps)
    print(f"{name:13} {us:8.3f} {mfront:8.3f} {mfront / us:7.1f} {difference:11.1e}", flush=True)
    return mfront / us


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("laws", nargs="*", default=list(LAWS)[:3], help=", ".join(LAWS))
    parser.add_argument("--points", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--at-least", type=float, default=0, help="fail below this ratio")
    args = parser.parse_args()
    print(f"{'law':13} {'neml2aot':>8} {'MFront':>8} {'ratio':>7} {'difference':>11}")
    if min(measure(name, args) for name in args.laws) < args.at_least:
        sys.exit(f"a ratio is below {args.at_least}")


if __name__ == "__main__":
    main()
