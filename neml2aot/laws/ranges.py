"""Parameters that only some values make sense for."""

from __future__ import annotations

import math

from neml2aot.models import Leaf, Parameter
from neml2aot.schema import REQUIRED
from neml2aot.types import Scalar, where


class Positive(Parameter):
    """A Scalar above zero or, with `or_zero`, not below. Any other is an error in the file, and
    fails its point if it comes at run time."""

    def __init__(
        self, doc: str, *, default: float | None = REQUIRED, or_zero: bool = False
    ) -> None:
        super().__init__(Scalar, "", doc, default=default)
        self.or_zero = or_zero

    def bind(self, leaf: Leaf) -> None:
        super().bind(leaf)
        leaf._guards[self.attribute] = self.guarded
        if self.attribute in leaf.parameter_layouts:
            least = float(leaf.parameter(self.attribute).data.detach().min())
            if least < 0 or (least == 0 and not self.or_zero):
                rule = "cannot be negative" if self.or_zero else "must be positive"
                raise leaf.error(f"{rule}, but is {least:g}", self.option)

    def guarded(self, x: Scalar) -> Scalar:
        return where(x < 0 if self.or_zero else x <= 0, math.nan, x)


def together(leaf: Leaf, *options: str) -> bool:
    """Whether the file gives a term whose options go together. It may not give just some."""
    given = [option for option in options if option in leaf.block.fields]
    missing = [option for option in options if option not in given]
    if given and missing:
        raise leaf.error(f"also needs {' and '.join(map(repr, missing))}", given[0])
    return bool(given)
