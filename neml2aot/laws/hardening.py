"""Isotropic and kinematic hardening, and their static recovery."""

from __future__ import annotations

from neml2aot.models.leaf import Input, Leaf, Output, Parameter
from neml2aot.schema import register
from neml2aot.types import EPS, SR2, Scalar, exp, norm, sign, signed_pow
from neml2aot.types.algebra import norm_pow


class _IsotropicHardening(Leaf):
    ep = Input(Scalar, "equivalent_plastic_strain", "The accumulated plastic strain ep")
    h = Output(Scalar, "isotropic_hardening", "The growth h of the yield stress")


@register
class LinearIsotropicHardening(_IsotropicHardening):
    """h = K ep."""

    K = Parameter(Scalar, "hardening_modulus", "The slope of h")

    def forward(self, ep: Scalar, K: Scalar) -> Scalar:
        return K * ep


@register
class VoceIsotropicHardening(_IsotropicHardening):
    """h = R (1 - exp(-d ep))."""

    R = Parameter(Scalar, "saturated_hardening", "The limit of h")
    d = Parameter(Scalar, "saturation_rate", "How fast h nears its limit, per unit of ep")

    def forward(self, ep: Scalar, R: Scalar, d: Scalar) -> Scalar:
        return R * (1 - exp(-d * ep))


@register
class SlopeSaturationVoceIsotropicHardening(Leaf):
    """Voce's law as a rate, dh/dt = sign(R) theta0 (1 - h / R) * flow rate."""

    rate = Input(Scalar, "flow_rate", "The rate of the plastic multiplier")
    h = Input(Scalar, "isotropic_hardening", "The growth h of the yield stress")
    isotropic_hardening_rate = Output(Scalar, doc="dh/dt", default="{isotropic_hardening}_rate")
    R = Parameter(Scalar, "saturated_hardening", "The limit of h; negative for softening")
    theta0 = Parameter(Scalar, "initial_hardening_rate", "The size of the slope at h = 0")

    def forward(self, rate: Scalar, h: Scalar, R: Scalar, theta0: Scalar) -> Scalar:
        return sign(R) * theta0 * (1 - h / R) * rate


@register
class PowerLawIsotropicHardeningStaticRecovery(Leaf):
    """dh/dt = -|h / tau|^(n - 1) h / tau."""

    h = Input(Scalar, "isotropic_hardening", "The growth h of the yield stress")
    isotropic_hardening_rate = Output(Scalar, doc="dh/dt", default="{isotropic_hardening}_rate")
    tau = Parameter(Scalar, doc="The h that recovers at unit rate")
    n = Parameter(Scalar, doc="The power of h")

    def forward(self, h: Scalar, tau: Scalar, n: Scalar) -> Scalar:
        return -signed_pow(h / tau, n)


@register
class LinearKinematicHardening(Leaf):
    """Prager's rule, X = H Kp."""

    Kp = Input(SR2, "kinematic_plastic_strain", "The strain Kp that is conjugate to X")
    X = Output(SR2, "back_stress", "The centre X of the yield surface")
    H = Parameter(Scalar, "hardening_modulus", "The slope of X")

    def forward(self, Kp: SR2, H: Scalar) -> SR2:
        return H * Kp


class _BackStressRate(Leaf):
    rate = Input(Scalar, "flow_rate", "The rate of the plastic multiplier")
    N = Input(SR2, "flow_direction", "The direction N of plastic flow")
    X = Input(SR2, "back_stress", "The centre X of the yield surface")
    back_stress_rate = Output(SR2, doc="dX/dt", default="{back_stress}_rate")
    C = Parameter(Scalar, doc="The hardening modulus at X = 0")
    g = Parameter(Scalar, doc="The strength of recovery by flow")


@register
class FredrickArmstrongPlasticHardening(_BackStressRate):
    """Armstrong and Frederick's rule, dX/dt = (2/3 C N - g X) * flow rate."""

    def forward(self, rate: Scalar, N: SR2, X: SR2, C: Scalar, g: Scalar) -> SR2:
        return 2 / 3 * C * rate * N - g * rate * X


@register
class ChabochePlasticHardening(_BackStressRate):
    """dX/dt = (2/3 C N - g X) * flow rate - A |X|^(a - 1) X, where |X| = sqrt(X:X)."""

    A = Parameter(Scalar, doc="The strength of recovery with time")
    a = Parameter(Scalar, doc="The power of |X| in that recovery")

    def forward(
        self, rate: Scalar, N: SR2, X: SR2, C: Scalar, g: Scalar, A: Scalar, a: Scalar
    ) -> SR2:
        return 2 / 3 * C * rate * N - (g * rate + A * norm_pow(X, a - 1)) * X


@register
class PowerLawKinematicHardeningStaticRecovery(Leaf):
    """dX/dt = -(|X| / tau)^(n - 1) X / tau, where |X| = sqrt(X:X)."""

    X = Input(SR2, "back_stress", "The centre X of the yield surface")
    back_stress_rate = Output(SR2, doc="dX/dt", default="{back_stress}_rate")
    tau = Parameter(Scalar, doc="The |X| that recovers at unit rate")
    n = Parameter(Scalar, doc="The power of |X|")

    def forward(self, X: SR2, tau: Scalar, n: Scalar) -> SR2:
        return -((norm(X, EPS) / tau) ** (n - 1)) / tau * X
