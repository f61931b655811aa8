"""Compares the derivatives that a leaf's author wrote by hand with those of its equation."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from neml2aot.models.model import Values
from neml2aot.types import TensorWrapper

# The leaf's values and, along the seeds, its own changes.
Forward = Callable[[Values, Any], tuple[Values, Any]]

_DRAWN, _NEARBY = 40, 6
_SIZES = (1e-3, 0.1, 0.8, 3.0, 50.0, 1e3)


class DerivativeWarning(UserWarning):
    """A derivative that was written by hand is not that of the leaf's values."""


def report_differences(who: str, forward: Forward, inputs: Values, batch_ndim: int) -> None:
    """`batch_ndim` is the batch rank of the leaf's parameters."""
    random = torch.Generator().manual_seed(0)
    batch_ndim = max([batch_ndim, *(x.dynamic_ndim - 1 for x in inputs.values())])
    with torch.inference_mode(False):
        points = {name: _points(x, batch_ndim, random) for name, x in inputs.items()}
        for name in inputs:
            try:
                found = list(_differences(forward, points, name, random))
            except NotImplementedError:
                return
            except Exception as error:
                found = [f"derivative by {name!r} that could not be compared with ours ({error})"]
            for text in found:
                message = f"{who} has a hand-written {text}. Ours is the one that is used."
                warnings.warn(message, DerivativeWarning, stacklevel=2)


def _points(x: TensorWrapper, batch_ndim: int, random: torch.Generator) -> TensorWrapper:
    """Units and domains are unknown. So: values near the caller's, some of many sizes, and 0."""

    def draw(*shape: int) -> Tensor:
        return torch.rand(shape, generator=random, dtype=torch.float64, device="cpu")

    shape, spread = x.point_shape, (-1, *[1] * len(x.point_shape))
    sizes = torch.tensor(_SIZES, device="cpu")[(draw(_DRAWN) * len(_SIZES)).long()].view(spread)
    signs = torch.where(draw(_DRAWN, *shape) < 0.3 * (draw(_DRAWN) < 0.5).view(spread), -1, 1)
    drawn = sizes * signs * (0.1 + 0.9 * draw(_DRAWN, *shape))
    first = x.data.detach().reshape(-1, *shape)[:1].to(drawn)
    is_zero = first.sum(0, keepdim=True) == 0
    nearby = torch.where(is_zero, drawn[:_NEARBY], first * (0.9 + 0.2 * draw(_NEARBY, *shape)))
    data = torch.cat([nearby, drawn, torch.zeros_like(drawn[:1])]).to(x.device)
    return x.like(data.view(-1, *[1] * batch_ndim, *shape))


def _differences(
    forward: Forward, points: Values, name: str, random: torch.Generator
) -> Iterator[str]:
    x = points[name]
    shares = 0.5 + torch.rand(x.shape, generator=random, dtype=x.dtype, device="cpu").to(x.device)
    direction = shares * x.data.where(x.data != 0, 1.0)

    def values(data: Tensor) -> tuple[Tensor, ...]:
        return tuple(y.data for y in forward(points | {name: x.like(data)}, None)[0].values())

    ours = torch.autograd.functional.jvp(values, x.data, direction)[1]
    with torch.no_grad():
        # In NEML2 a seed has a leading axis that counts the directions.
        outputs, changes = forward(points, {name: {"seed": x.like(direction[None])}})
    for (output, y), slope in zip(outputs.items(), ours, strict=True):
        theirs = changes.get(output, {}).get("seed")
        zero = y.like(torch.zeros_like(y.data[None]))
        stated = zero if theirs is None else zero + type(y)(theirs)
        if (row := _first_difference(y.data, stated.data[0], slope)) is None:
            continue
        text = f"derivative of {output!r} by {name!r}"
        if row == len(x.data) - 1:
            yield f"{text} that is finite where all inputs are 0, and ours is not"
        elif theirs is None:
            yield f"{text} that is left out, although {output!r} depends on {name!r}"
        else:
            pair = f"{_numbers(stated.data[0, row])} for our {_numbers(slope[row])}"
            place = ", ".join(f"{key} = {_numbers(x.data[row])}" for key, x in points.items())
            yield f"{text} that differs from ours: at {place}, it gives a change of {pair}"


def _first_difference(values: Tensor, theirs: Tensor, ours: Tensor) -> int | None:
    """At the last point, 0, a law often has a kink, so there only a lost slope counts."""
    tensors = torch.broadcast_tensors(values, theirs, ours)
    if tensors[0].shape[:1] != (_NEARBY + _DRAWN + 1,):
        return None  # the leaf reduces over the points, or does not depend on them
    values, theirs, ours = (x.reshape(len(x), -1) for x in tensors)
    is_sound = values.isfinite().all(1) & theirs.isfinite().all(1)
    # A slope that is round-off beside the values, there or as a rule, is as good as zero.
    sizes = values.abs().amax(1)
    slack = 1e-9 * (sizes + sizes.where(sizes > 1e-20, torch.nan).nanmedian().nan_to_num())
    slack += 1e-6 * torch.maximum(theirs.abs(), ours.abs()).amax(1)
    differs = (theirs - ours).abs().amax(1) > slack + 1e-200
    differs[-1] = not ours[-1].isfinite().all()
    rows = (differs & is_sound).nonzero()
    return int(rows[0]) if len(rows) else None


def _numbers(x: Tensor) -> str:
    return " ".join(f"{number:.4g}" for number in x.ravel()[:6].tolist())
