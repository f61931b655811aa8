"""What a user's law computes now, wherever Python keeps its constants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from neml2aot.models.watch import RECORDS


def trace(law: Any) -> list[Any]:
    """Its operations and their constants, at one point. Equal traces give equal kernels."""
    shapes, parameters = RECORDS[law].sub_batch_shapes, list(law.parameters())
    dtype = parameters[0].dtype if parameters else torch.float64
    inputs = {
        name: kind.wrap(
            torch.ones((*shapes[name], *kind.BASE_SHAPE), dtype=dtype), len(shapes[name])
        )
        for name, kind in law.input_spec.items()
    }
    with torch.no_grad(), _Tracer([*(x.data for x in inputs.values()), *parameters]) as tracer:
        try:
            outputs = [x.data for x in law._outputs(inputs).values()]
        except Exception:  # A law may refuse the stand-ins. What is not known equals nothing.
            return [object()]
    return [*tracer.operations, tree_map(tracer.named, outputs)]


class _Tracer(TorchDispatchMode):
    """Numbers the variables, and the values that come from them. Any other tensor is a constant."""

    def __init__(self, variables: Sequence[Tensor]) -> None:
        super().__init__()
        self.operations: list[Any] = []
        self.values: dict[int, tuple[int, Tensor]] = {}
        for x in variables:
            self._number(x)

    def _number(self, x: Tensor) -> None:
        # The tensor is kept, so that no other takes its memory.
        self.values.setdefault(x.untyped_storage().data_ptr(), (len(self.values), x))

    def named(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return repr(x)
        number, _ = self.values.get(x.untyped_storage().data_ptr(), (None, None))
        return repr(x.tolist()) if number is None else (number, x.storage_offset())

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        names = [self.named(x) for x in tree_leaves((args, kwargs))]
        self.operations.append((function, names))
        result = function(*args, **(kwargs or {}))
        for x in tree_leaves(result):
            if isinstance(x, Tensor):
                self._number(x)
        return result
