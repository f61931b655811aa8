"""All that an artifact depends on, as one key, found without building the model."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import importlib.util
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from neml2aot.backends import toolchain
from neml2aot.backends.files import digest
from neml2aot.errors import InputError
from neml2aot.inputs.document import Block, Document
from neml2aot.pipeline.cache import own_source
from neml2aot.pipeline.options import Options

# The options that cannot change the artifact, or that reach it through the parsed file.
_NEUTRAL = {"input", "output", "collection", "jobs", "isolate", "stub", "check", "pre", "overrides"}

# An extension depends on its own text alone if it imports only these, and uses no such name.
_LIBRARIES = {"neml2aot", "torch", "numpy", "math", "typing", "dataclasses", "__future__"}
_LIBRARIES |= {"abc", "collections", "enum", "functools", "itertools"}
_REACHES_OUT = re.compile(
    r"^_*(open|load|read|import|environ|genfromtxt|fromregex)|file|path|DataSource"
    r"|^(exec|eval|getattr|os|sys|jit|hub|ops|package|memmap|__builtins__)$"
)


def foreign_modules() -> set[str]:
    """The modules of the user's that have registered types in this process."""
    registry = getattr(sys.modules.get("neml2aot.schema"), "REGISTRY", {})
    return {x.__module__ for x in registry.values() if not x.__module__.startswith("neml2aot.")}


def imported_already(extensions: Sequence[str]) -> bool:
    """Whether code of the user's may take part that is no longer what its file says."""
    if foreign_modules():
        return True
    return any(file.stem in sys.modules for file in _extension_sources(extensions) or ())


def source_key(options: Options, document: Document) -> str | None:
    """None where something that we cannot see may take part. Files are still cached one by one."""
    extensions = _extension_sources(options.load)
    if extensions is None or options.allow_python or options.devices != ("cpu",):
        return None
    settings = {key: x for key, x in dataclasses.asdict(options).items() if key not in _NEUTRAL}
    tools = [toolchain.compiler(target) for target in (None, *options.cpu_targets)]
    torch = importlib.util.find_spec("torch")
    assert torch and torch.origin
    return digest(
        own_source(),
        settings,
        [(command, toolchain.version(*command)) for command in tools],
        toolchain.host_target(),
        Path(torch.origin).with_name("version.py").read_bytes(),
        *extensions.items(),
        *_contents(document.root, document.path.parent),
    )


def _contents(block: Block, folder: Path) -> Iterator[Any]:
    yield block.path
    for name, field in block.fields.items():
        # A value that cannot be read is left out. If it is used, the model will not load.
        with contextlib.suppress(InputError, OSError):
            yield name, field.text
            if name == "csv_file" and (table := folder / field.text.strip()).is_file():
                yield table.read_bytes()
    for child in block.children.values():
        yield from _contents(child, folder)


def _extension_sources(names: Sequence[str]) -> dict[Path, bytes] | None:
    """The files and their neighbours that they import; None if they may depend on more."""
    found: dict[Path, bytes] = {}
    pending = [(path.parent, path) for path in (Path(name).resolve() for name in names)]
    for home, path in pending:
        files = sorted(path.rglob("*.py")) if path.is_dir() else [path]
        if not files or (path.is_dir() and any(path.rglob("*.so"))):
            return None
        for file in (file for file in files if file not in found):
            try:
                found[file] = file.read_bytes()
                nodes = list(ast.walk(ast.parse(found[file])))
            except (OSError, SyntaxError, ValueError):
                return None
            if any(_REACHES_OUT.search(word) for node in nodes for word in _words(node)):
                return None
            for module in sorted({x for node in nodes for x in _imports(node)} - _LIBRARIES):
                if module in sys.stdlib_module_names:
                    return None
                package = home / module
                pending.append((home, package if package.is_dir() else home / f"{module}.py"))
    return found


def _words(node: ast.AST) -> list[str]:
    names = (getattr(node, key, None) for key in ("id", "attr", "name", "module"))
    return [word for name in names if isinstance(name, str) for word in name.split(".")]


def _imports(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name.partition(".")[0] for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        return [node.module.partition(".")[0]]
    return []
