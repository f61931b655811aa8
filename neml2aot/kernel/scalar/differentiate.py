"""Forward and reverse differentiation of a scalar graph, from the table of slopes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from neml2aot.kernel.scalar.graph import ZERO, Graph
from neml2aot.kernel.scalar.opcodes import OPCODES

# For each node that varies with the sources, in order: its varying arguments and their slopes.
Linearisation = dict[int, list[tuple[int, int]]]


def linearise(g: Graph, outputs: Iterable[int], sources: Collection[int]) -> Linearisation:
    outputs = list(outputs)
    edges: Linearisation = {}
    for node in g.reachable(outputs):
        op, args, _ = g.nodes[node]
        if args and (
            found := [
                (arg, slope(g, node, *args))
                for arg, slope in zip(args, OPCODES[op].slopes, strict=False)
                if slope and (arg in edges or arg in sources)
            ]
        ):
            edges[node] = found
    # Drop what reaches the outputs only through a comparison or a stop.
    return needed_by(outputs, edges)


def needed_by(outputs: Iterable[int], edges: Linearisation) -> Linearisation:
    live = set(outputs)
    for node in reversed(edges):
        if node in live:
            live.update(arg for arg, _ in edges[node])
    return {node: found for node, found in edges.items() if node in live}


def push_forward(g: Graph, outputs: Sequence[int], seeds: Mapping[int, int]) -> list[int]:
    """The outputs' tangents. A branch that is not taken is selected away, whatever it holds."""
    tangents = {node: seed for node, seed in seeds.items() if seed != ZERO}
    for node, edges in linearise(g, outputs, tangents.keys()).items():
        op, args, _ = g.nodes[node]
        if op == "select":
            tangents[node] = g("select", args[0], *(tangents.get(arg, ZERO) for arg in args[1:]))
        elif op == "sum_sites":
            tangents[node] = g(op, tangents[args[0]])
        else:
            tangents[node] = g.total(g("mul", slope, tangents[arg]) for arg, slope in edges)
    return [tangents.get(node, ZERO) for node in outputs]


def pull_back(
    g: Graph, seeds: Iterable[tuple[int, int]], sources: Collection[int]
) -> dict[int, int]:
    """The sources' cotangents, from (node, cotangent) pairs."""
    cotangents: dict[int, int] = {}

    def add(node: int, term: int, from_sites: bool) -> None:
        # What the sites share gets a term from each of them.
        term = g("sum_sites", term) if from_sites and not g.is_local(node) else term
        cotangents[node] = g("add", cotangents.get(node, ZERO), term)

    for node, seed in seeds:
        add(node, seed, g.is_local(seed))
    edges = linearise(g, cotangents, sources)
    branched = in_branches(g, edges)
    for node in reversed(edges):
        own = cotangents[node]
        for arg, slope in edges[node]:
            term = g("mul", slope, own)
            if g.nodes[node].op == "select":
                term = g("select", g.as_mask(slope), own, ZERO)
            elif node in branched:
                # A branch that is not taken gets a zero, which its inf or NaN must not spoil.
                term = g("select", g("eq", own, ZERO), ZERO, term)
            add(arg, term, g.is_local(node) or g.nodes[node].op == "sum_sites")
    return {node: cotangents.get(node, ZERO) for node in sources}


def roundoff(g: Graph, outputs: Sequence[int], sources: Sequence[int]) -> list[int]:
    """The size of each output's terms: how far it moves, to first order, if the sources and each
    later result are off by as much as they are large. What does not vary is no noise."""
    sizes = {node: g("abs", node) for node in sources}
    for node, edges in linearise(g, outputs, sizes.keys()).items():
        op, args, _ = g.nodes[node]
        if op == "select":
            sizes[node] = g("select", args[0], *(sizes.get(arg, ZERO) for arg in args[1:]))
        elif op == "sum_sites":
            sizes[node] = g(op, sizes[args[0]])
        else:
            terms = [g("mul", g("abs", slope), sizes[arg]) for arg, slope in edges]
            # These are never larger than what their arguments bring.
            is_covered = op in ("mul", "div", "neg", "abs", "sqrt") or len(edges) == 2
            sizes[node] = g.total(terms if is_covered else [*terms, g("abs", node)])
    return [sizes.get(node, ZERO) for node in outputs]


def in_branches(g: Graph, edges: Linearisation) -> set[int]:
    """The nodes that only selects use, directly or not, and whose slopes may be inf or NaN."""
    exposed = set(edges) - {arg for found in edges.values() for arg, _ in found}
    # What does not vary counts too: it may be the slope of a product.
    nodes = [node for node in g.reachable(exposed) if g.nodes[node].args]
    for node in reversed(nodes):
        op, args, _ = g.nodes[node]
        if node in exposed and op != "select" and OPCODES[op].slopes:
            exposed.update(args)
    risky: set[int] = set()
    for node in nodes:
        op, args, _ = g.nodes[node]
        if node not in exposed and (OPCODES[op].may_blow_up or not risky.isdisjoint(args)):
            risky.add(node)
    return risky & edges.keys()
