"""One run of the driver: it times the jobs, and carries what they tell the user."""

from __future__ import annotations

import contextlib
import functools
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from neml2aot.errors import BuildError

P = ParamSpec("P")
T = TypeVar("T")

_WORK_MARK = ".neml2aot-work"


def silent(*_: object) -> None:
    pass


class Run(contextlib.ExitStack):
    """No job reads what another has put here. Leaving the context removes what is temporary."""

    def __init__(
        self,
        work_dir: Path | None = None,
        *,
        planning: bool = False,
        progress: Callable[[int, int, str], None] = silent,
        log: Callable[[str], None] = silent,
    ) -> None:
        super().__init__()
        self.work_dir, self.planning, self.progress, self.log = work_dir, planning, progress, log
        self.jobs: list[str] = []
        self.notes: list[str] = []
        self._reported = self._expected = 0

    def __call__(self, job: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        self.jobs.append(job.__name__)
        start = time.perf_counter()
        result = job(*args, **kwargs)
        self.log(f"{job.__name__}: {time.perf_counter() - start:.2f} s")
        return result

    def act(self, job: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
        """For a job that needs tools or writes files. A plan only lists it, and gets None."""
        if self.planning:
            self.jobs.append(job.__name__)
            return None
        return self(job, *args, **kwargs)

    def expect(self, files: int) -> None:
        self._expected += files

    def report(self, file: str) -> None:
        self._reported += 1
        self.progress(self._reported, self._expected, file)

    @functools.cached_property
    def work(self) -> Path:
        """The folder for intermediates. It stays if the user named it, or if a tool failed."""
        folder = (self.work_dir or Path(tempfile.mkdtemp(prefix="neml2aot-"))).resolve()
        # A build empties its folders, so a folder with files of the user's gets one inside it.
        while folder.is_dir() and any(folder.iterdir()) and not (folder / _WORK_MARK).exists():
            folder /= "neml2aot-work"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _WORK_MARK).touch()
        self.log(f"work folder: {folder}")
        self.push(self._remove_work)
        return folder

    def _remove_work(self, _: Any, error: BaseException | None, __: Any) -> None:
        if not self.work_dir and not isinstance(error, BuildError):
            shutil.rmtree(self.work, ignore_errors=True)
