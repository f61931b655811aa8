"""Models that give a parameter its value: constants, variables, tables and Arrhenius' law."""

from __future__ import annotations

from neml2aot.laws.lists import Table
from neml2aot.models import Input, Leaf, Output, Parameter
from neml2aot.schema import Option, Variant, register, variants
from neml2aot.types import KINDS, SR2, Scalar, Vec, clamp, exp
from neml2aot.types.interpolation import as_table, bilinear_interpolation, linear_interpolation


@variants("{}ConstantParameter", *KINDS.values())
class ConstantParameter(Leaf):
    """A value that several models can share as a parameter."""

    shared = Output(Variant, "parameter", "The value, named after the block", default="{block}")
    value = Parameter(Variant, doc="The value")

    def forward(self, value: Variant) -> Variant:
        return value


@variants("{}InputParameter", *KINDS.values())
class InputParameter(Leaf):
    """Hands an input variable to the parameters that name this block."""

    variable = Input(Variant, doc="Variable to read")
    handed_on = Output(Variant, "parameter", "The same value")

    def forward(self, variable: Variant) -> Variant:
        return variable


@variants("{}ParameterToVariable", *KINDS.values())
class ParameterToVariable(Leaf):
    """Publishes a parameter as a variable."""

    variable = Output(Variant, "to", "Variable to write")
    param = Parameter(Variant, "from", "Its value")

    def forward(self, param: Variant) -> Variant:
        return param


@register
class ArrheniusParameter(Leaf):
    """A thermally activated quantity, p0 exp(-Q / (R T))."""

    T = Input(Scalar, "temperature", "Absolute temperature")
    p = Output(Scalar, "parameter", "The quantity, named after the block", default="{block}")
    p0 = Parameter(Scalar, "reference_value", "Limit at high temperature")
    Q = Parameter(Scalar, "activation_energy", "Molar activation energy")
    R = Option(float, "ideal_gas_constant", "Gas constant, in the units of Q and T")

    def forward(self, T: Scalar, p0: Scalar, Q: Scalar) -> Scalar:
        return p0 * exp(Q / (-self.R * T))


def _check_table(leaf: Leaf, *abscissae: str) -> None:
    """Refuse what can be seen to be wrong at load time; a wired table is only known later."""
    for axis, name in enumerate(abscissae, -len(abscissae)):
        if name in leaf.wired:
            continue
        knots = leaf.parameter(name).data
        if not knots.ndim or knots.shape[-1] < 2:
            raise leaf.error("needs at least two values", name)
        steps = knots.diff()
        if not ((steps >= 0).all() and (steps[..., [0, -1]] > 0).all()):
            raise leaf.error("must be in increasing order; only an inner value may repeat", name)
        if "ordinate" not in leaf.wired:
            shape = tuple(leaf.parameter("ordinate").sub_batch_shape)
            if len(shape) < len(abscissae) or shape[axis] != knots.shape[-1]:
                message = f"has the shape {shape}, but {name!r} has {knots.shape[-1]} values"
                raise leaf.error(message, "ordinate")


class _Interpolation(Leaf):
    extrapolate = Option(
        bool, doc="Extend the end pieces beyond the table, or else hold its ends", default=True
    )

    def within(self, x: Scalar, knots: Scalar) -> Scalar:
        if self.extrapolate:
            return x
        table = as_table(knots)
        first, last = (Scalar.wrap(table.data[..., i], table.sub_batch_ndim - 1) for i in (0, -1))
        return clamp(x, first, last)


@register
class ScalarLinearInterpolation(_Interpolation):
    """A piecewise linear function given by a table."""

    x = Input(Scalar, "argument", "Where to read the table")
    y = Output(Scalar, "output", "The value there, named after the block", default="{block}")
    abscissa = Table(Scalar, doc="Knots, in increasing order")
    ordinate = Table(Scalar, doc="Values at the knots")

    def setup(self) -> None:
        _check_table(self, "abscissa")

    def forward(self, x: Scalar, abscissa: Scalar, ordinate: Scalar) -> Scalar:
        return linear_interpolation(self.within(x, abscissa), abscissa, ordinate)


@variants("{}BilinearInterpolation", Scalar, Vec, SR2)
class BilinearInterpolation(_Interpolation):
    """A piecewise bilinear function on a grid."""

    x1 = Input(Scalar, "argument1", "Position along the grid's first axis")
    x2 = Input(Scalar, "argument2", "Position along its second axis")
    y = Output(Variant, "output", "The value there, named after the block", default="{block}")
    abscissa1 = Table(Scalar, doc="The m knots of the first axis, in increasing order")
    abscissa2 = Table(Scalar, doc="The n knots of the second axis, in increasing order")
    ordinate = Table(Variant, doc="The m by n values on the grid", axes=2)

    def setup(self) -> None:
        _check_table(self, "abscissa1", "abscissa2")

    def forward(
        self, x1: Scalar, x2: Scalar, abscissa1: Scalar, abscissa2: Scalar, ordinate: Variant
    ) -> Variant:
        x1, x2 = self.within(x1, abscissa1), self.within(x2, abscissa2)
        return bilinear_interpolation(x1, x2, abscissa1, abscissa2, ordinate)
