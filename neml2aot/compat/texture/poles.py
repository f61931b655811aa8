"""Poles and directions on the sphere, and their places in a figure."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from scipy.spatial import SphericalVoronoi
from torch import Tensor

from neml2aot.compat.symmetry import symmetry
from neml2aot.errors import InputError, suggest
from neml2aot.types import MRP, R2, Scalar, Vec, compose, euler_rodrigues, unit


class _Projection:
    """From the upper hemisphere to a disc of radius `limit`."""

    limit: float
    # The factor on x and y, from the height; and the height, from the squared radius in the disc.
    scale: Callable[[Tensor], Tensor]
    height: Callable[[Tensor], Tensor]

    def __call__(self, v: Tensor) -> Tensor:
        return v[..., :2] * self.scale(v[..., 2:])

    def inverse(self, v: Tensor) -> Tensor:
        """As in NEML2, the point comes back on the lower hemisphere."""
        z = self.height(v.square().sum(-1, keepdim=True))
        return torch.cat([v / self.scale(z), -z], -1)


class StereographicProjection(_Projection):
    limit = 1.0
    scale = staticmethod(lambda z: 1 / (1 + z))
    height = staticmethod(lambda square: (1 - square) / (1 + square))


class LambertProjection(_Projection):
    limit = math.sqrt(2)
    scale = staticmethod(lambda z: (2 / (1 + z)).sqrt())
    height = staticmethod(lambda square: 1 - square / 2)


available_projections = {"stereographic": StereographicProjection(), "lambert": LambertProjection()}


def projection_named(name: str) -> _Projection:
    if name not in available_projections:
        raise InputError(f"there is no projection {name!r}. {suggest(name, available_projections)}")
    return available_projections[name]


def cart2polar(v: Tensor) -> Tensor:
    """The angle, then the radius."""
    number = torch.view_as_complex(v.contiguous())
    return torch.stack([number.angle(), number.abs()], -1)


def symmetry_operators_as_R2(
    orbifold: str, device: Any = None, include_inversion: bool = False
) -> R2:
    turns = symmetry(orbifold, device=device).data
    return R2(torch.cat([turns, -turns]) if include_inversion else turns, 1)


def _unit(direction: Any) -> Tensor:
    return unit(Vec(direction, dtype=torch.float64)).data


def _images(vectors: Tensor, orbifold: str, include_inversion: bool = False) -> Tensor:
    """Under each operator of a class, along a new axis before the components."""
    operators = symmetry_operators_as_R2(orbifold, vectors.device, include_inversion).data
    return torch.einsum("sij,...j->...si", operators, vectors)


def _matrices(orientations: Any) -> Tensor:
    return euler_rodrigues(MRP(orientations, dtype=torch.float64)).data


def pole_figure_points(
    orientations: Any,
    pole: Any,
    projection: str = "stereographic",
    crystal_symmetry: str = "1",
    sample_symmetry: str = "1",
) -> Tensor:
    """Where the crystals' poles meet the upper hemisphere of the sample."""
    in_sample = _images(_unit(pole), crystal_symmetry) @ _matrices(orientations).mT
    poles = _images(in_sample, sample_symmetry)
    return projection_named(projection)(poles[poles[..., 2] >= 0])


class IPFReduction:
    """Keeps the directions inside a spherical triangle: by default 001, 101, 111."""

    def __init__(self, v0: Any = None, v1: Any = None, v2: Any = None) -> None:
        corners = zip((v0, v1, v2), ([0, 0, 1], [1, 0, 1], [1, 1, 1]), strict=True)
        self.v = [Vec(_unit(usual if given is None else given)) for given, usual in corners]
        if any(corner.batch_shape for corner in self.v):
            raise InputError("each corner must be one direction")

    def __call__(self, v: Vec) -> Vec:
        # A direction is inside if it is a positive combination of the corners.
        shares = v.data @ torch.stack([corner.data for corner in self.v]).to(v.data).inverse()
        return Vec(v.data[(shares > 0).all(-1)])


def inverse_pole_figure_points(
    orientations: Any,
    direction: Any,
    projection: str = "stereographic",
    crystal_symmetry: str = "1",
    sample_symmetry: str = "1",
    reduction: IPFReduction | None = None,
) -> Tensor:
    """Where a direction of the sample lies in each crystal."""
    in_crystal = _images(_unit(direction), sample_symmetry, True) @ _matrices(orientations)
    images = _images(in_crystal, crystal_symmetry)
    kept = (reduction or IPFReduction())(Vec(images[images[..., 2] > 0]))
    return projection_named(projection)(kept.data)


def arbitrary_hemispherical_quadrature(
    points: Tensor, rtol: float = 1e-5, atol: float = 1e-8
) -> Tensor:
    """The area of a hemisphere that is nearest to each of its points."""
    flat = points.detach().reshape(-1, 3).double().cpu()
    is_rim = flat[:, 2].abs() <= atol
    # With the mirror images, no cell of an inner point crosses the equator.
    sphere = torch.cat([flat, flat[~is_rim] * flat.new_tensor([1, 1, -1])])
    cells = torch.from_numpy(SphericalVoronoi(sphere.numpy()).calculate_areas()[: len(flat)])
    return torch.where(is_rim, cells / 2, cells).view(points.shape[:-1]).to(points.device)


def pole_figure_odf(
    odf: Callable[[MRP], Tensor],
    pole: Any,
    projection: str = "stereographic",
    crystal_symmetry: str = "1",
    nradial: int = 20,
    ntheta: int = 40,
    nquad: int = 50,
    nchunk: int = 1000,
    offset_fraction: float = 0.01,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """The density of a pole on a polar grid, in multiples of uniform, and the grid's angles and
    radii. It is the mean of the ODF over all rotations that take the pole to that direction."""
    chosen, poles = projection_named(projection), _images(_unit(pole), crystal_symmetry)
    place: dict[str, Any] = {"dtype": torch.float64, "device": poles.device}
    # The first ring is kept off the centre, so that its points are distinct.
    radii = torch.linspace(offset_fraction * chosen.limit / nradial, chosen.limit, nradial, **place)
    angles = torch.linspace(0, math.tau, ntheta + 1, **place)
    directions = Vec(chosen.inverse(torch.view_as_real(torch.polar(radii[:, None], angles[:-1]))))
    spins = Scalar(torch.arange(nquad, **place).view(-1, 1, 1) * math.tau / nquad)
    about = MRP.from_axis_angle_standard(directions, spins)
    density = torch.zeros(nradial, ntheta, **place)
    for image in poles:
        fibres = compose(about, MRP.rotation_from_to(Vec(image), directions)).data
        values = torch.cat([odf(MRP(chunk)) for chunk in fibres.reshape(-1, 3).split(nchunk)])
        density = density + values.view(fibres.shape[:-1]).sum(0)
    areas = arbitrary_hemispherical_quadrature(directions.data)
    density = density * math.tau / (density * areas).sum()
    radii[0] = 0
    closed = torch.column_stack([density, density[:, 0]])
    return closed, (angles.expand_as(closed), radii[:, None].expand_as(closed))
