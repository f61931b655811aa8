"""Cohesive interfaces. Tractions have the components (normal, tangential 1, tangential 2)."""

from __future__ import annotations

import math

from neml2aot.laws.switches import running_maximum
from neml2aot.models import Input, Leaf, Output, Parameter
from neml2aot.schema import register
from neml2aot.types import Scalar, Vec, exp, pow, sqrt, vec_from_scalars, where
from neml2aot.types.elementary import off_zero


class _Opening(Leaf):
    dn = Input(Scalar, "normal_separation", "Opening of the interface")


@register
class ModeMixity(_Opening):
    """beta = ds / dn while the interface is open, and 0 otherwise."""

    ds = Input(Scalar, "tangential_separation", "Length of the slip")
    beta = Output(Scalar, "mode_mixity", "Slip over opening")

    def forward(self, dn: Scalar, ds: Scalar) -> Scalar:
        opened = dn > 0
        return where(opened, ds / where(opened, dn, 1.0), 0.0)


@register
class CamanhoDavilaCriticalSeparation(_Opening):
    """The onset of damage by a quadratic stress criterion.

    With n = N / K and s = S / K, it is n s sqrt((1 + beta^2) / (s^2 + beta^2 n^2)); s if closed.
    """

    critical_separation = Output(Scalar, doc="Separation at which damage starts")
    beta = Parameter(Scalar, "mode_mixity", "Slip over opening")
    K = Parameter(Scalar, "penalty_stiffness", "Stiffness before damage")
    N = Parameter(Scalar, "normal_strength", "Peak traction in pure opening")
    S = Parameter(Scalar, "shear_strength", "Peak traction in pure slip")

    def forward(self, dn: Scalar, beta: Scalar, K: Scalar, N: Scalar, S: Scalar) -> Scalar:
        n, s, mix = N / K, S / K, beta * beta
        return where(dn > 0, n * s * sqrt((1 + mix) / off_zero(s * s + mix * n * n)), s)


class _FullSeparation(_Opening):
    full_separation = Output(Scalar, doc="Separation at which no traction is left")
    beta = Parameter(Scalar, "mode_mixity", "Slip over opening")
    delta_c = Parameter(Scalar, "critical_separation", "Separation at which damage starts")
    K = Parameter(Scalar, "penalty_stiffness", "Stiffness before damage")
    GIc = Parameter(Scalar, "mode_I_fracture_toughness", "Work of fracture in pure opening")
    GIIc = Parameter(Scalar, "mode_II_fracture_toughness", "Work of fracture in pure slip")
    S = Parameter(Scalar, "shear_strength", "Peak traction in pure slip")
    eta = Parameter(Scalar, doc="Exponent of the mixing rule")

    def toughness(self, mix: Scalar, GIc: Scalar, GIIc: Scalar, eta: Scalar) -> Scalar:
        """The work of fracture G where beta^2 = mix."""
        raise NotImplementedError

    def forward(
        self,
        dn: Scalar,
        beta: Scalar,
        delta_c: Scalar,
        K: Scalar,
        GIc: Scalar,
        GIIc: Scalar,
        S: Scalar,
        eta: Scalar,
    ) -> Scalar:
        opened = dn > 0
        G = where(opened, self.toughness(beta * beta, GIc, GIIc, eta), GIIc)
        return 2 * G / where(opened, K * delta_c, S)


@register
class BenzeggaghKenaneFullSeparation(_FullSeparation):
    """2 G / (K delta_c), with G = GIc + (GIIc - GIc) (beta^2 / (1 + beta^2))^eta.

    A closed interface has 2 GIIc / S.
    """

    def toughness(self, mix: Scalar, GIc: Scalar, GIIc: Scalar, eta: Scalar) -> Scalar:
        return GIc + (GIIc - GIc) * pow(mix / (1 + mix), eta)


@register
class PowerLawFullSeparation(_FullSeparation):
    """2 G / (K delta_c), with G = (1 + beta^2) (GIc^-eta + (beta^2 / GIIc)^eta)^(-1/eta).

    A closed interface has 2 GIIc / S.
    """

    def toughness(self, mix: Scalar, GIc: Scalar, GIIc: Scalar, eta: Scalar) -> Scalar:
        return (1 + mix) * pow(pow(GIc, -eta) + pow(mix / GIIc, eta), -1 / eta)


