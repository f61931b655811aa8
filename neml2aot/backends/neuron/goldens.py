"""Reference inputs and outputs of one graph, which travel with it to check its NEFF later."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import safetensors.torch
import torch
from torch.utils._pytree import tree_map_only

# More are tried than kept, as float32 cannot do justice to some.
_TRIED, _KEPT = 64, 16

# Of a point's largest output. Rounding to float32 moves a golden by a hundredth of this at most.
TOLERANCE = 1e-3


class _Rounding(torch.fx.Interpreter):
    """Rounds every result to float32."""

    def run_node(self, node: torch.fx.Node) -> Any:
        def rounded(x: torch.Tensor) -> torch.Tensor:
            return x.float().double() if x.dtype is torch.float64 else x

        return tree_map_only(torch.Tensor, rounded, super().run_node(node))


def errors(actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """For each point, relative to its largest output."""
    scale = expected.abs().amax(-1).clamp(min=torch.finfo(torch.float32).tiny)
    return (actual - expected).abs().amax(-1) / scale


def goldens(module: torch.fx.GraphModule, widths: Sequence[int]) -> bytes:
    """Torch's float64 results at seeded points of many sizes, half of them positive.

    A point is kept only if float32 can do it justice, so a graph may be left with none.
    """
    generator = torch.Generator().manual_seed(0)
    x = torch.rand(_TRIED, sum(widths), generator=generator)
    x[::2] = 2 * x[::2] - 1
    x *= torch.logspace(-3, 3, _TRIED)[torch.randperm(_TRIED, generator=generator), None]
    inputs = x.double().split(list(widths), -1)
    # Where vmap has no rule it loops, which is fine here, and says so on stderr.
    torch._C._functorch._set_vmap_fallback_warning_enabled(False)  # type: ignore[attr-defined]
    exact = torch.vmap(module)(*inputs)
    sound = errors(torch.vmap(_Rounding(module).run)(*inputs), exact) <= TOLERANCE / 100
    return safetensors.torch.save({"input": x[sound][:_KEPT], "output": exact[sound][:_KEPT]})
