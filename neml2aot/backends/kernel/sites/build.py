"""From a program to a kernel that loops over sites."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import torch

from neml2aot.backends.kernel.ir import Kernel, Mode, Ports, Scope, Statement, System
from neml2aot.backends.kernel.primal import Workspace
from neml2aot.backends.kernel.sites.eliminate import schur_factors
from neml2aot.backends.kernel.sites.unroll import SiteUnroller, at_every_site, one_site
from neml2aot.backends.scalar.differentiate import push_forward
from neml2aot.backends.scalar.eliminate import Factors
from neml2aot.backends.scalar.graph import Unsupported
from neml2aot.program import Forward, Implicit, Pair, PointGraph, Port, Program

# With fewer, most lanes would be idle, and unrolling is affordable.
MIN_SITES = 8


def build_site_kernel(program: Program) -> Kernel:
    """Raises Unsupported unless the inputs have a long first sub-batch axis of like sites."""
    ports = (*program.inputs, *program.parameters)
    sites = max((port.sub_batch_shape[0] for port in ports if port.sub_batch_shape), default=0)
    if sites < MIN_SITES:
        raise Unsupported("it has few sites")
    return _Builder(program, sites).kernel()


class _Builder:
    """A slot with the sites on its first axis is local, and has the nodes of one site."""

    def __init__(self, program: Program, sites: int) -> None:
        self.program, self.sites, self.space = program, sites, Workspace()
        self.g = self.space.g
        self.space.allocate(1, per_site=True)  # which lanes hold a site
        self.values: dict[str, list[int]] = {}
        self.body: list[Statement] = []
        self.systems: list[System] = []
        self.solves: list[tuple[list[int], list[int], Factors]] = []
        self._locality: list[bool] = []

    def kernel(self) -> Kernel:
        program, space = self.program, self.space
        ports = {"parameters": self._receive(program.parameters, self.values)}
        ports["inputs"] = self._receive(program.inputs, self.values)
        for index, segment in enumerate(program.segments):
            for piece in segment.pieces if isinstance(segment, Forward) else segment.predictor:
                if piece.trips is not None:
                    raise Unsupported("it has a loop")
                self.values.update(zip(piece.graph.writes, self._unroll(piece.graph), strict=True))
            if isinstance(segment, Implicit):
                self._solve(index, segment)
        stores = [(self._cells(port.slot), self.values[port.slot]) for port in program.outputs]
        self.body.append(space.block("outputs", *stores))
        ports["outputs"] = tuple(self._port(i, cells) for i, (cells, _) in enumerate(stores))

        modes = [Mode("forward", tuple(self.body))]
        if program.input_pairs:
            modes += self._derivatives("jacobian", program.input_pairs, program.inputs)
        if program.parameter_pairs:
            modes += self._derivatives(
                "param_jacobian", program.parameter_pairs, program.parameters
            )
        space.block("parameters")
        cells, systems = tuple(space.cells), tuple(self.systems)
        return Kernel(self.g, cells, space.blocks, systems, tuple(modes), ports, self.sites)

    def _sites_of(self, slot: str) -> int | None:
        return self.sites if self.program.sub_batch_shapes[slot][:1] == (self.sites,) else None

    def _cells(self, slot: str) -> range:
        sites = self._sites_of(slot)
        return self.space.allocate(self.program.size(slot) // (sites or 1), per_site=bool(sites))

    def _port(self, index: int, cells: range) -> tuple[int, ...]:
        return (
            index,
            self.space.offset(cells),
            len(cells),
            int(self.space.cells[cells[0]].per_site),
        )

    def _receive(
        self, ports: Sequence[Port], into: dict[str, list[int]], only: Iterable[Port] | None = None
    ) -> Ports:
        found = []
        for index, port in enumerate(ports):
            if only is None or any(port is other for other in only):
                cells = self._cells(port.slot)
                into[port.slot] = self.space.loads(cells)
                found.append(self._port(index, cells))
        return tuple(found)

    def _is_local(self, node: int) -> bool:
        known = self._locality
        while len(known) <= node:
            op, args, value = self.g.nodes[len(known)]
            inherited = op != "sum_sites" and any(known[arg] for arg in args)
            known.append(self.space.cells[int(value)].per_site if op == "load" else inherited)
        return known[node]

    def _unroll(self, graph: PointGraph) -> list[list[int]]:
        inputs = []
        for slot in graph.reads:
            nodes, sites = self.values[slot], self._sites_of(slot)
            ids = at_every_site(nodes, sites) if sites else torch.tensor(nodes)
            inputs.append(ids.view(self.program.shapes[slot]))
        results = SiteUnroller(self.g, graph.module, self.sites).unroll(inputs)
        return [one_site(x, self._sites_of(s)) for s, x in zip(graph.writes, results, strict=True)]

    def _solve(self, index: int, segment: Implicit) -> None:
        if segment.substeps:
            raise Unsupported("it has substeps")
        space, g, name, horizon = self.space, self.g, f"segment{index}", len(self.space.cells)

        def vector() -> list[int]:
            return [cell for slot in segment.unknowns for cell in self._cells(slot)]

        u, r, du, origin = vector(), vector(), vector(), vector()
        numbers = {key: space.allocate(1) for key in ("r2", "du2", "u2", "alignment", "alpha")}
        unknowns = iter(space.loads(u))
        for slot in segment.unknowns:
            size = self.program.size(slot) // (self._sites_of(slot) or 1)
            self.values[slot] = list(itertools.islice(unknowns, size))
        residuals = list(itertools.chain(*self._unroll(segment.residual)))
        factors = schur_factors(g, residuals, space.loads(u), self._is_local)
        self.solves.append((space.loads(u), residuals, factors))

        def dot(a: list[int], b: list[int]) -> list[int]:
            terms = [
                (space.cells[c].per_site, g("mul", x, y)) for c, x, y in zip(u, a, b, strict=True)
            ]
            local, shared = (g.total(t for at, t in terms if at == side) for side in (True, False))
            return [g("add", shared, g("sum_sites", local))]

        step, (alpha,) = factors.solve(space.loads(r)), space.loads(numbers["alpha"])
        moved = [
            g("add", x, g("mul", alpha, d))
            for x, d in zip(space.loads(origin), space.loads(du), strict=True)
        ]
        stores: dict[str, list[tuple[Sequence[int], list[int]]]] = {
            "residual": [(r, residuals), (numbers["r2"], dot(residuals, residuals))],
            "step": [
                (du, step),
                (origin, space.loads(u)),
                (numbers["du2"], dot(step, step)),
                (numbers["u2"], dot(space.loads(u), space.loads(u))),
                (numbers["alignment"], dot(space.loads(r), step)),
            ],
            "move": [(u, moved)],
        }
        runs = [
            space.block(f"{name}_{role}", *found, by_template=True)
            for role, found in stores.items()
        ]
        guess = [node for slot in segment.guesses for node in self.values[slot]]
        setup = space.block(
            f"{name}_setup", (u, guess), serves=[x.block for x in runs[:2]], horizon=horizon
        )
        self.body += [
            setup,
            f"solve<Segment{index}>(pack);",
            runs[0],
            *(Scope("", (x,), "") for x in runs[1:]),
        ]
        constants = {key: space.offset(cells) for key, cells in numbers.items()} | {
            "segment": index
        }
        functions = {role: f"{name}_{role}" for role in stores}
        self.systems.append(
            System(f"Segment{index}", constants, functions, {"step": factors.order})
        )

    def _derivatives(self, name: str, pairs: tuple[Pair, ...], ports: Sequence[Port]) -> list[Mode]:
        """The code of one direction. The C++ runner sets each seed and collects each column."""
        space, g, program, horizon = self.space, self.g, self.program, len(self.space.cells)
        seeds: dict[str, list[int]] = {}
        seed_ports = self._receive(ports, seeds, program.sources(pairs))
        tangents = {
            x: d for slot in seeds for x, d in zip(self.values[slot], seeds[slot], strict=True)
        }
        for unknowns, residuals, factors in self.solves:
            change = factors.solve(push_forward(g, residuals, tangents))
            tangents.update(zip(unknowns, change, strict=True))
        cells = {pair.output.slot: self._cells(pair.output.slot) for pair in pairs}
        stores = [
            (found, push_forward(g, self.values[slot], tangents)) for slot, found in cells.items()
        ]
        each = space.block(name, *stores)
        once = space.block(f"{name}_setup", serves=[name], horizon=horizon)
        body = (*self.body, once, Scope("pack.each_direction([&] {", (each,), "});"))
        index = {port.slot: i for i, port in enumerate(ports)}
        blocks = tuple(
            (*self._port(i, cells[p.output.slot]), index[p.wrt.slot]) for i, p in enumerate(pairs)
        )
        modes = [Mode(name, body, seeds=seed_ports, results=blocks)]
        if name == "jacobian":
            outputs = enumerate(program.outputs)
            changes = tuple(
                (*self._port(i, cells[p.slot]), 0) for i, p in outputs if p.slot in cells
            )
            modes.append(Mode("jvp", body, seeded=True, seeds=seed_ports, results=changes))
        return modes
