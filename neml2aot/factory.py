"""Builds the objects that an input file names, each once, when first asked for."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import Any

from neml2aot.errors import InputError, suggest
from neml2aot.inputs.document import Block, Document, Field
from neml2aot.inputs.old_tensors import tensor_hint
from neml2aot.schema import REGISTRY
from neml2aot.settings import Settings
from neml2aot.types import TensorWrapper

# Each level costs about ten Python frames.
MAX_REFERENCE_DEPTH = 60


class Factory:
    def __init__(self, document: Document) -> None:
        self.document = document
        self._built: dict[tuple[str, str], Any] = {}
        self._building: list[Block] = []
        self._generated: dict[tuple[str, str], Block] = {}
        # The files that the objects built so far read, which no output may replace.
        self.inputs: list[Path] = list(document.files)

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a model does not carry the results of its drivers along."""
        built = {key: value for key, value in self._built.items() if key[0] != "Drivers"}
        return vars(self) | {"_built": built}

    @cached_property
    def settings(self) -> Settings:
        return Settings.read(self.document)

    def resolve_path(self, name: str) -> Path:
        """A file named in the input, which is relative to the top file."""
        self.inputs.append(self.document.path.parent / name)
        return self.inputs[-1]

    def has(self, section: str, name: str) -> bool:
        return name in self.document.section(section) or (section, name) in self._generated

    def add(self, section: str, block: Block) -> None:
        """Make a block known that another stands for. The document stays as it was written."""
        if taken := self.document.section(section).get(block.name):
            raise taken.error(f"has a name that [{block.path}] needs for itself. Rename it.")
        self._generated[section, block.name] = block

    def block(self, section: str, name: str, referrer: Field | Block | None = None) -> Block:
        if (section, name) in self._generated:
            return self._generated[section, name]
        blocks = self.document.section(section)
        if name not in blocks:
            message = f"there is no block {name!r} in [{section}]. {suggest(name, blocks)}"
            if referrer is None:
                raise InputError(f"{self.document.path}: {message}")
            raise referrer.error(message)
        return blocks[name]

    def get(self, section: str, name: str, referrer: Field | Block | None = None) -> Any:
        """The object of a block. `referrer` is the place to blame if there is no such block."""
        if (section, name) not in self._built:
            self._built[section, name] = self._build(section, self.block(section, name, referrer))
        return self._built[section, name]

    def get_model(self, name: str) -> Any:
        return self.get("Models", name)

    def get_equation_system(self, name: str) -> Any:
        return self.get("EquationSystems", name)

    def get_solver(self, name: str) -> Any:
        return self.get("Solvers", name)

    def get_driver(self, name: str) -> Any:
        return self.get("Drivers", name)

    def get_tensor(self, name: str, referrer: Field | Block | None = None) -> Any:
        return self.get("Tensors", name, referrer).value

    def get_typed_tensor(
        self, name: str, kind: type[TensorWrapper], referrer: Field
    ) -> TensorWrapper:
        """A tensor as the given type. A plain torch tensor or a number is taken as that type."""
        value = self.get_tensor(name, referrer)
        if isinstance(value, TensorWrapper) and not isinstance(value, kind):
            found = type(value).__name__
            raise referrer.error(f"needs a {kind.__name__}, but the tensor {name!r} is a {found}")
        try:
            return kind(value)
        except (ValueError, TypeError) as error:
            raise referrer.error(f"the tensor {name!r} does not fit: {error}") from None

    def _build(self, section: str, block: Block) -> Any:
        paths = [outer.path for outer in self._building]
        if any(outer is block for outer in self._building):
            cycle = (
                " -> ".join(dict.fromkeys(paths[paths.index(block.path) :])) + f" -> {block.path}"
            )
            raise block.error(f"depends on itself, in the cycle {cycle}")
        if len(paths) >= MAX_REFERENCE_DEPTH:
            raise block.error(f"lies more than {MAX_REFERENCE_DEPTH} references deep")
        if "type" not in block.fields:
            raise block.error("needs the option 'type'")
        name = block.fields["type"].text.strip()
        if name not in REGISTRY:
            valid = [key for key, cls in REGISTRY.items() if section == cls.SECTION]
            hint = tensor_hint(name, block) if section == "Tensors" else None
            raise block.fields["type"].error(
                f"unknown type {name!r}. {hint or suggest(name, valid)}"
            )
        if section != REGISTRY[name].SECTION:
            raise block.fields["type"].error(f"{name} belongs in [{REGISTRY[name].SECTION}]")
        self._building.append(block)
        try:
            return REGISTRY[name](block, self)
        finally:
            self._building.pop()
