"""Unrolls a program's segments into the statements that take its inputs to its outputs."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from neml2aot.kernel.ir import Body, Buffer, Choice, Equations, For, If, Root, Statement
from neml2aot.kernel.newton import Switch, System, unknowns_of
from neml2aot.kernel.scalar.eliminate import Factors, cheapest, factorisations
from neml2aot.kernel.scalar.graph import ONE, ZERO
from neml2aot.kernel.scalar.schur import schur_factors
from neml2aot.kernel.scalar.sites import SiteUnroller, at_every_site, one_site
from neml2aot.kernel.scalar.unroll import Unroller
from neml2aot.kernel.shortcut import find_shortcut
from neml2aot.kernel.solve import SolveBuilder
from neml2aot.kernel.workspace import Workspace, compute
from neml2aot.program import SHARE, Forward, Implicit, Piece, PointGraph, Port, Program

# A solve factors about this many times, and the tangent then reuses the last.
_ITERATIONS = 4


class Primal:
    """`orders` names the elimination orders to try; with none, every solve is dense LU.

    With the name of an `axis`, a slot that starts with it has the cells and nodes of one site.
    """

    def __init__(self, program: Program, orders: Sequence[str], axis: str | None) -> None:
        self.program, self.orders, self.axis = program, orders, axis
        self.sites = program.axis_sizes[axis] if axis else 0
        self.space = Workspace()
        self.g = self.space.g
        self._ids: dict[str, Tensor] = {}
        self.body: list[Statement] = []
        # Where in the body a shortcut branches off, on which cell, and to what.
        self._quick: tuple[int, int, Body] | None = None
        self.parameters = self._receive(program.parameters)
        self.inputs = self._receive(program.inputs)
        for index, segment in enumerate(program.segments):
            for piece in segment.pieces if isinstance(segment, Forward) else segment.predictor:
                self._piece(piece)
            if isinstance(segment, Implicit):
                self._solve(index, segment)
        stores = [(self.cells(port.slot), self.nodes(port.slot)) for port in program.outputs]
        self.body.append(compute("outputs", *stores))
        if self._quick:
            at, holds, quick = self._quick
            quick += (compute("quick_outputs", *stores),)
            self.body[at:] = [Choice(holds, quick, tuple(self.body[at:]))]
        self.outputs = tuple(Buffer(i, cells) for i, (cells, _) in enumerate(stores))

    @property
    def full_body(self) -> Body:
        """The body with no shortcut."""
        *before, last = self.body
        return (*before, *last.full) if isinstance(last, Choice) else (*before, last)

    def _sites_of(self, slot: str) -> int:
        return self.sites if self.program.axes[slot][:1] == (self.axis,) else 0

    def _size(self, slot: str) -> int:
        return self.program.size(slot) // (self._sites_of(slot) or 1)

    def cells(self, slot: str, by_direction: bool = False) -> range:
        """New cells for a value like the slot's."""
        if self._sites_of(slot):
            return self.space.new(slot, self._size(slot), "sites")
        return self.space.new(slot, self._size(slot), "directions" if by_direction else "once")

    def nodes(self, *slots: str) -> list[int]:
        return [node for x in slots for node in one_site(self._ids[x], self._sites_of(x))]

    def _vector(self, name: str, slots: Sequence[str]) -> Sequence[int]:
        if self.sites:
            return [cell for slot in slots for cell in self.cells(slot)]
        return self.space.new(name, self.program.size(*slots))

    def _as_ids(self, slots: Sequence[str], nodes: Iterable[int]) -> dict[str, Tensor]:
        rest = iter(nodes)
        own = {slot: list(itertools.islice(rest, self._size(slot))) for slot in slots}
        return {slot: at_every_site(own[slot], self._sites_of(slot)) for slot in slots}

    def _bind(self, slots: Sequence[str], cells: Sequence[int]) -> None:
        self._ids |= self._as_ids(slots, self.space.loads(cells))

    def _bind_flat(self, slot: str, like: Sequence[str], nodes: Iterable[int]) -> None:
        self._ids[slot] = torch.cat(list(self._as_ids(like, nodes).values()))

    def _receive(self, ports: Sequence[Port]) -> tuple[Buffer, ...]:
        buffers = tuple(Buffer(i, self.cells(port.slot)) for i, port in enumerate(ports))
        for port, buffer in zip(ports, buffers, strict=True):
            self._bind([port.slot], buffer.cells)
        return buffers

    def _run(self, graph: PointGraph) -> None:
        inputs = [self._ids[slot].reshape(self.program.shapes[slot]) for slot in graph.reads]
        if self.sites:
            results = SiteUnroller(self.g, graph.module, self.sites).unroll(inputs)
        else:
            results = Unroller(self.g, graph.module).unroll(inputs)
        self._ids.update(zip(graph.writes, results, strict=True))

    def _piece(self, piece: Piece) -> None:
        if piece.trips is None:
            self._run(piece.graph)
            return
        name, slots = f"loop{len(self.body)}", piece.graph.writes
        guard, carried = self.space.new("guard"), self._vector("carried", slots)
        wanted = self.nodes(piece.guard) if piece.guard else [ONE]
        start = compute(f"{name}_start", (guard, wanted), (carried, self.nodes(*slots)))
        self._bind(slots, carried)
        self._run(piece.graph)
        # A long body is cut into several functions, which must all see the old values.
        following = self.space.like("following", carried)
        trip = compute(name, (following, self.nodes(*slots)))
        carry = compute(f"{name}_carry", (carried, self.space.loads(following)))
        self.body += [start, If(guard[0], (For(piece.trips, (trip, carry)),), is_rare=False)]
        self._bind(slots, carried)

    def _solve(self, index: int, segment: Implicit) -> None:
        space, substeps = self.space, segment.substeps
        unknowns, guess = segment.unknowns, self.nodes(*segment.guesses)
        u = self._vector("iterate", unknowns)
        root = result = space.like("root", u)
        first_carry, span, (share,) = [], range(0), space.new("share")
        if substeps:
            first_carry = self.nodes(*substeps.first_carry)
            span, result = space.new("span", 2), space.like("carry", u)
            self._bind([substeps.span], span)
            self._bind_flat(substeps.carry, unknowns, space.loads(result))
        self._bind(unknowns, u)
        if SHARE in segment.givens:
            self._bind([SHARE], [share])
        residuals, switches = self._residuals(segment, u)
        factors = self._factors(residuals, space.loads(u))
        equations = Equations(residuals, u, factors, result, first_carry)
        variables = unknowns_of(segment, (self._tensor_sizes([x]) for x in unknowns))
        system = System(equations, root, share, variables, switches, segment.lifted)
        builder = SolveBuilder(space, index, self._factors)
        if substeps:
            self.body += builder.substepped(system, guess, span, substeps.level)
        elif self._may_branch(index) and (cut := find_shortcut(self.g, system)):
            holds = space.new("holds")
            self.body += builder.trial(cut, guess, holds)
            self._quick = len(self.body), holds[0], (Root(cut.equations),)
            self.body += builder.after_trial(system, cut.start, guess)
        else:
            self.body += builder.plain(system, guess)
        self._bind(unknowns, result)

    def _factors(self, residuals: Sequence[int], u: Sequence[int]) -> Factors:
        if self.sites:
            return schur_factors(self.g, residuals, u)
        sources = self.program.sources(self.program.input_pairs)
        solves = 1 + self.program.size(*(port.slot for port in sources)) // _ITERATIONS
        return cheapest(factorisations(self.g, residuals, u, self.orders), residuals, solves)

    def _may_branch(self, index: int) -> bool:
        """All that follows the branch is built twice, so that must be straight-line code."""
        others = (x for i, x in enumerate(self.program.segments) if i != index)
        is_plain = (isinstance(x, Forward) and not any(p.trips for p in x.pieces) for x in others)
        return not self.sites and all(is_plain)

    def _residuals(self, segment: Implicit, u: Sequence[int]) -> tuple[list[int], list[Switch]]:
        g, graph = self.g, segment.residual

        def on(branches: Iterable[int]) -> list[int]:
            if segment.branches:
                self._bind_flat(segment.branches, segment.unknowns, branches)
            self._run(graph)
            return self.nodes(*graph.writes)

        flags = zip(segment.unknowns, segment.switches, strict=True)
        is_switch = [flag for slot, flag in flags for _ in range(self._size(slot))]
        rows = list(itertools.compress(range(len(u)), is_switch))
        cells = dict(zip(rows, self.space.like("branch", [u[i] for i in rows]), strict=True))
        branches = [g.load(cells[i]) if i in cells else ZERO for i in range(len(u))]
        residuals = on(branches)
        others = on(g("sub", ONE, branch) for branch in branches) if cells else []
        return residuals, [Switch(i, cell, others[i]) for i, cell in cells.items()]

    def _tensor_sizes(self, slots: Sequence[str]) -> list[int]:
        sizes = {slot: self.program.tensor_sizes([slot]) for slot in slots}
        return [x for slot in slots for x in sizes[slot][:: self._sites_of(slot) or 1]]
