"""Control of the time error: into how many parts each step of a history is divided."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from neml2aot.errors import ConvergenceError, InputError

# For one test, beyond its own steps.
_MOST_PARTS = 4 * 10**6
# Two runs agree, and are both wrong, if all the flow of a step lies in its first or last part. So
# the finer one has at least so many parts for a change as large as a result ever is.
_LEAST_PARTS = 256


def refined(
    results: Callable[[np.ndarray], Sequence[np.ndarray]],
    masks: Sequence[Any],
    parts: np.ndarray,
    tolerance: float,
) -> np.ndarray:
    """Parts, by step and test, at which no result is off by more than `tolerance` of its largest
    value in that test. `results` have the axes (step, test, number), and count where `masks` hold.

    Backward Euler is of first order, so a run with twice the parts or more shows at least half of
    the error at each step. A step with n parts adds about g / n to it, and the sum of those is
    least, for a given sum of n, where n goes as the root of g. Each test is refined by itself.
    """
    if not 0 < tolerance < 1:
        raise InputError(f"the tolerance must lie between 0 and 1, but is {tolerance}")
    while True:
        coarse = results(parts)
        changes = [np.abs(_share(np.diff(x, axis=0, prepend=x[:1]), x)).max(-1) for x in coarse]
        finer = np.maximum(2 * parts, _LEAST_PARTS * np.max(changes, 0)).astype(np.int32)
        fine = results(finer)
        triples = zip(coarse, fine, masks, strict=True)
        errors = np.concatenate([_share(2 * (x - y) * mask, y) for x, y, mask in triples], -1)
        excess = np.abs(errors).max((0, 2)) / tolerance
        if (excess <= 1).all():
            # Steps that get through only while they are long have no result to trust.
            fails = (np.isnan(fine[0]) & ~np.isnan(coarse[0])).any((0, 2))
            return np.where(fails, finer, parts)
        added = np.abs(np.diff(errors, axis=0, prepend=0)).max(-1)
        roots = np.sqrt(added * parts)
        # A little more than enough, which spares most tests another round.
        factor = 1.25 * excess * roots.sum(0) / np.maximum(added.sum(0), 1e-300)
        # An estimate from long steps is poor, so it is followed only so far.
        wanted = np.ceil(factor * roots).clip(parts, 64.0 * parts)
        if (wanted - 1).sum(0).max() > _MOST_PARTS:
            raise ConvergenceError(
                f"the time error is {excess.max() * tolerance:.2g} with {parts.sum(0).max()} "
                f"steps, and {tolerance:g} would take too many more. Give a larger tolerance."
            )
        parts = np.where(excess > 1, wanted, parts).astype(np.int32)


def _share(change: np.ndarray, result: np.ndarray) -> np.ndarray:
    """Of each test's largest number. The steps after a failure say nothing."""
    size = np.nan_to_num(np.abs(result)).max((0, 2), keepdims=True)
    return np.nan_to_num(change) / np.where(size > 0, size, 1)
