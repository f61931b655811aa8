"""Algebra of vectors and of second- and fourth-order tensors.

A change of form is a product with a sparse constant table: one tensor operation when run eagerly,
and only its nonzero terms in a kernel.
"""

from __future__ import annotations

import math
from typing import Any, TypeVar

import torch

from neml2aot.errors import InputError
from neml2aot.types.elementary import EPS, off_zero, sqrt
from neml2aot.types.kinds import R2, SR2, SSR4, WR2, Scalar, Vec
from neml2aot.types.tensor import TensorWrapper, align, elementwise

T = TypeVar("T", bound=TensorWrapper)


def _table(places: list[tuple[int, int]], normal: float, first: float, second: float) -> Any:
    """Row k is a flat 3x3 matrix with `first` at places[k] and `second` at its mirror image."""
    table = torch.zeros(len(places), 3, 3, dtype=torch.float64)
    for k, (i, j) in enumerate(places):
        table[k, i, j], table[k, j, i] = (normal, normal) if i == j else (first, second)
    return table.reshape(-1, 9)


_MANDEL = [(0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1)]
_AXIAL = [(2, 1), (0, 2), (1, 0)]

_FULL = {SR2: _table(_MANDEL, 1, math.sqrt(0.5), math.sqrt(0.5)), WR2: _table(_AXIAL, 0, 1, -1)}
_PART = {SR2: _FULL[SR2].T.contiguous(), WR2: _FULL[WR2].T.contiguous() / 2}
_TRIANGLE = {
    SR2: _table(_MANDEL, 1, math.sqrt(2), 0).T.contiguous(),
    WR2: _table(_AXIAL, 0, 1, 0).T.contiguous(),
}
_UNWEIGHT = torch.tensor([1, 1, 1, *[math.sqrt(0.5)] * 3], dtype=torch.float64)
_IDENTITY = {SR2: SR2.identity(), R2: R2.identity()}


