"""The front jobs: from an input file, through the seven stages, to a program."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from neml2aot.errors import InputError
from neml2aot.export import freeze as freezing
from neml2aot.export import interface, shapes
from neml2aot.export import load as loading
from neml2aot.export import partition as partitioning
from neml2aot.export import promote as promotion
from neml2aot.export import reroute as rerouting
from neml2aot.loading import InputFile, import_extensions
from neml2aot.models.parameters import parameter_spellings
from neml2aot.pipeline.sources import foreign_modules
from neml2aot.pipeline.state import Compilation
from neml2aot.program import Program


def load(state: Compilation) -> None:
    options = state.options
    # Python's bytecode files would miss an edit of the same length within the same second.
    state.callback(setattr, sys, "dont_write_bytecode", sys.dont_write_bytecode)
    sys.dont_write_bytecode |= bool(options.load)
    # Workers build the model again, and must draw the same random numbers.
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        extensions = import_extensions(options.load)
        state.factory = InputFile(state.document, allow_python=options.allow_python)
        state.target = loading.load(state.factory, options.model, options.driver)
    homes = {type(part).__module__ for part in state.target.model.modules()} & foreign_modules()
    files = {getattr(sys.modules.get(home), "__file__", None) for home in homes}
    state.has_own_types = any(not x or Path(x).resolve() not in extensions for x in files)


@contextlib.contextmanager
def _at_the_model(state: Compilation) -> Iterator[None]:
    """A name in a flag has no line of its own, so point at the model that lacks it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{state.target.model.block.location}: {error}") from None


def promote(state: Compilation) -> None:
    state.model = promotion.wrap(state.target.model)
    with _at_the_model(state):
        state.promoted = promotion.promote(state.model, state.options.promoted)
    names = {(p.leaf, p.attribute): p.name for p in state.promoted}
    state.aliases = {x: names.get(slot, "") for x, slot in parameter_spellings(state.model).items()}


def reroute(state: Compilation) -> None:
    rerouting.reroute(state.model, state.promoted)


def freeze(state: Compilation) -> None:
    freezing.freeze(state.model)


def seed_shapes(state: Compilation) -> None:
    state.inputs = shapes.seed_shapes(state.model, state.target, state.promoted)


def partition(state: Compilation) -> None:
    state.partition = partitioning.partition(state.model)


def _as_asked(state: Compilation, program: Program) -> Program:
    with _at_the_model(state):
        program = interface.select_pairs(program, state.options.derivatives, state.aliases)
        return interface.rename(program, state.options.renames)


def check_names(state: Compilation) -> None:
    _as_asked(state, interface.outline(state.model, state.partition, state.promoted))


def lower(state: Compilation) -> None:
    program = interface.assemble(
        state.target.name, state.model, state.partition, state.inputs, state.promoted
    )
    state.program = _as_asked(state, program)
