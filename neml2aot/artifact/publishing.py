"""Puts an artifact in place whole: a reader, or a kill at any moment, meets the old or the new."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from neml2aot.artifact import METADATA, Artifact, claimed_paths
from neml2aot.errors import ArtifactError, InputError
from neml2aot.files import PARTIAL, partial_name, replacing, sync


@dataclass(frozen=True)
class Destination:
    """`reserved` names the subfolders that a compile may write. `stub` is a path and its text."""

    folder: Path
    reserved: Collection[str]
    stub: tuple[Path, str] | None = None

    def check(self) -> None:
        """Refuse now what would stop `publish`. Nothing is written."""
        home = _home(self.folder)
        nearest = next(path for path in (home, *home.parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"{nearest} is not a folder that can be written")
        if home.exists():
            with locked(home):
                self._ours()

    def publish(self, update: Callable[[Artifact | None], Artifact]) -> Artifact:
        """`update` makes the new artifact from the one that is there. Other compiles wait."""
        home = _home(self.folder)
        home.mkdir(parents=True, exist_ok=True)
        with locked(home) as alone, contextlib.ExitStack() as stack:
            ours = self._ours()
            if alone:
                _remove_abandoned(home)
            try:
                earlier = Artifact.read(self.folder)
            except ArtifactError:
                earlier = None
            artifact, staging = update(earlier), home / partial_name()
            stack.callback(shutil.rmtree, staging, ignore_errors=True)
            artifact.write(staging)
            for path in (*staging.rglob("*"), staging):
                sync(path)
            if self.stub:
                # It is written out first, so that a full disk stops us before anything has changed.
                stack.enter_context(replacing(self.stub[0], self.stub[1].encode()))
            self._replace(staging, ours)
        sync(home)
        return artifact

    def _contents(self, folder: Path) -> set[Path]:
        """All that is in the reserved subfolders. Links are not followed."""
        tops = [folder / name for name in self.reserved if os.path.lexists(folder / name)]
        below = [path for top in tops if not top.is_symlink() for path in top.rglob("*")]
        return {x.relative_to(folder) for x in tops + below if x.is_symlink() or not x.is_dir()}

    def _ours(self) -> set[Path] | None:
        """The files of an earlier compile, or None if its metadata is too damaged to say."""
        folder = self.folder
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is in the way of the artifact's folder")
        if (folder / METADATA).exists():
            try:
                return claimed_paths(folder)
            except FileExistsError:
                raise _in_the_way(folder / METADATA) from None
        if others := self._contents(folder):
            raise _in_the_way(folder / min(others))
        return set()

    def _replace(self, staging: Path, ours: set[Path] | None) -> None:
        """Afterwards `staging` may hold the old artifact."""
        folder = self.folder.resolve()
        if not folder.exists():
            staging.rename(folder)
            return
        present, new = self._contents(folder), self._contents(staging)
        old = present & (new if ours is None else ours)
        if others := (present - old) & {part for file in new for part in (file, *file.parents)}:
            raise _in_the_way(folder / min(others))
        shared = present != old or not set(os.listdir(folder)) <= {METADATA, *self.reserved}
        if not shared and not Path.cwd().is_relative_to(folder):
            shutil.copymode(folder, staging)
            _exchange(staging, folder)
            return
        # The folder is also somebody else's. Checksums refuse a mixture, should we be killed here.
        for path in (*new, Path(METADATA)):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (staging / path).replace(folder / path)
        for path in old - new:
            (folder / path).unlink()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[bool]:
    """Whether the lock is held: some cluster file systems have none."""
    descriptor, held = os.open(folder, os.O_RDONLY), False
    try:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            held = True
        yield held
    finally:
        os.close(descriptor)


def _remove_abandoned(home: Path) -> None:
    """What killed compiles left. A live one writes here only while it holds the lock."""
    for path in home.glob(PARTIAL + "[0-9a-f]" * len(uuid.uuid4().hex) + "*"):
        with contextlib.suppress(OSError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def _in_the_way(path: Path) -> InputError:
    return InputError(
        f"{path} is no part of a neml2aot artifact, and could be overwritten. "
        "Move it away, or compile into another folder."
    )


def _home(folder: Path) -> Path:
    """Where to stage and lock: beside the folder, unless nothing can be moved in from there."""
    folder = folder.resolve()
    fixed = os.path.ismount(folder) or not os.access(folder.parent, os.R_OK | os.W_OK)
    return folder if fixed and folder.is_dir() else folder.parent


def _exchange(a: Path, b: Path) -> None:
    at_cwd, rename_exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE, which `os` lacks
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(at_cwd, bytes(a), at_cwd, bytes(b), rename_exchange) == 0:
        return
    if (code := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS):
        raise OSError(code, os.strerror(code), str(b))
    # NFS cannot exchange, so there the name is absent for an instant.
    old = a.with_name(a.name + "-old")
    b.rename(old)
    a.rename(b)
    old.rename(a)
