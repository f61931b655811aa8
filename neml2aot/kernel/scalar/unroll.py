"""Unrolls a point graph to scalar operations.

A symbolic tensor is an int64 tensor of node ids, so every view, slice and static index runs as the
real ATen operation on the ids. Only arithmetic and reductions need rules.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from neml2aot.kernel.scalar.elementwise import ELEMENTWISE, MASK_ARGUMENTS
from neml2aot.kernel.scalar.graph import MAX_OPERATIONS, ZERO, Graph, Unsupported
from neml2aot.kernel.scalar.jumps import before_jumps
from neml2aot.kernel.scalar.linalg import AT_INDEX, RULES, extreme
from neml2aot.kernel.scalar.spectral import FirstOrder
from neml2aot.kernel.scalar.tables import count_among, pick, searcher

# Operations that only move numbers about.
MOVES = frozenset(
    """alias as_strided cat clone constant_pad_nd contiguous copy diagonal diagonal_scatter expand
    flip gather index index_put index_select lift_fresh_copy narrow permute repeat reshape roll
    select select_scatter slice slice_scatter split split_with_sizes squeeze stack t transpose
    tril triu unbind unfold unsqueeze view _unsafe_view""".split()  # noqa: SIM905
)
# Operations that add entries up at constant positions.
LINEAR = frozenset({"cumsum", "index_add", "index_put", "scatter_add"})
# Operations that use only the shape of their first argument.
FILLS = frozenset({"empty_like", "full_like", "ones_like", "zeros_like", "new_empty", "new_full"})
FILLS |= {"new_ones", "new_zeros"}
_INDICES = {"searchsorted", "argmax", "argmin"}
_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "maximum", "amin": "minimum"}
_REDUCTIONS |= {"any": "or", "all": "and", "max": "maximum", "min": "minimum"}


@dataclass(frozen=True)
class Symbolic:
    ids: torch.Tensor


def unroll(
    graph: Graph, module: torch.fx.GraphModule, inputs: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """From the inputs' ids to the outputs'."""
    return Unroller(graph, module).unroll(inputs)


def _is_data(value: Any) -> bool:
    """Integer tensors are indices, and stay as they are."""
    return isinstance(value, Symbolic) or (torch.is_tensor(value) and value.is_floating_point())


def _dtype(node: torch.fx.Node) -> Any:
    return getattr(node.meta.get("val"), "dtype", None)


def _check_dtypes(node: torch.fx.Node, name: str) -> None:
    """Kernels hold integers as reals, so they have no bits and cannot truncate on the way."""
    dtype = _dtype(node)
    if dtype is None or dtype.is_floating_point or dtype is torch.bool:
        return
    sources = [_dtype(source) for source in node.all_input_nodes]
    truncates = any(source and source.is_floating_point for source in sources)
    if name.startswith("bitwise") or (truncates and name not in {*FILLS, *_INDICES, "_to_copy"}):
        raise NotImplementedError


class Unroller(torch.fx.Interpreter):
    def __init__(self, graph: Graph, module: torch.fx.GraphModule) -> None:
        super().__init__(module)
        self.g, self.extra_traceback = graph, False

    def unroll(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        self.exact = before_jumps(self.graph)
        outputs = self.run(*map(Symbolic, inputs))
        results = [self.numbers(output) for output in outputs]
        if not self.graph.find_nodes(op="call_function", target=torch.ops.aten.detach.default):
            return results
        first_order = FirstOrder(self.g)
        return [self.apply(first_order, ids) for ids in results]

    def numbers(self, value: Any) -> torch.Tensor:
        return self.apply(self.g.as_number, self.ids(value))

    def ids(self, value: Any) -> torch.Tensor:
        if isinstance(value, Symbolic):
            return value.ids
        numbers = torch.as_tensor(value, dtype=torch.float64)
        return torch.tensor(list(map(self.g.const, numbers.flatten().tolist()))).view(numbers.shape)

    def apply(self, rule: Callable[..., int], *ids: torch.Tensor) -> torch.Tensor:
        ids = torch.broadcast_tensors(*ids)
        if ids[0].numel() > MAX_OPERATIONS:
            raise Unsupported(f"it unrolls to more than {MAX_OPERATIONS:,} scalar operations")
        results = list(map(rule, *(x.flatten().tolist() for x in ids)))
        return torch.tensor(results, dtype=torch.int64).view(ids[0].shape)

    def reduce(
        self, rule: Callable[[list[int]], int], rows: torch.Tensor, adds: bool = False
    ) -> torch.Tensor:
        """Apply a rule along the last axis. `adds` says that the rule is a plain sum."""
        results = list(map(rule, rows.reshape(rows.shape[:-1].numel(), rows.shape[-1]).tolist()))
        return torch.tensor(results, dtype=torch.int64).view(rows.shape[:-1])

    def run_node(self, node: torch.fx.Node) -> Any:
        if node.op != "call_function" or node.target is operator.getitem:
            return super().run_node(node)
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        target: Any = node.target
        random = torch.Tag.nondeterministic_seeded in target.tags
        if not random and not any(isinstance(x, Symbolic) for x in tree_leaves((args, kwargs))):
            return target(*args, **kwargs)
        try:
            _check_dtypes(node, target.overloadpacket.__name__)
            result = self.symbolic(target, target.overloadpacket.__name__, args, kwargs)
            used: Any = (user.args[1] for user in node.users)
            if isinstance(result, list) and any(result[i] is None for i in used):
                raise NotImplementedError
        except NotImplementedError:
            where = node.meta.get("leaf") or "the model"
            raise Unsupported(f"{where} uses {target}, which kernels lack") from None
        return self.typed(node, result)

    def typed(self, node: torch.fx.Node, result: Any) -> Any:
        """Rules compute in reals, whatever the type of the result: True + True is True."""
        dtype = _dtype(node)
        if torch.is_tensor(result):
            return result.to(dtype)
        if dtype is torch.bool:
            return replace(result, ids=self.apply(self.g.as_mask, result.ids))
        if node in self.exact:
            return replace(result, ids=self.apply(lambda x: self.g("rounded", x), result.ids))
        return result

    def symbolic(self, target: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if name.removesuffix("_copy") in MOVES:
            name = name.removesuffix("_copy")
        options = by_name(target, args, kwargs)
        if name in FILLS:
            like = torch.zeros(args[0].ids.shape, dtype=torch.float64)
            return target(like, *args[1:], **kwargs)
        at_index = AT_INDEX if isinstance(options.get("index"), Symbolic) else {}
        if rule := at_index.get(name) or RULES.get(name) or RULES.get(target.__name__):
            found = [None if ids is None else Symbolic(ids) for ids in rule(self, options)]
            return found if len(found) > 1 else found[0]
        if name in LINEAR and options.get("accumulate", True):
            return self.linear(target, args, kwargs)
        if name == "searchsorted":
            return self.search(options)
        if name == "index_select" and isinstance(options["index"], Symbolic):
            return self.look_up(options["self"], options["dim"], options["index"].ids.flatten())
        if name in MOVES:
            return self.move(target, name, options)
        if name in ("mm", "bmm", "mv", "dot", "addmm"):
            return self.product(name, options)
        if name in _REDUCTIONS and "other" not in options and len(target._schema.returns) == 1:
            return self.reduction(name, options)
        if name in ELEMENTWISE:
            return self.elementwise(name, options)
        raise NotImplementedError

    def move(self, target: Any, name: str, options: dict[str, Any]) -> Any:
        indices = tree_leaves([options.get("indices"), options.get("index")])
        if any(isinstance(index, Symbolic) for index in indices):
            raise NotImplementedError
        if name == "constant_pad_nd":
            options["value"] = self.g.const(options["value"])
        if name in ("view", "_unsafe_view"):
            # Ids need not have the strides that the traced values had.
            return Symbolic(options["self"].ids.reshape(options["size"]))
        if name == "as_strided":
            options["self"] = Symbolic(options["self"].ids.contiguous())
        for key in ("self", "tensors", "src", "values"):
            if key in options:
                options[key] = tree_map(self.ids, options[key])
        positional = [options.pop(a.name) for a in target._schema.arguments if not a.kwarg_only]
        return tree_map(Symbolic, target(*positional, **options))

    def search(self, options: dict[str, Any]) -> Symbolic:
        g, knots, x = self.g, options["sorted_sequence"], self.numbers(options["self"])
        op = "le" if options["right"] or options["side"] == "right" else "lt"
        if getattr(knots, "ids", knots).ndim != 1 or options["sorter"] is not None:
            raise NotImplementedError
        if not isinstance(knots, Symbolic):
            return Symbolic(self.apply(searcher(g, op, knots.detach().double().numpy()), x))
        rows = self.numbers(knots)
        return Symbolic(self.apply(lambda at, *row: count_among(g, op, at, row), x, *rows))

    def look_up(self, table: Any, axis: int, indices: torch.Tensor) -> Symbolic:
        g = self.g
        if isinstance(table, Symbolic):
            rows = table.ids.movedim(axis, 0).unsqueeze(-1)
            found = self.apply(functools.partial(pick, g), indices, *rows)
        else:
            rows = table.detach().double().movedim(axis, -1)
            columns = [g.table(x) for x in rows.reshape(-1, rows.shape[-1]).numpy()]
            tables = torch.tensor(columns).view(*rows.shape[:-1], 1)
            found = self.apply(functools.partial(g, "entry"), tables, indices)
        return Symbolic(found.movedim(-1, axis))

    def elementwise(self, name: str, options: dict[str, Any]) -> Symbolic:
        """Arguments are numbers or masks as the rule expects; other options pass as they are."""
        g, rule = self.g, ELEMENTWISE[name]
        convert = [g.as_mask if mask else g.as_number for mask in MASK_ARGUMENTS.get(name, ())]
        is_operand = (Symbolic, torch.Tensor, int, float)
        keys = [k for k, v in options.items() if isinstance(v, is_operand) and k != "non_blocking"]
        convert += [g.as_number] * len(keys)
        slots = list(options)

        def scalar(*nodes: int) -> int:
            operands = {key: convert[i](nodes[i]) for i, key in enumerate(keys)}
            return rule(g, *(operands.get(key, options[key]) for key in slots))

        return Symbolic(self.apply(scalar, *(self.ids(options[key]) for key in keys)))

    def reduction(self, name: str, options: dict[str, Any]) -> Symbolic:
        g, op, ids = self.g, _REDUCTIONS[name], options["self"].ids
        dims = options.get("dim")
        axes = [dims] if isinstance(dims, int) else list(dims or range(ids.ndim))
        axes = sorted(axis % ids.ndim for axis in axes) if ids.ndim else []
        kept = [axis for axis in range(ids.ndim) if axis not in axes]
        count = math.prod(ids.shape[axis] for axis in axes)
        rows = ids.permute(kept + axes).reshape(*(ids.shape[axis] for axis in kept), count)
        convert = g.as_mask if op in ("or", "and") else g.as_number
        total = functools.partial(extreme if op in ("maximum", "minimum") else Graph.total, g)
        result = self.reduce(lambda row: total(list(map(convert, row)), op), rows, op == "add")
        if name == "mean":
            result = self.apply(lambda total: g("div", total, g.const(count)), result)
        for axis in axes if options.get("keepdim") else ():
            result = result.unsqueeze(axis)
        return Symbolic(result)

    def product(self, name: str, options: dict[str, Any]) -> Symbolic:
        g = self.g
        a, b = [self.numbers(x) for x in options.values() if _is_data(x)][-2:]
        a, b = (a, b) if b.ndim == 1 else (a.unsqueeze(-2), b.mT.unsqueeze(-3))
        terms = self.apply(lambda x, y: g("mul", x, y) if x and y else ZERO, a, b)
        result = self.reduce(g.total, terms, adds=True)
        if name == "addmm":
            weights = [g.const(options[key]) for key in ("beta", "alpha")]
            result = self.apply(lambda *x: g.dot(weights, x), self.numbers(options["self"]), result)
        return Symbolic(result)

    def linear(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Symbolic:
        """Learn the operation's matrix by running it on unit vectors."""
        data = [i for i, arg in enumerate(args) if _is_data(arg)]
        # The positions are among the second and third arguments, and the last one is data.
        if any(isinstance(x, Symbolic) for x in tree_leaves(args[1 : data[-1]])):
            raise NotImplementedError
        ids = [self.numbers(args[i]) for i in data]

        def run(flat: torch.Tensor) -> torch.Tensor:
            parts = flat.split([x.numel() for x in ids])
            filled = {i: part.view(x.shape) for i, part, x in zip(data, parts, ids, strict=True)}
            return target(*(filled.get(i, arg) for i, arg in enumerate(args)), **kwargs)

        nodes = torch.cat([x.flatten() for x in ids]).tolist()
        matrix = torch.stack([run(unit) for unit in torch.eye(len(nodes), dtype=torch.float64)], -1)
        return Symbolic(self.reduce(lambda row: self.g.dot(row, nodes), self.ids(matrix)))


def by_name(target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Every argument of the schema, in order, with defaults filled in."""
    return {
        argument.name: args[i]
        if i < len(args)
        else kwargs.get(argument.name, argument.default_value)
        for i, argument in enumerate(target._schema.arguments)
    }