def require(x: Any, *kinds: type[TensorWrapper]) -> None:
    """Refuse an operand of another type, whose components would be misread."""
    if not isinstance(x, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise InputError(f"expected {wanted}, but got {type(x).__name__}")


def eye(A: T) -> T:
    """The second-order identity, in the form and precision of A."""
    require(A, SR2, R2)
    return A.wrap(_IDENTITY[type(A)].data.to(A.data))


def _through(flat: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    # As a row: the trace of a bare vector times a matrix holds an in-place squeeze.
    return (flat.unsqueeze(-2) @ table.to(flat)).squeeze(-2)


def _full(x: TensorWrapper, kind: type[TensorWrapper]) -> R2:
    require(x, kind)
    return R2.wrap(_through(x.data, _FULL[kind]).unflatten(-1, (3, 3)), x.sub_batch_ndim)


def _packed(A: R2, kind: type[T], table: torch.Tensor) -> T:
    require(A, R2)
    return kind.wrap(_through(A.data.flatten(-2), table), A.sub_batch_ndim)


def r2_from_sr2(S: SR2) -> R2:
    """The full matrix of a symmetric tensor."""
    return _full(S, SR2)


def r2_from_wr2(w: WR2) -> R2:
    """The full matrix W of a skew tensor, for which W v = w x v."""
    return _full(w, WR2)


def sym(A: R2) -> SR2:
    """(A + A^T) / 2."""
    return _packed(A, SR2, _PART[SR2])


def skew(A: R2) -> WR2:
    """(A - A^T) / 2."""
    return _packed(A, WR2, _PART[WR2])


def triangle(A: R2, kind: type[T]) -> T:
    """`sym` or `skew` of a matrix known to be so already. A kernel skips its other triangle."""
    return _packed(A, kind, _TRIANGLE[kind])


def basis_change(R: R2) -> SSR4:
    """The map from S to R S R^T."""
    r = R.data
    pairs = (r[..., :, None, :, None] * r[..., None, :, None, :]).reshape(*R.batch_shape, 9, 9)
    return SSR4.wrap(_TRIANGLE[SR2].to(r).T @ pairs @ _PART[SR2].to(r), R.sub_batch_ndim)


def inner(A: T, B: T) -> Scalar:
    """The sum of the products of matching components."""
    require(A, TensorWrapper)
    require(B, type(A))
    product = A * B
    data = product.data.sum(tuple(range(-A.BASE_NDIM, 0))) if A.BASE_NDIM else product.data
    return Scalar.wrap(data, product.sub_batch_ndim)


def vdot(a: TensorWrapper, b: TensorWrapper) -> Scalar:
    """The dot product of any two types with three components."""
    return inner(Vec(a), Vec(b))


def outer(a: T, b: T) -> Any:
    """The dyad: an SSR4 from two SR2, or an R2 from two Vec."""
    require(a, SR2, Vec)
    require(b, type(a))
    (x, y), rank = align(a, b)
    return (SSR4 if isinstance(a, SR2) else R2).wrap(x.unsqueeze(-1) * y.unsqueeze(-2), rank)


def cross(a: TensorWrapper, b: TensorWrapper) -> Vec:
    """The cross product of any two types with three components."""
    return r2_from_wr2(WR2(a)) @ Vec(b)


def norm(A: TensorWrapper, eps: float = 0.0) -> Scalar:
    """sqrt(A:A + eps). `EPS` keeps the derivatives finite at A = 0, and moves no other value."""
    if eps == EPS:
        return sqrt(off_zero(inner(A, A)))
    return sqrt(inner(A, A) + eps if eps else inner(A, A))


def norm_pow(A: TensorWrapper, p: Scalar) -> Scalar:
    """norm(A, EPS)^p. It needs no root, and no guard at A = 0."""
    return elementwise(torch.pow, off_zero(inner(A, A)), 0.5 * p)


def unit(A: T, eps: float = 0.0) -> T:
    """A / norm(A, eps)."""
    return A * (1 / norm(A, eps))


def tr(A: SR2 | R2) -> Scalar:
    """The trace."""
    return inner(A, eye(A))


def vol(A: T) -> T:
    """The volumetric part, tr(A) I / 3."""
    return inner(A, eye(A)) / 3 * eye(A)


def dev(A: T) -> T:
    """The deviatoric part, A - vol(A)."""
    return A - vol(A)


def _matrix(A: TensorWrapper) -> R2:
    require(A, SR2, R2)
    return A if isinstance(A, R2) else _full(A, SR2)


def _rolled(m: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    m = torch.cat([m[..., rows:, :], m[..., :rows, :]], -2)
    return torch.cat([m[..., columns:], m[..., :columns]], -1)


def _cofactors(A: R2) -> tuple[R2, Scalar]:
    """The cofactor matrix and the determinant."""
    m = A.data
    cofactors = _rolled(m, 1, 1) * _rolled(m, 2, 2) - _rolled(m, 1, 2) * _rolled(m, 2, 1)
    determinant = (m[..., 0, :] * cofactors[..., 0, :]).sum(-1)
    return A.like(cofactors), Scalar.wrap(determinant, A.sub_batch_ndim)


def det(A: SR2 | R2) -> Scalar:
    """The determinant."""
    return _cofactors(_matrix(A))[1]


def inv(A: T) -> T:
    """The inverse of an SR2 or an R2."""
    cofactors, determinant = _cofactors(_matrix(A))
    adjugate = cofactors.base.transpose()
    return (adjugate if isinstance(A, R2) else triangle(adjugate, SR2)) * (1 / determinant)


def components(S: SR2) -> list[Scalar]:
    """xx, yy, zz, yz, xz and xy, with no Mandel factor."""
    require(S, SR2)
    return [Scalar.wrap(x, S.sub_batch_ndim) for x in (S.data * _UNWEIGHT.to(S.data)).unbind(-1)]


def from_components(*parts: Scalar) -> SR2:
    """The inverse of `components`."""
    data, rank = align(*parts)
    stacked = torch.stack(torch.broadcast_tensors(*data), -1)
    return SR2.wrap(stacked * (1 / _UNWEIGHT).to(stacked), rank)


def vec_component(v: Vec, i: int) -> Scalar:
    """Component 0, 1 or 2."""
    return Scalar.wrap(Vec(v).data[..., i], v.sub_batch_ndim)


def vec_from_scalars(s0: Scalar, s1: Scalar, s2: Scalar) -> Vec:
    """The vector with these components."""
    data, rank = align(Scalar(s0), Scalar(s1), Scalar(s2))
    return Vec.wrap(torch.stack(torch.broadcast_tensors(*data), -1), rank)
