"""The builds of --device neuron."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from neml2aot.artifact import cache
from neml2aot.backends.files import Build, digest
from neml2aot.backends.graphs.flat import TensorGraph
from neml2aot.backends.graphs.schedule import Schedule
from neml2aot.backends.neuron import build
from neml2aot.backends.neuron.goldens import goldens
from neml2aot.backends.neuron.lower import MissingOperation, to_hlo
from neml2aot.backends.neuron.neuronx_cc import NeuronxCc
from neml2aot.errors import InputError
from neml2aot.export.tracing import record
from neml2aot.program import Program

if TYPE_CHECKING:
    from neml2aot.compiler.options import Options


def neuron_builds(program: Program, options: Options) -> list[Build]:
    # Graphs are traced in float64, so that constants are folded before they are rounded.
    schedule, tile = Schedule(program, "float64", runs_in=torch.float32), options.neuron_tile

    @functools.cache
    def traced(graph: TensorGraph) -> torch.fx.GraphModule:
        ones = (torch.ones(width, dtype=torch.float64) for width in graph.inputs)
        return record(lambda *x: graph.function(*x), *ones)

    def each_graph(make: Callable[[TensorGraph], bytes], *key: Any) -> dict[str, bytes]:
        made = {}
        for graph in schedule.graphs:
            entry = digest(graph.recipe, key, torch.__version__, cache.own_source())
            data = None if options.work_dir else cache.fetch(entry)
            if data is None:
                cache.store(entry, data := make(graph))
            made[graph.name] = data
        return made

    modules = each_graph(lambda graph: _lower(program, graph, traced(graph), tile), "hlo", tile)
    expected = each_graph(lambda graph: goldens(traced(graph), graph.inputs), "goldens")
    files = [build.ready_file(f"{name}.goldens.safetensors", x) for name, x in expected.items()]
    compiler = NeuronxCc(options.neuron_target, options.level, options.neuron_timeout)
    calls = schedule.to_json()
    details = build.build_details(calls, tile, compiler)
    builds = []
    if "hlo" in options.engines("neuron"):
        builds.append(build.hlo_build(modules, details))
    if "neff" in options.engines("neuron"):
        builds.append(build.neff_build(modules, details, compiler))
    return [replace(each, schedule=calls, goldens=files) for each in builds]


def _lower(program: Program, graph: TensorGraph, module: torch.fx.GraphModule, tile: int) -> bytes:
    try:
        return to_hlo(module, graph.inputs, tile)
    except MissingOperation as error:
        (operation,) = error.args
        where = next(_leaves_using(program, operation), f"the graph {graph.name}")
        raise InputError(
            f"{where} uses {operation} in a way that HLO for Neuron lacks. "
            "Write it with other operations, or use --device cpu."
        ) from None


def _leaves_using(program: Program, operation: Any) -> Iterator[str]:
    for graph in program.graphs():
        for node in graph.module.graph.nodes:
            if node.target is operation and node.meta.get("leaf"):
                yield node.meta["leaf"]
