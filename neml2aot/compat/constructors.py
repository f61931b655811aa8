"""Built-in types that a program makes by a call, as in `ComposedModel([a, b])`.

The arguments are written into a block, so that they are read and checked as a file's would be.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from neml2aot.compat.faces import face, faced
from neml2aot.inputs.document import Block, Document, Field, Location
from neml2aot.loading import InputFile
from neml2aot.schema import REGISTRY, Component
from neml2aot.types import TensorWrapper

# NEML2's arguments in order, where it takes them so, and those that are not named as options.
_POSITIONS = {
    "ComposedModel": "models additional_outputs",
    "ImplicitUpdate": """system solver predictor input_sensitivity_solver param_sensitivity_solver
        max_substepping_level incremental_variables""",
    "NonlinearSystem": "model unknowns residuals structure",
    "LinearIsotropicElasticity": "E nu",
}
_OPTIONS = {"atol": "abs_tol", "rtol": "rel_tol", "miters": "max_its"}
_MODULI = {
    "E": "YOUNGS_MODULUS",
    "nu": "POISSONS_RATIO",
    "K": "BULK_MODULUS",
    "G": "SHEAR_MODULUS",
}


def scratch(section: str, name: str) -> tuple[Block, InputFile]:
    """An empty block of an empty file. Its place, for messages, is the program's own line."""
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("neml2aot."):
        frame = frame.f_back
    place = Location(frame.f_code.co_filename, frame.f_lineno)
    root = Block("", place, children={"Tensors": Block("Tensors", place)})
    return Block(f"{section}/{name}", place), InputFile(Document(Path(place.file), root))


def _word(value: Any, factory: InputFile) -> str:
    """A value as a file would give it. An object is given a name in the factory."""
    if isinstance(value, list | tuple):
        has_rows = any(isinstance(item, list | tuple) for item in value)
        return (";" if has_rows else " ").join(_word(item, factory) for item in value)
    name = f"argument_{len(factory._built)}"
    if isinstance(value, Component):
        factory._built[value.SECTION, name] = face(value)
        if value.factory.settings.example_shapes:
            factory.settings = value.factory.settings
    elif isinstance(value, TensorWrapper | torch.Tensor):
        factory._built["Tensors", name] = SimpleNamespace(value=value)
        factory.document.section("Tensors")[name] = Block(name, factory.document.root.location)
    else:
        return str(value)
    return name


def block_for(cls: Any, arguments: Mapping[str, Any]) -> tuple[Block, InputFile]:
    """`arguments` are by option, or by the attribute that holds the option."""
    block, factory = scratch(cls.SECTION, cls.__name__)
    given = {key: x for key, x in arguments.items() if x is not None and key != "factory"}
    if "coefficient_types" in cls.declarations and (moduli := [k for k in _MODULI if k in given]):
        given["coefficients"] = [given.pop(key) for key in moduli]
        given["coefficient_types"] = [_MODULI[key] for key in moduli]
    options = {item.option: item.option for item in cls.declarations.values()}
    options = _OPTIONS | {key: item.option for key, item in cls.declarations.items()} | options
    for key, value in given.items():
        option = options.get(key) or key
        block.fields[option] = Field(option, _word(value, factory), block.location, block.path)
    return block, factory


@functools.cache
def _constructor(plain: Any) -> Any:
    cls = faced(plain)

    def initialise(self: Any, *args: Any, **arguments: Any) -> None:
        positions = _POSITIONS.get(plain.__name__, "").split()
        if len(args) > len(positions):
            raise TypeError(f"{plain.__name__} takes its options by name")
        block, factory = block_for(plain, dict(zip(positions, args, strict=False)) | arguments)
        plain.__init__(self, block, factory)
        factory._built[plain.SECTION, block.name] = self

    if cls is not plain:
        cls.__init__ = initialise
    return cls


def constructor(name: str) -> Any:
    """The class of the objects that a file's blocks of this type give."""
    cls: Any = REGISTRY[name]
    return getattr(cls, "written", None) or _constructor(cls)
