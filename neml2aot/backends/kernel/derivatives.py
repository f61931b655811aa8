"""A kernel's derivative modes, by the implicit function theorem at each root."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from neml2aot.backends.kernel.ir import Mode, Run, Scope, Statement
from neml2aot.backends.kernel.primal import Primal, Solve
from neml2aot.backends.scalar.differentiate import pull_back, push_forward
from neml2aot.backends.scalar.eliminate import Factors, cheapest
from neml2aot.backends.scalar.graph import ONE, ZERO
from neml2aot.program import Pair, Port


def _each_direction(*body: Statement) -> Scope:
    opening = "for (V *d = pack.first_direction, *end = pack.direction(pack.directions); d != end;"
    return Scope(opening + " d += pack.direction_size) {", body, leaks=True)


@dataclass(frozen=True)
class _Solved:
    """Statements to run once and for each direction; the solution's cells, and its nodes."""

    once: list[Statement]
    each: list[Statement]
    cells: range
    columns: list[list[int]]


class _Sensitivity:
    def __init__(self, primal: Primal, name: str) -> None:
        self.primal, self.space, self.g, self.name = primal, primal.space, primal.g, name
        self.program = primal.program

    def _linear_solves(
        self,
        solve: Solve,
        factors: Factors,
        columns: Sequence[list[int]],
        *,
        per_direction: bool = False,
        transposed: bool = False,
    ) -> _Solved:
        """Solve for each right-hand side by the fixed order, and again densely where in doubt."""
        space, name, n = self.space, f"{self.name}_{solve.name.lower()}", len(solve.u)
        solve.orders[self.name] = factors.order
        horizon = len(space.cells)
        found = [node for rhs in columns for node in factors.solve(rhs, transposed)]
        doubt, b = space.allocate(1), space.allocate(len(found))
        x = space.allocate(len(found), per_direction, pinned=solve.carry is not None)
        flag = (doubt, [factors.doubt])
        each: list[Statement] = []
        if per_direction:
            each.append(space.block(name, (x, found), per_direction=True))
            once = space.block(f"{name}_setup", flag, serves=[name], horizon=horizon)
        else:
            once = space.block(name, flag, (x, found))
        doubtful, sides = f"{name}_doubtful", list(itertools.chain(*columns))
        repair: list[Statement] = [
            space.block(f"{name}_rhs", (b, sides), per_direction=per_direction)
        ]
        for at in range(0, len(found), n):
            addresses = f"{space.address(b[at:])}, {space.address(x[at:])}"
            repair.append(f"Dense<{solve.name}>::solve(w, {addresses}, {doubtful});")
        each.append(Scope(f"if (any({doubtful})) {{", tuple(repair)))
        arguments = f"pack, w[{space.offset(doubt)}], {str(transposed).lower()}"
        refactor = f"const V {doubtful} = refactor<{solve.name}>({arguments});"
        dense = factors.doubt == ONE
        nodes = [self.g.load(c) if dense or y else ZERO for c, y in zip(x, found, strict=True)]
        return _Solved([once, refactor], each, x, [nodes[i : i + n] for i in range(0, len(x), n)])


class UnrolledJacobian(_Sensitivity):
    """Every column in straight-line code, where the zeros of the unit seeds fold away."""

    def mode(self) -> Mode:
        space, g, primal, pairs = self.space, self.g, self.primal, self.program.input_pairs
        seeded = primal.flat(port.slot for port in self.program.sources(pairs))
        tangents = {node: {node: ONE} for node in seeded}
        body: list[Statement] = []
        for item in primal.flow:
            if not isinstance(item, Solve):
                body.append(item)
                continue
            body += item.statements()
            columns = [push_forward(g, item.residuals, seeds) for seeds in tangents.values()]
            if any(map(any, columns)):
                factors = cheapest(item.candidates, item.residuals, len(columns))
                solved = self._linear_solves(item, factors, columns)
                body += solved.once + solved.each
                for seeds, x in zip(tangents.values(), solved.columns, strict=True):
                    seeds.update(zip(space.loads(item.u), x, strict=True))
        stores = []
        for pair in pairs:
            rows, wrt = primal.values[pair.output.slot], primal.values[pair.wrt.slot]
            columns = [push_forward(g, rows, tangents[node]) for node in wrt]
            entries = list(itertools.chain(*zip(*columns, strict=True)))
            stores.append((space.allocate(len(entries)), entries))
        body.append(space.block(f"{self.name}_outputs", *stores))
        results = tuple((i, space.offset(x), 1, 0, len(x)) for i, (x, _) in enumerate(stores))
        return Mode(self.name, tuple(body), results=results)


