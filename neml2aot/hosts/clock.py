"""Whether a model reads the clock, or only differences of times."""

from __future__ import annotations

import itertools
import random
from collections.abc import Collection

import torch

from neml2aot.kernel.scalar.graph import Graph
from neml2aot.kernel.scalar.opcodes import OPCODES
from neml2aot.kernel.scalar.unroll import unroll
from neml2aot.program import PointGraph, Program
from neml2aot.settings import split_lag


def reads_clock(program: Program, time: str | None) -> bool:
    """False only if no result changes when `time` and all its history move by the same amount."""
    times = {port.slot for port in program.inputs if split_lag(port.slot)[0] == time}
    graphs = [graph for graph in program.graphs() if times & {*graph.reads}]
    return any(_moves(program, graph, times) for graph in graphs)


def _moves(program: Program, graph: PointGraph, times: Collection[str]) -> bool:
    """Follows how far each node moves when the clock moves by 1, through linear operations alone.

    A substep's time is (1 - s) t~1 + s t, whose shift is 1 whatever s is. To see that, sums are
    carried out, with a random whole number for every other node.
    """
    g, cells = Graph(), itertools.count()
    loads = {s: [g.load(next(cells)) for _ in range(program.size(s))] for s in graph.reads}
    inputs = [torch.tensor(loads[slot]).view(program.shapes[slot]) for slot in graph.reads]
    results = [node for x in unroll(g, graph.module, inputs) for node in x.flatten().tolist()]
    clocks = {node for slot in times for node in loads.get(slot, ())}
    generator, value, shift = random.Random(0), dict[int, float](), dict[int, float]()
    for node in g.reachable(results):
        op, args, _ = g.nodes[node]
        values, shifts = [value[arg] for arg in args], [shift[arg] for arg in args]
        value[node] = g.constants.get(node, generator.getrandbits(40))
        if op in ("add", "sub", "neg", "stop"):
            value[node], shift[node] = OPCODES[op].evaluate(*values), OPCODES[op].evaluate(*shifts)
        elif not any(shifts):
            shift[node] = float(node in clocks)
        elif op == "mul" and not all(shifts):
            shift[node] = shifts[0] * values[1] + values[0] * shifts[1]
        elif op in ("lt", "le", "eq") and shifts[0] == shifts[1]:
            shift[node] = 0
        else:
            return True
    return any(shift[node] for node in results)
