"""The jobs of --device neuron, and the finishing of an artifact that --emit hlo left."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from neml2aot.backends.files import digest
from neml2aot.backends.graphs.flat import TensorGraph
from neml2aot.backends.graphs.schedule import Schedule
from neml2aot.backends.neuron import build, neuronx_cc, proto
from neml2aot.backends.neuron.goldens import goldens
from neml2aot.backends.neuron.lower import MissingOperation, to_hlo
from neml2aot.errors import ArtifactError, InputError
from neml2aot.export.metadata import FORMAT_VERSION, file_entry, metadata_text
from neml2aot.export.tracing import record
from neml2aot.pipeline import cache, publishing
from neml2aot.pipeline.back import build_entry
from neml2aot.pipeline.options import Options
from neml2aot.pipeline.pool import build_cells
from neml2aot.pipeline.state import Compilation
from neml2aot.program import Forward, Program

Json = dict[str, Any]


def find_neuron_tools(state: Compilation) -> None:
    proto.module_class()
    if "neff" in state.options.engines("neuron"):
        neuronx_cc.find()


def _each_graph(
    state: Compilation, make: Callable[[torch.fx.GraphModule, TensorGraph], bytes], *key: Any
) -> dict[str, bytes]:
    """Graphs are traced in float64, so that constants are folded before they are rounded."""
    made = {}
    for graph in Schedule(state.program, "float64").graphs:
        entry = digest(graph.recipe, key, torch.__version__, cache.own_source())
        data = None if state.options.work_dir else cache.fetch(entry)
        if data is None:
            if graph.name not in state.traced:
                ones = (torch.ones(width, dtype=torch.float64) for width in graph.inputs)
                state.traced[graph.name] = record(lambda *x, g=graph: g.function(*x), *ones)
            cache.store(entry, data := make(state.traced[graph.name], graph))
        made[graph.name] = data
    return made


def _leaves_using(program: Program, operation: Any) -> Iterator[str]:
    for segment in program.segments:
        if isinstance(segment, Forward):
            graphs = [piece.graph for piece in segment.pieces]
        else:
            graphs = [segment.residual, *(piece.graph for piece in segment.predictor)]
        for node in (node for graph in graphs for node in graph.module.graph.nodes):
            if node.target is operation and node.meta.get("leaf"):
                yield node.meta["leaf"]


def lower_to_hlo(state: Compilation) -> None:
    tile = state.options.neuron_tile

    def lower(module: torch.fx.GraphModule, graph: TensorGraph) -> bytes:
        try:
            return to_hlo(module, graph.inputs, tile)
        except MissingOperation as error:
            (operation,) = error.args
            where = next(_leaves_using(state.program, operation), f"the graph {graph.name}")
            raise InputError(
                f"{where} uses {operation} in a way that HLO for Neuron lacks. "
                "Write it with other operations, or use --device cpu."
            ) from None

    state.hlo = _each_graph(state, lower, "hlo", tile)


def graph_goldens(state: Compilation) -> None:
    made = _each_graph(state, lambda module, graph: goldens(module, graph.inputs), "goldens")
    state.graph_goldens = [build.ready_file(f"{n}.goldens.safetensors", x) for n, x in made.items()]


def _compiler(options: Options) -> neuronx_cc.NeuronxCc:
    return neuronx_cc.NeuronxCc(options.neuron_target, options.level, options.neuron_timeout)


def record_neuron_layouts(state: Compilation) -> None:
    """Also lists the files, so `build` hands each module to neuronx-cc and collects the NEFFs."""
    options, compiler = state.options, _compiler(state.options)
    details = build.build_details(state.metadata["schedule"], options.neuron_tile, compiler)
    if "hlo" in options.engines("neuron"):
        state.builds.append(build.hlo_build(state.hlo, details))
    if "neff" in options.engines("neuron"):
        state.builds.append(build.neff_build(state.hlo, details, compiler))


def read_artifact(folder: Path) -> Json:
    """The metadata of a Neuron artifact whose files are all sound."""
    path = folder / "metadata.json"
    if not path.is_file():
        raise ArtifactError(f"{folder} is not an artifact folder: it has no metadata.json")
    text, damaged = path.read_bytes(), "is damaged or was changed. Compile the model again."
    try:
        metadata = dict(json.loads(text))
    except (ValueError, TypeError):
        raise ArtifactError(f"{path} {damaged}") from None
    if metadata.get("format_version") != FORMAT_VERSION:
        raise ArtifactError(f"{path} has another format version. Compile the model again.")
    if metadata_text(metadata).encode() != text:
        raise ArtifactError(f"{path} {damaged}")
    builds = [entry for entry in metadata["builds"] if entry["device"] == "neuron"]
    if not builds:
        raise ArtifactError(f"{folder} was not compiled with --device neuron")
    for file in (*metadata["graph_goldens"], *(f for entry in builds for f in entry["files"])):
        inside = (folder / file["path"]).parent == folder / "neuron/float32"
        if not inside or file_entry(folder, file["path"]) != file:
            raise ArtifactError(f"{folder / file['path']} {damaged}")
    return metadata


def finish(folder: Path, progress: Callable[[int, int, str], None], **choices: Any) -> None:
    """Add NEFFs to an artifact, or replace them. The target and level default to its own."""
    metadata = read_artifact(folder)
    source = next((entry for entry in metadata["builds"] if entry["engine"] == "hlo"), None)
    if source is None:
        raise ArtifactError(f"{folder} holds no HLO. Compile it with --emit hlo.")
    choices = {"neuron_target": source["neuron_target"], "level": source["opt_level"]} | choices
    options = Options(folder, folder, collection=False, devices=("neuron",), **choices)
    neuronx_cc.find()
    with Compilation(options, progress) as state:
        state.staging = state.enter_context(publishing.staging_folder(folder))
        publishing.copy_artifact(folder, state.staging)
        paths = [state.staging / file["path"] for file in source["files"]]
        modules = {path.name.removesuffix(".hlo.pb"): path.read_bytes() for path in paths}
        details = {key: source[key] for key in ("chunk", "padded", "layouts")}
        state.builds = [neffs := build.neff_build(modules, details, _compiler(options))]
        build_cells(state)
        if read_artifact(folder) != metadata:
            raise ArtifactError(f"{folder} was compiled again meanwhile. Run this once more.")
        others = [entry for entry in metadata["builds"] if entry["engine"] != "neff"]
        metadata["builds"] = [*others, build_entry(state.staging, neffs)]
        (state.staging / "metadata.json").write_text(metadata_text(metadata))
        state.report("metadata.json")
        publishing.publish(state.staging, folder, None)