class Tangents(_Sensitivity):
    """The code of one direction, in a loop, so that it does not grow with the columns."""

    def __init__(self, primal: Primal, name: str, pairs: tuple[Pair, ...]) -> None:
        super().__init__(primal, name)
        space, self.pairs = self.space, pairs
        self.sources = self.program.sources(pairs)
        self.seeds = {p.slot: space.allocate(self.program.size(p.slot), True) for p in self.sources}
        self.directions = self.program.size(*self.seeds)
        seed_loads = space.loads(itertools.chain(*self.seeds.values()))
        self.tangents = dict(zip(primal.flat(self.seeds), seed_loads, strict=True))
        self.body: list[Statement] = []
        for item in primal.flow:
            self.body += self._through(item) if isinstance(item, Solve) else [item]
        horizon, slots = len(space.cells), dict.fromkeys(pair.output.slot for pair in pairs)
        self.results = {slot: space.allocate(self.program.size(slot), True) for slot in slots}
        stores = [(cells, self._of(primal.values[slot])) for slot, cells in self.results.items()]
        each = space.block(f"{name}_outputs", *stores, per_direction=True)
        once = space.block(f"{name}_outputs_setup", serves=[each.block], horizon=horizon)
        self.body += [once, _each_direction(each)]

    def _of(self, nodes: list[int]) -> list[int]:
        return push_forward(self.g, nodes, self.tangents)

    def _through(self, solve: Solve) -> list[Statement]:
        space, u = self.space, self.space.loads(solve.u)
        if not any(self._of(solve.residuals + solve.first_carry)):
            return solve.statements()
        factors = cheapest(solve.candidates, solve.residuals, self.directions)
        if solve.carry is None:
            solved = self._linear_solves(
                solve, factors, [self._of(solve.residuals)], per_direction=True
            )
            self.tangents.update(zip(u, *solved.columns, strict=True))
            return solve.statements([*solved.once, _each_direction(*solved.each)])
        carry = space.allocate(len(u), per_direction=True)
        name = f"{self.name}_{solve.name.lower()}_carry"
        start = space.block(name, (carry, self._of(solve.first_carry)), per_direction=True)
        self.tangents.update(zip(space.loads(solve.carry), space.loads(carry), strict=True))
        solved = self._linear_solves(
            solve, factors, [self._of(solve.residuals)], per_direction=True
        )
        keep = f"blend({space.address(carry)}, {space.address(solved.cells)}, {len(u)}, mask);"
        self.tangents.update(zip(u, space.loads(carry), strict=True))
        at_root = [*solved.once, _each_direction(*solved.each, keep)]
        return [_each_direction(start), *solve.statements(at_root)]

    def _seed_ports(self, ports: Sequence[Port]) -> tuple[tuple[int, ...], ...]:
        return tuple(
            (i, self.space.offset(cells), len(cells))
            for i, port in enumerate(ports)
            if (cells := self.seeds.get(port.slot))
        )

    def jacobian(self, ports: Sequence[Port]) -> Mode:
        starts = itertools.accumulate(map(len, self.seeds.values()), initial=0)
        first = dict(zip(self.seeds, starts, strict=False))
        results = tuple(
            (
                i,
                self.space.offset(rows),
                len(rows),
                first[pair.wrt.slot],
                len(self.seeds[pair.wrt.slot]),
            )
            for i, pair in enumerate(self.pairs)
            for rows in [self.results[pair.output.slot]]
        )
        seeds = self._seed_ports(ports)
        return Mode(self.name, tuple(self.body), self.directions, False, seeds, results)

    def jvp(self) -> Mode:
        results = tuple(
            (i, self.space.offset(cells), len(cells), 0, 1)
            for i, port in enumerate(self.program.outputs)
            if (cells := self.results.get(port.slot))
        )
        return Mode(
            "jvp", tuple(self.body), 1, True, self._seed_ports(self.program.inputs), results
        )


class Adjoint(_Sensitivity):
    """One transposed solve for each system, however many inputs and parameters there are."""

    def mode(self) -> Mode:
        space, g, program, primal = self.space, self.g, self.program, self.primal
        pairs = program.input_pairs + program.parameter_pairs
        solves = [item for item in primal.flow if isinstance(item, Solve)]
        body: list[Statement] = []
        for item in primal.flow:
            body += item.statements() if isinstance(item, Solve) else [item]

        seeds, pending = [], list[tuple[int, int]]()
        for i, port in enumerate(program.outputs):
            if any(pair.output is port for pair in pairs):
                cells = space.allocate(program.size(port.slot))
                seeds.append((i, space.offset(cells), len(cells)))
                pending += zip(primal.values[port.slot], space.loads(cells), strict=True)
        wanted = [port.slot for port in program.sources(pairs)]
        sources = {*primal.flat(wanted), *(node for s in solves for node in space.loads(s.u))}
        totals = pull_back(g, pending, sources)
        for solve in reversed(solves):
            u = space.loads(solve.u)
            sources -= set(u)
            factors = cheapest(solve.candidates, solve.residuals, 1)
            solved = self._linear_solves(solve, factors, [[totals[n] for n in u]], transposed=True)
            body += solved.once + solved.each
            weighted = zip(solve.residuals, *solved.columns, strict=True)
            for node, term in pull_back(g, weighted, sources).items():
                totals[node] = g("add", totals[node], term)

        stores, results = [], []
        for i, port in enumerate((*program.inputs, *program.parameters)):
            if port.slot in wanted:
                cells = space.allocate(program.size(port.slot))
                stores.append((cells, [totals[node] for node in primal.values[port.slot]]))
                results.append((i, space.offset(cells), 1, 0, len(cells)))
        finish: Run = space.block(f"{self.name}_outputs", *stores)
        return Mode(self.name, (*body, finish), 0, True, tuple(seeds), tuple(results))
