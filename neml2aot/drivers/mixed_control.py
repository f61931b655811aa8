"""Mixed control: finds the strain components at which the stress is prescribed instead."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from neml2aot.errors import ConvergenceError, InputError
from neml2aot.models.autodiff import with_slope

# From a strain to the stress and the tangent, with the shapes (*batch, 6) and (*batch, 6, 6).
Linearise = Callable[[Tensor], tuple[Tensor, Tensor]]

_MAX_EVALUATIONS, _MAX_MARCHES = 60, 120


class _Unbalanced(ConvergenceError):
    pass


def compiled_tangent(
    model: Any, inputs: Mapping[str, Any], strain: str, stress: str, overrides: Any = None
) -> tuple[Tensor, Tensor]:
    pairs = [(pair["output"], pair["wrt"]) for pair in model.metadata["derivatives"]]
    if (stress, strain) not in pairs:
        raise InputError(f"mixed control needs the tangent. Compile with -d {stress}:{strain}")
    outputs, blocks = model.jacobian(inputs, overrides)
    return outputs[stress], blocks[stress][strain]


def free_mask(free: Sequence[int] | Tensor) -> Tensor:
    """Six booleans on the last axis, from those or from a list of components."""
    given = torch.as_tensor(free)
    if given.dtype == torch.bool and given.shape[-1:] == (6,):
        return given
    if given.dtype == torch.bool or given.ndim != 1 or not set(given.tolist()) <= {*range(-6, 6)}:
        raise InputError("`free` takes components from 0 to 5, or booleans with a last axis of 6")
    return torch.zeros(6, dtype=torch.bool).index_fill(0, given.long(), True)


def balanced_strain(
    respond: Callable[[Tensor], Tensor],
    linearise: Linearise,
    strain: Tensor,
    guess: Tensor,
    stress: Tensor,
    free: Sequence[int] | Tensor,
) -> Tensor:
    """`strain`, with the components `free` moved from `guess` until they have the given `stress`.

    `respond` gives the stress differentiably, so that the result has the slope of the root.
    """
    mask = free_mask(free).to(strain.device)
    stress = torch.where(mask, stress, 0)
    with torch.no_grad():
        start = torch.where(mask, guess, strain)
        try:
            root, matrix = _newton(linearise, start, stress, mask)
        except _Unbalanced as error:
            further = _march(linearise, start, stress, mask, ~error.converged_mask.unsqueeze(-1))
            if further is None:
                raise
            root, matrix = _newton(linearise, further, stress, mask)
    root = torch.where(mask, root, strain)
    if not torch.is_grad_enabled():
        return root
    excess = (respond(root) - stress) * mask
    return with_slope(root, root - _solve(matrix, excess))


def _solve(matrix: Tensor, vector: Tensor) -> Tensor:
    return torch.linalg.solve_ex(matrix, vector.unsqueeze(-1))[0].squeeze(-1)


def _norm(vector: Tensor) -> Tensor:
    return vector.norm(dim=-1, keepdim=True)


def _newton(linearise: Linearise, x: Tensor, target: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Each point halves its step until its residual falls, as it must where flow starts or ends.
    It stops when its step is small beside the strain, and its residual beside the stress."""
    eye, eps = torch.eye(6).to(x), torch.finfo(x.dtype).eps
    tolerance, pairs = eps ** (2 / 3), mask[..., None] & mask[..., None, :]
    # The model's own solver may leave this much noise, below which no step can help.
    slack = max(1e-6, math.sqrt(eps))

    def assess(stress: Tensor, tangent: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        residual = (stress - target) * mask
        matrix = torch.where(pairs, tangent, eye).expand(*residual.shape, 6)
        return _norm(residual), -_solve(matrix, residual) * mask, matrix

    # Sizes are taken at the guess, or any residual would pass once the strain had run away.
    stress, tangent = linearise(x)
    first = _norm(x)
    noise = max(1e-11, 4 * eps) * _norm(tangent.flatten(-2)) * first
    goal = noise + slack * (_norm(stress) + _norm(target * mask))
    norm, step, matrix = assess(stress, tangent)
    x, share = x.expand_as(step), torch.ones_like(norm)
    for _ in range(_MAX_EVALUATIONS):
        stalled = share < 0.01
        # The guess gives a size to a root of zero.
        limit = torch.where(stalled, slack, tolerance) * torch.maximum(_norm(x), first)
        small = _norm(step) <= limit
        done = (small & (norm <= goal)) | (norm <= noise * stalled)
        if done.all():
            return torch.where(small & ~stalled, x + step, x), matrix
        trial = torch.where(done | ~step.isfinite(), x, x + share * step)
        try:
            new_norm, new_step, new_matrix = assess(*linearise(trial))
        except ConvergenceError as error:
            share = torch.where(error.converged_mask.unsqueeze(-1), share, share / 2)
            continue
        better = (new_norm < norm) & new_step.isfinite().all(-1, keepdim=True)
        x, norm = torch.where(better, trial, x), torch.where(better, new_norm, norm)
        step = torch.where(better, new_step, step)
        matrix = torch.where(better.unsqueeze(-1), new_matrix, matrix)
        share = torch.where(done, share, torch.where(better, 1, share / 2))
    raise _Unbalanced(
        f"no strain gives the prescribed stress: it is missed by {float(norm[~done].max()):.3g}. "
        "The load may be more than the material can carry, or the step too large.",
        done.squeeze(-1),
    )


def _march(
    linearise: Linearise, x: Tensor, target: Tensor, mask: Tensor, stuck: Tensor
) -> Tensor | None:
    """Takes the points that are `stuck` across a plateau, to where Newton's method has a slope.
    cpp/src/history/balance.cpp has the method. None if one of them finds no end."""
    eye, pairs = torch.eye(6).to(x), mask[..., None] & mask[..., None, :]
    stress, tangent = linearise(x)
    residual = (stress - target) * mask
    x, goal, viscosity = x.expand_as(residual), 1e-3 * _norm(residual), _norm(tangent.flatten(-2))
    for _ in range(_MAX_MARCHES):
        if not (stuck := stuck & (_norm(residual) > goal)).any():
            return x
        if (stuck & (_norm(x) > 1)).any():
            break
        matrix = torch.where(pairs, tangent, 0) + viscosity.unsqueeze(-1) * eye
        step = -_solve(matrix.expand(*residual.shape, 6), residual).nan_to_num() * stuck
        try:
            stress, slope = linearise(x + step)
        except ConvergenceError as error:
            viscosity = torch.where(error.converged_mask.unsqueeze(-1), viscosity, 4 * viscosity)
            continue
        new = (stress - target) * mask
        before, after = ((step * r).sum(-1, keepdim=True) for r in (residual, new))
        taken = (before < 0) & (after < -before / 2)
        x, residual = torch.where(taken, x + step, x), torch.where(taken, new, residual)
        tangent = torch.where(taken.unsqueeze(-1), slope, tangent)
        viscosity = viscosity * torch.where(taken, 0.5, 4)
    return None
