"""Forward derivatives of a kernel's statements, by the implicit function theorem at each solve."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from neml2aot.kernel.ir import Body, Buffer, For, Mode, Repeat, Solve, Statement
from neml2aot.kernel.linear import Jacobian
from neml2aot.kernel.lower import Primal
from neml2aot.kernel.scalar.differentiate import push_forward
from neml2aot.kernel.scalar.graph import ONE
from neml2aot.kernel.workspace import compute
from neml2aot.program import Pair, Port


def jacobian_of(primal: Primal, solve: Solve, mode: str) -> Jacobian:
    name = f"{mode}_segment{solve.segment}"
    return Jacobian(primal.space, solve.equations, solve.controls["mask"], name)


def unrolled_jacobian(primal: Primal) -> Mode:
    """Every column in straight-line code, where the zeros of the unit seeds fold away."""
    space, g, pairs = primal.space, primal.g, primal.program.input_pairs
    seeded = primal.nodes(*(port.slot for port in primal.program.sources(pairs)))
    tangents = {node: {node: ONE} for node in seeded}
    body: list[Statement] = []
    for statement in primal.body:
        body.append(statement)
        if not isinstance(statement, Solve):
            continue
        equations = statement.equations
        columns = [push_forward(g, equations.residuals, seeds) for seeds in tangents.values()]
        if any(map(any, columns)):
            solved = jacobian_of(primal, statement, "jacobian").solve(columns)
            body += solved.each
            for seeds, x in zip(tangents.values(), solved.columns, strict=True):
                seeds.update(zip(space.loads(equations.result), x, strict=True))
    stores = []
    for pair in pairs:
        rows = primal.nodes(pair.output.slot)
        columns = [push_forward(g, rows, tangents[node]) for node in primal.nodes(pair.wrt.slot)]
        entries = list(itertools.chain(*zip(*columns, strict=True)))
        stores.append((space.new("block", len(entries)), entries))
    body.append(compute("jacobian_outputs", *stores))
    return Mode("jacobian", tuple(body), (), tuple(Buffer(i, x) for i, (x, _) in enumerate(stores)))


class Tangents:
    """The code of one direction, in a loop, so that it does not grow with the columns.

    Each direction has cells of its own, in which it waits for the others and is carried over
    substeps. Sites would need too many of those, so there one loop takes each from seed to result.
    """

    def __init__(self, primal: Primal, name: str, pairs: tuple[Pair, ...]) -> None:
        self.primal, self.space, self.name, self.pairs = primal, primal.space, name, pairs
        self.repeat: Repeat = "once" if primal.sites else "directions"
        slots = [port.slot for port in primal.program.sources(pairs)]
        self.seeds = {slot: primal.cells(slot, not primal.sites) for slot in slots}
        self._seed_cells = tuple(itertools.chain(*self.seeds.values()))
        loads = self.space.loads(self._seed_cells)
        self.tangents = dict(zip(primal.nodes(*slots), loads, strict=True))
        self.results = {x.output.slot: primal.cells(x.output.slot, not primal.sites) for x in pairs}
        self.body: list[Statement] = []
        # What is still to run for each direction.
        self._each: list[Statement] = []
        if primal.sites and any(isinstance(x, Solve) and x.level for x in primal.body):
            # With nowhere to carry all the directions, each takes the substeps again.
            self._each = self.body
        for statement in primal.body:
            if isinstance(statement, Solve) and self._varies(statement):
                (self._substeps if statement.level else self._solve)(statement)
            else:
                self.body.append(statement)
        stores = [(cells, self._of(primal.nodes(slot))) for slot, cells in self.results.items()]
        loop = self._loop(*self._each, compute(f"{name}_outputs", *stores))
        self.body = [loop] if self._each is self.body else [*self.body, loop]

    def _of(self, nodes: Sequence[int]) -> list[int]:
        return push_forward(self.primal.g, nodes, self.tangents)

    def _varies(self, solve: Solve) -> bool:
        return any(self._of([*solve.equations.residuals, *solve.equations.first_carry]))

    def _loop(self, *body: Statement) -> For:
        return For("directions", body, self._seed_cells)

    def _solve(self, solve: Solve) -> None:
        jacobian, equations = jacobian_of(self.primal, solve, self.name), solve.equations
        solved = jacobian.solve([self._of(equations.residuals)], looped=self.repeat)
        self.tangents.update(zip(self.space.loads(equations.result), *solved.columns, strict=True))
        self.body += [solve, *solved.once]
        self._each += solved.each

    def _substeps(self, solve: Solve) -> None:
        space, equations = self.space, solve.equations
        jacobian = jacobian_of(self.primal, solve, self.name)
        carry = space.like("carry", equations.result, self.repeat)
        start = compute(f"{jacobian.name}_start", (carry, self._of(equations.first_carry)))
        self.tangents.update(zip(space.loads(equations.result), space.loads(carry), strict=True))
        solved = jacobian.solve([self._of(equations.residuals)], looped=self.repeat)
        keep = space.blend(jacobian.mask, space.loads(solved.cells), carry)
        each: Body = (*solved.each, compute(f"{jacobian.name}_carry", keep))
        self._each.append(start)
        if not self.primal.sites:
            self.body.append(self._loop(*self._each))
            self._each, each = [], (self._loop(*each),)
        accept = (*solved.once, *each, *solve.roles["accept"])
        self.body.append(solve.with_bodies({**solve.roles, "accept": accept}))

    def _seed_buffers(self, ports: Sequence[Port]) -> tuple[Buffer, ...]:
        slots = enumerate(port.slot for port in ports)
        return tuple(Buffer(i, self.seeds[slot]) for i, slot in slots if slot in self.seeds)

    def jacobian(self, name: str, ports: Sequence[Port]) -> Mode:
        columns, count = {}, 0
        for slot in self.seeds:
            columns[slot] = range(count, count := count + self.primal.program.size(slot))
        results = tuple(
            Buffer(i, self.results[pair.output.slot], columns[pair.wrt.slot])
            for i, pair in enumerate(self.pairs)
        )
        return Mode(name, tuple(self.body), self._seed_buffers(ports), results, count)

    def jvp(self) -> Mode:
        program = self.primal.program
        results = tuple(
            Buffer(i, self.results[port.slot])
            for i, port in enumerate(program.outputs)
            if port.slot in self.results
        )
        seeds = self._seed_buffers(program.inputs)
        return Mode("jvp", tuple(self.body), seeds, results, directions=1, takes_seeds=True)
