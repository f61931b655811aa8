from __future__ import annotations

import math
from collections import Counter

from neml2aot.kernel.ir import Kernel
from neml2aot.kernel.scalar.graph import ZERO, Graph


def simplify(kernel: Kernel) -> Kernel:
    """Move signs and constant factors outwards, where they merge or cancel.

    Each node is rebuilt as a constant times a term, and the product is formed only where a user
    cannot absorb the constant. Equal terms with different factors then become one node.
    """
    old = kernel.graph
    uses = Counter(arg for node in old.reachable(kernel.roots) for arg in old.nodes[node].args)
    uses.update(kernel.roots)

    def rule(g: Graph, node: int, op: str, *args: int) -> int:
        if op == "add" and (guarded := _guarded(g, *args)) is not None:
            return guarded
        if op not in ("add", "sub", "mul", "div", "neg"):
            return _other(g, op, *args)
        # A product that others share is there already, so splitting it may cost an operation.
        parts = [
            _split(g, new, shared=uses[before] > 1)
            for new, before in zip(args, old.nodes[node].args, strict=True)
        ]
        (a, x), (b, y) = parts[0], parts[-1]
        if op == "neg":
            a, x = _split(g, args[0], False)
            return _scaled(g, -a, x)
        if op in ("mul", "div"):
            for i in (0, 1) if op == "mul" else ():
                if (factor := g.constants.get(args[i])) is not None:
                    a, x = _split(g, args[1 - i], False)
                    return _scaled(g, factor * a, x) if _safe(factor * a) else g(op, *args)
            factor = a * b if op == "mul" else a / b
            return _scaled(g, factor, g(op, x, y)) if _safe(factor) else g(op, *args)
        b = -b if op == "sub" else b
        if x == y and a + b:
            return _scaled(g, a + b, x)
        if abs(a) == abs(b) and (abs(a) != 1 or a == b):
            return _scaled(g, a, g("add" if a == b else "sub", x, y))
        if a < 0 < b:
            return g("sub", _scaled(g, b, y), _scaled(g, -a, x))
        if a < 0:
            return g("neg", g("add", _scaled(g, -a, x), _scaled(g, -b, y)))
        return g("add" if b > 0 else "sub", _scaled(g, a, x), _scaled(g, abs(b), y))

    return kernel.rewritten(rule)


def _guarded(g: Graph, a: int, b: int) -> int | None:
    """x + (c ? 0 : y) as c ? x : x + y, so that the usual case does not wait for the sum."""
    for x, choice in ((a, b), (b, a)):
        op, args, _ = g.nodes[choice]
        if op == "select" and args[1] == ZERO and args[2] in g.constants:
            return g("select", args[0], x, g("add", x, args[2]))
    return None


def _safe(factor: float) -> bool:
    """Moving a factor must not make the rest overflow, even in float32."""
    return 1e-12 < abs(factor) < 1e12


def _split(g: Graph, node: int, shared: bool) -> tuple[float, int]:
    op, args, _ = g.nodes[node]
    if op == "neg":
        factor, term = _split(g, args[0], shared)
        return -factor, term
    if op == "mul" and not shared:
        for constant, term in (args, args[::-1]):
            if _safe(g.constants.get(constant, math.inf)):
                return g.constants[constant], term
    return 1.0, node


def _scaled(g: Graph, factor: float, term: int) -> int:
    product = g("mul", g.const(abs(factor)), term)
    return g("neg", product) if factor < 0 else product


def _other(g: Graph, op: str, *args: int) -> int:
    inner, inside, _ = g.nodes[args[0]]
    if op == "abs" and inner in ("neg", "abs"):
        return g("abs", inside[0])
    if op == "not" and inner == "not":
        return inside[0]
    if op == "select" and inner == "not":
        return g("select", inside[0], args[2], args[1])
    return g(op, *args)
