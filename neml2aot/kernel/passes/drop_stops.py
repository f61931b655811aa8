from neml2aot.kernel.ir import Kernel
from neml2aot.kernel.scalar.graph import ZERO, Graph


def drop_stops(kernel: Kernel) -> Kernel:
    """Derivatives have been taken, so the marks that stopped them can go."""
    old = kernel.graph

    def rule(g: Graph, node: int, op: str, *args: int) -> int:
        before = old.nodes[node].args
        # x - stop(x) is there only for its slope.
        if op == "sub" and old.nodes[before[1]][:2] == ("stop", before[:1]):
            return ZERO
        return args[0] if op == "stop" else g(op, *args)

    return kernel.rewritten(rule)
