"""The principal axes of a symmetric tensor, with no loop or branch, so that every engine has them.

Cardano's formula loses half the digits of two roots that are close. So it gives only the root that
lies apart, and one plane rotation gives the others (Scherzinger and Dohrmann, 2008).
"""

from __future__ import annotations

import torch
from torch import Tensor

from neml2aot.types.algebra import det, r2_from_sr2
from neml2aot.types.kinds import SR2


def principal_axes(mandel: Tensor) -> Tensor:
    """Orthonormal rows, by rising eigenvalue. Their slopes are not to be taken."""
    deviator = _deviator(mandel)
    half = det(SR2.wrap(deviator)).data / 2
    # With this sign, the root that lies apart is the largest.
    falls = (half < 0)[..., None, None]
    B = r2_from_sr2(SR2.wrap(deviator)).data
    B = torch.where(falls, -B, B)
    top = _axis(B, _largest_root(half.abs()))
    low, middle = _turned(B, *_across(top))
    rows = torch.stack([low, middle, top], -2)
    return torch.where(falls, torch.stack([top, middle, low], -2), rows)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)


def _deviator(mandel: Tensor) -> Tensor:
    """Scaled so that B : B = 6. Differences keep its trace at zero, however small it is."""
    xx, yy, zz, *shears = mandel.unbind(-1)
    a, b = xx - yy, yy - zz
    B = torch.stack([2 * a + b, b - a, -a - 2 * b, *(3 * x for x in shears)], -1)
    size = B.abs().sum(-1, keepdim=True)
    # Any axes will do for a multiple of the identity.
    spherical = size <= 1e-290
    B = torch.where(spherical, B.new_tensor([-1, 0, 1, 0, 0, 0]), B)
    B = B * (1 / torch.where(spherical, 1.0, size))
    return B * torch.rsqrt(_dot(B, B) * (1 / 6))


def _largest_root(r: Tensor) -> Tensor:
    """Of x^3 - 3 x = 2 r, for r from 0 to 1. The fit is within 1e-4 of it."""
    x = 1.73212 + r * (0.33082 + r * (-0.08177 + r * 0.01889))
    for _ in range(2):
        x = (x * x * x + r) / (1.5 * (x * x) - 1.5)
    return x


def _axis(B: Tensor, root: Tensor) -> Tensor:
    """Each row of the adjugate of B - root I lies along it. The longest is the most accurate."""
    x, eye = root[..., None, None], torch.eye(3, dtype=B.dtype, device=B.device)
    square = _dot(B[..., :, None, :], B[..., None, :, :])[..., 0]
    a, b, c = (square + x * B + (x * x - 3) * eye).unbind(-2)
    aa, bb, cc = a[..., :1], b[..., 1:2], c[..., 2:]
    row = torch.where((aa > bb) & (aa > cc), a, torch.where(bb > cc, b, c))
    return row * torch.rsqrt(_dot(row, row))


def _across(axis: Tensor) -> tuple[Tensor, Tensor]:
    """Two unit vectors at right angles to it and to each other (Duff and others, 2017)."""
    x, y, z = torch.where(axis[..., 2:] < 0, -axis, axis).unbind(-1)
    k = 1 / (1 + z)
    u, w = [1 - x * x * k, -(x * y * k), -x], [-(x * y * k), 1 - y * y * k, -y]
    return torch.stack(u, -1), torch.stack(w, -1)


def _turned(B: Tensor, u: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    """The principal axes in the plane of u and w, that of the smaller root first."""
    Bu, Bw = (_dot(B, x[..., None, :])[..., 0] for x in (u, w))
    lead, shear = (_dot(u, Bu) - _dot(w, Bw)) / 2, _dot(w, Bu)
    # The constant is below round-off, and settles a double root.
    major = lead.abs() + torch.sqrt(lead * lead + shear * shear) + 1e-17
    scale = torch.rsqrt(major * major + shear * shear)
    cos = torch.where(lead < 0, shear, major) * scale
    sin = torch.where(lead < 0, major, shear) * scale
    return cos * w - sin * u, cos * u + sin * w
