"""The files of the two Neuron engines."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from neml2aot.backends.files import Build, BuildFile, digest
from neml2aot.backends.neuron.hlo import PARTITIONS
from neml2aot.backends.neuron.neuronx_cc import NeuronxCc
from neml2aot.backends.processes import Children

Json = dict[str, Any]


def ready_file(name: str, data: bytes) -> BuildFile:
    def write(folder: Path, _: Children) -> Path:
        (folder / "data").write_bytes(data)
        return folder / "data"

    return BuildFile(f"neuron/float32/{name}", digest(data), write)


def hlo_build(modules: Mapping[str, bytes], details: Json) -> Build:
    files = [ready_file(f"{name}.hlo.pb", hlo) for name, hlo in modules.items()]
    return Build("neuron", "float32", "hlo", files, details)


def neff_build(modules: Mapping[str, bytes], details: Json, compiler: NeuronxCc) -> Build:
    files = [
        BuildFile(
            f"neuron/float32/{name}.neff",
            compiler.recipe(hlo),
            functools.partial(compiler.compile, hlo),
            effort=len(hlo),
        )
        for name, hlo in modules.items()
    ]
    return Build("neuron", "float32", "neff", files, details | _settings(compiler))


def _settings(compiler: NeuronxCc) -> Json:
    return {"neuron_target": compiler.target, "opt_level": compiler.level}


def build_details(schedule: Json, tile: int, compiler: NeuronxCc) -> Json:
    """With the names and shapes of each graph's tensors."""
    points = [PARTITIONS, tile // PARTITIONS]
    layouts = {
        graph["name"]: {
            "input0": [sum(graph["inputs"]), *points],
            "output0": [graph["output"], *points],
        }
        for graph in schedule["graphs"]
    }
    return {"chunk": tile, "padded": True, "layouts": layouts, **_settings(compiler)}
