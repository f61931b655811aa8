"""One point that failed, with all that is needed to run it again."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import safetensors.torch
import torch

from neml2aot.errors import InputError
from neml2aot.models.parameters import parameter_paths
from neml2aot.types import TensorWrapper

if TYPE_CHECKING:
    from neml2aot.models.model import Model

# Each value with the number of its axes that belong to one point.
Batched = Mapping[str, tuple[torch.Tensor, int]]


@dataclass(frozen=True)
class FailedPoint:
    """The names are those of the source file."""

    model: str
    index: list[int]
    inputs: dict[str, torch.Tensor]
    parameters: dict[str, torch.Tensor]

    @classmethod
    def first(
        cls, model: str, converged: torch.Tensor, inputs: Batched, parameters: Batched
    ) -> Self:
        index = (~converged).nonzero()[0].tolist()

        def pick(x: torch.Tensor, rank: int) -> torch.Tensor:
            # Batch axes line up at their ends, and one of size 1 serves every index.
            sizes = x.shape[: x.ndim - rank]
            places = ([0] * len(sizes) + index)[len(index) :]
            at = tuple(i % size for i, size in zip(places, sizes, strict=True))
            return x.detach()[at].cpu().clone(memory_format=torch.contiguous_format)

        groups = ({name: pick(*x) for name, x in group.items()} for group in (inputs, parameters))
        return cls(model, index, *groups)

    @classmethod
    def of_eager(
        cls, model: Model, converged: torch.Tensor, inputs: Mapping[str, TensorWrapper]
    ) -> Self:
        own = {name: inputs[name] for name in model.input_spec}
        parameters = {name: leaf.parameter(x) for name, (leaf, x) in parameter_paths(model).items()}
        groups = (
            {name: (x.data, len(x.point_shape)) for name, x in group.items()}
            for group in (own, parameters)
        )
        return cls.first(model.block.name, converged, *groups)

    def to_bytes(self) -> bytes:
        tensors = {f"input.{name}": x for name, x in self.inputs.items()}
        tensors |= {f"parameter.{name}": x for name, x in self.parameters.items()}
        metadata = {"model": self.model, "index": json.dumps(self.index)}
        return safetensors.torch.save(tensors, metadata)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        groups: dict[str, dict[str, torch.Tensor]] = {"input": {}, "parameter": {}}
        try:
            with safetensors.safe_open(path, "pt") as file:
                for key in file.keys():  # noqa: SIM118  (it is no dict)
                    side, _, name = key.partition(".")
                    groups[side][name] = file.get_tensor(key)
                metadata = file.metadata() or {}
            return cls(metadata["model"], json.loads(metadata["index"]), *groups.values())
        except (safetensors.SafetensorError, KeyError, ValueError):
            raise InputError(f"{path} is not the file of a failed point") from None
