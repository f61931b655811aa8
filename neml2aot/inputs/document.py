"""A parsed HIT file: includes spliced in, overrides applied, reopened sections merged."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from neml2aot.errors import InputError

_NUMBER = re.compile(r"[+-]?(\d++\.?\d*+|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}

# The options of [Tensors] and [Drivers] blocks that name a file to read.
FILE_OPTIONS = ("csv_file", "reference")
# The blocks that any model may hold.
MODEL_BLOCKS = ("roles", "initial")


def parse_number(word: str) -> float | None:
    """The finite number that a word spells, if it spells one."""
    if _NUMBER.fullmatch(word) and math.isfinite(value := float(word)):
        return value
    return None


@dataclass(frozen=True)
class Location:
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Field:
    """One `name = value`. `raw` is the value as written, less its quotes."""

    name: str
    raw: str
    location: Location
    block_path: str
    expand: Callable[[Field], str] | None = field(default=None, repr=False, compare=False)

    @cached_property
    def text(self) -> str:
        """The value with `${}` expanded. Lazy, since an unused block may name what is undefined."""
        return self.raw if self.expand is None else self.expand(self)

    def with_text(self, text: str) -> Field:
        """Another value, whose errors point at this one."""
        return replace(self, raw=text, expand=None)

    def error(self, message: str) -> InputError:
        block = f"[{self.block_path}] " if self.block_path else ""
        return InputError(f"{self.location}: {block}{self.name}: {message}")

    def words(self) -> list[str]:
        return self.text.split()

    def rows(self) -> list[list[str]]:
        return [row.split() for row in self.text.split(";")]

    def number(self, word: str) -> float:
        value = parse_number(word)
        if value is None:
            raise self.error(f"{word!r} is not a finite number")
        return value

    def integer(self, word: str) -> int:
        value = self.number(word)
        if value != int(value):
            raise self.error(f"{word!r} is not a whole number")
        return int(value)

    def boolean(self, word: str) -> bool:
        if word.lower() not in _BOOLEANS:
            raise self.error(f"{word!r} is neither true nor false")
        return _BOOLEANS[word.lower()]


@dataclass
class Block:
    """A `[name] ... []` block. `path` is the full one, such as `Models/flow`."""

    path: str
    location: Location
    fields: dict[str, Field] = field(default_factory=dict)
    children: dict[str, Block] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def words(self, option: str) -> list[str]:
        return self.fields[option].words() if option in self.fields else []

    def error(self, message: str) -> InputError:
        return InputError(f"{self.location}: [{self.path}] {message}")


@dataclass
class Document:
    """`path` is the top file, against whose folder relative file names resolve.

    `files` are all the HIT files that were read.
    """

    path: Path
    root: Block
    files: list[Path] = field(default_factory=list)

    def section(self, name: str) -> dict[str, Block]:
        """The blocks of a top-level section, by name."""
        return self.root.children[name].children if name in self.root.children else {}

    def drivers_by_model(self) -> dict[str, dict[str, Block]]:
        """The drivers of each model that has any. A faulty driver is reported when it is used."""
        found: dict[str, dict[str, Block]] = {}
        for name, block in self.section("Drivers").items():
            with contextlib.suppress(InputError):
                for model in block.words("model"):
                    found.setdefault(model, {})[name] = block
        return found
