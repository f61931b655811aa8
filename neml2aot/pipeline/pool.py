"""Builds the cells that the cache lacks, up to -j at a time."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import queue
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from neml2aot.backends.files import BuildFile
from neml2aot.backends.processes import Children, describe_exit
from neml2aot.errors import BuildError
from neml2aot.pipeline import cache
from neml2aot.pipeline.state import Compilation


class Worker:
    """A fresh interpreter that rebuilds the program from the input file, and makes cells."""

    def __init__(self, state: Compilation, children: Children, number: int) -> None:
        self.log = state.work / f"worker{number}.log"
        request = state.work / f"worker{number}.pickle"
        request.write_bytes(pickle.dumps(state.options))
        with self.log.open("w") as log:
            command = [sys.executable, "-P", "-m", "neml2aot.pipeline.worker", str(request)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            self.process = children.start(command, env=environment, **pipes)

    def make(self, cell: BuildFile, folder: Path) -> Path:
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            print(
                json.dumps([cell.path, cell.recipe, str(folder)]),
                file=self.process.stdin,
                flush=True,
            )
        reply = self.process.stdout.readline()
        if not reply:
            # Its compiler would live on. Until it is waited for, the group's id is still ours.
            os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOWAIT)
            os.killpg(self.process.pid, signal.SIGKILL)
            raise BuildError(f"its worker {describe_exit(self.process.wait())}. Log: {self.log}")
        made, error = json.loads(reply)
        if error:
            raise BuildError(f"{error}\nLog: {self.log}")
        return Path(made)


def build_cells(state: Compilation) -> None:
    options, children = state.options, Children()
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    # A worker knows only the types that it can load. Torch's compiler cannot run in two threads.
    use_workers = (options.isolate or options.jobs > 1) and not state.has_own_types
    in_python = threading.Lock()

    def make(number: int, cell: BuildFile) -> bytes:
        folder = state.work / cell.path
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        if not (cell.heavy and use_workers):
            with in_python if cell.heavy else contextlib.nullcontext():
                return cell.make(folder, children).read_bytes()
        try:
            worker = idle.get_nowait()
        except queue.Empty:
            worker = Worker(state, children, number)
        made = worker.make(cell, folder).read_bytes()
        idle.put(worker)
        return made

    def build(number: int, cell: BuildFile) -> BuildFile:
        key = cache.cell_key(cell)
        data = None if options.work_dir else cache.fetch(key)
        if data is None:
            try:
                data = make(number, cell)
            except BuildError as error:
                raise BuildError(f"{cell.path}: {error}") from None
            cache.store(key, data)
        cache.place(state.staging / cell.path, data)
        return cell

    cells = list(enumerate(state.cells))
    state.work  # noqa: B018  (made before the threads ask for it)
    with ThreadPoolExecutor(min(options.jobs, len(cells) or 1)) as threads:
        try:
            if options.jobs == 1:
                finished = (build(*item) for item in cells)
            else:
                # The largest first, so that no core is left to finish one alone.
                cells.sort(key=lambda item: -item[1].effort)
                futures = [threads.submit(build, *item) for item in cells]
                finished = (future.result() for future in as_completed(futures))
            for cell in finished:
                state.report(cell.path)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            children.stop()
