"""Writes the stub: the input file again, with the compiled model in place of the source one."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from neml2aot.artifact.publishing import locked
from neml2aot.errors import InputError, suggest
from neml2aot.files import write_atomically
from neml2aot.inputs import hit
from neml2aot.inputs.document import FILE_OPTIONS, Block, Document, Field
from neml2aot.inputs.statements import statements

_HEADER = "# Written by neml2-compile. Move this file and its artifact folder together."


def emit_aoti_stub(
    original_hit: str | Path,
    model_name: str,
    artifact_dir: str | Path,
    stub_path: str | Path,
    *,
    keep_drivers: bool = False,
    pre: Sequence[str] = (),
    additional_args: Sequence[str] = (),
) -> None:
    """Write a file from which `load_model` gives the compiled model in `artifact_dir`."""
    document = hit.read_file(original_hit, pre, additional_args)
    text = stub_text(document, model_name, artifact_dir, stub_path, keep_drivers)
    stub = Path(stub_path)
    check_replaceable(stub, text)
    stub.parent.mkdir(parents=True, exist_ok=True)
    with locked(stub.parent):
        write_atomically(stub, text.encode())


def check_replaceable(stub: Path, text: str) -> None:
    """It may be one of ours, however much of it is left, or say nothing that the new one lacks."""
    if stub.is_file():
        old = stub.read_text(errors="replace")
        if _HEADER.startswith(old[: len(_HEADER)]) or set(old.split()) <= set(text.split()):
            return
    if stub.exists():
        raise InputError(f"{stub} is not a stub of ours, and would be overwritten. Move it away.")


def stub_text(
    document: Document,
    model_name: str,
    artifact_dir: str | Path,
    stub_path: str | Path,
    keep_drivers: bool = False,
) -> str:
    """The stub as plain HIT, with no `!include` and no `${}`."""
    models = document.section("Models")
    if (source := models.get(model_name)) is None:
        fault = f"there is no block {model_name!r} in [Models]"
        raise InputError(f"{document.path}: {fault}. {suggest(model_name, models)}")
    if Path(stub_path).resolve() in document.files:
        raise InputError(f"the stub would overwrite the input {stub_path}")
    relative = os.path.relpath(Path(artifact_dir).resolve(), Path(stub_path).parent.resolve())
    options = {"type": "AOTIModel", "artifact_path": _path_text(Path(relative))}
    fields = {key: Field(key, text, source.location, source.path) for key, text in options.items()}
    model = Block(source.path, source.location, fields)
    drivers = _drivers(document, model_name) if keep_drivers else {}
    sections = {"Tensors": _tensors(document, drivers), "Models": {model_name: model}}

    lines = [_HEADER]
    if "Settings" in document.root.children:
        lines += _render(document.root.children["Settings"], document)
    for name, blocks in (sections | {"Drivers": drivers}).items():
        if blocks:
            lines += _render(Block(name, source.location, children=blocks), document)
    return "\n".join(lines) + "\n"


def _drivers(document: Document, model_name: str) -> dict[str, Block]:
    """The drivers of the model, and the checks on those drivers."""
    direct = document.drivers_by_model().get(model_name, {})
    return {
        name: block
        for name, block in document.section("Drivers").items()
        if name in direct or any(driver in direct for driver in block.words("driver"))
    }


def _tensors(document: Document, drivers: Mapping[str, Block]) -> dict[str, Block]:
    """All the tensors, less those that rest on an undefined `${}`. No driver may need those."""
    blocks = document.section("Tensors")
    users: dict[str, list[str]] = {}
    broken: dict[str, InputError] = {}
    for name, block in blocks.items():
        try:
            texts = {key: field.text for key, field in block.fields.items()}
        except InputError as error:
            broken[name] = error
            continue
        for word in set(re.findall(r"(?<![\w.])\w+\b(?!\s*\()", texts.get("expr", ""))):
            users.setdefault(word, []).append(name)
    pending = list(broken)
    for name in pending:
        for user in users.get(name, ()):
            if user not in broken:
                broken[user] = broken[name]
                pending.append(user)
    for driver in drivers.values():
        for key, field in driver.fields.items():
            for word in field.words() if key.endswith(("_values", "prescribed_time")) else ():
                if word in broken:
                    raise broken[word]
    return {name: block for name, block in blocks.items() if name not in broken}


def _render(block: Block, document: Document, indent: str = "") -> Iterator[str]:
    yield f"{indent}[{block.name}]"
    for name, field in block.fields.items():
        if block.path == "Settings" and name.startswith("aoti_"):
            continue
        text = field.text
        if name in FILE_OPTIONS and not block.path.startswith("Settings"):
            # Absolute, so that the file is still found after the stub has moved.
            text = _path_text((document.path.parent / text.strip()).resolve())
        yield f"{indent}  {name} = {_spelling(text, field)}"
    for child in block.children.values():
        yield from _render(child, document, indent + "  ")
    yield f"{indent}[]"


def _path_text(path: Path) -> str:
    text = path.as_posix()
    if text != text.strip() or not text.isprintable():
        raise InputError(f"the path {text!r} cannot be written in a HIT file. Rename it.")
    return text


def _spelling(text: str, field: Field) -> str:
    """The plainest quoting that reads back as exactly this text."""
    if "${" not in text and not re.search("[\0\r\ud800-\udfff]", text):
        bare = [""] if re.fullmatch(r"[\w.+-]+", text) else []
        for quote in (*bare, "'", "'''", '"""'):
            written = quote + text + quote
            with contextlib.suppress(InputError):
                if [x.value for x in statements(f"key = {written}", "")] == [text]:
                    return written
    raise field.error(f"{text[:200]!r} cannot be written in a HIT file")
