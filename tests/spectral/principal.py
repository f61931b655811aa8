"""Tensors with repeated and nearly repeated roots, and spectral functions with independent twins.

A twin is built from products and solves alone, so it is smooth at every root, and autograd gives
its exact slopes.
"""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from neml2aot import types as T

GAPS = [0, 1e-16, 1e-14, *np.logspace(-12, -1, 23)]


def full(x):
    return T.r2_from_sr2(T.SR2(x)).data


def mandel(m):
    return T.sym(T.R2(m)).data


def tensors(gaps=GAPS, seed=0):
    """Positive definite, each once on the coordinate axes and once in a turned frame."""
    roots = [(0.5, 1.3, 2.1)]
    for gap in gaps:
        roots += [(0.7, 0.7 + gap, 1.9), (0.6, 1.5, 1.5 + gap), (1.2, 1.2 + gap, 1.2 + 2.5 * gap)]
        roots += [(1.1, 1.1, 1.1 + gap)]
    random = np.random.default_rng(seed)
    diagonal = torch.diag_embed(torch.tensor(random.permuted(roots, axis=1)))
    turns = torch.tensor(Rotation.random(len(roots), random).as_matrix())
    return mandel(torch.cat([diagonal, turns @ diagonal @ turns.mT]))


def _sqrt(m):
    """Denman and Beavers' iteration."""
    y, z = m, torch.eye(3).to(m).expand_as(m)
    for _ in range(9):
        y, z = (y + torch.linalg.inv(z)) / 2, (z + torch.linalg.inv(y)) / 2
    return y


def _log(m):
    """The integral of (A - I) (I + t (A - I))^-1 over t from 0 to 1."""
    eye, (nodes, weights) = torch.eye(3).to(m), np.polynomial.legendre.leggauss(16)
    terms = (
        w / 2 * torch.linalg.inv(eye + (t + 1) / 2 * (m - eye))
        for t, w in zip(nodes, weights, strict=True)
    )
    return (m - eye) @ sum(terms)


def _trace(m):
    return m.diagonal(dim1=-2, dim2=-1).sum(-1)


def _lifted(function):
    return lambda x: mandel(function(full(x)))


def _coupled(a, b, c):
    return T.exp(a) + T.exp(b) + T.exp(c) + T.log(a * b * c) * (a**4 + b**4 + c**4)


def _coupled_twin(x):
    m = full(x)
    log_det = torch.log(T.det(T.R2(m)).data)
    return _trace(torch.linalg.matrix_exp(m)) + log_det * _trace(m @ m @ m @ m)


# Name: the function of an SR2, and its twin on Mandel data.
FUNCTIONS = {
    "logm": (T.logm, _lifted(_log)),
    "expm": (T.expm, _lifted(torch.linalg.matrix_exp)),
    "sqrtm": (T.sqrtm, _lifted(_sqrt)),
    "matrix_function": (
        lambda A: T.matrix_function(A, lambda x: x**5 - 1 / x),
        _lifted(lambda m: m @ m @ m @ m @ m - torch.linalg.inv(m)),
    ),
    "principal_function": (lambda A: T.principal_function(A, _coupled), _coupled_twin),
    "eigenvalues": (lambda A: _coupled(*T.eigenvalues(A)), _coupled_twin),
}
WEIGHTS = torch.tensor([0.3, -1.1, 0.7, 0.9, -0.4, 1.3], dtype=torch.float64)


def scalar(y):
    """One number for each point."""
    return (y * WEIGHTS.to(y)).sum(-1) if y.shape[-1:] == (6,) else y


def slopes(function, x):
    """The value of a batched function, and the gradient and Hessian of its `scalar`."""
    x = x.clone().requires_grad_()
    y = function(x)
    (gradient,) = torch.autograd.grad(scalar(y).sum(), x, create_graph=True)
    rows = [torch.autograd.grad(part.sum(), x, retain_graph=True)[0] for part in gradient.T]
    return y.detach(), gradient.detach(), torch.stack(rows, 1)


def error(actual, expected):
    """The largest over the points, each relative to its own size."""
    misses, sizes = (x.reshape(len(x), -1).abs().amax(1) for x in (actual - expected, expected))
    return float((misses / sizes).detach().max())
