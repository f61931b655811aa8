from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator

from neml2aot.kernel.ir import (
    HOT_ROLES,
    Body,
    Choice,
    Compute,
    Dependence,
    For,
    If,
    Kernel,
    Solve,
    Statement,
    all_writes,
    cells_of,
)


def hoist_invariants(kernel: Kernel) -> Kernel:
    """Compute before a loop what does not change in it: before Newton's iterations, before the
    directions or, if it depends on parameters alone, before the points."""
    g, depends = kernel.graph, Dependence(kernel)

    def early(name: str, loop: Iterable[Statement], changing: Iterable[int]) -> Compute:
        roots, changed = [x for compute in _hot(loop) for x in compute.roots], depends.on(changing)
        late = [node for node in g.reachable(roots) if depends.of[node] & changed]
        used = {*roots, *(arg for node in late for arg in g.nodes[node].args)}
        keeps = (x for x in sorted(used) if g.nodes[x].args and not depends.of[x] & changed)
        return Compute(name, keeps=tuple(keeps))

    def hoist(statement: Statement) -> Body:
        written = all_writes(statement)
        if isinstance(statement, Solve):
            # Modes differ in what they accept, and must all hoist the same.
            name, roles = f"segment{statement.segment}", dict(statement.roles)
            loop = [statement.with_bodies(roles | {"accept": ()})]
            if statement.level:
                roles["stage"] += (early(f"{name}_staged", loop, written - set(statement.staged)),)
            return early(f"{name}_early", loop, written), statement.with_bodies(roles)
        if isinstance(statement, For) and not any(isinstance(x, Solve) for x in statement.body):
            name = f"{next(_hot(statement.body)).name}_early"
            return early(name, statement.body, written | kernel.by_direction), statement
        return (statement,)

    others = cells_of(kernel.variables) - cells_of(kernel.parameters)
    prepare = early("parameters", (x for mode in kernel.modes for x in mode.body), others)
    return dataclasses.replace(kernel.transformed(hoist), prepare=(prepare,))


def _hot(body: Iterable[Statement]) -> Iterator[Compute]:
    """Those that run for an ordinary point."""
    for statement in body:
        if isinstance(statement, Compute):
            yield statement
        is_usual = isinstance(statement, If) and not statement.is_rare
        for role, inner in statement.bodies.items():
            if isinstance(statement, For | Choice) or role in HOT_ROLES or is_usual:
                yield from _hot(inner)
