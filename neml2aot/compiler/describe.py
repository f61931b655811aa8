"""What the metadata says of a program: all but the builds."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch

from neml2aot.artifact import Artifact, Json, cache
from neml2aot.backends.files import digest
from neml2aot.backends.graphs.flat import Flat
from neml2aot.errors import InputError
from neml2aot.export.site_count import free_axis
from neml2aot.kernel.scalar.constancy import constant_pairs
from neml2aot.program import Forward, Pair, Port, Program
from neml2aot.settings import Shape


def describe(program: Program, pinned_batch: Shape | None) -> Artifact:
    constant = constant_pairs(program)
    equations = [Flat(graph, program, torch.float64).recipe for graph in program.graphs()]

    def blocks(pairs: Sequence[Pair]) -> list[Json]:
        return [
            {"output": p.output.name, "wrt": p.wrt.name, "constant": any(p is c for c in constant)}
            for p in pairs
        ]

    free = (free_axis(program),)

    def listed(ports: Sequence[Port], entry: Callable[[Port], Json]) -> list[Json]:
        marks = ({"has_sites": True} if program.axes[p.slot][:1] == free else {} for p in ports)
        return [entry(port) | mark for port, mark in zip(ports, marks, strict=True)]

    def output(port: Port) -> Json:
        """A start that all sites share is stored once, so that their number can change."""
        if (start := program.start.get(port.source_name)) is None:
            return _port(port)
        sites = port.sub_batch_shape if start.ndim > len(port.base_shape) else ()
        return _port(port) | {
            "initial": start.expand((*sites, *port.base_shape)).flatten().tolist()
        }

    roles = program.roles.renamed(
        *({port.source_name: port.name for port in x} for x in (program.inputs, program.outputs))
    )
    description = {
        "model": program.name,
        "fingerprint": digest(equations, program.segments, cache.own_source()),
        "inputs": listed(program.inputs, _source),
        "outputs": listed(program.outputs, output),
        "parameters": listed(program.parameters, _source),
        "roles": roles.variables,
        "loads": roles.loads,
        "history": roles.history,
        "derivatives": blocks(program.input_pairs),
        "parameter_derivatives": blocks(program.parameter_pairs),
        "pinned_batch": pinned_batch,
        "segments": [
            {"kind": "forward", "name": segment.name}
            if isinstance(segment, Forward)
            else {"kind": "implicit", "name": segment.name, "solver_config": segment.solver_config}
            for segment in program.segments
        ],
    }
    return Artifact.without_builds(description)


def _source(port: Port) -> Json:
    """A renamed input or parameter keeps its old name, for the replay of a failed point."""
    renamed = port.source_name != port.name
    return _port(port) | ({"source_name": port.source_name} if renamed else {})


def _port(port: Port) -> Json:
    entry: Json = {"name": port.name, "var_type": port.kind}
    entry |= {"sub_batch_shape": port.sub_batch_shape, "base_shape": port.base_shape}
    if port.reduction:
        entry["reduction"] = port.reduction
    if port.value is not None:
        if not port.value.isfinite().all():
            raise InputError(f"the parameter {port.name!r} is not finite")
        rank = port.value.ndim - len(port.sub_batch_shape) - len(port.base_shape)
        entry |= {"batch_shape": port.value.shape[:rank], "values": port.value.flatten().tolist()}
    return entry
