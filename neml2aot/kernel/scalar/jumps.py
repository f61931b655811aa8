"""Finds the arithmetic whose last bit decides on which side of a jump a point falls.

Elsewhere a kernel may fuse, merge constants and multiply by reciprocals. But 49 * (1 / 49) is below
1, so what feeds a floor or a comparison is rounded step by step, as in torch.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.fx import Node

_STEPS = {"floor", "ceil", "round", "trunc", "remainder", "fmod"}
_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne", "searchsorted"}
_SIGNS = {"sign", "sgn", "logical_and", "logical_or", "logical_not"}
# What a kernel may round differently.
_LOOSE = {"mul", "div", "reciprocal", "rsqrt", "pow", "mean"}
# No rounding moves these across zero.
_KEEP_SIGN = _LOOSE - {"mean"} | {"neg", "abs", "sqrt"}
# Torch adds these up in an order of its own, so their last bit cannot be matched.
_SUMS = {"sum", "mean", "mm", "bmm", "mv", "dot", "addmm"}

# How much of a value matters: its sign, its bits back to the last sum, or all that it comes from.
_NONE, _SIGN, _BITS, _ALL = range(4)


def before_jumps(graph: torch.fx.Graph) -> set[Node]:
    """The products, quotients and powers that must be rounded as written."""
    needs: dict[Node, int] = {}
    found = set()
    for node in reversed(graph.nodes):
        name, need = _name(node), needs.get(node, _NONE)
        # A later segment may compare a ratio that this one returns.
        is_ratio = name == "div" and _is_returned(node) and node.meta["val"].numel() == 1
        if name in _LOOSE and (need >= _BITS or is_ratio):
            found.add(node)
        for source in node.all_input_nodes:
            needs[source] = max(needs.get(source, _NONE), _asks(node, name, need))
    return found


def _asks(node: Node, name: str, need: int) -> int:
    """What a node needs of its arguments."""
    if name in _STEPS or node.kwargs.get("rounding_mode") or need == _ALL:
        return _ALL
    if name in _COMPARISONS and _only_picks(node):
        return _NONE
    if name in _COMPARISONS:
        return _SIGN if node.args[1] in (0, math.inf, -math.inf) else _BITS
    if name in _SIGNS or node.kwargs.get("dtype") is torch.bool:
        return _SIGN
    if name in _SUMS or need == _NONE:
        return _NONE
    return need if name in _KEEP_SIGN or _is_view(node.target) else _BITS


def _only_picks(comparison: Node) -> bool:
    """Whether it only chooses between its own operands, as a minimum does. That is no jump."""

    def plain(operands: Any) -> set[Any]:
        return {x.args[0] if _name(x) == "scalar_tensor" else x for x in operands}

    sides = plain(comparison.args)
    return all(_name(x) == "where" and plain(x.args[1:]) == sides for x in comparison.users)


def _is_returned(node: Node) -> bool:
    return any(x.op == "output" or (_is_view(x.target) and _is_returned(x)) for x in node.users)


def _is_view(target: Any) -> bool:
    return getattr(target, "is_view", False)


def _name(node: Any) -> str:
    is_operation = isinstance(node, Node) and isinstance(node.target, torch._ops.OpOverload)
    return node.target.overloadpacket.__name__ if is_operation else ""
