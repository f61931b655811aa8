"""The unit of building: one file of an artifact."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from neml2aot.backends.processes import Children


@dataclass(frozen=True)
class BuildFile:
    """`make` works in an empty folder and returns the file. `recipe` is all that the file depends
    on beyond neml2aot itself. A `heavy` file works in Python, so it goes to a worker process.
    `effort` only orders the files."""

    path: str
    recipe: str
    make: Callable[[Path, Children], Path]
    heavy: bool = False
    effort: int = 0


@dataclass(frozen=True)
class Build:
    """The files for one device, dtype and engine. `details` go into the metadata as they are.
    Graphs come with the `schedule` that calls them, and may have `goldens` to be checked on."""

    device: str
    dtype: str
    engine: str
    files: list[BuildFile]
    details: dict[str, Any] = field(default_factory=dict)
    schedule: dict[str, Any] | None = None
    goldens: Sequence[BuildFile] = ()


def digest(*parts: Any) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else repr(part).encode()
        hashed.update(hashlib.sha256(data).digest())
    return hashed.hexdigest()
