"""Finds the inputs that stay zero through a whole history, such as a forgotten temperature."""

from __future__ import annotations

import warnings
from collections.abc import Collection

from neml2aot.errors import ZeroInputWarning
from neml2aot.program.state import State
from neml2aot.settings import split_lag


def unprovided(
    inputs: Collection[str], outputs: Collection[str], given: Collection[str]
) -> list[str]:
    """An input that is also an output is a solver's first guess, which may well be zero. The
    history of an input that is listed goes without saying."""
    known = {*inputs, *outputs, *given}
    sources = State(inputs).sources
    fed = {name for name, source in sources.items() if {source, split_lag(name)[0]} & known}
    return [name for name in inputs if name not in {*given, *outputs, *fed}]


def warn_of_zeros(names: Collection[str], told: set[str], who: str, advice: str) -> None:
    """Name each input once. `told` holds those that have been."""
    if fresh := [name for name in names if name not in told]:
        told.update(fresh)
        listed = ", ".join(map(repr, fresh))
        message = f"{who} takes {listed} as zero, since nothing provides a value. {advice}"
        warnings.warn(message, ZeroInputWarning, stacklevel=3)
