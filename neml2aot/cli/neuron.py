"""`python -m neml2aot neuron`: what is done to a Neuron artifact on another machine."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch

from neml2aot import aoti
from neml2aot.artifact import Artifact, Json
from neml2aot.backends.neuron.goldens import TOLERANCE, errors
from neml2aot.backends.neuron.neuronx_cc import TARGETS
from neml2aot.cli.common import command, interruptible, show_progress
from neml2aot.compiler.finish import finish, read_neuron_artifact
from neml2aot.errors import ArtifactError, ConvergenceError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m neml2aot neuron", description="Finish or check a Neuron artifact."
    )
    actions = parser.add_subparsers(dest="action", required=True)
    add = actions.add_parser(
        "finish", help="compile its HLO with neuronx-cc", argument_default=argparse.SUPPRESS
    ).add_argument
    add("folder", type=Path, metavar="ARTIFACT")
    add("--neuron-target", choices=TARGETS, help="(default: as it was compiled)")
    add("-O", dest="level", type=int, metavar="LEVEL", help="(default: as it was compiled)")
    add("-j", "--jobs", type=int, metavar="N", help="compile N graphs at a time")
    add("--neuron-timeout", type=float, metavar="SECONDS", help="for each graph (default: 3600)")
    add("--work-dir", type=Path, metavar="DIR", help="compile afresh, and keep the logs here")
    add = actions.add_parser("check", help="run each graph on its goldens").add_argument
    add("folder", type=Path, metavar="ARTIFACT")
    add("--engine", choices=["neff", "hlo"], help="(default: neff, if it has them)")
    add("--device", default="neuron", help="such as neuron:1 for the second core")
    return parser


def _alone(artifact: Artifact, build: Json, index: int) -> Artifact:
    """A model that is one graph, from all its inputs `x` to `y`."""
    graph = artifact.metadata["schedule"]["graphs"][index]
    widths = {"x": sum(graph["inputs"]), "y": graph["output"]}
    x, y = (
        {"name": name, "var_type": "Scalar", "sub_batch_shape": [width], "base_shape": []}
        for name, width in widths.items()
    )
    step = {
        "segment": 0,
        "kind": "forward",
        "graph": graph["name"],
        "reads": ["x"],
        "writes": ["y"],
    }
    schedule = {"state": widths, "inputs": ["x"], "parameters": [], "outputs": ["y"]}
    changes = {
        **{key: [] for key in ("parameters", "derivatives", "parameter_derivatives")},
        "inputs": [x],
        "outputs": [y],
        "pinned_batch": None,
        "schedule": schedule | {"graphs": [graph | {"inputs": [widths["x"]]}], "steps": [step]},
    }
    alone = artifact.only([build | {"files": [build["files"][index]]}])
    return Artifact(alone.metadata | changes, alone.files)


def _error(alone: Artifact, device: str, goldens: dict[str, torch.Tensor]) -> float:
    with alone.temporary_folder() as folder:
        model = aoti.Model(folder, device)
    try:
        return float(errors(model.forward({"x": goldens["input"]})["y"], goldens["output"]).max())
    except ConvergenceError:
        return float("nan")


def _check(folder: Path, engine: str | None, device: str) -> None:
    artifact = read_neuron_artifact(folder)
    builds = {build["engine"]: build for build in artifact.builds}
    engine = engine or ("neff" if "neff" in builds else "hlo")
    if engine not in builds:
        raise ArtifactError(f"{folder} holds no {engine} files")
    wrong = []
    for index, file in enumerate(builds[engine]["files"]):
        path = artifact.metadata["graph_goldens"][index]["path"]
        goldens = safetensors.torch.load(artifact.files[path])
        if not (points := len(goldens["input"])):
            print(f"{file['path']}: not checked, as it has no goldens")
            continue
        error = _error(_alone(artifact, builds[engine], index), device, goldens)
        print(f"{file['path']}: error {error:.1e} at {points} points")
        if not error <= TOLERANCE:
            wrong.append(file["path"])
    if wrong:
        raise ArtifactError(f"off their goldens by more than {TOLERANCE:g}: {', '.join(wrong)}")


@command
def main(argv: Sequence[str] | None = None) -> None:
    arguments = vars(_parser().parse_args(argv))
    if arguments.pop("action") == "check":
        _check(**arguments)
        return
    with interruptible():
        finish(progress=show_progress, **arguments)
    print(f"artifact: {arguments['folder']}")
