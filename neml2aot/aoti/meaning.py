"""The roles and the start that an artifact's metadata holds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from neml2aot.program.roles import Roles, resolve
from neml2aot.types import KINDS, TensorWrapper


def stored_roles(metadata: Mapping[str, Any]) -> Roles:
    if "roles" in metadata:
        return Roles(metadata["roles"], metadata["loads"], metadata["history"])
    # Formats 1 and 2 have only the names.
    sides = metadata["inputs"], metadata["outputs"]
    return resolve(*({port["name"]: port["var_type"] for port in ports} for ports in sides))


def stored_start(metadata: Mapping[str, Any]) -> dict[str, TensorWrapper]:
    start = {}
    for port in (x for x in metadata["outputs"] if "initial" in x):
        kind, numbers = KINDS[port["var_type"]], torch.tensor(port["initial"], dtype=torch.float64)
        sites = port["sub_batch_shape"] if len(numbers.view(-1, *kind.BASE_SHAPE)) > 1 else []
        start[port["name"]] = kind.wrap(numbers.view((*sites, *kind.BASE_SHAPE)), len(sites))
    return start
