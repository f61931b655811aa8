"""Lowers a point graph to HLO, one tensor operation at a time.

What does not depend on the point is folded by torch, in float64. The rest gains the tile's axes
after its own, so that each number of a point is one contiguous slab.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from neml2aot.backends.neuron.functions import RULES, solve
from neml2aot.backends.neuron.hlo import Builder, Value
from neml2aot.backends.neuron.proto import PRED
from neml2aot.kernel.scalar.elementwise import ELEMENTWISE
from neml2aot.kernel.scalar.graph import ONE, Graph
from neml2aot.kernel.scalar.unroll import FILLS, LINEAR, MOVES, Symbolic, Unroller, by_name

_RESHAPES = {"alias", "clone", "contiguous", "reshape", "squeeze", "unsqueeze", "view"}
_RESHAPES |= {"_unsafe_view", "lift_fresh"}
_FILLS = FILLS | {"_new_zeros_with_same_feature_meta"}
_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "maximum"}
_REDUCTIONS |= {"amin": "minimum", "max": "maximum", "min": "minimum"}
_REDUCTIONS |= {"any": "maximum", "all": "minimum"}

Options = dict[str, Any]


class MissingOperation(Exception):
    """Its argument is the ATen operation."""


def to_hlo(module: torch.fx.GraphModule, widths: Sequence[int], tile: int) -> bytes:
    """The inputs are packed into one parameter, since neuronx-cc may drop one that is unused."""
    lowering = _Lowering(module, tile)
    b, edges = lowering.b, itertools.accumulate(widths, initial=0)
    parameter = b.parameter(sum(widths))
    result = lowering.run(*(b.slice(parameter, 0, i, j) for i, j in itertools.pairwise(edges)))
    return b.serialise(parameter, lowering.value(result))


def _varies(tree: Any) -> bool:
    return any(isinstance(x, Value) for x in tree_leaves(tree))


def _is_zero(x: Any) -> bool:
    return not isinstance(x, Value) and not x.any()


def _needs_factors(node: torch.fx.Node) -> bool:
    """Of a solve's results, only the solution is built."""
    is_solve = node.target is torch.ops.aten._linalg_solve_ex.default
    return is_solve and any(user.args[1] for user in node.users)


def _ones(node: torch.fx.Node, value: Any) -> Any:
    """A stand-in for what varies, for operations whose result does not depend on it."""
    if not isinstance(value, Value):
        return value
    return torch.ones(value.shape, dtype=node.meta["val"].dtype)


