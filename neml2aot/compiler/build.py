"""Builds the files that the cache lacks, up to -j at a time."""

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
from dataclasses import dataclass
from pathlib import Path

from neml2aot.artifact import METADATA, Artifact, cache
from neml2aot.backends.files import Build, BuildFile
from neml2aot.backends.processes import Children, describe_exit
from neml2aot.compiler.options import Options
from neml2aot.compiler.run import Run
from neml2aot.errors import BuildError


@dataclass(frozen=True)
class Plan:
    """`base` is the artifact that the builds are added to. If `reloadable`, another process gets
    the same model from the options."""

    base: Artifact
    builds: list[Build]
    reloadable: bool = False

    @property
    def files(self) -> list[BuildFile]:
        built = [file for build in self.builds for file in build.files]
        goldens = {file.path: file for build in self.builds for file in build.goldens}
        return [*built, *goldens.values()]

    def outline(self) -> Artifact:
        """The artifact with empty files."""
        return self.base.with_builds(self.builds, {file.path: b"" for file in self.files})


class Worker:
    """A fresh interpreter that rebuilds the program from the input file, and makes files."""

    def __init__(self, options: Options, work: Path, children: Children, number: int) -> None:
        self.log = work / f"worker{number}.log"
        request = work / f"worker{number}.pickle"
        request.write_bytes(pickle.dumps(options))
        with self.log.open("w") as log:
            command = [sys.executable, "-P", "-m", "neml2aot.compiler.worker", str(request)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            self.process = children.start(command, env=environment, **pipes)

    def make(self, file: BuildFile, folder: Path) -> Path:
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            print(
                json.dumps([file.path, file.recipe, str(folder)]),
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


def build(plan: Plan, options: Options, run: Run) -> Artifact:
    children, work = Children(), run.work
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    use_workers = plan.reloadable and (options.isolate or options.jobs > 1)
    # Torch's compiler cannot run in two threads.
    in_python = threading.Lock()

    def make(number: int, file: BuildFile) -> bytes:
        folder = work / file.path
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        if not (file.heavy and use_workers):
            with in_python if file.heavy else contextlib.nullcontext():
                return file.make(folder, children).read_bytes()
        try:
            worker = idle.get_nowait()
        except queue.Empty:
            worker = Worker(options, work, children, number)
        made = worker.make(file, folder).read_bytes()
        idle.put(worker)
        return made

    def obtain(number: int, file: BuildFile) -> tuple[str, bytes]:
        key = cache.file_key(file)
        data = None if options.work_dir else cache.fetch(key)
        if data is None:
            try:
                data = make(number, file)
            except BuildError as error:
                raise BuildError(f"{file.path}: {error}") from None
            cache.store(key, data)
        return file.path, data

    files, contents = list(enumerate(plan.files)), {}
    run.expect(len(files) + 1)
    with ThreadPoolExecutor(min(options.jobs, len(files) or 1)) as threads:
        try:
            if options.jobs == 1:
                finished = (obtain(*item) for item in files)
            else:
                # The largest first, so that no core is left to finish one alone.
                files.sort(key=lambda item: -item[1].effort)
                futures = [threads.submit(obtain, *item) for item in files]
                finished = (future.result() for future in as_completed(futures))
            for path, data in finished:
                contents[path] = data
                run.report(path)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            children.stop()
    run.report(METADATA)
    return plan.base.with_builds(plan.builds, contents)