class _Traction(_Opening):
    dp = Input(Scalar, "normal_penetration", "Overlap of the faces, negative", optional=True)
    ds1 = Input(Scalar, "tangential_separation_1", "Slip along the first tangent")
    ds2 = Input(Scalar, "tangential_separation_2", "Slip along the second tangent")
    traction = Output(Vec, doc="Force per area across the interface")

    @staticmethod
    def with_contact(normal: Scalar, stiffness: Scalar, dp: Scalar | None) -> Scalar:
        return normal if dp is None else normal + stiffness * dp


@register
class OrthotropicLinearTraction(_Traction):
    """An elastic interface, (Kn dn + Kpen dp, Kt ds1, Kt ds2)."""

    Kn = Parameter(Scalar, "normal_stiffness", "Stiffness in opening")
    Kt = Parameter(Scalar, "tangential_stiffness", "Stiffness in slip")
    Kpen = Parameter(Scalar, "penalty_stiffness", "Stiffness against overlap", default=0.0)

    def forward(
        self,
        dn: Scalar,
        dp: Scalar | None,
        ds1: Scalar,
        ds2: Scalar,
        Kn: Scalar,
        Kt: Scalar,
        Kpen: Scalar,
    ) -> Vec:
        return vec_from_scalars(self.with_contact(Kn * dn, Kpen, dp), Kt * ds1, Kt * ds2)


class _DamagedTraction(_Traction):
    damage = Output(Scalar, doc="Damage d, from 0 to 1; it never decreases")
    before = Input(Scalar, None, "Damage one step ago", default="{damage}~1")


class _Separated(Leaf):
    # A base of its own puts this input before the inherited ones, where NEML2 has it.
    dm = Input(Scalar, "effective_separation", "Length of the separation that drives damage")


@register
class BilinearTraction(_DamagedTraction, _Separated):
    """Linear loading and linear softening, K (1 - d) (dn, ds1, ds2), plus K dp against overlap.

    From delta_c to delta_f, d grows as delta_f (dm - delta_c) / (dm (delta_f - delta_c)).
    """

    K = Parameter(Scalar, "penalty_stiffness", "Stiffness before damage, and against overlap")
    delta_c = Parameter(Scalar, "critical_separation", "Separation at which damage starts")
    delta_f = Parameter(Scalar, "full_separation", "Separation at which no traction is left")

    def forward(
        self,
        dm: Scalar,
        dn: Scalar,
        dp: Scalar | None,
        ds1: Scalar,
        ds2: Scalar,
        before: Scalar,
        K: Scalar,
        delta_c: Scalar,
        delta_f: Scalar,
    ) -> tuple[Vec, Scalar]:
        intact, holding = dm < delta_c, dm < delta_f
        span = where(intact, 1.0, where(holding, dm * (delta_f - delta_c), 1.0))
        trial = where(intact, 0.0, where(holding, delta_f * (dm - delta_c) / span, 1.0))
        d = running_maximum(trial, before)
        k = K * (1 - d)
        return vec_from_scalars(self.with_contact(k * dn, K, dp), k * ds1, k * ds2), d


@register
class SalehaniIraniTraction(_DamagedTraction):
    """Exponential softening, (1 - d) (e Tn bn, sqrt(2 e) Tt b1, sqrt(2 e) Tt b2), plus Kpen dp.

    d grows as 1 - exp(-bn - b1^2 - b2^2), where bn = dn / ln and bi = dsi / (sqrt(2) lt).
    """

    delta_u0_n = Parameter(Scalar, "normal_characteristic_length", "Opening ln at the peak")
    delta_u0_t = Parameter(Scalar, "tangential_characteristic_length", "Slip lt at the peak")
    Tmax_n = Parameter(Scalar, "normal_strength", "Peak traction Tn in pure opening")
    Tmax_t = Parameter(Scalar, "shear_strength", "Peak traction Tt in pure slip")
    Kpen = Parameter(Scalar, "penalty_stiffness", "Stiffness against overlap", default=0)

    def forward(
        self,
        dn: Scalar,
        dp: Scalar | None,
        ds1: Scalar,
        ds2: Scalar,
        before: Scalar,
        delta_u0_n: Scalar,
        delta_u0_t: Scalar,
        Tmax_n: Scalar,
        Tmax_t: Scalar,
        Kpen: Scalar,
    ) -> tuple[Vec, Scalar]:
        length = math.sqrt(2) * delta_u0_t
        bn, b1, b2 = dn / delta_u0_n, ds1 / length, ds2 / length
        d = running_maximum(1 - exp(-(bn + b1 * b1 + b2 * b2)), before)
        normal = self.with_contact(math.e * Tmax_n * (1 - d) * bn, Kpen, dp)
        shear = math.sqrt(2 * math.e) * Tmax_t * (1 - d)
        return vec_from_scalars(normal, shear * b1, shear * b2), d
