"""Bounds the round-off in a function's result, by following it through each operation.

Only what varies with the argument counts. The rest, such as t - t~1, is the same number at every
iterate, so it is no noise to Newton's method. Nor is what `torch.detach` holds fixed, such as
principal axes, which round-off may turn freely at a double root with no effect on the result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

# The error allowed to one operation, in machine epsilons. Vector maths libraries promise four.
EPSILONS = 4

# Not the method, with which the solver and `vjp` only let go of a graph.
_DETACHES = (torch.detach, torch.ops.aten.detach.default)
_PRODUCTS = {"mul", "mm", "bmm", "mv", "dot"}
_SUMS = {"sum", "mean"}
_SAME_ERROR = {"neg", "abs"}
_MOVES = {"cat", "stack", "clone", "index", "index_select", "gather", "flip", "roll", "repeat"}
_MOVES |= {"_unsafe_view", "where", "select_backward", "slice_backward", "_to_copy"}
_MOVES |= {"select_scatter", "slice_scatter", "diagonal_scatter"}


def with_roundoff(
    function: Callable[[Tensor], Tensor], x: Tensor, runs_in: torch.dtype | None = None
) -> tuple[Tensor, Tensor]:
    """The function's value, and how far rounding x and each later result could move it.

    `runs_in` is for a graph that is traced in one dtype and run in another."""
    # A mode sees tensors beneath the wrappers of torch.func, so copies mark the way in and out.
    with _Tracker(runs_in) as tracker, _Stops(tracker):
        tracker.next_copy = tracker.seed
        y = function(x.clone())
        tracker.next_copy = tracker.error_of
        bound = y.detach().clone()
    return y, bound


def finite(bound: Tensor) -> Tensor:
    """A bound that overflows excuses nothing."""
    return torch.where(bound < torch.inf, bound, 0.0)


def _is_real(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


class _Tracker(TorchDispatchMode):
    def __init__(self, runs_in: torch.dtype | None) -> None:
        super().__init__()
        self.runs_in = runs_in
        self.next_copy: Callable[[Tensor], Tensor] | None = None
        self.is_stopped = False
        # By id. Each tensor is kept with its error, so that no id is used twice.
        self.errors: dict[int, tuple[Tensor, Tensor]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Skipping it would import it, which takes seconds."""
        return False

    def rounding(self, x: Tensor) -> Tensor:
        return EPSILONS * torch.finfo(self.runs_in or x.dtype).eps * x.abs()

    def seed(self, x: Tensor) -> Tensor:
        copy = x.clone()
        self.errors[id(copy)] = copy, self.rounding(copy)
        return copy

    def error_of(self, x: Tensor) -> Tensor:
        if id(x) in self.errors:
            return self.errors[id(x)][1].clone()
        return torch.zeros_like(x) if _is_real(x) else x

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if self.next_copy and op is torch.ops.aten.clone.default:
            copy, self.next_copy = self.next_copy, None
            return copy(args[0])
        result = op(*args, **(kwargs or {}))
        if self.is_stopped:
            return result
        varied = [i for i, x in enumerate(args) if any(id(y) in self.errors for y in _items(x))]
        if varied and all(map(_is_real, _items(result))) and not op._schema.is_mutable:
            errors = self._propagate(op, args, kwargs or {}, varied, result)
            for value, error in zip(_items(result), _items(errors), strict=True):
                self.errors[id(value)] = value, error
        return result

    def _propagate(
        self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], varied: list[int], result: Any
    ) -> Any:
        name = op.overloadpacket.__name__

        def replacing(i: int, value: Any, others: Sequence[Any] = args) -> Any:
            return op(*others[:i], value, *others[i + 1 :], **kwargs)

        if op.is_view or name in _MOVES:
            return op(*tree_map_only(Tensor, self.error_of, args), **kwargs)
        if name in _SAME_ERROR:
            return self.error_of(args[0])
        if not isinstance(result, Tensor):
            return list(map(self.rounding, result))
        is_quotient = name == "div" and not kwargs
        # A product's own rounding is never larger than what its arguments bring.
        terms = [] if name in _PRODUCTS or is_quotient else [self.rounding(result)]
        for i in varied:
            error = tree_map_only(Tensor, self.error_of, args[i])
            if name in ("add", "sub", "rsub"):
                terms.append(error)
            elif name in _SUMS:
                terms.append(replacing(i, error))
            elif name in _PRODUCTS:
                terms.append(replacing(i, error, [abs(x) for x in args]))
            elif is_quotient:
                terms.append((error * abs(result) if i else error) / abs(args[1]))
            elif isinstance(error, Tensor):
                # A difference needs no table of slopes, and stays finite where a slope does not.
                terms.append((replacing(i, args[i] + error) - result).abs())
        return sum(terms[1:], terms[0])


class _Stops(TorchFunctionMode):
    """Tells a law's own `detach` from those that autograd makes, which only a tracker sees."""

    def __init__(self, tracker: _Tracker) -> None:
        super().__init__()
        self.tracker = tracker

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        self.tracker.is_stopped = function in _DETACHES
        result = function(*args, **(kwargs or {}))
        self.tracker.is_stopped = False
        return result


def _items(value: Any) -> list[Any]:
    return tree_leaves(value) if isinstance(value, list | tuple) else [value]
