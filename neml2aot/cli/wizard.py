"""`neml2-compile -i`: asks what the command line leaves open, and prints the whole command."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Callable, Sequence
from typing import Any

import questionary

from neml2aot.compiler.options import Options
from neml2aot.compiler.source import read
from neml2aot.compiler.targets import HOSTS
from neml2aot.errors import InputError
from neml2aot.export.load import only_model, select_model
from neml2aot.export.promote import wrap
from neml2aot.loading import InputFile, import_extensions
from neml2aot.models import Model
from neml2aot.models.parameters import parameter_spellings


def wizard(given: Sequence[str], parse: Callable[[Sequence[str]], Options]) -> None:
    """`given` are the command's other arguments, which `parse` reads."""
    if not sys.stdin.isatty():
        raise InputError("-i needs a terminal. neml2-inspect lists a model's names, for the flags.")
    print(shlex.join(["neml2-compile", *arguments(given, parse)]))


def arguments(given: Sequence[str], parse: Callable[[Sequence[str]], Options]) -> list[str]:
    words = list(given)
    if not any(word.endswith(".i") for word in words) and not _starts_with_file(words):
        path = questionary.path("Input file:", validate=_is_file).unsafe_ask()
        words.insert(0, os.path.relpath(os.path.expanduser(path)))
    options = parse(words)
    import_extensions(options.load)
    factory = InputFile(read(options), allow_python=options.allow_python)
    if not (options.model or options.driver):
        words += _subject(factory)
        options = parse(words)
    model = select_model(factory, options.model, options.driver).model
    if not options.promoted:
        names = _check("Parameters that stay changeable after the compile:", _parameters(model))
        words += [word for name in names for word in ("-p", name)]
    if not options.derivatives:
        words += _derivatives(model)
    if not options.hosts:
        hosts = [questionary.Choice(host.what, f"--{name}") for name, host in HOSTS.items()]
        words += _check("Also build, for a solver:", hosts)
    if not options.emit:
        engines = {"a kernel, in seconds": ["--emit", "kernel"], "a kernel and .pt2 graphs": []}
        words += _choose("Engines:", engines)
    folder = questionary.path("Output folder:", str(options.output), only_directories=True)
    if (output := os.path.expanduser(folder.unsafe_ask())) not in ("", str(options.output)):
        words.append(f"--output-dir={output}")
    return words


def _starts_with_file(words: Sequence[str]) -> bool:
    return bool(words) and os.path.isfile(words[0])


def _is_file(path: str) -> bool | str:
    return os.path.isfile(os.path.expanduser(path)) or "There is no such file."


def _choose(question: str, answers: dict[str, Any], default: str | None = None) -> Any:
    return answers[questionary.select(question, list(answers), default).unsafe_ask()]


def _check(question: str, choices: Sequence[Any]) -> list[str]:
    return questionary.checkbox(question, choices).unsafe_ask() if choices else []


def _subject(factory: InputFile) -> list[str]:
    """A driver comes first, since it also tells the compile the sub-batch shapes."""
    drivers = factory.document.drivers_by_model()
    answers = {
        f"{model}, with its driver {name}": ["--driver", name]
        for model, blocks in drivers.items()
        for name, block in blocks.items()
        if block.words("type") != ["ModelUnitTest"]
    }
    try:
        likeliest = [only_model(factory)]
    except InputError:
        if not factory.document.section("Models"):
            raise
        likeliest = []
    names = [*likeliest, *factory.document.section("Models")]
    return _choose("Model:", answers | {name: ["--model", name] for name in names})


def _parameters(model: Model) -> list[str]:
    """Each once, by its shortest name."""
    spellings = sorted(parameter_spellings(wrap(model)).items(), key=lambda item: -len(item[0]))
    return sorted({owner: name for name, owner in spellings}.values())


def _derivatives(model: Model) -> list[str]:
    answer = _choose("Derivatives:", {"none": [], "all": ["-d", ":"], "some, from a list": None})
    if answer is not None:
        return answer
    pairs = [f"{output}:{name}" for output in model.output_spec for name in model.input_spec]
    return [word for pair in _check("Output:input", pairs) for word in ("-d", pair)]
