"""The tensor types that variables and parameters can have."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, Self

import torch

from neml2aot.errors import InputError
from neml2aot.types.tensor import TensorWrapper, align


class Scalar(TensorWrapper):
    """A number."""

    @classmethod
    def from_value(cls, value: float, *, like: TensorWrapper) -> Self:
        return cls(value, dtype=like.dtype, device=like.device)

    @classmethod
    def arange(
        cls, start: float, end: float | None = None, step: float = 1, **options: Any
    ) -> Self:
        start, end = (0, start) if end is None else (start, end)
        return cls(torch.arange(start, end, step, dtype=torch.float64), **options)


class Vec(TensorWrapper):
    """A vector. `x, y, z = v` gives its components."""

    BASE_SHAPE = (3,)

    def __iter__(self) -> Iterator[Scalar]:
        return (Scalar.wrap(x, self.sub_batch_ndim) for x in self.data.unbind(-1))


class SR2(TensorWrapper):
    """A symmetric second-order tensor in Mandel form: xx, yy, zz, then sqrt(2) (yz, xz, xy)."""

    BASE_SHAPE = (6,)

    @classmethod
    def fill(cls, *components: Any, **options: Any) -> Self:
        """From one diagonal value, from three, or from xx, yy, zz, yz, xz, xy (not Mandel)."""
        if len(components) not in (1, 3, 6):
            raise InputError(f"SR2.fill takes 1, 3 or 6 numbers, not {len(components)}")
        shear = [math.sqrt(2) * float(x) for x in components[3:] or (0, 0, 0)]
        return super().fill(*(components * 3)[:3], *shear, **options)

    @classmethod
    def identity(cls, **options: Any) -> Self:
        return cls.fill(1, **options)


class WR2(TensorWrapper):
    """A skew second-order tensor, as its axial vector."""

    BASE_SHAPE = (3,)

    @classmethod
    def identity(cls, **options: Any) -> Self:
        """No spin."""
        return cls.zeros(**options)


class R2(TensorWrapper):
    """A second-order tensor."""

    BASE_SHAPE = (3, 3)

    @classmethod
    def identity(cls, **options: Any) -> Self:
        return cls(torch.eye(3, dtype=torch.float64), **options)


class MRP(TensorWrapper):
    """A rotation, as modified Rodrigues parameters: the axis times tan(angle / 4)."""

    BASE_SHAPE = (3,)

    @classmethod
    def identity(cls, **options: Any) -> Self:
        return cls.zeros(**options)

    @classmethod
    def _from_quaternion(cls, q: torch.Tensor, sub_batch_ndim: int) -> Self:
        """From a quaternion of any length and sign; the angle comes out at most pi."""
        q = torch.where(q[..., :1] < 0, -q, q)
        length = (q * q).sum(-1, keepdim=True).sqrt()
        return cls(q[..., 1:] / (length + q[..., :1]), sub_batch_ndim)

    @classmethod
    def rand(cls, *batch: int, **options: Any) -> Self:
        """Rotations drawn uniformly, by Shoemake's method, from torch's global generator."""
        u, a, b = torch.rand(*batch, 3, dtype=torch.float64).unbind(-1)
        p, q, a, b = (1 - u).sqrt(), u.sqrt(), math.tau * a, math.tau * b
        quaternion = torch.stack([p * a.sin(), p * a.cos(), q * b.sin(), q * b.cos()], -1)
        return cls(cls._from_quaternion(quaternion, 0), **options)

    @classmethod
    def from_axis_angle(cls, n: Vec, theta: Scalar) -> Self:
        """The turn by `theta` radians about `n`, which may have any length."""
        axis = cls.wrap(n.data / (n.data * n.data).sum(-1, keepdim=True).sqrt(), n.sub_batch_ndim)
        return axis * theta.like(torch.tan(theta.data / 4))

    @classmethod
    def from_axis_angle_standard(cls, n: Vec, theta: Scalar) -> Self:
        """The same turn, with the angle brought within pi of zero."""
        return cls.from_axis_angle(n, theta.like(2 * torch.atan(torch.tan(theta.data / 2))))

    @classmethod
    def from_matrix(cls, M: R2) -> Self:
        """From a rotation matrix."""
        m, eye = M.data, torch.eye(3).to(M.data)
        trace = (m * eye).sum((-2, -1), keepdim=True)
        axial = (m - m.mT)[..., None, [2, 0, 1], [1, 2, 0]]
        top = torch.cat([1 + trace, axial], -1)
        rest = torch.cat([axial.mT, m + m.mT + (1 - trace) * eye], -1)
        # This is 4 q q^T. Its longest row gives q accurately, also for a half turn.
        rows = torch.cat([top, rest], -2)
        longest = rows.diagonal(dim1=-2, dim2=-1).argmax(-1)[..., None, None]
        return cls._from_quaternion(rows.take_along_dim(longest, -2).squeeze(-2), M.sub_batch_ndim)

    @classmethod
    def rotation_from_to(cls, v1: Vec, v2: Vec) -> Self:
        """The least turn that takes one unit vector to another."""
        data, rank = align(v1, v2)
        a, b = torch.broadcast_tensors(*data)
        scalar = 1 + (a * b).sum(-1, keepdim=True)
        return cls._from_quaternion(torch.cat([scalar, a.cross(b, dim=-1)], -1), rank)


class SSR4(TensorWrapper):
    """A fourth-order tensor with both minor symmetries, in Mandel form."""

    BASE_SHAPE = (6, 6)

    @classmethod
    def _cubic(cls, normal: float, lateral: float, shear: float, **options: Any) -> Self:
        rows = [[normal if i == j else lateral for j in range(3)] + [0] * 3 for i in range(3)]
        rows += [[shear if i == j else 0 for j in range(6)] for i in range(3, 6)]
        return cls(rows, **options)

    @classmethod
    def identity(cls, **options: Any) -> Self:
        """outer(I, I), as in NEML2. The map that changes nothing is `identity_sym`."""
        return cls._cubic(1, 1, 0, **options)

    @classmethod
    def identity_sym(cls, **options: Any) -> Self:
        return cls._cubic(1, 0, 1, **options)

    @classmethod
    def identity_vol(cls, **options: Any) -> Self:
        return cls._cubic(1 / 3, 1 / 3, 0, **options)

    @classmethod
    def identity_dev(cls, **options: Any) -> Self:
        return cls._cubic(2 / 3, -1 / 3, 1, **options)

    @classmethod
    def identity_C1(cls, **options: Any) -> Self:
        """Ones where a cubic stiffness has C11."""
        return cls._cubic(1, 0, 0, **options)

    @classmethod
    def identity_C2(cls, **options: Any) -> Self:
        """Ones where a cubic stiffness has C12."""
        return cls._cubic(0, 1, 0, **options)

    @classmethod
    def identity_C3(cls, **options: Any) -> Self:
        """Ones where a cubic stiffness has 2 C44."""
        return cls._cubic(0, 0, 1, **options)


class MillerIndex(TensorWrapper):
    """A lattice direction or plane."""

    BASE_SHAPE = (3,)


class Quaternion(TensorWrapper):
    """A rotation, as a unit quaternion with the real part first. No variable has this type."""

    BASE_SHAPE = (4,)

    @classmethod
    def identity(cls, **options: Any) -> Self:
        return cls.fill(1, 0, 0, 0, **options)


KINDS: dict[str, type[TensorWrapper]] = {
    kind.__name__: kind for kind in (Scalar, Vec, SR2, WR2, R2, MRP, SSR4, MillerIndex)
}
