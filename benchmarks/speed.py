"""Microseconds for one point and step over each file's load path, on one thread.

With --peer, NEML2 compiles the same file and is timed on the very same calls. Each time is the
least of the rounds, in which the sides take turns.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from recording import HIT, build, default_pair, record

FILES = [
    "elasticity",
    "viscoplasticity",
    "j2_plasticity",
    "chaboche",
    "gurson",
    "crystal_plasticity",
]


def replay(python: str, package: str, artifact: Path, calls: Path, tangent: bool) -> dict:
    command = [
        python,
        str(Path(__file__).with_name("replay.py")),
        package,
        str(artifact),
        str(calls),
    ]
    output = subprocess.check_output(command + ([] if tangent else ["--no-tangent"]), text=True)
    return json.loads(output.splitlines()[-1])


def peer_artifact(args: argparse.Namespace, source: Path, name: str, pair: str | None) -> Path:
    """NEML2 takes minutes to compile, so its artifacts are kept."""
    folder = args.peer_artifacts / name / "aoti"
    if not list(folder.glob("*/metadata.json")):
        folder.parent.mkdir(parents=True, exist_ok=True)
        copy = folder.with_name("model.i")
        copy.write_text("\n".join([*args.set, source.read_text()]))
        command = [Path(args.peer).with_name("neml2-compile"), copy, "--driver", "driver"]
        command += ["--output-dir", folder, *(["-d", pair] if pair else [])]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return next(folder.glob("*/metadata.json")).parent


def measure(args: argparse.Namespace, source: Path, name: str) -> dict[str, dict[str, float]]:
    pair = None if args.no_tangent else default_pair(source, args.set)
    with tempfile.TemporaryDirectory() as folder:
        artifact, recording = Path(folder) / "artifact", Path(folder) / "calls.pt"
        model = build(source, artifact, pair, emit=args.emit, additional_args=args.set)
        calls = record(source, model, args.points, args.set)
        calls = calls[:: math.ceil(len(calls) / (args.steps or len(calls)))]
        torch.save(calls, recording)
        sides = {"neml2aot": (sys.executable, "neml2aot", artifact)}
        if args.peer:
            sides["NEML2"] = args.peer, "neml2", peer_artifact(args, source, name, pair)
        rounds = [
            {side: replay(*how, recording, bool(pair)) for side, how in sides.items()}
            for _ in range(args.rounds)
        ]
    ours = rounds[0]["neml2aot"]
    for variable, norm in rounds[0].get("NEML2", ours)["norms"].items():
        if not math.isclose(ours["norms"][variable], norm, rel_tol=1e-5, abs_tol=1e-9):
            sys.exit(f"{name}: {variable} differs from NEML2's")

    def least(side: str, mode: str) -> float:
        return min(run[side]["seconds"][mode] for run in rounds) * 1e6 / (args.points * len(calls))

    return {side: {mode: least(side, mode) for mode in ours["seconds"]} for side in sides}


def plot(results: dict[str, dict[str, dict[str, float]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 1 + 0.45 * len(results)), layout="constrained")
    axes = figure.subplots()
    for offset, side, colour in ((0.2, "NEML2", "0.65"), (-0.2, "neml2aot", "C0")):
        times = [runs[side]["tangent"] for runs in results.values() if side in runs]
        bars = axes.barh(
            [i + offset for i in range(len(times))], times, 0.4, label=side, color=colour
        )
        axes.bar_label(
            bars, fmt=lambda t: f"{t:.3g}" if t < 100 else f"{t:.0f}", padding=3, fontsize=8
        )
    axes.set_yticks(range(len(results)), list(results))
    axes.set(xscale="log", xlabel="microseconds for one point and step, with the tangent")
    axes.margins(x=0.12)
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=[HIT / f"{x}.i" for x in FILES])
    parser.add_argument("--set", action="append", default=[], help="a HIT line, such as nbatch=8")
    parser.add_argument("--points", type=int, default=1024)
    parser.add_argument("--steps", type=int, help="time only so many, spread over the path")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--emit", choices=["kernel", "pt2"], default="kernel")
    parser.add_argument("--no-tangent", action="store_true")
    parser.add_argument("--peer", metavar="PYTHON", help="an interpreter that has NEML2")
    parser.add_argument("--peer-artifacts", type=Path, default=Path("build/peer"))
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    if args.plot and args.no_tangent:
        parser.error("--plot draws the times with the tangent")
    torch.set_num_threads(1)
    results = {}
    for source in args.files:
        name = source.parent.name if source.stem == "model" else source.stem
        results[name] = runs = measure(args, source, name)
        for mode, ours in runs["neml2aot"].items():
            theirs = runs.get("NEML2", {}).get(mode)
            rival = f"  NEML2 {theirs:10.3f}  {theirs / ours:6.1f} times" if theirs else ""
            print(f"{name:20} {mode:8} {ours:9.3f} us{rival}", flush=True)
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
