"""The types of the `[Tensors]` section. Each holds its tensor in `value`."""

from __future__ import annotations

import math
import warnings
from typing import ClassVar

import torch

from neml2aot.errors import InputError
from neml2aot.inputs import expression
from neml2aot.inputs.table import read_table
from neml2aot.schema import Component, Option, register, variants
from neml2aot.types import MRP, SR2, WR2, Scalar, TensorWrapper, Vec


@register
class Python(Component):
    """A tensor computed by Python code: one expression, or statements that set `result`."""

    SECTION = "Tensors"

    expr = Option(str, doc="The code. Other tensors are available by name.")

    def setup(self) -> None:
        self.value = expression.evaluate(
            self.block.fields["expr"],
            self.factory.document.section("Tensors"),
            self.factory.get_tensor,
            trusted=getattr(self.factory, "allow_python", False),
        )


class _FromTable(Component):
    SECTION = "Tensors"

    csv_file = Option(str, doc="The table, relative to the top input file.")

    def columns(self, names: list[str], count: int) -> torch.Tensor:
        if len(names) != count:
            raise self.error(f"takes {count} name(s), but got {len(names)}", "column_names")
        try:
            return read_table(self.factory.resolve_path(self.csv_file), names)
        except InputError as error:
            raise self.error(str(error), "csv_file") from None


@variants("CSV{}", Scalar, SR2, Vec, WR2)
class _Columns(_FromTable):
    """Columns of a CSV file, one batch entry per row. SR2 columns are Mandel components."""

    SUFFIXES: ClassVar[dict[type[TensorWrapper], tuple[str, ...]]] = {
        Scalar: ("",),
        SR2: ("_xx", "_yy", "_zz", "_yz", "_xz", "_xy"),
        Vec: ("_x", "_y", "_z"),
        WR2: ("_zy", "_xz", "_yx"),
    }

    variable = Option(
        str,
        doc="The column's name; for components, the stem of `_xx _yy _zz _yz _xz _xy` (SR2), "
        "`_x _y _z` (Vec) or `_zy _xz _yx` (WR2).",
        default="",
    )
    column_names = Option(list[str], doc="One column per component, by name.", default=[])

    def setup(self) -> None:
        if bool(self.variable) == bool(self.column_names):
            raise self.error("needs either 'variable' or 'column_names', and not both")
        suffixes = self.SUFFIXES[self.value_type]
        names = self.column_names or [self.variable + suffix for suffix in suffixes]
        table = self.columns(names, len(suffixes))
        self.value = self.value_type(table.reshape(len(table), *self.value_type.BASE_SHAPE))


@register
class CSVBungeAngles(_FromTable):
    """Orientations, as an MRP for each row of Bunge's Euler angles. The rotation from the crystal
    frame to the sample frame is Rz(phi1) Rx(Phi) Rz(phi2), the transpose of Bunge's g.
    """

    column_names = Option(list[str], doc="The three columns.", default=["phi1", "Phi", "phi2"])
    angle_unit = Option(str, doc="The unit of the angles.", choices=("degrees", "radians"))
    rows = Option(
        str,
        doc="Whether they are the grains of one point, along a sub-batch axis, or separate points.",
        default="grains",
        choices=("grains", "points"),
    )

    def setup(self) -> None:
        # SciPy is slow to import, and few files need it.
        from scipy.spatial.transform import Rotation

        angles = self.columns(self.column_names, 3)
        largest, in_degrees = float(angles.abs().max()), self.angle_unit == "degrees"
        if not in_degrees and largest > 2 * math.tau:
            message = f"the table has the angle {largest:g}, which looks like degrees"
            raise self.error(message, "angle_unit")
        if in_degrees and largest <= math.tau + 1e-3 and (angles % 1).any():
            doubt = self.error("no angle is above 2 pi. Are they in radians?", "angle_unit")
            warnings.warn(str(doubt), stacklevel=1)
        rotations = Rotation.from_euler("ZXZ", angles.numpy(), degrees=in_degrees)
        self.value = MRP(torch.from_numpy(rotations.as_mrp()), int(self.rows == "grains"))
