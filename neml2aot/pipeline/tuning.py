"""What the autotuner needs from a compile: other plans, and a way to time them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import torch

from neml2aot import aoti
from neml2aot.backends import toolchain
from neml2aot.backends.kernel.build import build_kernel
from neml2aot.backends.kernel.cpu import cpu_build
from neml2aot.backends.kernel.flow import flow, run_passes
from neml2aot.backends.kernel.ir import Kernel
from neml2aot.backends.processes import Children
from neml2aot.backends.scalar.graph import Unsupported
from neml2aot.export.metadata import describe, file_entry, metadata_text
from neml2aot.pipeline.goldens import compute_goldens
from neml2aot.pipeline.state import Compilation

_POINTS, _ROUNDS = 1024, 15


class Bench:
    """Times kernels on this CPU, at the points that --check would use."""

    def __init__(self, state: Compilation) -> None:
        self.state, self.dtype = state, state.options.dtype_for("cpu")

    def rebuild(self, plan: dict[str, Any]) -> Kernel | None:
        try:
            return run_passes(build_kernel(self.state.program, **plan), flow("cpu", 2), [])
        except Unsupported:
            return None

    def seconds(self, kernels: Sequence[Kernel]) -> list[float]:
        state, loaded = self.state, dict[str, aoti.Model]()
        goldens = compute_goldens(state.options, state.target.name)
        models = [self._load(kernel, loaded) for kernel in kernels]
        rank, count = len(goldens.batch), torch.Size(goldens.batch).numel()
        # Neighbours in a mesh are in like states, so each sample fills whole packs.
        inputs, overrides = (
            {
                name: x.flatten(0, rank - 1)
                .repeat_interleave(_POINTS // count + 1, 0)
                .to(models[0].dtype)
                for name, x in group.items()
            }
            for group in (goldens.inputs, goldens.overrides)
        )
        best = dict.fromkeys(models, float("inf"))
        # In turns, so that a busy moment slows all alike.
        for model in list(best) * _ROUNDS:
            call = model.jacobian if state.program.input_pairs else model.forward
            start = time.thread_time()
            call(inputs, overrides)
            best[model] = min(best[model], time.thread_time() - start)
        return [best[model] for model in models]

    def _load(self, kernel: Kernel, loaded: dict[str, aoti.Model]) -> aoti.Model:
        (cell,) = cpu_build("plan", kernel, self.dtype, toolchain.host_target()).files
        if cell.recipe not in loaded:
            folder, children = self.state.work / f"plan{len(loaded)}", Children()
            folder.mkdir(exist_ok=True)
            try:
                files = [file_entry(folder, cell.make(folder, children).name)]
            finally:
                children.stop()
            build = {"device": "cpu", "dtype": self.dtype, "engine": "kernel", "files": files}
            metadata = describe(self.state.program, [], None) | {"builds": [build]}
            (folder / "metadata.json").write_text(metadata_text(metadata))
            loaded[cell.recipe] = aoti.Model(folder, threads=1)
        return loaded[cell.recipe]
