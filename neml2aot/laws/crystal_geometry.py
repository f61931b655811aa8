"""The slip systems of a crystal, in its own frame."""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from neml2aot.inputs.document import parse_number
from neml2aot.schema import REQUIRED, Component, Declaration, Option, register
from neml2aot.types import R2, SR2, WR2, MillerIndex, Scalar, TensorWrapper
from neml2aot.types.algebra import triangle

Indices = tuple[int, ...]

# The 24 rotations of a cube, as the image of (x, y, z); a capital is the negative. Their order
# numbers the slip systems and fixes their signs, so it must be NEML2's.
_CUBE = """xyz zxy yzx YzX YZx yZX ZxY ZXy zXY XyZ XYz xYZ
           ZYX zYx zyX Zyx XZY xZy xzY Xzy YXZ yXz yxZ Yxz"""

# A direction and a plane of each named family of a hexagonal crystal.
_HEXAGONAL = {
    "basal": ((2, -1, -1, 0), (0, 0, 0, 1)),
    "prismatic": ((2, -1, -1, 0), (0, 1, -1, 0)),
    "pyramidal_a": ((2, -1, -1, 0), (0, 1, -1, 1)),
    "pyramidal_ca1": ((2, -1, -1, 3), (-1, 0, 1, 1)),
    "pyramidal_ca2": ((2, -1, -1, 3), (-2, 1, 1, 2)),
}


class _Constant(Declaration):
    """Numbers or a [Tensors] block, fixed when the file is read."""

    role = "PARAMETER"

    def __init__(self, kind: type[TensorWrapper], doc: str) -> None:
        super().__init__(kind, "", doc, REQUIRED)

    def bind(self, owner: Component) -> None:
        field: Any = self.field(owner)
        words, count = field.words(), math.prod(self.kind.BASE_SHAPE)
        if len(words) == 1 and parse_number(words[0]) is None:
            data = owner.factory.get_typed_tensor(words[0], self.kind, field).data
        elif words and len(words) % count == 0:
            data = torch.tensor([field.number(word) for word in words], dtype=torch.float64)
        else:
            raise field.error(f"needs a [Tensors] block, or numbers in groups of {count}")
        owner.settled[self.attribute] = data.reshape(-1, count).tolist()


