"""Where each variable lies in a flat vector."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from neml2aot.errors import InputError
from neml2aot.types import TensorWrapper


class AxisLayout:
    """Groups follow one another. A `dense` group has its variables in turn, and a `block` group
    has all that belongs to one site of the first sub-batch axis before the next site."""

    def __init__(
        self,
        groups: Sequence[Sequence[str]],
        specs: Mapping[str, type[TensorWrapper]],
        sub_batch_shapes: Mapping[str, Sequence[int]] | None = None,
        structure: Sequence[str] | None = None,
    ) -> None:
        self.groups, self.specs = tuple(map(tuple, groups)), dict(specs)
        self.structure = tuple(structure or ["dense"] * len(groups))
        shapes = sub_batch_shapes or {}
        self.sub_batch_shapes = {name: torch.Size(shapes.get(name, ())) for name in self.vars()}
        self._shapes = {
            name: shape + self.specs[name].BASE_SHAPE
            for name, shape in self.sub_batch_shapes.items()
        }
        self.ngroup, self.nvar = len(self.groups), len(self.vars())

    def with_sub_batch_shapes(self, sub_batch_shapes: Mapping[str, Any]) -> AxisLayout:
        return AxisLayout(self.groups, self.specs, sub_batch_shapes, self.structure)

    def vars(self) -> tuple[str, ...]:
        return tuple(name for group in self.groups for name in group)

    def type_of(self, name: str) -> type[TensorWrapper]:
        return self.specs[name]

    def sub_batch_shape(self, name: str) -> torch.Size:
        return self.sub_batch_shapes[name]

    def point_shape(self, name: str) -> torch.Size:
        return self._shapes[name]

    def var_size(self, name: str) -> int:
        """The numbers at one site."""
        return math.prod(self.specs[name].BASE_SHAPE)

    def group_size(self, index: int) -> int:
        return sum(map(self.var_size, self.groups[index]))

    def storage_size(self) -> int:
        return sum(map(self.var_size, self.vars()))

    def flat_size(self) -> int:
        """The numbers at all sites."""
        return len(self.order)

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return {name: math.prod(self.point_shape(name)) for name in self.vars()}

    @cached_property
    def order(self) -> Tensor:
        """For each place of the flat vector, the place if all variables simply came in turn."""
        places = torch.arange(sum(self._sizes.values()), device="cpu")
        own = dict(zip(self._sizes, places.split(list(self._sizes.values())), strict=True))
        parts = [places[:0]]
        for group, structure in zip(self.groups, self.structure, strict=True):
            sites = {self.sub_batch_shapes[name][:1].numel() for name in group}
            if structure == "block" and len(sites) > 1:
                raise InputError(f"the block {list(group)} has the site counts {sorted(sites)}")
            rows = sites.pop() if structure == "block" else 1
            parts += [torch.cat([own[n].view(rows, -1) for n in group], 1).ravel()] if group else []
        return torch.cat(parts)

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each variable would lie if all simply came in turn."""
        edges = itertools.pairwise(itertools.accumulate(self._sizes.values(), initial=0))
        return {name: slice(*pair) for name, pair in zip(self._sizes, edges, strict=True)}

    def ordered(self, in_turn: Tensor, axis: int = -1) -> Tensor:
        """An axis on which the variables come in turn, as this layout has it."""
        if "block" not in self.structure:
            return in_turn
        return in_turn.index_select(axis, self.order.to(in_turn.device))

    def join(self, values: Mapping[str, Tensor], batch: Sequence[int]) -> Tensor:
        """From values of the shape (*batch, *point), or one that broadcasts to it."""
        full = [values[name].expand((*batch, *self.point_shape(name))) for name in self._sizes]
        return self.ordered(torch.cat([x.reshape(*batch, -1) for x in full], -1))

    def split(self, flat: Tensor) -> dict[str, Tensor]:
        if flat.shape[-1] != self.flat_size():
            raise InputError(
                f"{list(self._sizes)} take {self.flat_size()} numbers, but the last axis has "
                f"{flat.shape[-1]}. assemble_state and assemble_forces pack them."
            )
        if "block" in self.structure:
            flat = flat[..., self.order.argsort()]
        batch, parts = flat.shape[:-1], flat.split_with_sizes(list(self._sizes.values()), -1)
        return {
            name: part.reshape(batch + shape)
            for (name, shape), part in zip(self._shapes.items(), parts, strict=True)
        }
