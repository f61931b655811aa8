"""The rotations of the crystal classes, from orix."""

from __future__ import annotations

from typing import Any

import torch

from neml2aot.errors import InputError, suggest
from neml2aot.types import R2

# orix's name for the group whose axes lie as NEML2's do.
_GROUPS = {
    "432": "O",
    "23": "T",
    "622": "D6",
    "32": "D3y",
    "6": "C6",
    "3": "C3",
    "42": "D4",
    "4": "C4",
    "222": "D2",
    "2": "C2y",
    "1": "C1",
}
ORBIFOLDS = tuple(_GROUPS)


def symmetry(orbifold: str, *, dtype: Any = None, device: Any = None) -> R2:
    """The rotation matrices of a class, along a sub-batch axis."""
    from orix.quaternion import symmetry as groups  # takes seconds

    if orbifold not in _GROUPS:
        raise InputError(f"{orbifold!r} is not a crystal class. {suggest(orbifold, _GROUPS)}")
    matrices = getattr(groups, _GROUPS[orbifold]).to_matrix()
    return R2(torch.tensor(matrices, dtype=dtype or torch.float64, device=device), 1)


def cubic_symmetry_operators(*, dtype: Any = None, device: Any = None) -> R2:
    return symmetry("432", dtype=dtype, device=device)
