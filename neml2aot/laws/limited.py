"""Laws whose constants must keep within limits."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

from neml2aot.models import Leaf
from neml2aot.types import Scalar, where

# Where a limit is broken, the option to blame, and the message.
Limits = Iterator[tuple[Scalar, str, str]]


class Limited(Leaf):
    """A constant in the file that breaks a limit is an error. One that does so at run time, as an
    input or a promoted parameter can, fails its point."""

    def limits(self, *_: Any, **constants: Any) -> Limits:
        raise NotImplementedError

    def setup(self) -> None:
        unknown = {variable: Scalar(math.nan) for variable in self.wired.values()}
        names = [name for name, item in self.declarations.items() if item.role == "PARAMETER"]
        constants = {name: self.fetch(self.arguments[name], unknown) for name in names}
        # A limit is stated by what breaks it, so that a constant not yet known breaks none.
        for is_broken, option, message in self.limits(**constants):
            if is_broken.data.any():
                raise self.error(message, option)

    def allowed(self, **constants: Any) -> Scalar:
        """1, or NaN where a limit is broken. As a factor it reaches the slopes too."""
        is_broken = functools.reduce(operator.or_, (x for x, *_ in self.limits(**constants)))
        first = next(iter(constants.values()))
        return where(is_broken, math.nan, Scalar.ones(dtype=first.dtype, device=first.device))
