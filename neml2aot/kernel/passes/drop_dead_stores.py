from __future__ import annotations

import dataclasses
from collections import defaultdict

from neml2aot.kernel.ir import Body, Compute, Kernel, Statement, cells_of


def drop_dead_stores(kernel: Kernel) -> Kernel:
    """Keep only what some result depends on, such as the tangents of a few of the unknowns."""
    g, stored = kernel.graph, defaultdict(list)
    for compute in kernel.computes:
        for cell, node in compute.stores:
            stored[cell].append(node)
    live = cells_of((*kernel.outputs, *(x for mode in kernel.modes for x in mode.results)))
    for statement in kernel.statements:
        if not isinstance(statement, Compute):
            live |= statement.reads(g)
    seen: set[int] = set()
    fresh = live
    while fresh:
        nodes = g.reachable((node for cell in fresh for node in stored[cell]), seen)
        seen.update(nodes)
        fresh = g.cells_read(nodes) - live
        live = live | fresh

    def drop(statement: Statement) -> Body:
        if isinstance(statement, Compute):
            stores = tuple(store for store in statement.stores if store[0] in live)
            statement = dataclasses.replace(statement, stores=stores)
        return (statement,)

    return kernel.transformed(drop)
