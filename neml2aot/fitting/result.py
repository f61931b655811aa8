"""A fit's values, their standard errors, and what to doubt in them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neml2aot.fitting.search import Search, bounds, noises, rms
from neml2aot.fitting.simulation import Simulation

# A combination of parameters that moves the curves by less than this share of what each does alone.
_DEGENERATE = 1e-3


@dataclass(frozen=True)
class FitResult:
    """`values` and standard `errors` are by parameter. `correlations` has a row for each number, in
    that order. `rms` and the fitted `responses` are by test. `doubts` have been warned of."""

    values: dict[str, np.ndarray]
    errors: dict[str, np.ndarray]
    correlations: np.ndarray
    rms: dict[str, float]
    responses: dict[str, np.ndarray]
    doubts: list[str]
    trials: int
    converged: bool
    interrupted: bool
    _report: str
    files: tuple[Path, ...] = ()

    def __str__(self) -> str:
        return self._report


def conclude(search: Search, best: Simulation) -> FitResult:
    problem, numbers = best.problem, best.numbers
    labels = np.array([label for unknown in problem.unknowns for label in unknown.labels])
    errors, correlations, tangled = _uncertainty(best)
    doubts = _weak_groups(labels, correlations, tangled | (errors > 0.5 * np.abs(numbers)), errors)
    for side, bound in zip(("lower", "upper"), bounds(problem), strict=True):
        near = np.abs(numbers - bound) <= 1e-3 * np.where(np.isfinite(errors), errors, 0)
        near |= np.isclose(numbers, bound, rtol=1e-5, atol=0)
        doubts += [f"{name} has ended at its {side} bound" for name in labels[near]]
    if search.interrupted:
        doubts.append("the fit was interrupted: these are the best values so far")
    elif not search.converged:
        doubts.append("the fit has not settled: these are the best values so far")
    elif names := _systematic(best):
        doubts.append(
            f"the model misses {', '.join(names)} by more than noise, so the standard errors are "
            "too small"
        )

    starts = np.concatenate([unknown.start.ravel() for unknown in problem.unknowns])
    table = [["parameter", "start", "fitted", "standard error"]]
    for label, start, value, error in zip(labels, starts, numbers, errors, strict=True):
        table.append([label, f"{start:.6g}", f"{value:.6g}", f"{float(f'{error:.2g}'):g}"])
    misses = {x.name: rms(e) for x, e in zip(problem.curves, best.errors(), strict=True)}
    tests = [["test", "rows", "fitted to", "RMS error"]]
    tests += [
        [x.name, str(len(x.lines)), x.response, f"{misses[x.name]:.3g}"] for x in problem.curves
    ]
    return FitResult(
        problem.split(numbers),
        problem.split(errors),
        correlations,
        misses,
        dict(zip(misses, best.responses, strict=True)),
        doubts,
        search.trials,
        search.converged,
        search.interrupted,
        f"{_aligned(table)}\n\n{_aligned(tests)}",
    )


def _uncertainty(best: Simulation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The standard errors, the correlations, and which numbers are in a degenerate combination."""
    weights = 1 / noises(best)
    jacobian, residuals = (
        np.concatenate([x * weight for x, weight in zip(parts, weights, strict=True)])
        for parts in (best.jacobians() or [], best.errors())
    )
    rows, count = jacobian.shape
    sizes = np.linalg.norm(jacobian, axis=0)
    # Such a column is round-off: doubling the parameter would not move the curves.
    data = [x.measured * weight for x, weight in zip(best.problem.curves, weights, strict=True)]
    least = 1e-11 * np.linalg.norm(np.concatenate(data))
    idle = sizes * np.where(best.numbers != 0, np.abs(best.numbers), 1) <= least
    sizes[idle] = np.inf
    _, singular, directions = np.linalg.svd(jacobian / sizes, full_matrices=False)
    covariance = (directions.T / np.maximum(singular, 1e-9) ** 2) @ directions
    spread = np.sqrt(np.diag(covariance))
    errors = spread / sizes * np.sqrt(np.square(residuals).sum() / (rows - count))
    errors[idle | (spread > 1e7)] = np.inf
    return errors, covariance / np.outer(spread, spread), spread > 1 / _DEGENERATE


def _weak_groups(
    labels: np.ndarray, correlations: np.ndarray, weak: np.ndarray, errors: np.ndarray
) -> list[str]:
    doubts, named = [], np.zeros_like(weak)
    for i in np.flatnonzero(weak):
        if named[i]:
            continue
        group = np.abs(correlations[i]) > 0.95
        named |= group
        *others, last = labels[group]
        if others:
            doubts.append(
                f"the data cannot tell {', '.join(others)} and {last} apart. "
                "Hold one of them, or add a test that separates them."
            )
        else:
            doubts.append(
                f"the data say {'little' if np.isfinite(errors[i]) else 'nothing'} of {last}"
            )
    return doubts


def _systematic(best: Simulation) -> list[str]:
    """The tests whose errors follow one another, as noise does not."""
    return [
        curve.name
        for curve, e in zip(best.problem.curves, best.errors(), strict=True)
        if e[1:] @ e[:-1] > max(0.3, 3 / len(e) ** 0.5) * (e @ e)
        and rms(e) > 1e-6 * rms(curve.measured)
    ]


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for first, *rest in rows
    )
