from __future__ import annotations

from collections import Counter

from neml2aot.kernel.ir import Dependence, Kernel
from neml2aot.kernel.scalar.graph import ONE, Graph


def share_divisions(kernel: Kernel) -> Kernel:
    """Multiply by a reciprocal where the divisor is shared, or is known earlier than the dividend.
    The quotient may move by one unit in the last place."""
    # Variables are numbered in the order in which they get their values.
    old, ripeness = kernel.graph, {x: on.bit_length() for x, on in Dependence(kernel).of.items()}
    free = ripeness.keys() - old.as_written()
    divisions = {node: old.nodes[node].args for node in free if old.nodes[node].op == "div"}
    uses = Counter(divisor for _, divisor in divisions.values())

    def rule(g: Graph, node: int, op: str, *args: int) -> int:
        if node in divisions:
            dividend, divisor = divisions[node]
            if uses[divisor] > 1 or ripeness[divisor] < ripeness[dividend]:
                return g("mul", args[0], g("div", ONE, args[1]))
        return g(op, *args)

    return kernel.rewritten(rule)
