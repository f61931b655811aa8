"""Names the sub-batch axes, so that 12 grains are not taken for 12 slip systems.

The graphs run on marks in place of numbers. Each axis marks its first position with one bit and
the others with a second. Two axes whose marks always fall together are one, and two that cross
are not. A name only guides the back ends, which check what they rely on.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neml2aot.kernel.scalar.graph import Graph, Unsupported
from neml2aot.kernel.scalar.unroll import Symbolic, Unroller
from neml2aot.models import Leaf, Model
from neml2aot.program import Implicit, PointGraph, Program

# A slot, and which of its sub-batch axes.
Axis = tuple[str, int]
# The axis along which a law's own constants differ, as a crystal's do by slip system.
_LAWS_OWN: Axis = ("", 0)

# Two bits for each axis fill an int64.
_MOST_AXES = 31
_FIRSTS = int("01" * _MOST_AXES, 2)


def name_axes(program: Program, model: Model) -> Program:
    by_size: dict[int, list[Axis]] = {}
    for slot, shape in program.sub_batch_shapes.items():
        for i, size in enumerate(shape):
            by_size.setdefault(size, []).append((slot, i))
    names: dict[Axis, str] = {}
    fixed: set[str] = set()
    for size, axes in by_size.items():
        for number, group in enumerate(_groups(program, model, size, axes)):
            names |= dict.fromkeys(group, name := f"{size}.{number}")
            fixed |= {name} if _LAWS_OWN in group else set()
    axes_of = {
        slot: tuple(names[slot, i] for i in range(len(shape)))
        for slot, shape in program.sub_batch_shapes.items()
    }
    return dataclasses.replace(program, axes=axes_of, fixed_axes=frozenset(fixed))


def _groups(program: Program, model: Model, size: int, axes: list[Axis]) -> list[set[Axis]]:
    """The axes of this size, by what they count."""
    leaves = [part for part in model.modules() if isinstance(part, Leaf)]
    own = (x for leaf in leaves for n, x in leaf._buffers.items() if n in leaf.parameter_layouts)
    parameters = {x.untyped_storage().data_ptr() for x in own if x is not None}
    same: list[tuple[Axis, Axis]] = []
    crossing = [(a, b) for a, b in itertools.pairwise(axes) if a[0] == b[0]]
    tracers = [_Tracer(graph, program, size, parameters) for graph in program.graphs()]
    for tracer in tracers if size > 1 and any(x.is_ambiguous() for x in tracers) else ():
        # What kernels lack ends the run, and the rest is known by its size alone.
        with contextlib.suppress(Unsupported):
            tracer.trace()
        same += tracer.same
        crossing += tracer.crossing
    for segment in (x for x in program.segments if isinstance(x, Implicit)):
        for others in (segment.guesses, segment.residual.writes):
            partner = dict(zip(segment.unknowns, others, strict=True))
            same += [((slot, i), (partner[slot], i)) for slot, i in axes if slot in partner]

    groups = {axis: {axis} for axis in (*axes, _LAWS_OWN)}

    def join(a: Axis, b: Axis) -> None:
        both = groups[a] | groups[b]
        if not any(x in both and y in both for x, y in crossing):
            groups.update(dict.fromkeys(both, both))

    for a, b in same:
        join(a, b)
    # Free axes that never meet may as well share a loop.
    free = [axis for axis in axes if _LAWS_OWN not in groups[axis]]
    for axis in free[1:]:
        if axis not in groups[free[0]]:
            join(free[0], axis)
    return list({id(groups[axis]): groups[axis] for axis in axes}.values())


class _Unmarked(Graph):
    """Constants have no marks."""

    def const(self, value: float) -> int:
        return 0

    def table(self, numbers: np.ndarray) -> int:
        return 0


class _Tracer(Unroller):
    """Its ids are marks. `parameters` has the storage of those that are baked in."""

    def __init__(
        self, graph: PointGraph, program: Program, size: int, parameters: Collection[int]
    ) -> None:
        super().__init__(_Unmarked(), graph.module)
        self.source, self.program, self.size, self.parameters = graph, program, size, parameters
        read = (axis for slot in graph.reads for axis in self._axes(slot))
        self.axes = [_LAWS_OWN, *read][:_MOST_AXES]
        self.same: dict[tuple[Axis, Axis], None] = {}
        self.crossing: set[tuple[Axis, Axis]] = set()
        self._seen: set[bytes] = set()

    def is_ambiguous(self) -> bool:
        """Only if a law's constant has an axis of this size, or some value has two."""
        for node in self.graph.nodes:
            if node.op == "get_attr" and self._own_axes(self.fetch_attr(node.target)):
                return True
            if getattr(node.meta.get("val"), "shape", ()).count(self.size) > 1:
                return True
        return False

    def trace(self) -> None:
        shapes, inputs = self.program.shapes, []
        for slot in self.source.reads:
            known = [axis for axis in self._axes(slot) if axis in self.axes]
            marks = (self._marks(shapes[slot], x[1], self.axes.index(x)) for x in known)
            inputs.append(Symbolic(sum(marks, torch.zeros(shapes[slot], dtype=torch.int64))))
        for slot, result in zip(self.source.writes, self.run(*inputs), strict=True):
            for axis in self._axes(slot):
                self._compare(axis, self._marks(shapes[slot], axis[1], 0), self.ids(result))

    def _axes(self, slot: str) -> Iterator[Axis]:
        shape = self.program.sub_batch_shapes[slot]
        return ((slot, i) for i, size in enumerate(shape) if size == self.size)

    def _own_axes(self, x: Tensor) -> list[int]:
        if not x.is_floating_point() or x.untyped_storage().data_ptr() in self.parameters:
            return []
        return [i for i, size in enumerate(x.shape) if size == self.size and x.diff(dim=i).any()]

    def _marks(self, shape: Sequence[int], dim: int, number: int) -> Tensor:
        marks = torch.full(tuple(shape), 2 << 2 * number)
        marks.select(dim, 0).fill_(1 << 2 * number)
        return marks

    def _compare(self, axis: Axis, own: Tensor, marks: Tensor) -> None:
        """`own` is 1 and 2 along the axis, and 0 where it has no say."""
        first, later = (int(np.bitwise_or.reduce(marks[own == i].numpy())) for i in (1, 2))
        for number, other in enumerate(self.axes):
            found = first >> 2 * number & 3, later >> 2 * number & 3
            if found == (1, 2):
                self.same[axis, other] = None
            elif found == (3, 3):
                self.crossing.add((axis, other))

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        x = self.fetch_attr(target)
        dims = self._own_axes(x)
        return Symbolic(self._marks(x.shape, dims[0], 0)) if dims else x

    def ids(self, value: Any) -> Tensor:
        if isinstance(value, Symbolic):
            return value.ids
        return torch.zeros(torch.as_tensor(value).shape, dtype=torch.int64)

    def typed(self, node: torch.fx.Node, result: Any) -> Any:
        return result.to(node.meta["val"].dtype) if torch.is_tensor(result) else result

    def apply(self, rule: Callable[..., int], *ids: Tensor) -> Tensor:
        return self.reduce(max, torch.stack(torch.broadcast_tensors(*ids), -1))

    def reduce(self, rule: Callable[[list[int]], int], rows: Tensor, adds: bool = False) -> Tensor:
        marks = torch.as_tensor(np.bitwise_or.reduce(rows.numpy(), -1))
        # What comes from both kinds of position, as a sum does, belongs to none.
        marks = marks & ~(3 * (marks & marks >> 1 & _FIRSTS))
        distinct = marks.unique()
        if (key := distinct.numpy().tobytes()) not in self._seen:
            self._seen.add(key)
            for number, axis in enumerate(self.axes):
                self._compare(axis, distinct >> 2 * number & 3, distinct)
        return marks

    def linear(self, *_: Any) -> Any:
        raise NotImplementedError
