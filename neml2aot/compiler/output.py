"""Where a compile's artifact and stub go, and what stays of the artifact that is there."""

from __future__ import annotations

from neml2aot.artifact import Artifact, Json
from neml2aot.artifact.publishing import Destination
from neml2aot.artifact.stub import check_replaceable, stub_text
from neml2aot.compiler.options import Options
from neml2aot.compiler.run import Run
from neml2aot.compiler.targets import DEVICES, HOSTS
from neml2aot.errors import InputError
from neml2aot.inputs.document import Document

SUBFOLDERS = (*DEVICES, *HOSTS)


def _destination(options: Options, document: Document, model: str) -> Destination:
    folder = options.folder(model)
    if not options.stub:
        return Destination(folder, SUBFOLDERS)
    path = options.stub_path(model)
    text = stub_text(document, model, folder, path, keep_drivers=options.driver is not None)
    check_replaceable(path, text)
    return Destination(folder, SUBFOLDERS, (path, text))


def check_output(options: Options, document: Document, model: str) -> None:
    """Find what would stop the artifact or its stub from being written, before the work."""
    folder = options.folder(model)
    if options.work_dir and options.work_dir.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"--work-dir must lie outside the artifact's folder, {folder}")
    _destination(options, document, model).check()


def publish(artifact: Artifact, options: Options, document: Document, run: Run) -> Artifact:
    def update(earlier: Artifact | None) -> Artifact:
        return _keeping_others(artifact, earlier, run.notes) if earlier else artifact

    published = _destination(options, document, artifact.name).publish(update)
    if options.stub:
        run.report(options.stub_path(artifact.name).name)
    return published


def _keeping_others(new: Artifact, earlier: Artifact, notes: list[str]) -> Artifact:
    """With the earlier builds for other devices and dtypes, if they compute the same."""
    replaced = {(build["device"], build["dtype"]) for build in new.builds}
    made, same = set(map(_label, new.builds)), earlier.description == new.description
    kept, removed = [], dict[str, str]()
    for build in earlier.builds:
        if _label(build) in made:
            continue
        # A host's files also rest on the file's drivers, which a description leaves out.
        if (build["device"], build["dtype"]) in replaced or build["device"] not in DEVICES:
            removed[_label(build)] = "this compile does not ask for it"
        elif not same:
            removed[_label(build)] = "the model, its interface or neml2aot has changed"
        elif earlier.only([build]).unsound:
            removed[_label(build)] = "a file of it is damaged or missing"
        else:
            kept.append(build)
    notes += [f"kept the earlier build {_label(build)}" for build in kept]
    notes += [f"removed the earlier build {label}: {why}" for label, why in removed.items()]
    return new.joined(earlier.only(kept))


def _label(build: Json) -> str:
    keys = ("device", "dtype", "engine", "cpu_target")
    return " ".join(build[key] for key in keys if key in build)
