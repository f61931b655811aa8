"""The kinds of failure, kept apart so that callers can answer each in its own way."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable, Mapping
from typing import Any


class Error(Exception):
    """A failure with a message meant for the user; commands print it without a traceback."""

    recoverable = False


class InputError(Error, ValueError):
    """A mistake in an input file, a flag or the arguments of a call."""


class ArtifactError(Error, RuntimeError):
    """A compiled artifact that is missing, damaged, or not made for this machine."""


class BuildError(Error, RuntimeError):
    """A tool that the compile needs is missing or has failed."""


class CompilerBug(RuntimeError):
    """One of our own invariants is broken. The traceback is worth reporting."""


class ConvergenceError(Error, RuntimeError):
    """Some points have no result. A smaller time step may cure it.

    `converged_mask` has the batch shape. `outputs` hold results where it is true and NaN elsewhere.
    """

    recoverable = True

    def __init__(
        self, message: str, converged_mask: Any = None, outputs: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.converged_mask = converged_mask
        self.outputs = dict(outputs or {})
        self.point: Any = None

    def save_point(self, path: str | os.PathLike[str]) -> None:
        """Write the first failed point as safetensors, for `neml2-run SOURCE --replay PATH`."""
        if self.point is None:
            raise InputError("there is no point to save: no evaluation of the model has failed")
        with open(path, "wb") as file:
            file.write(self.point.to_bytes())


class ZeroInputWarning(UserWarning):
    """Nothing provides an input of a model that is stepped through time, so it is zero."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid names nearest to a wrong one."""
    names = sorted(set(valid))
    folded = {candidate.lower(): candidate for candidate in names}
    near = difflib.get_close_matches(name.lower(), folded, n=3)
    if near:
        return "Did you mean " + " or ".join(repr(folded[match]) for match in near) + "?"
    if not names:
        return "There are none to choose from."
    return "Choose from: " + ", ".join(names[:12]) + (", ..." if len(names) > 12 else ".")
