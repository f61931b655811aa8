"""Drops what is of second order in x - x.detach(), which is zero but has a slope.

The spectral functions are Taylor polynomials in it. A kernel takes only first slopes of its graph,
so a product of two such changes is nothing to it. Found early, that keeps them out of elimination.
"""

from __future__ import annotations

from neml2aot.kernel.scalar.graph import ZERO, Graph


class FirstOrder:
    """Call it on a node for one with the same value and slopes."""

    def __init__(self, g: Graph) -> None:
        self.g = g
        self.moved: dict[int, int] = {}
        self.changes: set[int] = {ZERO}

    def __call__(self, root: int) -> int:
        for node in self.g.reachable([root], self.moved):
            op, args, _ = self.g.nodes[node]
            moved = [self.moved[arg] for arg in args]
            self.moved[node] = self._rebuilt(op, *moved) if args else node
        return self.moved[root]

    def _rebuilt(self, op: str, *args: int) -> int:
        g, small = self.g, [arg in self.changes for arg in args]
        if op == "mul" and all(small):
            return ZERO
        if op == "pow" and small[0] and g.constants.get(args[1], 0) > 1:
            return ZERO
        if op == "mul" and any(small):
            # Its slope in the factor is the change, which is zero.
            factor, change = args if small[1] else args[::-1]
            is_fixed = factor in g.constants or g.nodes[factor].op == "stop"
            return self._change(g("mul", factor if is_fixed else g("stop", factor), change))
        if op in ("add", "sub", "neg", "rounded") and all(small):
            return self._change(g(op, *args))
        if op == "sub" and g.nodes[args[1]][:2] == ("stop", args[:1]):
            return self._change(g(op, *args))
        return g(op, *args)

    def _change(self, node: int) -> int:
        self.changes.add(node)
        return node
