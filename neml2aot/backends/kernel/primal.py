"""Unrolls a program's segments into one graph, with cells where control flow needs them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch

from neml2aot.backends.kernel.ir import Block, Cell, Ports, Run, Scope, Statement
from neml2aot.backends.scalar.differentiate import push_forward
from neml2aot.backends.scalar.eliminate import Factors, cheapest, factorisations
from neml2aot.backends.scalar.graph import ONE, Graph
from neml2aot.backends.scalar.unroll import unroll
from neml2aot.program import Forward, Implicit, Piece, PointGraph, Port, Program


class Workspace:
    """Collects the cells and blocks of a kernel."""

    def __init__(self) -> None:
        self.g = Graph()
        self.cells: list[Cell] = []
        self.blocks: dict[str, Block] = {}
        self._used = [0, 0]

    def allocate(
        self, count: int, per_direction: bool = False, pinned: bool = True, per_site: bool = False
    ) -> range:
        start = self._used[per_direction or per_site]
        self.cells += [Cell(start + i, per_direction, pinned, per_site) for i in range(count)]
        self._used[per_direction or per_site] += count
        return range(len(self.cells) - count, len(self.cells))

    def offset(self, cells: range) -> int:
        return self.cells[cells[0]].offset

    def address(self, cells: range) -> str:
        return f"{'d' if self.cells[cells[0]].per_direction else 'w'} + {self.offset(cells)}"

    def loads(self, cells: Iterable[int]) -> list[int]:
        return [self.g.load(cell) for cell in cells]

    def block(
        self,
        name: str,
        *stores: tuple[Sequence[int], Sequence[int]],
        serves: Sequence[str] = (),
        horizon: int | None = None,
        by_template: bool = False,
        per_direction: bool = False,
    ) -> Run:
        pairs = tuple(pair for cells, nodes in stores for pair in zip(cells, nodes, strict=True))
        horizon = len(self.cells) if horizon is None else horizon
        self.blocks[name] = Block(pairs, per_direction, tuple(serves), horizon)
        return Run(name, by_template)


@dataclass
class Solve:
    """An implicit segment. `loop` has the blocks that Newton's template calls."""

    name: str
    u: range
    residuals: list[int]
    candidates: list[Factors]
    setup: Run
    loop: list[Statement]
    constants: dict[str, int]
    functions: dict[str, str]
    orders: dict[str, str]
    carry: range | None
    first_carry: list[int]

    def statements(self, tangents: Sequence[Statement] = ()) -> list[Statement]:
        """`tangents` run at the root or, with substeps, at the root of each."""
        if self.carry is None:
            return [self.setup, f"solve<{self.name}>(pack);", *self.loop, *tangents]
        opening = f"solve_in_substeps<{self.name}>(pack, [&]([[maybe_unused]] const V& mask) {{"
        return [self.setup, Scope(opening, (*self.loop, *tangents), "});")]


