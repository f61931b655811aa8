"""An append-only graph of interned scalar operations: equal expressions are one node.

Floating-point policy. A constant zero is structural, so `0 * x` and `0 / x` are 0 whatever x holds.
Nothing that varies is assumed finite: `x - x` and `x / x` stay, and a NaN reaches the solver.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from neml2aot.errors import InputError
from neml2aot.kernel.scalar.opcodes import OPCODES

ZERO, ONE = 0, 1

# The largest models in use take a twentieth of this. C++ compilers need minutes beyond it.
MAX_OPERATIONS = 400_000
# Of a constant these depend on the number of sites, so they are not folded.
_OF_SITES = ("sum_sites", "if_site")


class Unsupported(InputError):
    """The model is sound, but cannot become a kernel."""


class Node(NamedTuple):
    """`value` is a constant's number, the cell that a load reads, or which table it is."""

    op: str
    args: tuple[int, ...] = ()
    value: float = 0


class Graph:
    """Nodes are their indices, so arguments come before their users. A constant mask is 0 or 1."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._index: dict[Node, int] = {}
        self.constants: dict[int, float] = {}
        self.tables: list[np.ndarray] = []
        self._table_numbers: dict[bytes, int] = {}
        # The cells that hold a value at each site, in a kernel that loops over sites.
        self.site_cells: set[int] = set()
        self._is_local: list[bool] = []
        self.const(0)
        self.const(1)

    def _intern(self, node: Node) -> int:
        index = self._index.setdefault(node, len(self.nodes))
        if index == len(self.nodes):
            if index > MAX_OPERATIONS:
                raise Unsupported(f"it unrolls to more than {MAX_OPERATIONS:,} scalar operations")
            self.nodes.append(node)
        return index

    def const(self, value: float) -> int:
        # One zero, whatever its sign, and one NaN object, as NaN equals no other.
        value = float(value) + 0.0 if value == value else np.nan
        index = self._intern(Node("const", (), value))
        self.constants[index] = value
        return index

    def load(self, cell: int) -> int:
        return self._intern(Node("load", (), cell))

    def stand_ins(self, count: int) -> list[int]:
        """New loads of no cell, which are there to be substituted."""
        return [self.load(-len(self.nodes)) for _ in range(count)]

    def table(self, numbers: np.ndarray) -> int:
        """Constants that only the opcode `entry` can read."""
        numbers = numbers.astype(np.float64)
        number = self._table_numbers.setdefault(numbers.tobytes(), len(self.tables))
        if number == len(self.tables):
            self.tables.append(numbers)
        return self._intern(Node("table", (), number))

    def __call__(self, op: str, *args: int) -> int:
        """The node for an operation, with constants folded and neutral elements dropped."""
        if OPCODES[op].commutes and args[0] > args[1]:
            args = (args[1], args[0])
        known = self.constants
        if op not in _OF_SITES and args[0] in known and all(arg in known for arg in args):
            with np.errstate(all="ignore"):
                return self.const(OPCODES[op].evaluate(*(np.float64(known[a]) for a in args)))
        short = self._shortcut(op, *args)
        return self._intern(Node(op, args)) if short is None else short

    def _shortcut(self, op: str, a: int, b: int = -1, c: int = -1) -> int | None:
        if op == "mul":
            if a in (ZERO, ONE):
                return b if a == ONE else ZERO
            for factor, other in ((a, b), (b, a)):
                if self.constants.get(factor) == -1:
                    return self("neg", other)
        elif op in ("add", "or") and a == ZERO:
            return b
        elif op == "sub" and ZERO in (a, b):
            return a if b == ZERO else self("neg", b)
        elif op == "sum_sites" and a == ZERO:
            return ZERO
        elif op in ("add", "sub", "neg") and self.nodes[a if op == "neg" else b].op == "sum_sites":
            return self._merged_sums(op, a, b)
        elif op == "div" and (a == ZERO or b == ONE):
            return a
        elif op == "neg" and self.nodes[a].op == "neg":
            return self.nodes[a].args[0]
        elif op == "select" and (a in (ZERO, ONE) or b == c):
            return c if a == ZERO else b
        elif op == "pow" and b in (ZERO, ONE):
            return a if b == ONE else ONE
        elif op == "and" and a in (ZERO, ONE):
            return b if a == ONE else ZERO
        elif op == "or" and a == ONE:
            return ONE
        elif op == "entry" and b in self.constants:
            numbers = self.tables[int(self.nodes[a].value)]
            return self.const(OPCODES[op].evaluate(numbers, self.constants[b]))
        return None

    def _merged_sums(self, op: str, a: int, b: int) -> int | None:
        """Each sum over the sites takes an accumulator, so a run of them becomes one."""
        if op == "neg":
            return self("sum_sites", self("neg", *self.nodes[a].args))
        (term,), (outer, parts, _) = self.nodes[b].args, self.nodes[a]
        if outer == "sum_sites":
            return self("sum_sites", self(op, *parts, term))
        if outer == "sub" and op == "sub" and self.nodes[parts[1]].op == "sum_sites":
            return self("sub", parts[0], self("add", parts[1], b))
        return None

    def is_mask(self, node: int) -> bool:
        op = self.nodes[node].op
        return op in OPCODES and OPCODES[op].is_mask

    def is_local(self, node: int) -> bool:
        """Whether it differs from site to site."""
        known = self._is_local
        while self.site_cells and len(known) <= node:
            op, args, value = self.nodes[len(known)]
            inherited = op != "sum_sites" and any(known[arg] for arg in args)
            known.append(value in self.site_cells if op == "load" else inherited)
        return bool(self.site_cells) and known[node]

    def cells_read(self, nodes: Iterable[int]) -> set[int]:
        return {int(self.nodes[node].value) for node in nodes if self.nodes[node].op == "load"}

    def as_number(self, node: int) -> int:
        return self("select", node, ONE, ZERO) if self.is_mask(node) else node

    def as_mask(self, node: int) -> int:
        op, args, _ = self.nodes[node]
        if op == "select" and args[1:] == (ONE, ZERO):
            return args[0]
        return node if self.is_mask(node) else self("not", self("eq", node, ZERO))

    def total(self, terms: Iterable[int], op: str = "add") -> int:
        """Short chains fuse into multiply-adds; long ones are split so that they can overlap."""
        items = [term for term in terms if op != "add" or term != ZERO]
        if len(items) > 4:
            half = len(items) // 2
            return self(op, self.total(items[:half], op), self.total(items[half:], op))
        result = items[0] if items else ZERO
        for item in items[1:]:
            result = self(op, result, item)
        return result

    def dot(self, a: Iterable[int], b: Iterable[int]) -> int:
        return self.total(self("mul", x, y) for x, y in zip(a, b, strict=True) if x and y)

    def reachable(self, roots: Iterable[int], known: Collection[int] = ()) -> list[int]:
        """The nodes that the roots need, in order, without looking behind those in `known`."""
        seen: set[int] = set()
        pending = list(roots)
        while pending:
            node = pending.pop()
            if node not in seen and node not in known:
                seen.add(node)
                pending += self.nodes[node].args
        return sorted(seen)

    def as_written(self) -> set[int]:
        """The nodes that no pass may round in another way."""
        return {args[0] for op, args, _ in self.nodes if op == "rounded"}

    def cost(self, nodes: Iterable[int]) -> int:
        """Roughly the instructions that these nodes take."""
        ops = (self.nodes[node].op for node in nodes)
        return sum(OPCODES[op].cost for op in ops if op in OPCODES)

    def substituted(self, roots: Sequence[int], changes: Mapping[int, int]) -> list[int]:
        """The roots, with some of the nodes behind them replaced."""
        moved = dict(changes)
        for node in self.reachable(roots, changes):
            op, args, _ = self.nodes[node]
            moved[node] = self(op, *(moved[arg] for arg in args)) if args else node
        return [moved[root] for root in roots]

    def evaluated(self, roots: Sequence[int], loads: Mapping[int, float], kind: type) -> np.ndarray:
        """The roots' values, with every result rounded to this type of number."""
        values: dict[int, Any] = {}
        with np.errstate(all="ignore"):
            for node in self.reachable(roots):
                op, args, value = self.nodes[node]
                if op == "table":
                    values[node] = self.tables[int(value)]
                elif args:
                    values[node] = kind(OPCODES[op].evaluate(*(values[arg] for arg in args)))
                else:
                    values[node] = kind(loads[node] if op == "load" else value)
        return np.array([values[root] for root in roots])

    def rewritten(self, order: Iterable[int], rule: Rule) -> tuple[Graph, dict[int, int]]:
        """A new graph in which `rule` has rebuilt each node, and where each went."""
        graph, moved = Graph(), {}
        graph.site_cells = set(self.site_cells)
        for node in order:
            op, args, value = self.nodes[node]
            if op == "const":
                moved[node] = graph.const(value)
            elif op == "load":
                moved[node] = graph.load(int(value))
            elif op == "table":
                moved[node] = graph.table(self.tables[int(value)])
            else:
                moved[node] = rule(graph, node, op, *(moved[arg] for arg in args))
        return graph, moved


# Takes the new graph, the old node, its opcode and its new arguments.
Rule = Callable[..., int]
