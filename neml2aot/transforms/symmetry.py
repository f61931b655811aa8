"""Takes out of a program the shears that stay zero, as those across an isotropic sheet do."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from neml2aot.kernel.scalar.graph import ZERO, Graph, Unsupported
from neml2aot.kernel.scalar.unroll import unroll
from neml2aot.program import Forward, Implicit, Piece, PointGraph, Program
from neml2aot.transforms.draft import Draft, Segment, joined
from neml2aot.transforms.roles import variable


def without_shears(program: Program, shears: Sequence[int]) -> Program:
    """Unchanged unless the equations show that these Mandel components of the state stay zero.

    A point that does have them, from an initial state, fails: its last output is not finite.
    """
    outputs = {port.source_name for port in program.outputs}
    state = [x.slot for x in program.inputs if x.kind == "SR2" and variable(x) in outputs]
    if not shears or not _stay_zero(program, state, list(shears)):
        return program
    draft = Draft(program)
    kept = torch.eye(6, dtype=torch.float64)[[i for i in range(6) if i not in shears]]
    stays = kept.sum(0)
    draft.prepend("state", [draft.graph(stays.mul, [x], draft.divert(x)) for x in state])
    draft.segments = [new for old in draft.segments for new in _narrowed(draft, old, kept)]

    def checked(result: Tensor, *state: Tensor) -> Tensor:
        sizes = torch.stack(state).abs()
        fits = (sizes * (1 - stays)).sum(-1) <= 1e-12 * (sizes * stays).sum(-1)
        return result * torch.where(fits.all(), 1.0, torch.nan)

    last = draft.outputs[-1]
    draft.outputs[-1] = replace(last, slot=draft.like(last.slot))
    draft.append("state", [draft.graph(checked, [last.slot, *state], draft.outputs[-1].slot)])
    return draft.finished()


def _stay_zero(program: Program, state: Sequence[str], shears: list[int]) -> bool:
    """By the form of the equations, so that it holds in every branch and for any parameters."""
    solves = [segment for segment in program.segments if isinstance(segment, Implicit)]
    ports = (*program.inputs, *program.outputs)
    if any(port.sub_batch_shape for port in ports) or any(solve.substeps for solve in solves):
        return False
    unknowns = [slot for x in solves for slot in x.unknowns if program.shapes[slot] == (6,)]
    g, cells, ids = Graph(), itertools.count(), dict[str, Tensor]()

    def value(slot: str) -> Tensor:
        if slot not in ids:
            loads = [g.load(next(cells)) for _ in range(program.size(slot))]
            ids[slot] = torch.tensor(loads).view(program.shapes[slot])
            if slot in state or slot in unknowns:
                ids[slot][shears] = ZERO
        return ids[slot]

    try:
        for segment in program.segments:
            if isinstance(segment, Forward):
                graphs = [piece.graph for piece in segment.pieces]
            else:
                graphs = [segment.residual]
            for graph in graphs:
                results = unroll(g, graph.module, list(map(value, graph.reads)))
                ids.update(zip(graph.writes, results, strict=True))
    except Unsupported:
        return False
    rows = [row for x in solves for row in x.residual.writes if program.shapes[row] == (6,)]
    tensors = [port.slot for port in program.outputs if port.kind == "SR2"]
    return all((value(slot)[shears] == ZERO).all() for slot in (*rows, *tensors))


def _narrowed(draft: Draft, solve: Segment, kept: Tensor) -> list[Segment]:
    """The solve for the other components alone, and what puts the zeros back."""
    if isinstance(solve, Forward):
        return [solve]
    graphs: list[PointGraph] = []

    def narrow(slot: str) -> str:
        if draft.shapes[slot] != (6,):
            return slot
        graphs.append(draft.graph(kept.mv, [slot], draft.new("narrow", (len(kept),))))
        return graphs[-1].writes[0]

    guesses = tuple(map(narrow, solve.guesses))
    predictor = (*solve.predictor, *map(Piece, graphs))
    small = {x: draft.new(x, (len(kept),)) for x in solve.unknowns if draft.shapes[x] == (6,)}
    unknowns = tuple(small.get(slot, slot) for slot in solve.unknowns)
    widen = [draft.graph(kept.T.mv, [own], slot) for slot, own in small.items()]

    graphs[:], branches = widen, None
    if solve.branches:
        sizes = [torch.Size(draft.shapes[slot]).numel() for slot in unknowns]
        blocks = zip(solve.unknowns, sizes, strict=True)
        spread = torch.block_diag(*(kept.T if x in small else torch.eye(n) for x, n in blocks))
        branches = draft.new("branches", (sum(sizes),))
        graphs.append(draft.graph(spread.mv, [branches], solve.branches))
    graphs.append(solve.residual)
    rows = list(map(narrow, solve.residual.writes))
    narrowed = replace(
        solve,
        predictor=predictor,
        guesses=guesses,
        unknowns=unknowns,
        residual=joined(graphs, rows, unknowns),
        branches=branches,
    )
    return [narrowed, Forward("zero shears", tuple(map(Piece, widen)))]
