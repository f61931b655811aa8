from __future__ import annotations

from neml2aot.kernel.ir import Kernel
from neml2aot.kernel.scalar.graph import ONE, Graph

_TORCH_EXPANDS = (-2, -1, -0.5, 0.5, 2, 3)


def expand_powers(kernel: Kernel, largest: int = 64) -> Kernel:
    """Turn whole and half powers into products and a root."""
    as_written = kernel.graph.as_written()

    def whole(g: Graph, x: int, n: int) -> int:
        if n < 2:
            return x if n else ONE
        if n % 2:
            return g("mul", whole(g, x, n - 1), x)
        half = whole(g, x, n // 2)
        return g("mul", half, half)

    def rule(g: Graph, node: int, op: str, *args: int) -> int:
        n = g.constants.get(args[1]) if op == "pow" else None
        if n is None or abs(n) > largest or not (2 * n).is_integer():
            return g(op, *args)
        if node in as_written and n not in _TORCH_EXPANDS:
            return g(op, *args)
        power = whole(g, args[0], int(abs(n)))
        if not n.is_integer():
            power = g("mul", power, g("sqrt", args[0]))
        return power if n > 0 else g("div", ONE, power)

    return kernel.rewritten(rule)
