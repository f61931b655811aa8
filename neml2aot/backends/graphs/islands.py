"""A segment as a program of its own, so that it can be a kernel among the graphs of the others."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from neml2aot.program import SHARE, Forward, Implicit, Pair, Port, Program


def island(program: Program, index: int, carried: Collection[str]) -> Program:
    """Its ports are the slots that join it to the rest. Those in `carried` get derivatives."""

    def port(slot: str) -> Port:
        sub_batch = program.sub_batch_shapes[slot]
        return Port(slot, slot, "", sub_batch, program.shapes[slot][len(sub_batch) :])

    segment = program.segments[index]
    reads, writes = _joins(segment)
    if isinstance(segment, Forward):
        needed = {slot for later in program.segments[index + 1 :] for slot in _joins(later)[0]}
        needed |= {output.slot for output in program.outputs}
        writes = [slot for slot in writes if slot in needed]
    inputs, outputs = tuple(map(port, reads)), tuple(map(port, writes))
    pairs = (Pair(y, x) for y in outputs for x in inputs if y.slot in carried and x.slot in carried)
    return replace(
        program,
        name=f"{program.name}_seg{index}",
        inputs=inputs,
        parameters=(),
        outputs=outputs,
        segments=(segment,),
        input_pairs=tuple(pairs),
        parameter_pairs=(),
    )


def _joins(segment: Forward | Implicit) -> tuple[list[str], list[str]]:
    """The slots that it reads from earlier segments, and those that later ones may read."""
    reads: list[str | None] = []
    own: list[str | None] = []
    writes: list[str] = []
    for piece in segment.pieces if isinstance(segment, Forward) else segment.predictor:
        reads += [*piece.graph.reads, piece.guard]
        writes += piece.graph.writes
    own += writes
    if isinstance(segment, Implicit):
        reads += segment.guesses + segment.givens
        own += [segment.branches, SHARE]
        writes = list(segment.unknowns)
        if substeps := segment.substeps:
            reads += substeps.first_carry
            own += [substeps.span, substeps.carry]
    outside = [slot for slot in dict.fromkeys(reads) if slot and slot not in own]
    return outside, list(dict.fromkeys(writes))
