"""The terms of the free energy in phase-field fracture. d runs from 0, intact, to 1, broken."""

from __future__ import annotations

from neml2aot.laws.lists import check_count
from neml2aot.models import Input, Leaf, Output, Parameter
from neml2aot.schema import Option, register
from neml2aot.types import SR2, Scalar, dev, heaviside, inner, pow, principal_function, tr


class _CrackGeometry(Leaf):
    d = Input(Scalar, "phase", "Damage d")
    crack = Output(Scalar, doc="Local part of the crack surface density")


@register
class CrackGeometricFunctionAT1(_CrackGeometry):
    """alpha = d, which leaves an elastic range before damage starts."""

    def forward(self, d: Scalar) -> Scalar:
        return d


@register
class CrackGeometricFunctionAT2(_CrackGeometry):
    """alpha = d^2, with which damage starts at once."""

    def forward(self, d: Scalar) -> Scalar:
        return d * d


class _Degradation(Leaf):
    d = Input(Scalar, "phase", "Damage d")
    g = Output(Scalar, "degradation", "Share of the stiffness that remains")
    p = Parameter(Scalar, "power", "Exponent p")
    eta = Option(float, doc="Share that remains when fully broken", default=0.0)


@register
class PowerDegradationFunction(_Degradation):
    """g = (1 - eta) (1 - d)^p + eta."""

    def forward(self, d: Scalar, p: Scalar) -> Scalar:
        return (1 - self.eta) * pow(1 - d, p) + self.eta


@register
class RationalDegradationFunction(_Degradation):
    """g = (1 - eta) f / (f + b1 d (1 + b2 d + b2 b3 d^2)) + eta, with f = (1 - d)^p."""

    b1 = Parameter(Scalar, doc="Sets the initial slope")
    b2 = Parameter(Scalar, doc="Shapes the softening curve")
    b3 = Parameter(Scalar, doc="Shapes its tail")

    def forward(self, d: Scalar, p: Scalar, b1: Scalar, b2: Scalar, b3: Scalar) -> Scalar:
        f = pow(1 - d, p)
        return (1 - self.eta) * f / (f + b1 * d * (1 + b2 * d * (1 + b3 * d))) + self.eta


def _tensile_squares(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    return heaviside(a) * a * a + heaviside(b) * b * b + heaviside(c) * c * c


_MODULI = ("BULK_MODULUS", "SHEAR_MODULUS")
_ENGINEERING = ("YOUNGS_MODULUS", "POISSONS_RATIO")


@register
class LinearIsotropicStrainEnergyDensity(Leaf):
    """K tr(e)^2 / 2 + G dev(e) : dev(e), split into a part that drives cracks and the rest.

    The parameters are K and G, also where the file gives Young's modulus and Poisson's ratio.
    """

    strain = Input(SR2, doc="Elastic strain e")
    active = Output(Scalar, "active_strain_energy_density", "Energy that damage releases")
    inactive = Output(Scalar, "inactive_strain_energy_density", "Energy that it does not")
    coefficients = Option(list[str], doc="K and G, or as plain numbers E and nu")
    coefficient_types = Option(list[str], doc="Which is which", choices=_MODULI + _ENGINEERING)
    decomposition = Option(
        str,
        doc="What is inactive: with VOLDEV volumetric compression; with SPECTRAL, Miehe's split, "
        "the negative trace and principal strains",
        default="NONE",
        choices=("NONE", "VOLDEV", "SPECTRAL"),
    )

    def setup(self) -> None:
        check_count(self, "coefficients", "coefficient_types")
        given = dict(zip(self.coefficient_types, self.coefficients, strict=True))
        if sorted(self.coefficient_types) == sorted(_MODULI):
            moduli = [given[name] for name in _MODULI]
        elif sorted(self.coefficient_types) == sorted(_ENGINEERING):
            E, nu = (self.block.fields["coefficients"].number(given[n]) for n in _ENGINEERING)
            if nu in (-1, 0.5):
                raise self.error(
                    f"a Poisson's ratio of {nu} makes a modulus infinite", "coefficients"
                )
            moduli = [repr(E / (3 * (1 - 2 * nu))), repr(E / (2 * (1 + nu)))]
        else:
            pairs = f"{' '.join(_MODULI)!r} or {' '.join(_ENGINEERING)!r}"
            raise self.error(f"must be {pairs}, in either order", "coefficient_types")
        for name, text in zip("KG", moduli, strict=True):
            self.arguments[name] = self.add_parameter(name, Scalar, text, "coefficients")

    def forward(self, strain: SR2, K: Scalar, G: Scalar) -> tuple[Scalar, Scalar]:
        dilation, distortion = tr(strain), dev(strain)
        volumetric = K / 2 * dilation * dilation
        deviatoric = G * inner(distortion, distortion)
        if self.decomposition == "NONE":
            return volumetric + deviatoric, Scalar.zeros_like(dilation)
        # Squares of Macaulay brackets would lose half the bulk stiffness at tr(e) = 0.
        tensile = heaviside(dilation)
        if self.decomposition == "SPECTRAL":
            stretched = principal_function(strain, _tensile_squares)
            active = (K / 2 - G / 3) * tensile * dilation * dilation + G * stretched
            return active, volumetric + deviatoric - active
        return tensile * volumetric + deviatoric, (1 - tensile) * volumetric
