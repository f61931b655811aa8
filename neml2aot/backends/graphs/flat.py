"""Point graphs as functions of flat vectors, which is how the runtime passes values."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from neml2aot.backends.files import digest
from neml2aot.program import PointGraph, Program


@dataclass(frozen=True)
class TensorGraph:
    """A function of one point, from flat vectors of these lengths to one flat vector.
    Two with the same `recipe` compute the same."""

    name: str
    inputs: tuple[int, ...]
    output: int
    function: Callable[..., Tensor]
    recipe: str


def join(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([part.reshape(-1) for part in parts])


def spliced(
    whole: Tensor,
    part: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """torch.slice_scatter, of which vmap makes a scatter, and a wrong one for x[3:] or x[-2:]."""
    size = whole.shape[dim]
    start, end, step = slice(start, end, step).indices(size)
    if step > 1:
        return torch.slice_scatter(whole, part, dim, start, end, step)
    end = max(start, end)
    return torch.cat([whole.narrow(dim, 0, start), part, whole.narrow(dim, end, size - end)], dim)


class Flat:
    """A point graph in a given dtype."""

    def __init__(self, graph: PointGraph, program: Program, dtype: torch.dtype) -> None:
        self.graph, self.program, self.dtype = graph, program, dtype

    def split(self, vector: Tensor, slots: Sequence[str]) -> dict[str, Tensor]:
        # A vector for no slots has one dummy entry.
        parts = vector.split([self.program.size(slot) for slot in slots]) if slots else ()
        return {s: x.reshape(self.program.shapes[s]) for s, x in zip(slots, parts, strict=True)}

    def __call__(self, values: dict[str, Tensor], writes: Sequence[str] | None = None) -> Tensor:
        results = self._module(*(values[slot] for slot in self.graph.reads))
        named = dict(zip(self.graph.writes, results, strict=True))
        return join([named[slot] for slot in writes or self.graph.writes])

    def tangents(
        self, values: dict[str, Tensor], varied: Sequence[str], seeds: Tensor, writes: Sequence[str]
    ) -> Tensor:
        """A row of output tangents for each row of seeds."""

        def function(*moved: Tensor) -> Tensor:
            return self(values | dict(zip(varied, moved, strict=True)), writes)

        def along(seed: Tensor) -> Tensor:
            # Forward mode needs each primal to own its storage.
            primals = tuple(values[slot].clone() for slot in varied)
            return torch.func.jvp(function, primals, tuple(self.split(seed, varied).values()))[1]

        return torch.vmap(along)(seeds)

    @functools.cached_property
    def recipe(self) -> str:
        module, graph = self.graph.module, self.graph
        names = [str(node.target) for node in module.graph.nodes if node.op == "get_attr"]
        constants = [operator.attrgetter(name)(module) for name in names]
        shapes = [self.program.shapes[slot] for slot in (*graph.reads, *graph.writes)]
        return digest(module.code, shapes, self.dtype, *((x.dtype, x.tolist()) for x in constants))

    @functools.cached_property
    def _module(self) -> torch.fx.GraphModule:
        source = self.graph.module
        module = torch.fx.GraphModule(source, copy.deepcopy(source.graph)).to(self.dtype)
        for node in module.graph.nodes:
            if node.kwargs.get("dtype") is torch.float64:
                node.update_kwarg("dtype", self.dtype)
            if node.target is torch.ops.aten.slice_scatter.default:
                node.target = spliced
        module.recompile()
        return module
