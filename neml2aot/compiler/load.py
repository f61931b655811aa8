"""Stage 1 as a compile needs it: with the extensions, and the same in every process."""

from __future__ import annotations

import sys
from pathlib import Path

import torch

from neml2aot.compiler.options import Options
from neml2aot.compiler.source import foreign_modules
from neml2aot.export.load import LoadedModel, select_model
from neml2aot.inputs.document import Document
from neml2aot.loading import InputFile, import_extensions


def load(options: Options, document: Document) -> LoadedModel:
    # Python's bytecode files would miss an edit of the same length within the same second.
    earlier = sys.dont_write_bytecode
    sys.dont_write_bytecode |= bool(options.load)
    try:
        # Workers build the model again, and must draw the same random numbers.
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            import_extensions(options.load)
            factory = InputFile(document, allow_python=options.allow_python)
            return select_model(factory, options.model, options.driver)
    finally:
        sys.dont_write_bytecode = earlier


def is_reloadable(loaded: LoadedModel, options: Options) -> bool:
    """Whether each of the model's types is ours, or comes from an extension that --load names."""
    extensions = import_extensions(options.load)
    homes = {type(part).__module__ for part in loaded.model.modules()} & foreign_modules()
    files = {getattr(sys.modules.get(home), "__file__", None) for home in homes}
    return all(file and Path(file).resolve() in extensions for file in files)
