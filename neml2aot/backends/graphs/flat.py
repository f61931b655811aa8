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
        if self.dtype is torch.float64:
            return source
        module = torch.fx.GraphModule(source, copy.deepcopy(source.graph)).to(self.dtype)
        for node in module.graph.nodes:
            if node.kwargs.get("dtype") is torch.float64:
                node.update_kwarg("dtype", self.dtype)
        module.recompile()
        return module
