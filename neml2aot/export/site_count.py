"""Finds out whether a program's number of sites can be left to run time.

The model is traced once more, with another number. Constants that follow the count, as the divisor
of a mean does, are marked. If both traces then unroll to the same operations for one site, nothing
else depends on it. The marks lie on the graphs, so one that a transform makes anew has none.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

from neml2aot.export.shapes import stand_in
from neml2aot.kernel.build import MIN_SITES
from neml2aot.kernel.scalar.elementwise import ELEMENTWISE
from neml2aot.kernel.scalar.graph import Graph
from neml2aot.kernel.scalar.sites import COUNTED, Counted, SiteUnroller, at_every_site, one_site
from neml2aot.models.model import Values
from neml2aot.program import Forward, Implicit, PointGraph, Program
from neml2aot.settings import Settings, Shape

_FREE = "free axis"


def free_axis(program: Program) -> str | None:
    """The axis whose size the equations do not depend on."""
    axis = _candidate(program)
    graphs = (g for g in program.graphs() if any(axis in program.axes[x] for x in _slots(g)))
    return axis if axis and all(g.module.meta.get(_FREE) == axis for g in graphs) else None


def mark_free_axis(
    program: Program, inputs: Values, settings: Settings, lower: Callable[[Values], Program]
) -> None:
    """`lower` traces the model again, from stand-ins like `inputs`."""
    if not (axis := _candidate(program)):
        return
    sites = program.axis_sizes[axis]
    # A small prime, which no other axis is likely to have.
    others = 13 if sites == 11 else 11

    def shape(slot: str) -> Shape:
        own = program.sub_batch_shapes[slot]
        return (others, *own[1:]) if program.axes[slot][:1] == (axis,) else own

    try:
        with warnings.catch_warnings(action="ignore"), _redeclared(settings, sites, others):
            other = lower({slot: stand_in(type(x), shape(slot)) for slot, x in inputs.items()})
        other = replace(other, axes=program.axes)
        is_alike = _outline(program) == _outline(other)
        is_alike &= all(other.sub_batch_shapes[x.slot] == shape(x.slot) for x in program.outputs)
        if not is_alike:
            return
        for graph, twin in zip(program.graphs(), other.graphs(), strict=True):
            _mark_counts(graph, twin, sites, others)
        g = Graph()
        if [*_unrolled(g, program, axis, sites)] != [*_unrolled(g, other, axis, others)]:
            return
    except Exception:  # in whatever way a law refuses the other count, its own is fixed
        return
    for graph in program.graphs():
        graph.module.meta[_FREE] = axis


@contextlib.contextmanager
def _redeclared(settings: Settings, sites: int, others: int) -> Iterator[None]:
    """A solve takes its unknowns' shapes from [Settings] too."""
    declared = settings.example_shapes
    settings.example_shapes = declared | {
        name: replace(x, sub_batch=(others, *x.sub_batch[1:]))
        for name, x in declared.items()
        if x.sub_batch and x.sub_batch[0] == sites
    }
    try:
        yield
    finally:
        settings.example_shapes = declared


def _candidate(program: Program) -> str | None:
    """The axis that a kernel would loop over. The runtime knows it only by its size."""
    ports = (*program.inputs, *program.parameters)
    firsts = {x for port in ports for x in program.axes[port.slot][:1]} - program.fixed_axes
    shown = {x for port in (*program.inputs, *program.outputs) for x in program.axes[port.slot]}
    sizes = program.axis_sizes
    axis = max(sorted(firsts & shown), key=sizes.__getitem__, default=None)
    if axis is None or sizes[axis] < MIN_SITES:
        return None
    return axis if [sizes[x] for x in firsts].count(sizes[axis]) == 1 else None


def _slots(graph: PointGraph) -> tuple[str, ...]:
    return graph.reads + graph.writes


def _outline(program: Program) -> list[object]:
    """All but the graphs' operations."""
    segments = (x.pieces if isinstance(x, Forward) else x.predictor for x in program.segments)
    loops = [(piece.trips, piece.guard) for pieces in segments for piece in pieces]
    return [*loops, *map(_slots, program.graphs())]


def _mark_counts(graph: PointGraph, twin: PointGraph, sites: int, others: int) -> None:
    for node, partner in zip(graph.module.graph.nodes, twin.module.graph.nodes, strict=True):
        name = getattr(getattr(node.target, "overloadpacket", None), "__name__", "")
        pairs = zip(_numbers(node, name), _numbers(partner, name), strict=True)
        for (i, (a, b)), power in itertools.product(enumerate(pairs), (1, -1)):
            factor = a / sites**power
            if a != b and math.isclose(factor, b / others**power, rel_tol=1e-14):
                is_whole = math.isclose(factor, round(factor), rel_tol=1e-15)
                factor = round(factor) if is_whole else factor
                for each, count in ((node, sites), (partner, others)):
                    each.meta.setdefault(COUNTED, {})[i] = Counted(count, factor, power)


def _numbers(node: torch.fx.Node, name: str) -> list[float]:
    """The constant in each argument, or else 0. That of a mean is its number of terms."""
    if name == "mean":
        return [node.all_input_nodes[0].meta["val"].numel() / node.meta["val"].numel()]
    if name not in ELEMENTWISE:
        return []
    return [x if type(x) in (int, float) else 0 for x in node.args]  # type: ignore[misc]


def _unrolled(g: Graph, program: Program, axis: str, sites: int) -> Iterator[list[int]]:
    """The nodes of every graph's results at one site, from loads that are new for each slot."""
    cells = itertools.count()
    # A solver's flat vectors are made of the unknowns.
    parts: dict[str | None, tuple[str, ...]] = {}
    for x in (x for x in program.segments if isinstance(x, Implicit)):
        parts |= dict.fromkeys((x.branches, x.substeps.carry if x.substeps else None), x.unknowns)

    def count(slot: str) -> int:
        return sites if program.axes[slot][:1] == (axis,) else 0

    def loads(slot: str) -> torch.Tensor:
        size = program.size(slot) // (count(slot) or 1)
        return at_every_site([g.load(next(cells)) for _ in range(size)], count(slot))

    for graph in program.graphs():
        inputs = [
            torch.cat([*map(loads, parts.get(slot, [slot]))]).reshape(program.shapes[slot])
            for slot in graph.reads
        ]
        results = SiteUnroller(g, graph.module, sites).unroll(inputs)
        yield from (one_site(x, count(slot)) for slot, x in zip(graph.writes, results, strict=True))