class Primal:
    """`flow` is the model from inputs to outputs: statements, and a Solve for each system."""

    def __init__(self, program: Program, space: Workspace, orders: Sequence[str]) -> None:
        self.program, self.space, self.g, self.orders = program, space, space.g, orders
        self.values: dict[str, list[int]] = {}
        self.flow: list[Statement | Solve] = []
        self._loops = itertools.count()
        parameters = self._receive(program.parameters)
        self.parameter_horizon = len(space.cells)
        self.ports = {"parameters": parameters, "inputs": self._receive(program.inputs)}
        for index, segment in enumerate(program.segments):
            for piece in segment.pieces if isinstance(segment, Forward) else segment.predictor:
                self._piece(piece)
            if isinstance(segment, Implicit):
                self.flow.append(self._solve(index, segment))
        stores = [
            (space.allocate(len(x)), x) for x in (self.values[p.slot] for p in program.outputs)
        ]
        self.flow.append(space.block("outputs", *stores))
        self.ports["outputs"] = self._ports(cells for cells, _ in stores)

    def _ports(self, ranges: Iterable[range]) -> Ports:
        return tuple((i, self.space.offset(cells), len(cells)) for i, cells in enumerate(ranges))

    def _receive(self, ports: Sequence[Port]) -> Ports:
        return self._ports([self._hold(port.slot) for port in ports])

    def _hold(self, *slots: str) -> range:
        """Put the slots in consecutive cells."""
        cells = self.space.allocate(self.program.size(*slots))
        loads = iter(self.space.loads(cells))
        for slot in slots:
            self.values[slot] = list(itertools.islice(loads, self.program.size(slot)))
        return cells

    def flat(self, slots: Iterable[str]) -> list[int]:
        return [node for slot in slots for node in self.values[slot]]

    def _unroll(self, graph: PointGraph) -> list[list[int]]:
        shapes = self.program.shapes
        inputs = [torch.tensor(self.values[slot]).view(shapes[slot]) for slot in graph.reads]
        return [ids.flatten().tolist() for ids in unroll(self.g, graph.module, inputs)]

    def _piece(self, piece: Piece) -> None:
        space, writes = self.space, piece.graph.writes
        if piece.trips is None:
            self.values.update(zip(writes, self._unroll(piece.graph), strict=True))
            return
        name, horizon, first = f"loop{next(self._loops)}", len(space.cells), self.flat(writes)
        guard, carried = space.allocate(1), self._hold(*writes)
        following = space.allocate(len(carried))
        wanted = self.values[piece.guard] if piece.guard else [ONE]
        start = space.block(f"{name}_start", (guard, wanted), (carried, first))
        results = list(itertools.chain(*self._unroll(piece.graph)))
        body = space.block(f"{name}_body", (following, results))
        setup = space.block(f"{name}_setup", serves=[body.block], horizon=horizon)
        copy = f"copy({space.address(carried)}, {space.address(following)}, {len(carried)});"
        loop = Scope(f"for (int trip = 0; trip < {piece.trips}; ++trip) {{", (body, copy))
        self.flow += [
            start,
            Scope(f"if (any(nonzero(w[{space.offset(guard)}]))) {{", (setup, loop)),
        ]

    def _solve(self, index: int, segment: Implicit) -> Solve:
        space, g, name = self.space, self.g, f"segment{index}"
        guess, before, substeps = self.flat(segment.guesses), len(space.cells), segment.substeps
        n, cells, first_carry = len(guess), {}, []
        if substeps:
            first_carry = self.flat(substeps.first_carry)
            cells = {"span": self._hold(substeps.span), "carry": self._hold(substeps.carry)}
        staged = len(space.cells)
        cells["u"] = self._hold(*segment.unknowns)
        cells |= {key: space.allocate(n) for key in ("r", "du", "origin", "probe_in", "probe_out")}
        cells |= {key: space.allocate(1) for key in ("r2", "du2", "u2", "doubt")}
        u, r = space.loads(cells["u"]), space.loads(cells["r"])
        residuals = list(itertools.chain(*self._unroll(segment.residual)))

        candidates = factorisations(g, residuals, u, self.orders)
        factors = cheapest(candidates, residuals, solves=1)
        du = factors.solve(r)
        probed = push_forward(
            g, residuals, dict(zip(u, space.loads(cells["probe_in"]), strict=True))
        )
        stores = {
            "residual": {"r": residuals, "r2": [g.dot(residuals, residuals)]},
            "step": {"du": du, "du2": [g.dot(du, du)], "doubt": [factors.doubt]}
            | {"origin": u, "u2": [g.dot(u, u)]},
            "probe": {"probe_out": probed},
        }
        residual, step, probe = (
            space.block(
                f"{name}_{role}", *((cells[k], x) for k, x in found.items()), by_template=True
            )
            for role, found in stores.items()
        )
        loop: list[Statement] = [residual, Scope("", (step,), ""), Scope("", (probe,), "")]
        hot, initial = [residual.block, step.block], [(cells["u"], guess)]
        if substeps:
            loop.insert(
                0, space.block(f"{name}_stage", serves=hot, horizon=staged, by_template=True)
            )
            initial.append((cells["carry"], first_carry))
        setup = space.block(f"{name}_setup", *initial, serves=hot, horizon=before)
        constants = {key: space.offset(found) for key, found in cells.items()}
        constants |= {"segment": index, "size": n, "level": substeps.level if substeps else 0}
        roles = [*stores, "stage"] if substeps else stores
        return Solve(
            f"Segment{index}",
            cells["u"],
            residuals,
            candidates,
            setup,
            loop,
            constants,
            {role: f"{name}_{role}" for role in roles},
            {"step": factors.order},
            cells.get("carry"),
            first_carry,
        )
