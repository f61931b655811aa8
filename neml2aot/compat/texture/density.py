"""Densities on the rotations, in multiples of the uniform one. All rotations have the volume pi."""

from __future__ import annotations

import math
from typing import Any

import scipy.special
import torch
from torch import Tensor

from neml2aot.errors import InputError
from neml2aot.types import MRP, Scalar, dV, to_quaternion


def gauss_points(deg: int, device: Any = None) -> tuple[Tensor, Tensor]:
    """Gauss-Legendre points and weights on [-1, 1]."""
    points, weights = scipy.special.roots_legendre(deg)
    return torch.tensor(points, device=device), torch.tensor(weights, device=device)


def spherical_quadrature(deg: int, device: Any = None) -> tuple[Tensor, Tensor]:
    """Points (radius, polar angle, azimuth) in the unit ball, and their volumes."""
    nodes, weights = gauss_points(deg, device)
    half = nodes.new_tensor([1, math.pi, math.tau]) / 2
    points = half * (1 + torch.cartesian_prod(*[nodes] * 3))
    boxes = (half * torch.cartesian_prod(*[weights] * 3)).prod(1)
    return points, boxes * points[:, 0] ** 2 * points[:, 1].sin()


def rotation_quadrature(deg: int, device: Any = None) -> tuple[MRP, Scalar]:
    """The unit ball of modified Rodrigues parameters holds each rotation once."""
    points, volumes = spherical_quadrature(deg, device)
    radius, polar, azimuth = points.T
    across = torch.view_as_real(torch.polar(radius * polar.sin(), azimuth))
    rotations = MRP(torch.column_stack([across, radius * polar.cos()]))
    return rotations, dV(rotations) * Scalar(volumes)


def beta(z1: Tensor, z2: Tensor) -> Tensor:
    return (z1.lgamma() + z2.lgamma() - (z1 + z2).lgamma()).exp()


def split(X: MRP, i: int) -> tuple[MRP, MRP]:
    """All the orientations but one, and that one."""
    return MRP(torch.cat([X.data[:i], X.data[i:][1:]])), MRP(X.data[i])


class Kernel(torch.nn.Module):
    """A bell of half-width `h`, as a function of the cosine of half the angle to its centre."""

    def __init__(self, h: Tensor) -> None:
        super().__init__()
        self.h = h


class DeLaValleePoussinKernel(Kernel):
    def forward(self, X: Tensor) -> Tensor:
        # cos(angle / 2)^power is 1/2 at the angle h. The mean over all rotations is to be 1.
        power = -math.log(2) / (self.h / 2).cos().log()
        return X**power * (math.pi / 2) / beta(power.new_tensor(1.5), (power + 1) / 2)


class ODF(torch.nn.Module):
    def __init__(self, X: MRP) -> None:
        super().__init__()
        if len(X.batch_shape) != 1:
            raise InputError(f"the orientations need one batch axis, not {tuple(X.batch_shape)}")
        self.X = X

    @property
    def n(self) -> int:
        return self.X.shape[0]

    def texture_index(self, deg: int = 5) -> Tensor:
        """The integral of (density / pi)^2."""
        rotations, volumes = rotation_quadrature(deg, self.X.device)
        return self(rotations).square() @ volumes.data / math.pi**2


class KDEODF(ODF):
    """The mean of a kernel about each orientation."""

    def __init__(self, X: MRP, kernel: Kernel) -> None:
        super().__init__(X)
        self.kernel = kernel

    def _bells(self, Y: MRP) -> Tensor:
        centres, at = (to_quaternion(MRP(x.data.double())).data for x in (self.X, Y))
        return self.kernel((at @ centres.T).abs().clamp(max=1))

    def forward(self, Y: MRP) -> Tensor:
        return self._bells(Y).mean(-1)

    def leave_out(self, i: int | slice) -> Tensor:
        """The density over pi that the others give at orientation i."""
        bells = self._bells(MRP(self.X.data[i]))
        return (bells.sum(-1) - self.kernel(bells.new_ones(()))) / (math.pi * (self.n - 1))

    def optimize_kernel(self, miter: int = 50, verbose: bool = False, lr: float = 0.01) -> None:
        """Least-squares cross-validation of the half-width, by Adam."""
        self.kernel.h = torch.nn.Parameter(self.kernel.h)
        adam = torch.optim.Adam(self.kernel.parameters(), lr)
        for step in range(miter):
            risk = self.texture_index() - 2 * self.leave_out(slice(None)).mean()
            if verbose:
                print(f"iteration {step}: loss {risk.item():.5e}")
            adam.zero_grad()
            risk.backward()
            adam.step()
