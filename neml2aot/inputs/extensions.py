"""Imports the user's own Python modules, whose `@register` calls add types."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import itertools
import re
import sys
import traceback
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from neml2aot.errors import InputError


def import_extensions(paths: Iterable[str | Path]) -> list[Path]:
    """Import files, package folders or dotted names, once each.

    Returns their source files, with those of the neighbouring modules that are imported.
    """
    sources: list[Path] = []
    for path in paths:
        try:
            with _adapters():
                sources += _sources(_import(str(path)))
        except Exception as error:
            raise _located(error, str(path)) from error
    return list(dict.fromkeys(sources))


@functools.cache
def _stand_ins() -> dict[str, importlib.metadata.EntryPoint]:
    """The packages, such as neml2, that an adapter provides for extensions to import."""
    return {x.name: x for x in importlib.metadata.entry_points(group="neml2aot.packages")}


@contextlib.contextmanager
def _adapters() -> Iterator[None]:
    """One that goes unused is taken out again, so that the program can import the real package."""
    added = []
    for name, entry in _stand_ins().items():
        if name not in sys.modules:
            before = list(sys.meta_path)
            entry.load()()
            added += [(name, finder) for finder in sys.meta_path if finder not in before]
    try:
        yield
    finally:
        for name, finder in added:
            if name not in sys.modules:
                sys.meta_path.remove(finder)


def _import(name: str) -> ModuleType:
    path = Path(name).resolve()
    if not path.exists():
        if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
            raise InputError("there is no such file or folder")
        return importlib.import_module(name)
    source = path / "__init__.py" if path.is_dir() else path
    if not source.is_file():
        raise InputError("a folder must be a package, with an __init__.py")
    if str(path.parent) not in sys.path:
        # Last, so that a user's random.py does not hide the standard one.
        sys.path.append(str(path.parent))
    module_name = _package(path) + _module_name(path, source)
    if module_name in sys.modules:
        return sys.modules[module_name]
    loader = importlib.machinery.SourceFileLoader(module_name, str(source))
    spec = importlib.util.spec_from_file_location(module_name, source, loader=loader)
    assert spec is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[module_name]
        raise
    return module


def _package(path: Path) -> str:
    """For a file of a package that has a stand-in, the prefix under which relative imports work."""
    folders = list(itertools.takewhile(lambda x: (x / "__init__.py").is_file(), path.parents))
    is_inside = folders and folders[-1].name in _stand_ins()
    return "".join(f"{folder.name}." for folder in reversed(folders)) if is_inside else ""


def _module_name(path: Path, source: Path) -> str:
    """The name that `import` would use, so that a module runs once, or another if that is taken."""
    importlib.invalidate_caches()
    stem = re.sub(r"\W", "_", path.stem)
    spec = sys.modules[stem].__spec__ if stem in sys.modules else importlib.util.find_spec(stem)
    if spec is not None and spec.origin and Path(spec.origin).resolve() == source:
        return stem
    return f"_{stem}_{zlib.crc32(bytes(path)):08x}"


def _sources(module: ModuleType) -> list[Path]:
    top = module.__name__.partition(".")[0]
    if top in _stand_ins():
        return [Path(module.__file__ or "").resolve()]
    home = Path(getattr(sys.modules[top], "__file__", None) or "").resolve()
    folder = home.parent.parent if home.name == "__init__.py" else home.parent
    installed = folder.name in ("site-packages", "dist-packages")
    found = []
    for name, other in sorted(sys.modules.items()):
        root = name.partition(".")[0]
        file = getattr(other, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or root == "neml2aot":
            continue
        beside = Path(file) == folder / f"{root}.py" or Path(file).is_relative_to(folder / root)
        if root == top or (beside and not installed):
            found.append(Path(file).resolve())
    return found


def _located(error: Exception, name: str) -> InputError:
    """The error at the last line of the user's own code."""
    if isinstance(error, SyntaxError):
        return InputError(f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}")
    ours = str(Path(__file__).parents[1])
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.name == "<module>" or not frame.filename.startswith((ours, sys.base_prefix, "<"))
        if "site-packages" not in frame.filename
    ]
    where = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else f"cannot load {name}"
    kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return InputError(f"{where}: {kind}{error}")