class _Lowering(torch.fx.Interpreter):
    """A node's result is a Value if it varies by point, and else a tensor."""

    def __init__(self, module: torch.fx.GraphModule, tile: int) -> None:
        super().__init__(module)
        self.b, self.source, self.extra_traceback = Builder(tile), module, False

    def value(self, x: Value | torch.Tensor) -> Value:
        if isinstance(x, Value):
            return self.b.number(x)
        return self.b.constant(x.detach().double().numpy(), x.shape)

    def run_node(self, node: torch.fx.Node) -> Any:
        if node.op != "call_function" or node.target is operator.getitem:
            return super().run_node(node)
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        target: Any = node.target
        if torch.Tag.nondeterministic_seeded in target.tags:
            raise MissingOperation(target)
        if not _varies((args, kwargs)):
            return target(*args, **kwargs)
        like = node.meta["val"]
        if torch.is_tensor(like) and not like.numel():
            return torch.empty(like.shape, dtype=like.dtype)
        if _needs_factors(node):
            raise MissingOperation(target)
        try:
            result = self.lower(target, by_name(target, args, kwargs), like)
        except NotImplementedError:
            raise MissingOperation(target) from None
        if result is not None:
            return result
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda x: _ones(x, self.env[x]))
        return target(*args, **kwargs)

    def lower(self, target: Any, options: Options, like: Any) -> Any:
        """None if the result is the same at every point. `like` has its shape and dtype."""
        name = target.overloadpacket.__name__
        name = name.removesuffix("_copy") if name.removesuffix("_copy") in MOVES else name
        if name in _FILLS:
            return None
        if name in LINEAR and options.get("accumulate", True):
            return self.linear(target, options, like)
        if name == "searchsorted":
            return self.search(options, like)
        if name == "index_select" and _varies(options["index"]):
            return self.look_up(options, like)
        if name in MOVES or name in _RESHAPES:
            return self.move(target, name, options, like)
        if name in ("mm", "bmm", "addmm", "mv", "dot"):
            return self.product(name, options, like)
        if name == "_linalg_solve_ex" and options["left"]:
            matrix, rhs = self.value(options["A"]), self.value(options["B"])
            batch, n = matrix.shape[:-2], matrix.shape[-1]
            rhs = self.b.reshape(rhs, (*rhs.shape, 1)) if rhs.shape in ((n,), (*batch, n)) else rhs
            batch = np.broadcast_shapes(batch, rhs.shape[:-2])
            both = (self.b.expand(x, batch + x.shape[-2:]) for x in (matrix, rhs))
            return [self.b.reshape(solve(self.b, *both), like[0].shape)]
        if name in _REDUCTIONS and "other" not in options and torch.is_tensor(like):
            return self.reduction(name, options, like)
        if name in ELEMENTWISE:
            return self.elementwise(name, options, like)
        raise NotImplementedError

    def move(self, target: Any, name: str, options: Options, like: Any) -> Any:
        b, x = self.b, options.get("self")
        if name in _RESHAPES:
            return b.reshape(options["self"], like.shape)
        if name in ("expand", "copy"):
            source: Any = options.get("src", x)
            return b.expand(source, like.shape) if _varies(source) else None
        if name in ("cat", "stack"):
            axis = options["dim"] % like.ndim
            parts = [self.value(part) for part in options["tensors"] if math.prod(part.shape)]
            shape = (*like.shape[:axis], 1, *like.shape[axis + 1 :])
            return b.concatenate(
                [b.reshape(p, shape) if name == "stack" else p for p in parts], axis
            )
        if not isinstance(x, Value) or not x.shape:
            return self.gather(target, name, options)
        if name == "permute":
            return b.transpose(x, [axis % len(x.shape) for axis in options["dims"]])
        if name not in ("slice", "select", "split_with_sizes"):
            return self.gather(target, name, options)
        axis = options["dim"] % len(x.shape)
        if name == "slice":
            kept = range(x.shape[axis])[options["start"] : options["end"] : options["step"]]
            return b.slice(x, axis, kept.start, kept.stop, kept.step)
        if name == "select":
            index = options["index"] % x.shape[axis]
            return b.reshape(b.slice(x, axis, index, index + 1), like.shape)
        edges = itertools.pairwise(itertools.accumulate(options["split_sizes"], initial=0))
        return [
            b.slice(x, axis, i, j) if i < j else torch.empty(part.shape, dtype=part.dtype)
            for (i, j), part in zip(edges, like, strict=True)
        ]

    def gather(self, target: Any, name: str, options: Options) -> Any:
        """Any other rearrangement: run it on labels, to learn where each number goes."""
        g, sources = Graph(), list[Value]()

        def labels(x: Value) -> Symbolic:
            first = sum(source.shape[0] for source in sources)
            sources.append(self.b.reshape(x, [count := math.prod(x.shape)]))
            return Symbolic(torch.tensor([g.load(first + i) for i in range(count)]).view(x.shape))

        def taken(moved: Symbolic) -> Value | torch.Tensor:
            if not moved.ids.numel():
                return torch.empty(moved.ids.shape, dtype=torch.float64)
            nodes = moved.ids.flatten().tolist()
            fixed = sorted(g.constants.keys() & set(nodes))
            extra = (
                [self.b.constant([g.constants[i] for i in fixed], [len(fixed)])] if fixed else []
            )
            pool = self.b.concatenate(extra + sources, 0)
            rows = {node: row for row, node in enumerate(fixed)}
            indices = [rows.get(i) if i in rows else len(fixed) + g.nodes[i].value for i in nodes]
            return self.b.take(pool, np.array(indices, np.int32).reshape(moved.ids.shape))

        labelled = tree_map_only(Value, labels, options)
        return tree_map(taken, Unroller(g, self.source).move(target, name, labelled))

    def search(self, options: Options, like: Any) -> Value:
        """A count of comparisons, as the points of a tile cannot each go their own way."""
        b, knots, x = self.b, self.value(options["sorted_sequence"]), self.value(options["self"])
        if len(knots.shape) != 1 or options["sorter"] is not None:
            raise NotImplementedError
        direction = "LT" if options["right"] or options["side"] == "right" else "LE"
        passed = b("not", b.compare(direction, b.reshape(x, (*x.shape, 1)), knots))
        return b.reshape(b.reduce("add", passed, [len(x.shape)]), like.shape)

    def look_up(self, options: Options, like: Any) -> Value:
        b, table = self.b, self.value(options["self"])
        axis = options["dim"] % len(table.shape)
        before, rows, after = table.shape[:axis], table.shape[axis], table.shape[axis + 1 :]
        index = b.reshape(options["index"], (like.shape[axis], 1, 1))
        chosen = b.compare("EQ", index, b.constant(np.arange(rows)[:, None], (rows, 1)))
        table = b.reshape(table, (math.prod(before), 1, rows, math.prod(after)))
        return b.reshape(b.reduce("add", b("select", chosen, table, 0.0), [2]), like.shape)

    def linear(self, target: Any, options: Options, like: Any) -> Value:
        """An operation that adds entries up at constant positions is a constant matrix."""
        if _varies([options.get("index"), options.get("indices")]):
            raise NotImplementedError
        data = {key: options[key] for key in ("self", "source", "src", "values") if key in options}
        sizes = [math.prod(x.shape) for x in data.values()]

        def run(flat: torch.Tensor) -> torch.Tensor:
            parts = zip(data.items(), flat.split(sizes), strict=True)
            filled = options | {key: part.view(x.shape) for (key, x), part in parts}
            return target(filled.pop("self"), **filled).flatten()

        matrix = torch.stack(list(map(run, torch.eye(sum(sizes), dtype=torch.float64))), -1)
        flat = [self.b.reshape(self.value(x), [math.prod(x.shape)]) for x in data.values()]
        return self.b.reshape(
            self.b.dot(matrix.numpy(), self.b.concatenate(flat, 0), 0), like.shape
        )

    def product(self, name: str, options: Options, like: Any) -> Value | None:
        b = self.b
        x, y = [v for v in options.values() if isinstance(v, Value | torch.Tensor)][-2:]
        total = None
        if _varies((x, y)) and not (_is_zero(x) or _is_zero(y)):
            total = b.reshape(self._contract(x, y), like.shape)
        if name != "addmm" or (total is None and not _varies(options["self"])):
            return total
        total = self.value(options["mat1"] @ options["mat2"]) if not _varies((x, y)) else total
        added = b.expand(b("multiply", self.value(options["self"]), options["beta"]), like.shape)
        return b("add", added, b("multiply", total, options["alpha"])) if total else added

    def _contract(self, x: Any, y: Any) -> Value:
        b, ranks = self.b, (len(x.shape), len(y.shape))
        if not _varies(x) and ranks[0] == 2:
            return b.dot(x.detach().double().numpy(), y, 0)
        if not _varies(y) and ranks == (2, 2):
            return b.transpose(b.dot(y.detach().double().numpy().T, x, 1), [1, 0])
        # The matrix engine wants one operand for all points, so the rest are sums of products.
        x, y = self.value(x), self.value(y)
        if ranks[1] > 1:
            x, y = b.reshape(x, (*x.shape, 1)), b.reshape(y, (*y.shape[:-2], 1, *y.shape[-2:]))
        return b.reduce("add", b("multiply", x, y), [ranks[0] - 1])

    def reduction(self, name: str, options: Options, like: Any) -> Value:
        b, x, dims = self.b, options["self"], options.get("dim")
        if name in ("any", "all") and x.kind != PRED:
            x = b.compare("NE", x, 0.0)
        rank = len(x.shape)
        axes = [dims] if isinstance(dims, int) else dims or range(rank)
        total = b.reduce(_REDUCTIONS[name], x, [axis % rank for axis in axes if rank])
        if name == "mean":
            total = b("divide", total, math.prod(x.shape) / like.numel())
        return b.reshape(total, like.shape)

    def elementwise(self, name: str, options: Options, like: Any) -> Value | None:
        """The kernel's rule gives the formula for one number, with its zeros and ones folded."""
        b, g = self.b, Graph()
        leaves: dict[int, Any] = {}

        def leaf(x: Value | torch.Tensor) -> Symbolic:
            if isinstance(x, torch.Tensor) and (x == x.flatten()[0]).all():
                return Symbolic(torch.tensor(g.const(x.flatten()[0].item())))
            node = g.load(len(leaves))
            node = g("eq", node, ONE) if isinstance(x, Value) and x.kind == PRED else node
            leaves[node] = x
            return Symbolic(torch.tensor(node))

        scalars = tree_map_only((Value, torch.Tensor), leaf, options)
        root = int(Unroller(g, self.source).elementwise(name, scalars).ids)
        nodes = g.reachable([root], leaves)
        used = leaves.keys() & {root, *(arg for node in nodes for arg in g.nodes[node].args)}
        if not _varies([leaves[node] for node in used]):
            return None
        made = {i: leaves[i] if _varies(leaves[i]) else self.value(leaves[i]) for i in used}
        for node in nodes:
            op, args, number = g.nodes[node]
            made[node] = number if op == "const" else RULES[op](b, *map(made.__getitem__, args))
        return b.expand(made[root], like.shape)
