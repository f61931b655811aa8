"""An artifact as a value, and the only Python reader and writer of metadata.json.

docs/artifacts.md describes the format. Nothing in this package imports torch.
"""

from __future__ import annotations

import contextlib
import json
import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neml2aot.backends.files import Build
from neml2aot.errors import ArtifactError

FORMAT_VERSION = 3
METADATA = "metadata.json"

Json = dict[str, Any]

_OPENING = b'{\n  "checksum": '
# The keys that come and go with builds. All others describe the model.
_OF_BUILDS = ("schedule", "builds", "graph_goldens")


@dataclass(frozen=True)
class Artifact:
    """`files` has the contents by path. It lacks those that a folder did not have."""

    metadata: Json
    files: Mapping[str, bytes]

    @classmethod
    def without_builds(cls, description: Json) -> Artifact:
        return cls({"format_version": FORMAT_VERSION, **description, "builds": []}, {})

    @classmethod
    def read(cls, folder: Path) -> Artifact:
        """Nothing is loaded, so an artifact for another machine can be read too."""
        path = folder / METADATA
        if not path.is_file():
            raise ArtifactError(f"{folder} is not an artifact folder: it has no {METADATA}")
        text = path.read_bytes()
        try:
            metadata = json.loads(text)
            # Before the checksum, which a later format may compute differently.
            if (version := metadata["format_version"]) > FORMAT_VERSION:
                raise ArtifactError(
                    f"{path} has format version {version}, which is newer than {FORMAT_VERSION}. "
                    "Upgrade neml2aot or compile the model again."
                )
            if _text(metadata) == text:
                return cls(metadata, dict(_read_files(folder, metadata)))
        except (ValueError, LookupError, TypeError):
            pass
        raise ArtifactError(f"{path} is damaged, or was not written by neml2aot. Compile again.")

    def write(self, folder: Path) -> None:
        for path, data in {**self.files, METADATA: self.text}.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)

    @contextlib.contextmanager
    def temporary_folder(self) -> Iterator[str]:
        """For the runtime to load from. A loaded model no longer needs it."""
        with tempfile.TemporaryDirectory() as folder:
            self.write(Path(folder))
            yield folder

    @property
    def text(self) -> bytes:
        return _text(self.metadata)

    @property
    def name(self) -> str:
        return self.metadata["model"]

    @property
    def builds(self) -> list[Json]:
        return self.metadata["builds"]

    @property
    def description(self) -> Json:
        """Two artifacts with equal descriptions compute the same, and can share builds."""
        metadata = json.loads(self.text)  # so that a tuple equals the list that it is read as
        return {key: x for key, x in metadata.items() if key not in ("checksum", *_OF_BUILDS)}

    @property
    def paths(self) -> list[str]:
        """Of all that it lists, and then of the metadata."""
        return [*(entry["path"] for entry in _file_entries(self.metadata)), METADATA]

    @property
    def unsound(self) -> list[str]:
        """The files that are listed, but are missing or do not match their checksums."""
        return [
            entry["path"]
            for entry in _file_entries(self.metadata)
            if entry["path"] not in self.files or entry != _entry(entry["path"], self.files)
        ]

    def with_builds(self, builds: Sequence[Build], files: Mapping[str, bytes]) -> Artifact:
        metadata = self.metadata | {"builds": list(self.builds)}
        for build in builds:
            entry = {"device": build.device, "dtype": build.dtype, "engine": build.engine}
            listed = [_entry(file.path, files) for file in build.files]
            metadata["builds"].append(entry | build.details | {"files": listed})
            if build.schedule:
                metadata["schedule"] = build.schedule
            if build.goldens:
                metadata["graph_goldens"] = [_entry(file.path, files) for file in build.goldens]
        return Artifact(metadata, {**self.files, **files})

    def only(self, builds: Sequence[Json]) -> Artifact:
        """The same model with just these of its builds, and what they need."""
        metadata = self.metadata | {"builds": list(builds)}
        if all(build["engine"] == "kernel" for build in builds):
            metadata.pop("schedule", None)
        if all(build["device"] != "neuron" for build in builds):
            metadata.pop("graph_goldens", None)
        listed = {entry["path"] for entry in _file_entries(metadata)}
        return Artifact(metadata, {path: x for path, x in self.files.items() if path in listed})

    def joined(self, other: Artifact) -> Artifact:
        """With the builds of another that has the same description."""
        shared = {key: other.metadata[key] for key in _OF_BUILDS if key in other.metadata}
        metadata = self.metadata | shared | {"builds": self.builds + other.builds}
        return Artifact(metadata, {**self.files, **other.files})


def claimed_paths(folder: Path) -> set[Path] | None:
    """What the folder's metadata lists, sound or not. None if it is too damaged to say.

    Raises FileExistsError if somebody else wrote it."""
    text = (folder / METADATA).read_bytes()
    try:
        metadata = json.loads(text)
    except ValueError:
        if _OPENING.startswith(text[: len(_OPENING)]):
            return None
        metadata = {}
    if not isinstance(metadata, dict) or not {"checksum", "builds"} <= metadata.keys():
        raise FileExistsError(folder / METADATA)
    try:
        return {Path(entry["path"]) for entry in _file_entries(metadata)}
    except (LookupError, TypeError):
        return None


def _text(metadata: Json) -> bytes:
    """The second line holds the checksum of all that follows it."""
    content = {key: value for key, value in metadata.items() if key != "checksum"}
    rest = json.dumps(content, indent=2).removeprefix("{\n").encode() + b"\n"
    return _OPENING + f'"{zlib.crc32(rest):08x}",\n'.encode() + rest


def _entry(path: str, files: Mapping[str, bytes]) -> Json:
    return {"path": path, "size": len(files[path]), "crc32": zlib.crc32(files[path])}


def _file_entries(metadata: Json) -> list[Json]:
    built = [entry for build in metadata["builds"] for entry in build["files"]]
    return built + metadata.get("graph_goldens", [])


def _read_files(folder: Path, metadata: Json) -> Iterator[tuple[str, bytes]]:
    for path in (entry["path"] for entry in _file_entries(metadata)):
        inside = not Path(path).is_absolute() and ".." not in Path(path).parts
        if inside and (folder / path).is_file():
            yield path, (folder / path).read_bytes()
