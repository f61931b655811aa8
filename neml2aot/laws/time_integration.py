"""Rates and their integration over one time step. `x~1` is x at the start of the step."""

from __future__ import annotations

from typing import Any

from neml2aot.models.leaf import Input, Leaf, Output
from neml2aot.models.time_step import ImplicitStep
from neml2aot.schema import Variant, register, variants
from neml2aot.types import MRP, R2, SR2, WR2, Scalar, Vec, compose, exp_map

_RATE = "The rate, if it is not the variable's name with `_rate` added"


@variants("{}VariableRate", Scalar, Vec, SR2, R2)
class VariableRate(Leaf):
    """The mean rate over the step, (x - x~1) / (t - t~1)."""

    x = Input(Variant, "variable", "The quantity x")
    x_old = Input(Variant, None, "x one step ago", default="{variable}~1")
    t = Input(Scalar, "time", "The time", default="t")
    t_old = Input(Scalar, None, "The time one step ago", default="{time}~1")
    rate = Output(Variant, "variable_rate", "The rate of x", default="{variable}_rate")

    def forward(self, x: Variant, x_old: Variant, t: Scalar, t_old: Scalar) -> Variant:
        return (x - x_old) / (t - t_old)


@variants("{}BackwardEulerTimeIntegration", Scalar, Vec, SR2, R2)
class BackwardEuler(ImplicitStep):
    """The residual of an implicit Euler step, x - x~1 - (t - t~1) rate."""

    x = Input(Variant, "variable", "The unknown x")
    x_old = Input(Variant, None, "x one step ago", default="{variable}~1")
    t = Input(Scalar, "time", "The time", default="t")
    t_old = Input(Scalar, None, "The time one step ago", default="{time}~1")
    rate = Input(Variant, "rate", _RATE, default="{variable}_rate")
    residual = Output(Variant, "variable_residual", "The residual", default="{variable}_residual")

    def forward(self, x: Variant, x_old: Variant, t: Scalar, t_old: Scalar, rate: Variant) -> Any:
        return x - x_old - (t - t_old) * rate


@variants("{}ForwardEulerTimeIntegration", Scalar, SR2, R2)
class ForwardEuler(Leaf):
    """An explicit Euler step, x = x~1 + (t - t~1) rate."""

    x = Output(Variant, "variable", "x at the end of the step")
    x_old = Input(Variant, "old_variable", "The value to step from", default="{variable}~1")
    t = Input(Scalar, "time", "The time", default="t")
    t_old = Input(Scalar, None, "The time one step ago", default="{time}~1")
    rate = Input(Variant, "rate", _RATE, default="{variable}_rate")

    def forward(self, x_old: Variant, t: Scalar, t_old: Scalar, rate: Variant) -> Variant:
        return x_old + (t - t_old) * rate


@register
class WR2ExplicitExponentialTimeIntegration(Leaf):
    """Turns an orientation by a spin w: r = compose(exp_map((t - t~1) w), r~1)."""

    r = Output(MRP, "variable", "The orientation at the end of the step")
    r_old = Input(MRP, None, "The orientation one step ago", default="{variable}~1")
    t = Input(Scalar, "time", "The time", default="t")
    t_old = Input(Scalar, None, "The time one step ago", default="{time}~1")
    w = Input(WR2, "rate", _RATE, default="{variable}_rate")

    def forward(self, r_old: MRP, t: Scalar, t_old: Scalar, w: WR2) -> MRP:
        return compose(exp_map((t - t_old) * w), r_old)


@register
class WR2ImplicitExponentialTimeIntegration(ImplicitStep):
    """The residual of an orientation under a spin w, r - compose(exp_map((t - t~1) w), r~1)."""

    r = Input(MRP, "variable", "The unknown orientation")
    r_old = Input(MRP, None, "The orientation one step ago", default="{variable}~1")
    t = Input(Scalar, "time", "The time", default="t")
    t_old = Input(Scalar, None, "The time one step ago", default="{time}~1")
    w = Input(WR2, "rate", _RATE, default="{variable}_rate")
    residual = Output(MRP, "variable_residual", "The residual", default="{variable}_residual")

    def forward(self, r: MRP, r_old: MRP, t: Scalar, t_old: Scalar, w: WR2) -> MRP:
        return r - compose(exp_map((t - t_old) * w), r_old)