class Crystal(Component):
    """Slip systems, in families that symmetry makes of one direction and one plane."""

    SECTION = "Data"

    def images(self, indices: Indices) -> list[Indices]:
        """The directions, or planes, that symmetry makes of one."""
        raise NotImplementedError

    def vectors(self, directions: Tensor, planes: Tensor) -> tuple[Tensor, Tensor]:
        """Along the directions and across the planes, of any length, in the crystal frame."""
        return directions, planes

    def make_systems(self, directions: list[Indices], planes: list[Indices]) -> None:
        if len(directions) != len(planes):
            message = f"has {len(planes)} plane(s) for {len(directions)} direction(s)"
            raise self.error(message, "slip_planes")
        families = [self._systems(*pair) for pair in zip(directions, planes, strict=True)]
        self.family_sizes = [len(family) for family in families]
        self.systems = [system for family in families for system in family]
        self.nslip = len(self.systems)
        # Whole numbers for as long as can be, so zeros are exact and equal entries stay equal.
        d, n = self.vectors(*torch.tensor(self.systems, dtype=torch.float64).unbind(1))
        dyad = R2(d[:, :, None] * n[:, None, :], 1)
        length = Scalar(((d * d).sum(-1) * (n * n).sum(-1)).sqrt(), 1)
        # The Schmid tensors and their symmetric and skew parts, over the slip systems.
        self.A: R2 = dyad / length
        self.M: SR2 = triangle(dyad + dyad.base.transpose(), SR2) / (2 * length)
        self.W: WR2 = triangle(dyad - dyad.base.transpose(), WR2) / (2 * length)

    def _family(self, indices: Indices) -> list[Indices]:
        """The equivalent directions, or planes, keeping the first of each opposite pair."""
        divisor = math.gcd(*indices)
        found: list[Indices] = []
        for member in self.images(tuple(i // divisor for i in indices)):
            if member not in found and tuple(-i for i in member) not in found:
                found.append(member)
        return found

    def _systems(self, direction: Indices, plane: Indices) -> list[tuple[Indices, Indices]]:
        systems = [
            (d, n)
            for d in self._family(direction)
            for n in self._family(plane)
            if sum(i * j for i, j in zip(d, n, strict=True)) == 0
        ]
        if not systems:
            message = f"no direction like {direction} lies in a plane like {plane}"
            raise self.error(message, "slip_planes")
        return systems


@register
class CubicCrystal(Crystal):
    """Every slip system that cubic symmetry makes of the given directions and planes.

    A system with unit direction d and unit normal n has the Schmid tensor outer(d, n).
    """

    lattice_parameter = _Constant(Scalar, "The edge of the unit cell; no law depends on it")
    slip_directions = _Constant(MillerIndex, "One direction of each family of slip systems")
    slip_planes = _Constant(MillerIndex, "One plane of each family, in the same order")

    def setup(self) -> None:
        if not all(edge > 0 for (edge,) in self.settled["lattice_parameter"]):
            raise self.error("must be positive", "lattice_parameter")
        self.make_systems(self._indices("slip_directions"), self._indices("slip_planes"))

    def images(self, indices: Indices) -> list[Indices]:
        signed = dict(zip("xyzXYZ", [s * i for s in (1, -1) for i in indices], strict=True))
        return [tuple(signed[letter] for letter in image) for image in _CUBE.split()]

    def _indices(self, option: str) -> list[Indices]:
        rows = self.settled[option]
        if not rows or not all(any(row) and all(i % 1 == 0 for i in row) for row in rows):
            raise self.error(f"needs whole numbers that are not all zero, but got {rows}", option)
        return [tuple(map(int, row)) for row in rows]


@register
class HexagonalCrystal(Crystal):
    """The slip systems of a hexagonal crystal, by family. Its c axis lies along z.

    The named families are basal (3 systems), prismatic (3), pyramidal_a (6), and with the
    direction c + a pyramidal_ca1 (12, on {10-11}) and pyramidal_ca2 (6, on {11-22}).
    """

    c_over_a = Option(float, doc="The ratio of the cell's height to its edge")
    slip_families = Option(list[str], doc="Families by name", default=[], choices=(*_HEXAGONAL,))
    slip_directions = Option(
        list[list[str]], doc="Further families: u v t w for each, with `;` between", default=[]
    )
    slip_planes = Option(list[list[str]], doc="h k i l for each of those", default=[])
    x_axis = Option(
        str,
        doc="What lies along x: a1, which is [2-1-10], or the normal of (10-10)",
        default="a",
        choices=("a", "a*"),
    )

    def setup(self) -> None:
        if self.c_over_a <= 0:
            raise self.error("must be positive", "c_over_a")
        if len(set(self.slip_families)) < len(self.slip_families):
            raise self.error("names a family twice", "slip_families")
        directions, planes = (
            [_HEXAGONAL[name][side] for name in self.slip_families] + self._indices(option)
            for side, option in enumerate(("slip_directions", "slip_planes"))
        )
        if not directions and not planes:
            raise self.error("needs 'slip_families', or 'slip_directions' and 'slip_planes'")
        self.make_systems(directions, planes)

    def images(self, indices: Indices) -> list[Indices]:
        """The three basal indices may come in any order, and the fourth with either sign."""
        *basal, axial = indices
        return [(*x, s * axial) for x in itertools.permutations(basal) for s in (1, -1)]

    def vectors(self, directions: Tensor, planes: Tensor) -> tuple[Tensor, Tensor]:
        def cartesian(indices: Tensor, height: float) -> Tensor:
            u, v, t, w = indices.unbind(-1)
            if self.x_axis == "a":
                return torch.stack([1.5 * u, 0.75**0.5 * (v - t), height * w], -1)
            return torch.stack([0.75**0.5 * (u - t), 1.5 * v, height * w], -1)

        return cartesian(directions, self.c_over_a), cartesian(planes, 1.5 / self.c_over_a)

    def _indices(self, option: str) -> list[Indices]:
        field = self.block.fields.get(option)
        if field is None:
            return []
        rows = [tuple(map(field.integer, row)) for row in field.rows() if row]
        for row in rows:
            if len(row) != 4 or sum(row[:3]) != 0 or not any(row):
                raise field.error(
                    "needs four Miller-Bravais indices for each family, with ; between families. "
                    f"The first three add up to 0, and not all are 0. It has {row}."
                )
        return rows
