"""Simplifies a differentiated point graph, since a compiler's time goes by its operation count.

Forward mode leaves products with zero tangents, which would also turn an unused inf into NaN. As
in the kernel, a constant zero is structural here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node

aten = torch.ops.aten

_SHAPE_ONLY = {"full_like", "zeros_like", "ones_like", "empty_like", "new_zeros", "new_full"}
_SHAPE_ONLY |= {"_new_zeros_with_same_feature_meta"}
_MAY_CHANGE_NOTHING = {"alias", "clone", "detach", "view", "_unsafe_view", "expand", "_to_copy"}


def tidy(module: GraphModule, examples: Sequence[Tensor]) -> GraphModule:
    """Fold constants, drop neutral operations and merge equal ones. No derivative may follow."""
    run = Interpreter(module, garbage_collect_values=False)
    run.run(*examples)
    values, graph = run.env, module.graph
    constant: set[Node] = set()
    seen: dict[str, Node] = {}

    def uniform(arg: Any, number: float) -> bool:
        if isinstance(arg, Node):
            return arg in constant and bool((values[arg] == number).all())
        return bool(arg == number)

    for node in list(graph.nodes):
        if node.op in ("placeholder", "output"):
            continue
        name = getattr(getattr(node.target, "overloadpacket", None), "__name__", "")
        operands: list[Any] = [*node.args, None, None]
        a, b = operands[:2]
        if name in _SHAPE_ONLY or constant.issuperset(node.all_input_nodes):
            # Again, since an argument may have been found to be zero after the first run.
            values[node] = run.run_node(node)
            constant.add(node)
            continue
        if name in ("mul", "div") and (uniform(a, 0) or (name == "mul" and uniform(b, 0))):
            values[node] = torch.zeros_like(values[node])
            constant.add(node)
            continue
        kept, neutral = None, 1 if name in ("mul", "div") else 0
        if name == "copy" or (not node.kwargs and name in ("add", "mul") and uniform(a, neutral)):
            kept = b
        elif name in ("add", "sub", "mul", "div") and not node.kwargs:
            kept = a if uniform(b, neutral) else None
        elif name in _MAY_CHANGE_NOTHING and values[a].shape == values[node].shape:
            kept = a
        if isinstance(kept, Node) and values[kept].dtype == values[node].dtype:
            if values[kept].shape == values[node].shape:
                node.replace_all_uses_with(kept)
                continue
            node.target, node.args = aten.expand.default, (kept, list(values[node].shape))
            node.kwargs = {}
        elif name in ("view", "_unsafe_view"):
            # Without the copies, strides may no longer allow a view.
            node.target = aten.reshape.default
        node.replace_all_uses_with(
            seen.setdefault(str((node.target, node.args, node.kwargs)), node)
        )

    def literal(node: Node) -> Node:
        value = values[node]
        with graph.inserting_before(node):
            if value.numel() and (value == value.flatten()[0]).all():
                arguments = (list(value.shape), value.flatten()[0].item())
                return graph.call_function(aten.full.default, arguments, {"dtype": value.dtype})
            module.register_buffer(f"folded_{node.name}", value.contiguous().clone())
            return graph.get_attr(f"folded_{node.name}")

    for node in [node for node in graph.nodes if node in constant]:
        if users := set(node.users) - constant:
            node.replace_all_uses_with(literal(node), users.__contains__)
    graph.eliminate_dead_code()
    return GraphModule(module, graph)
