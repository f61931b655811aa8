"""Adds NEFFs to an artifact that --emit hlo left, on a machine that has neuronx-cc."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from neml2aot.artifact import Artifact
from neml2aot.artifact.publishing import Destination
from neml2aot.backends.neuron import neuronx_cc
from neml2aot.backends.neuron.build import neff_build
from neml2aot.compiler.build import Plan, build
from neml2aot.compiler.options import Options
from neml2aot.compiler.output import SUBFOLDERS
from neml2aot.compiler.run import Run
from neml2aot.errors import ArtifactError


def read_neuron_artifact(folder: Path) -> Artifact:
    artifact = Artifact.read(folder)
    builds = [entry for entry in artifact.builds if entry["device"] == "neuron"]
    if not builds:
        raise ArtifactError(f"{folder} was not compiled with --device neuron")
    if unsound := artifact.only(builds).unsound:
        path = folder / unsound[0]
        raise ArtifactError(f"{path} is damaged or was changed. Compile the model again.")
    return artifact


def finish(folder: Path, progress: Callable[[int, int, str], None], **choices: Any) -> None:
    """Earlier NEFFs are replaced. The target and level default to the artifact's own."""
    source = read_neuron_artifact(folder)
    hlo = next((entry for entry in source.builds if entry["engine"] == "hlo"), None)
    if hlo is None:
        raise ArtifactError(f"{folder} holds no HLO. Compile it with --emit hlo.")
    choices = {"neuron_target": hlo["neuron_target"], "level": hlo["opt_level"]} | choices
    options = Options(folder, devices=("neuron",), **choices)
    neuronx_cc.find()
    paths = [file["path"] for file in hlo["files"]]
    modules = {Path(path).name.removesuffix(".hlo.pb"): source.files[path] for path in paths}
    details = {key: hlo[key] for key in ("chunk", "padded", "layouts")}
    compiler = neuronx_cc.NeuronxCc(options.neuron_target, options.level, options.neuron_timeout)
    others = source.only([entry for entry in source.builds if entry["engine"] != "neff"])
    with Run(options.work_dir, progress=progress) as run:
        finished = build(Plan(others, [neff_build(modules, details, compiler)]), options, run)

    def update(current: Artifact | None) -> Artifact:
        if current != source:
            raise ArtifactError(f"{folder} was compiled again meanwhile. Run this once more.")
        return finished

    Destination(folder, SUBFOLDERS).publish(update)
