"""The back jobs: build the files, check them, and put them in place."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from neml2aot.backends.files import Build
from neml2aot.export.metadata import file_entry, metadata_text
from neml2aot.pipeline import cache, publishing, sources
from neml2aot.pipeline.pool import build_cells
from neml2aot.pipeline.state import Compilation


def build(state: Compilation) -> None:
    build_cells(state)


def build_entry(folder: Path, build: Build) -> dict[str, Any]:
    entry = {"device": build.device, "dtype": build.dtype, "engine": build.engine, **build.details}
    return entry | {"files": [file_entry(folder, cell.path) for cell in build.files]}


def write_metadata(state: Compilation) -> None:
    state.metadata["builds"] = [build_entry(state.staging, build) for build in state.builds]
    if cells := state.graph_goldens:
        state.metadata["graph_goldens"] = [file_entry(state.staging, cell.path) for cell in cells]
    (state.staging / "metadata.json").write_text(metadata_text(state.metadata))
    state.report("metadata.json")
    # A table or an extension may have been edited since the key was made.
    if state.source_key and state.source_key == sources.source_key(state.asked, state.document):
        cache.store_artifact(state.source_key, state.metadata, state.cells, state.notes)


def check(state: Compilation) -> None:
    from neml2aot.pipeline.goldens import check_against  # imports torch

    builds = [build for build in state.metadata["builds"] if build["device"] != "umat"]
    metadata = state.metadata | {"builds": builds}
    state.notes += check_against(state.goldens, state.staging, metadata, state.options)


def publish(state: Compilation) -> None:
    stub = (state.stub_path, state.stub_text) if state.options.stub else None
    publishing.publish(state.staging, state.folder, stub)
    if stub:
        state.report(state.stub_path.name)
