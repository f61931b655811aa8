"""Built files by the content that they were built from, and whole artifacts by their source.

An entry holds its own hash, so a damaged one is a miss. The folder can be deleted at any time.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import platform
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from neml2aot.backends import toolchain
from neml2aot.backends.files import BuildFile, digest
from neml2aot.export.metadata import metadata_text
from neml2aot.pipeline.publishing import write_atomically


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "neml2aot"
    return Path(os.environ.get("NEML2AOT_CACHE") or default)


@functools.cache
def own_source() -> str:
    """A hash of our code, so that no change to it can leave a stale file. Machines that share a
    cache may also differ in their C library."""
    files = [*toolchain.INCLUDE.rglob("*.h"), *Path(__file__).parents[1].rglob("*.py")]
    return digest(platform.libc_ver(), *(file.read_bytes() for file in sorted(files)))


def fetch(key: str) -> bytes | None:
    try:
        entry = (cache_folder() / key).read_bytes()
    except OSError:
        return None
    return entry[32:] if hashlib.sha256(entry[32:]).digest() == entry[:32] else None


def store(key: str, data: bytes) -> None:
    # A cache that cannot be written only costs time.
    with contextlib.suppress(OSError):
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(cache_folder() / key, hashlib.sha256(data).digest() + data)


def cell_key(cell: BuildFile) -> str:
    return digest(cell.recipe, own_source())


def store_artifact(
    key: str, metadata: dict[str, Any], cells: Sequence[BuildFile], notes: list[str]
) -> None:
    store(
        key, json.dumps([metadata, {cell.path: cell_key(cell) for cell in cells}, notes]).encode()
    )


def fetch_artifact(key: str) -> tuple[dict[str, Any], dict[str, bytes], list[str]] | None:
    """The metadata, the files by path, and the compile's notes."""
    entry = fetch(key)
    if entry is None:
        return None
    metadata, keys, notes = json.loads(entry)
    files = {}
    for file in (file for build in metadata["builds"] for file in build["files"]):
        data = fetch(keys[file["path"]])
        if data is None or zlib.crc32(data) != file["crc32"]:
            return None
        files[file["path"]] = data
    return metadata, files | {"metadata.json": metadata_text(metadata).encode()}, notes


def place(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
