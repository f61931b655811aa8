"""The strength of slip systems, and how fast they slip."""

from __future__ import annotations

import torch

from neml2aot import types
from neml2aot.laws import lists
from neml2aot.laws.crystal_plasticity import OnCrystal
from neml2aot.models.leaf import Input, Leaf, Output, Parameter
from neml2aot.schema import register
from neml2aot.types import Scalar, signed_pow, sqrt

_RATES = "The rate of shear on each slip system"
_STRENGTHS = "The resistance of each slip system"
_DENSITY = "The length rho of dislocation per volume, on each slip system"


@register
class PowerLawSlipRule(Leaf):
    """slip rate = gamma0 |x|^(n - 1) x, where x = resolved shear / slip strength."""

    shear = Input(Scalar, "resolved_shears", "The shear stress on each slip system")
    strength = Input(Scalar, "slip_strengths", _STRENGTHS)
    slip_rates = Output(Scalar, doc=_RATES)
    gamma0 = Parameter(Scalar, doc="The slip rate when the shear equals the strength")
    n = Parameter(Scalar, doc="The power of the shear")

    def forward(self, shear: Scalar, strength: Scalar, gamma0: Scalar, n: Scalar) -> Scalar:
        return gamma0 * signed_pow(shear / strength, n)


@register
class SumSlipRates(Leaf):
    """The sum of |slip rate| over the slip systems."""

    rates = Input(Scalar, "slip_rates", _RATES)
    sum_slip_rates = Output(Scalar, doc="The total")

    def forward(self, rates: Scalar) -> Scalar:
        return types.sum(abs(rates).sub_batch, -1)


@register
class SingleSlipStrengthMap(OnCrystal):
    """Gives every slip system the same strength, constant_strength + h."""

    h = Input(Scalar, "slip_hardening", "The strength h gained by slip")
    slip_strengths = Output(Scalar, doc=_STRENGTHS)
    constant_strength = Parameter(Scalar, doc="The strength before hardening")

    def forward(self, h: Scalar, constant_strength: Scalar) -> Scalar:
        return (h + constant_strength).sub_batch.expand_at(self.crystal.nslip, -1)


class _ByFamily(OnCrystal):
    """Its lists have a value for each family of slip systems, or one for all."""

    def setup(self) -> None:
        super().setup()
        count = len(self.crystal.family_sizes)
        self.members = torch.block_diag(*map(torch.ones, self.crystal.family_sizes)).double()
        for name, keys in self.arguments.items():
            if isinstance(keys, list) and len(keys) not in (1, count):
                message = f"has {len(keys)} values, but the crystal has {count} families"
                raise self.error(message, self.declarations[name].option)

    def by_system(self, values: list[Scalar]) -> Scalar:
        members = self.members.to(values[0].data)
        pairs = zip(lists.spread(values, len(members)), members, strict=True)
        return lists.total(x.sub_batch.unsqueeze(-1) * Scalar.wrap(row, 1) for x, row in pairs)


@register
class SlipFamilyStrengthMap(_ByFamily):
    """Gives the systems of each family the strength constant_strength + hardening_weight h."""

    h = Input(Scalar, "slip_hardening", "The strength h gained by slip")
    slip_strengths = Output(Scalar, doc=_STRENGTHS)
    constant_strength = Parameter(Scalar, doc="Of each family, before hardening", many=True)
    hardening_weight = Parameter(Scalar, doc="For each family, or for all", default=1, many=True)

    def forward(
        self, h: Scalar, constant_strength: list[Scalar], hardening_weight: list[Scalar]
    ) -> Scalar:
        gained = self.by_system(hardening_weight) * h.sub_batch.unsqueeze(-1)
        return self.by_system(constant_strength) + gained


@register
class SlipFamilyParameter(_ByFamily):
    """A parameter with a value for each slip system, from one for each family."""

    each = Output(Scalar, "parameter", "The values, named after the block", default="{block}")
    value = Parameter(Scalar, "values", "One for each family", many=True)

    def forward(self, value: list[Scalar]) -> Scalar:
        return self.by_system(value)


class _SlipHardening(Leaf):
    h = Input(Scalar, "slip_hardening", "The strength h gained by slip")
    total = Input(Scalar, "sum_slip_rates", "The total slip rate")
    slip_hardening_rate = Output(Scalar, doc="dh/dt")


@register
class LinearSingleSlipHardeningRule(_SlipHardening):
    """dh/dt = hardening_slope * total slip rate."""

    hardening_slope = Parameter(Scalar, doc="The gain in h per unit of slip")

    def forward(self, h: Scalar, total: Scalar, hardening_slope: Scalar) -> Scalar:
        return hardening_slope * total


@register
class VoceSingleSlipHardeningRule(_SlipHardening):
    """dh/dt = initial_slope (1 - h / saturated_hardening) * total slip rate."""

    initial_slope = Parameter(Scalar, doc="The gain in h per unit of slip, at h = 0")
    saturated_hardening = Parameter(Scalar, doc="The limit of h")

    def forward(
        self, h: Scalar, total: Scalar, initial_slope: Scalar, saturated_hardening: Scalar
    ) -> Scalar:
        return initial_slope * (1 - h / saturated_hardening) * total


@register
class DislocationObstacleStrengthMap(Leaf):
    """Taylor's relation, strength = constant_strength + alpha mu b sqrt(rho)."""

    rho = Input(Scalar, "dislocation_density", _DENSITY)
    slip_strengths = Output(Scalar, doc=_STRENGTHS)
    constant_strength = Parameter(Scalar, doc="The strength with no dislocations")
    alpha = Parameter(Scalar, doc="How strongly dislocations obstruct each other")
    mu = Parameter(Scalar, doc="The shear modulus")
    b = Parameter(Scalar, doc="The length of the Burgers vector")

    def forward(
        self, rho: Scalar, constant_strength: Scalar, alpha: Scalar, mu: Scalar, b: Scalar
    ) -> Scalar:
        return constant_strength + alpha * mu * b * sqrt(rho)


@register
class PerSlipForestDislocationEvolution(Leaf):
    """Storage and annihilation on each system, d rho/dt = (k1 sqrt(rho) - k2 rho) |slip rate|."""

    rho = Input(Scalar, "dislocation_density", _DENSITY)
    rates = Input(Scalar, "slip_rates", _RATES)
    dislocation_density_rate = Output(Scalar, doc="d rho/dt", default="{dislocation_density}_rate")
    k1 = Parameter(Scalar, doc="The strength of storage")
    k2 = Parameter(Scalar, doc="The strength of annihilation")

    def forward(self, rho: Scalar, rates: Scalar, k1: Scalar, k2: Scalar) -> Scalar:
        return (k1 * sqrt(rho) - k2 * rho) * abs(rates)
