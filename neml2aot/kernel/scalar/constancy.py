"""Finds the derivative blocks that are the same at every point."""

from __future__ import annotations

import itertools

import torch

from neml2aot.kernel.scalar.differentiate import push_forward
from neml2aot.kernel.scalar.graph import Graph, Unsupported
from neml2aot.kernel.scalar.unroll import unroll
from neml2aot.program import Forward, Pair, Program


def constant_pairs(program: Program) -> list[Pair]:
    """The pairs whose block depends on the parameters alone.

    What comes out of a solve, a loop or a graph that cannot be unrolled is taken to vary.
    """
    pairs = program.input_pairs + program.parameter_pairs
    if not pairs:
        return []
    g, cells = Graph(), itertools.count()
    values: dict[str, list[int]] = {}
    opaque: list[tuple[list[int], list[int]]] = []

    def flat(slots: tuple[str, ...]) -> list[int]:
        return [node for slot in slots for node in values.get(slot, ())]

    def unknown(writes: tuple[str, ...], reads: tuple[str, ...] = ()) -> None:
        causes = flat(reads)
        for slot in writes:
            values[slot] = [g.load(next(cells)) for _ in range(program.size(slot))]
        opaque.append((flat(writes), causes))

    unknown(tuple(port.slot for port in program.parameters))
    first_varying = next(cells)
    unknown(tuple(port.slot for port in program.inputs))
    for segment in program.segments:
        if not isinstance(segment, Forward):
            history = segment.substeps.first_carry if segment.substeps else ()
            unknown(segment.unknowns, segment.givens + history)
            continue
        for piece in segment.pieces:
            graph = piece.graph
            inputs = [torch.tensor(values[s]).view(program.shapes[s]) for s in graph.reads]
            try:
                results = unroll(g, graph.module, inputs) if piece.trips is None else []
            except Unsupported:
                results = []
            values.update(zip(graph.writes, (x.flatten().tolist() for x in results), strict=False))
            if not results:
                unknown(graph.writes, graph.reads)

    found = []
    try:
        for source in program.sources(pairs):
            # Free weights, so that no two columns can cancel.
            seeds = {node: g.load(-1 - i) for i, node in enumerate(values[source.slot])}
            for effects, causes in opaque:
                if any(push_forward(g, causes, seeds)):
                    seeds |= {node: node for node in effects}
            for pair in (pair for pair in pairs if pair.wrt is source):
                needed = g.reachable(push_forward(g, values[pair.output.slot], seeds))
                loads = [g.nodes[node].value for node in needed if g.nodes[node].op == "load"]
                if max(loads, default=-1) < first_varying:
                    found.append(pair)
    except Unsupported:
        return []
    return found
