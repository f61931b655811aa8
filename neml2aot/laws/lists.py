"""What laws share whose options are lists or tables."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any

import torch

from neml2aot.inputs.document import Field
from neml2aot.models import Leaf, Parameter
from neml2aot.types import Scalar, TensorWrapper


class Table(Parameter):
    """A parameter whose last `axes` batch axes lie within a point, even if its tensor does not say
    so. A table of Scalars may also be written as a list of numbers, with `;` between rows.
    """

    def __init__(
        self, kind: type[TensorWrapper], option: str = "", doc: str = "", *, axes: int = 1
    ) -> None:
        super().__init__(kind, option, doc)
        self.axes = axes

    def bind(self, leaf: Leaf) -> None:
        name, field = self.attribute, self.field(leaf)
        if field and self.kind is Scalar and len(field.words()) > 1:
            leaf.arguments[name] = leaf.add_parameter(name, Scalar, "0", self.option)
            leaf.register_parameter(name, torch.nn.Parameter(Scalar(self._numbers(field)).data))
        else:
            super().bind(leaf)
        if name not in leaf.wired:
            value = leaf.parameter(name)
            rank = max(value.sub_batch_ndim, min(self.axes, len(value.batch_shape)))
            leaf.parameter_layouts[name] = (self.kind, rank)

    def _numbers(self, field: Field) -> list[Any]:
        if self.axes == 1:
            return [field.number(word) for word in field.words()]
        rows = [[field.number(word) for word in row] for row in field.rows() if row]
        if len(lengths := {len(row) for row in rows}) > 1:
            raise field.error(f"has rows of {min(lengths)} and of {max(lengths)} values")
        return rows


def check_count(leaf: Leaf, option: str, reference: str, *, shared: bool = False) -> None:
    """Refuse a list that lacks one entry for each of another's, or if `shared` one for all."""
    if option not in leaf.block.fields:
        return
    got, wanted = (len(leaf.block.fields[key].words()) for key in (option, reference))
    if got != wanted and not (shared and got == 1):
        counts = f"1 or {wanted}" if shared and wanted != 1 else str(wanted)
        raise leaf.error(f"takes {counts} value(s), to match {reference!r}, but got {got}", option)


def spread(values: list[Any], count: int) -> list[Any]:
    """A list in which one entry stands for all, at its full length."""
    return values * count if len(values) == 1 else values


def total(terms: Iterable[Any]) -> Any:
    return functools.reduce(operator.add, terms)
