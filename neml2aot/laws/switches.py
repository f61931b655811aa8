"""Functions that choose between branches, sharply or smoothly."""

from __future__ import annotations

from neml2aot.models import Input, Leaf, Output, Parameter
from neml2aot.models.complementarity import Complementarity
from neml2aot.schema import Option, Variant, register, variants
from neml2aot.types import EPS, SR2, Scalar, clamp, macaulay, sqrt, where
from neml2aot.types.elementary import off_zero


def running_maximum(x: Scalar, before: Scalar) -> Scalar:
    """The larger value. At a tie the slope is that of `before`, as in unloading. NaN stays NaN."""
    return where(x <= before, before, x)


@register
class IrreversibleScalar(Leaf):
    """The largest value so far, y = max(x, y~1)."""

    x = Input(Scalar, "from", "Trial value")
    y = Output(Scalar, "to", "Value that never decreases")
    before = Input(Scalar, None, "That value one step ago", default="{to}~1")

    def forward(self, x: Scalar, before: Scalar) -> Scalar:
        return running_maximum(x, before)


@register
class MacaulaySplit(Leaf):
    """x as the sum of max(x, 0) and min(x, 0). Each has the slope 1/2 at zero."""

    x = Input(Scalar, "from", "Value to split")
    positive = Output(Scalar, "to_positive", "max(x, 0)")
    negative = Output(Scalar, "to_negative", "min(x, 0)")

    def forward(self, x: Scalar) -> tuple[Scalar, Scalar]:
        positive = macaulay(x)
        return positive, x - positive


@register
class FBComplementarity(Complementarity):
    """The Fischer-Burmeister function a + b - sqrt(a^2 + b^2); LE negates an argument."""

    def forward(self, a: Scalar, b: Scalar) -> Scalar:
        a, b = self.oriented(a, b)
        total, radius = a + b, sqrt(off_zero(a * a + b * b))
        # Where the two would cancel, the smaller argument would be lost to round-off.
        cancels = total > 0
        return where(cancels, 2 * a * b / where(cancels, total + radius, 1.0), total - radius)


@register
class MinMapComplementarity(Complementarity):
    """min(a, b), with the slope of b at a tie; LE negates an argument."""

    def forward(self, a: Scalar, b: Scalar) -> Scalar:
        a, b = self.oriented(a, b)
        return where(a < b, a, b)


@register
class MixedControlSetup(Leaf):
    """Sorts two tensors component by component, such as into stress and strain.

    Where control > threshold, (y, z) = (x_above, x_below); elsewhere they change places.
    """

    control = Input(SR2, doc="Selector for each component")
    x_above = Input(SR2, doc="Goes to y where the control is above the threshold")
    x_below = Input(SR2, doc="Goes to y elsewhere")
    y = Output(SR2, doc="The chosen components")
    z = Output(SR2, doc="The remaining components")
    threshold = Option(float, doc="Value of the control at which they switch", default=0.5)

    def forward(self, control: SR2, x_above: SR2, x_below: SR2) -> tuple[SR2, SR2]:
        above = control > self.threshold
        return where(above, x_above, x_below), where(above, x_below, x_above)


class _Window(Leaf):
    x = Input(Scalar, "argument", "Position x")
    x0 = Parameter(Scalar, "lower_bound", "Start of the window")
    x1 = Parameter(Scalar, "upper_bound", "End of the window")

    @staticmethod
    def position(x: Scalar, x0: Scalar, x1: Scalar) -> Scalar:
        return clamp((x - x0) / (x1 - x0), EPS, 1 - EPS)


@register
class HermiteSmoothStep(_Window):
    """A smooth rise from 0 to 1, 3 u^2 - 2 u^3, with u = (x - x0) / (x1 - x0) held to [0, 1]."""

    value = Output(Scalar, doc="Height of the step")
    complement = Option(bool, doc="Fall from 1 to 0 instead", default=False)

    def forward(self, x: Scalar, x0: Scalar, x1: Scalar) -> Scalar:
        u = self.position(x, x0, x1)
        step = u * u * (3 - 2 * u)
        return 1 - step if self.complement else step


@register
class SymmetricHermiteInterpolation(_Window):
    """A smooth bump of unit area, (24 c^2 - 32 c^3) / (x1 - x0).

    c is the distance to the nearer end of the window as a fraction of its width, and 0 outside.
    """

    y = Output(Scalar, "output", "Height of the bump, named after the block", default="{block}")

    def forward(self, x: Scalar, x0: Scalar, x1: Scalar) -> Scalar:
        u = self.position(x, x0, x1)
        c = where(u < 0.5, u, 1 - u)
        return c * c * (24 - 32 * c) / (x1 - x0)


@variants("{}TwoStageThermalAnnealing", Scalar, SR2)
class TwoStageThermalAnnealing(Leaf):
    """The rate of a hardening variable h: unchanged below T1, zero up to T2, then -h / tau."""

    rate = Input(Variant, "base_rate", "Rate without annealing")
    h = Input(Variant, "base", "Hardening variable")
    T = Input(Scalar, "temperature", "Current temperature")
    modified_rate = Output(Variant, doc="Rate with annealing")
    T1 = Parameter(Scalar, doc="Temperature at which hardening stops")
    T2 = Parameter(Scalar, doc="Temperature at which recovery starts")
    tau = Parameter(Scalar, doc="Time constant of the recovery")

    def forward(
        self, rate: Variant, h: Variant, T: Scalar, T1: Scalar, T2: Scalar, tau: Scalar
    ) -> Variant:
        cool = T < T2
        return where(T < T1, rate, 0.0) - where(cool, 0.0, h / where(cool, 1.0, tau))
