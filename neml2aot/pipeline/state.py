"""What the jobs hand on to each other."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from neml2aot.errors import BuildError, InputError
from neml2aot.pipeline.options import Options

if TYPE_CHECKING:
    from torch.fx import GraphModule

    from neml2aot.backends.files import Build, BuildFile
    from neml2aot.backends.graphs.schedule import Schedule
    from neml2aot.backends.kernel.flow import PassRecord
    from neml2aot.export.load import Target
    from neml2aot.export.partition import Partition
    from neml2aot.export.promote import Promoted
    from neml2aot.inputs.document import Document
    from neml2aot.loading import InputFile
    from neml2aot.models import Model
    from neml2aot.models.model import Values
    from neml2aot.pipeline.goldens import Goldens
    from neml2aot.program import Program


class Compilation(contextlib.ExitStack):
    """Each attribute is set by one job. Leaving the context removes what is temporary."""

    document: Document
    factory: InputFile
    target: Target
    model: Model
    promoted: list[Promoted]
    aliases: dict[str, str]
    inputs: Values
    partition: Partition
    program: Program
    goldens: Goldens
    metadata: dict[str, Any]
    staging: Path
    hlo: dict[str, bytes]

    def __init__(
        self,
        options: Options,
        progress: Callable[[int, int, str], None] = lambda *_: None,
        log: Callable[[str], None] = lambda _: None,
    ) -> None:
        super().__init__()
        self.options, self.progress, self.log = options, progress, log
        self.asked = options  # `options` also gains the derivatives that a UMAT implies
        self.builds: list[Build] = []
        self.schedule: Schedule | None = None
        self.passes: dict[str, list[PassRecord]] = {}
        self.traced: dict[str, GraphModule] = {}
        self.graph_goldens: list[BuildFile] = []
        self.notes: list[str] = []
        self.stub_text = ""
        self.source_key: str | None = None
        self.recalled = self.has_own_types = False
        self._work: Path | None = None
        self._reported = 0

    @property
    def name(self) -> str:
        return self.metadata["model"] if self.recalled else self.target.name

    @property
    def folder(self) -> Path:
        if not self.options.collection:
            return self.options.output
        name = self.name
        if name in (".", "..") or "/" in name or not name.isprintable():
            raise InputError(f"the model's name {name!r} cannot be the name of a folder")
        return self.options.output / name

    @property
    def stub_path(self) -> Path:
        return self.folder.with_name(f"{self.name}_aoti.i")

    @property
    def cells(self) -> list[BuildFile]:
        return [cell for build in self.builds for cell in build.files] + self.graph_goldens

    @property
    def files(self) -> list[str]:
        """What the artifact folder will hold."""
        if self.recalled:
            built = [file["path"] for build in self.metadata["builds"] for file in build["files"]]
        else:
            built = [cell.path for cell in self.cells]
        return [*built, "metadata.json"]

    def report(self, name: str) -> None:
        """One more file is written."""
        self._reported += 1
        self.progress(self._reported, len(self.files) + self.options.stub, name)

    @property
    def work(self) -> Path:
        """The folder for intermediates. It stays if the user named it, or if a tool failed."""
        if self._work is None:
            if self.options.work_dir:
                self.options.work_dir.mkdir(parents=True, exist_ok=True)
            self._work = (
                self.options.work_dir or Path(tempfile.mkdtemp(prefix="neml2aot-"))
            ).resolve()
            self.log(f"work folder: {self._work}")
            self.push(self._remove_work)
        return self._work

    def _remove_work(self, _: Any, error: BaseException | None, __: Any) -> None:
        if not self.options.work_dir and not isinstance(error, BuildError):
            shutil.rmtree(self.work, ignore_errors=True)
