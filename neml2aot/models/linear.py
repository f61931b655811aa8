"""Direct linear solves over any batch. A singular point gives inf or NaN and never raises."""

from __future__ import annotations

import torch
from torch import Tensor


def dense_solve(A: Tensor, b: Tensor) -> Tensor:
    """Solve A x = b, for A (..., n, n) and b (..., n, K) with the same batch shape."""
    # Equations come in different units, which must not decide the pivots.
    sizes = A.detach().abs().sum(-1, keepdim=True)
    return torch.linalg.solve_ex(A / sizes, b / sizes).result


def schur_solve(
    App: Tensor, Aps: Tensor, Asp: Tensor, Ass: Tensor, bp: Tensor, bs: Tensor
) -> tuple[Tensor, Tensor]:
    """Solve an arrow system: G blocks of k unknowns that meet only through m shared ones.

    App is (..., G, k, k), Aps (..., G, k, m), Asp (..., G, m, k) and Ass (..., m, m).
    The right-hand sides bp (..., G, k, K) and bs (..., m, K) have the shapes of the results.
    """
    m = Ass.shape[-1]
    if m == 0:
        return dense_solve(App, bp), bs
    eliminated = dense_solve(App, torch.cat([Aps, bp], -1))
    reduced = torch.cat([Ass, bs], -1) - (Asp @ eliminated).sum(-3)
    xs = dense_solve(reduced[..., :m], reduced[..., m:])
    return eliminated[..., m:] - eliminated[..., :m] @ xs.unsqueeze(-3), xs
