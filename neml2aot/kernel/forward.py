"""Forward derivatives of a kernel's statements, by the implicit function theorem at each solve."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from neml2aot.kernel.ir import (
    Body,
    Buffer,
    Choice,
    For,
    Mode,
    Repeat,
    Root,
    Slopes,
    Solve,
    Statement,
)
from neml2aot.kernel.linear import Jacobian
from neml2aot.kernel.lower import Primal
from neml2aot.kernel.scalar.differentiate import pull_back, push_forward
from neml2aot.kernel.scalar.graph import ONE, ZERO, Graph
from neml2aot.kernel.workspace import compute
from neml2aot.program import Pair, Port


def jacobian_of(primal: Primal, solve: Solve | Root, mode: str) -> Jacobian:
    if isinstance(solve, Root):
        return Jacobian(primal.space, solve.equations, None, f"{mode}_root")
    name = f"{mode}_segment{solve.segment}"
    return Jacobian(primal.space, solve.equations, solve.controls["mask"], name)


def _of_cells(g: Graph, slopes: Slopes, tangents: dict[int, int]) -> dict[int, int]:
    return dict(
        zip(map(g.load, slopes.cells), push_forward(g, slopes.nodes, tangents), strict=True)
    )


def _columns(g: Graph, rows: Sequence[int], seeds: Sequence[dict[int, int]]) -> list[list[int]]:
    """The rows' tangents in each direction: forwards, or from gradients where cheaper."""
    forwards = [push_forward(g, rows, x) for x in seeds]
    if len(rows) > len(seeds):
        return forwards
    sources = sorted({node for x in seeds for node in x})
    gradients = [pull_back(g, [(row, ONE)], sources).values() for row in rows]
    backwards = [
        [g.dot(row, (x.get(node, ZERO) for node in sources)) for row in gradients] for x in seeds
    ]
    return min(forwards, backwards, key=lambda x: g.cost(g.reachable(itertools.chain(*x))))


def _each_way(primal: Primal, name: str, extend: Callable[[Body, str], Body]) -> Body:
    """Extends the body or, if it has a shortcut, both ways through it."""
    *before, last = primal.body
    if not isinstance(last, Choice):
        return extend(tuple(primal.body), name)
    quick = extend((*before, *last.quick), f"{name}_quick")
    full = extend((*before, *last.full), name)
    return *before, Choice(last.condition, quick[len(before) :], full[len(before) :])


def unrolled_jacobian(primal: Primal) -> Mode:
    """Every column in straight-line code, where the zeros of the unit seeds fold away."""
    space, g, program = primal.space, primal.g, primal.program
    pairs = program.input_pairs
    blocks = [
        space.new("block", program.size(x.output.slot) * program.size(x.wrt.slot)) for x in pairs
    ]
    seeded = primal.nodes(*(port.slot for port in program.sources(pairs)))

    def extend(statements: Body, name: str) -> Body:
        tangents, body = {node: {node: ONE} for node in seeded}, list[Statement]()
        for statement in statements:
            body.append(statement)
            if isinstance(statement, Slopes):
                for seeds in tangents.values():
                    seeds |= _of_cells(g, statement, seeds)
            if not isinstance(statement, Solve | Root):
                continue
            equations = statement.equations
            columns = _columns(g, equations.residuals, list(tangents.values()))
            if any(map(any, columns)):
                solved = jacobian_of(primal, statement, name).solve(columns)
                body += solved.each
                for seeds, x in zip(tangents.values(), solved.columns, strict=True):
                    seeds.update(zip(space.loads(equations.result), x, strict=True))
        stores = []
        for pair, cells in zip(pairs, blocks, strict=True):
            rows, wrt = primal.nodes(pair.output.slot), primal.nodes(pair.wrt.slot)
            columns = _columns(g, rows, [tangents[node] for node in wrt])
            stores.append((cells, list(itertools.chain(*zip(*columns, strict=True)))))
        return *body, compute(f"{name}_outputs", *stores)

    results = tuple(itertools.starmap(Buffer, enumerate(blocks)))
    return Mode("jacobian", _each_way(primal, "jacobian", extend), (), results)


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
        self.results = {x.output.slot: primal.cells(x.output.slot, not primal.sites) for x in pairs}
        self.whole = _each_way(primal, name, self._extend)

    def _extend(self, statements: Body, name: str) -> Body:
        primal, self.name, loads = self.primal, name, self.space.loads(self._seed_cells)
        self.tangents = dict(zip(primal.nodes(*self.seeds), loads, strict=True))
        self.body: list[Statement] = []
        # What is still to run for each direction.
        self._each: list[Statement] = []
        if primal.sites and any(isinstance(x, Solve) and x.level for x in statements):
            # With nowhere to carry all the directions, each takes the substeps again.
            self._each = self.body
        for statement in statements:
            if isinstance(statement, Slopes):
                self.tangents |= _of_cells(primal.g, statement, self.tangents)
            if not isinstance(statement, Solve | Root) or not self._varies(statement):
                self.body.append(statement)
            elif isinstance(statement, Solve) and statement.level:
                self._substeps(statement)
            else:
                self._solve(statement)
        stores = [(cells, self._of(primal.nodes(slot))) for slot, cells in self.results.items()]
        loop = self._loop(*self._each, compute(f"{name}_outputs", *stores))
        return (loop,) if self._each is self.body else (*self.body, loop)

    def _of(self, nodes: Sequence[int]) -> list[int]:
        return push_forward(self.primal.g, nodes, self.tangents)

    def _varies(self, solve: Solve | Root) -> bool:
        return any(self._of([*solve.equations.residuals, *solve.equations.first_carry]))

    def _loop(self, *body: Statement) -> For:
        return For("directions", body, self._seed_cells)

    def _solve(self, solve: Solve | Root) -> None:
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
        keep = space.blend(solve.controls["mask"], space.loads(solved.cells), carry)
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
        return Mode(name, self.whole, self._seed_buffers(ports), results, count)

    def jvp(self) -> Mode:
        program = self.primal.program
        results = tuple(
            Buffer(i, self.results[port.slot])
            for i, port in enumerate(program.outputs)
            if port.slot in self.results
        )
        seeds = self._seed_buffers(program.inputs)
        return Mode("jvp", self.whole, seeds, results, directions=1, takes_seeds=True)
