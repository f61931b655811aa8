"""metadata.json. docs/artifacts.md describes the format."""

from __future__ import annotations

import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from neml2aot.errors import InputError
from neml2aot.settings import Shape

if TYPE_CHECKING:
    from neml2aot.program import Pair, Port, Program

FORMAT_VERSION = 1

Json = dict[str, Any]


def describe(program: Program, constant: Sequence[Pair], pinned_batch: Shape | None) -> Json:
    """All but the builds and their schedule."""
    from neml2aot.program import Forward  # imports torch, which the rest does without

    def blocks(pairs: Sequence[Pair]) -> list[Json]:
        return [
            {"output": p.output.name, "wrt": p.wrt.name, "constant": any(p is c for c in constant)}
            for p in pairs
        ]

    return {
        "format_version": FORMAT_VERSION,
        "model": program.name,
        "inputs": list(map(_source, program.inputs)),
        "outputs": list(map(_port, program.outputs)),
        "parameters": list(map(_source, program.parameters)),
        "derivatives": blocks(program.input_pairs),
        "parameter_derivatives": blocks(program.parameter_pairs),
        "pinned_batch": pinned_batch,
        "segments": [
            {"kind": "forward", "name": segment.name}
            if isinstance(segment, Forward)
            else {"kind": "implicit", "name": segment.name, "solver_config": segment.solver_config}
            for segment in program.segments
        ],
    }


def _source(port: Port) -> Json:
    """A renamed input or parameter keeps its old name, for the replay of a failed point."""
    old = port.slot.removeprefix("parameter ")
    return _port(port) | ({} if old == port.name else {"source_name": old})


def _port(port: Port) -> Json:
    entry: Json = {"name": port.name, "var_type": port.kind}
    entry |= {"sub_batch_shape": port.sub_batch_shape, "base_shape": port.base_shape}
    if port.reduction:
        entry["reduction"] = port.reduction
    if port.value is not None:
        if not port.value.isfinite().all():
            raise InputError(f"the parameter {port.name!r} is not finite")
        rank = port.value.ndim - len(port.sub_batch_shape) - len(port.base_shape)
        entry |= {"batch_shape": port.value.shape[:rank], "values": port.value.flatten().tolist()}
    return entry


def file_entry(folder: Path, path: str) -> Json:
    data = (folder / path).read_bytes()
    return {"path": path, "size": len(data), "crc32": zlib.crc32(data)}


def metadata_text(metadata: Json) -> str:
    """The second line holds the checksum of all that follows it."""
    content = {key: value for key, value in metadata.items() if key != "checksum"}
    rest = json.dumps(content, indent=2).removeprefix("{\n") + "\n"
    return f'{{\n  "checksum": "{zlib.crc32(rest.encode()):08x}",\n{rest}'
