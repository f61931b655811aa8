"""The kinematics of slip. Slip systems are the last sub-batch axis; grains may come before it.

Sums over slip systems are taken in the crystal frame, so each law rotates one tensor.
"""

from __future__ import annotations

from typing import TypeVar

from neml2aot import types
from neml2aot.laws.crystal_geometry import Crystal
from neml2aot.models.leaf import Input, Leaf, Output, Parameter
from neml2aot.schema import Dependency, Option, register
from neml2aot.types import (
    MRP,
    R2,
    SR2,
    SSR4,
    WR2,
    Scalar,
    TensorWrapper,
    euler_rodrigues,
    inner,
    inv,
    norm,
    r2_from_sr2,
    r2_from_wr2,
    rotate,
    skew,
    sym,
    where,
)
from neml2aot.types.algebra import eye

T = TypeVar("T", bound=TensorWrapper)

_R = "The rotation R from the crystal frame to the sample frame"


class OnCrystal(Leaf):
    """A law that reads the slip systems."""

    crystal = Dependency(
        "Data",
        "crystal_geometry",
        "The block that lists the slip systems",
        default="crystal_geometry",
        accepts=Crystal,
    )

    def setup(self) -> None:
        if self.crystal is None:
            raise self.error("needs the name of a [Data] block", "crystal_geometry")


@register
class RotationMatrix(Leaf):
    """The matrix of a rotation given as modified Rodrigues parameters."""

    r = Input(MRP, "from", "The parameters")
    R = Output(R2, "to", "The matrix")

    def forward(self, r: MRP) -> R2:
        return euler_rodrigues(r)


@register
class FixOrientation(Leaf):
    """Swaps r for -r / |r|^2, the same rotation, once |r|^2 reaches the threshold.

    That keeps r away from its pole at a full turn. It may write the variable that it reads.
    """

    runs_last = True

    r = Input(MRP, "input", "The orientation r")
    fixed = Output(MRP, "output", "r or its shadow")
    threshold = Option(float, doc="The |r|^2 from which to swap", default=1.0)

    def forward(self, r: MRP) -> MRP:
        square = inner(r, r)
        return r / where(square < self.threshold, 1.0, -square)


@register
class ResolvedShear(OnCrystal):
    """The shear stress on each slip system, stress : R outer(d, n) R^T."""

    stress = Input(SR2, doc="The stress, in the sample frame")
    R = Input(R2, "orientation_matrix", _R)
    resolved_shears = Output(Scalar, doc="One shear stress for each slip system")

    def forward(self, stress: SR2, R: R2) -> Scalar:
        local = rotate(stress, R.base.transpose())
        return inner(self.crystal.M.to(local.data), local.sub_batch.unsqueeze(-1))


class _SumOfSlip(OnCrystal):
    R = Input(R2, "orientation_matrix", _R)
    rates = Input(Scalar, "slip_rates", "The rate of shear on each slip system")


def _summed(schmid: T, rates: Scalar, R: R2) -> T:
    return rotate(types.sum((schmid.to(rates.data) * rates).sub_batch, -1), R)


@register
class PlasticSpatialVelocityGradient(_SumOfSlip):
    """Lp = R (sum of slip rate * outer(d, n)) R^T."""

    plastic_spatial_velocity_gradient = Output(R2, doc="Lp, in the sample frame")

    def forward(self, R: R2, rates: Scalar) -> R2:
        return _summed(self.crystal.A, rates, R)


@register
class PlasticDeformationRate(_SumOfSlip):
    """Dp = R (sum of slip rate * sym(outer(d, n))) R^T."""

    plastic_deformation_rate = Output(SR2, doc="Dp, in the sample frame")

    def forward(self, R: R2, rates: Scalar) -> SR2:
        return _summed(self.crystal.M, rates, R)


@register
class PlasticVorticity(_SumOfSlip):
    """Wp = R (sum of slip rate * skew(outer(d, n))) R^T."""

    plastic_vorticity = Output(WR2, doc="Wp, in the sample frame")

    def forward(self, R: R2, rates: Scalar) -> WR2:
        return _summed(self.crystal.W, rates, R)


@register
class ElasticStrainRate(Leaf):
    """The rate of a small elastic strain e in a spinning body, D - Dp + W e - e W."""

    e = Input(SR2, "elastic_strain", "The strain e of the lattice")
    D = Input(SR2, "deformation_rate", "The symmetric part D of the velocity gradient")
    W = Input(WR2, "vorticity", "The skew part W of the velocity gradient")
    Dp = Input(SR2, "plastic_deformation_rate", "The part Dp of D that is slip")
    elastic_strain_rate = Output(SR2, doc="The rate of e")

    def forward(self, e: SR2, D: SR2, W: WR2, Dp: SR2) -> SR2:
        return D - Dp + sym(r2_from_wr2(2 * W) @ r2_from_sr2(e))


@register
class OrientationRate(Leaf):
    """The spin of the lattice, W - Wp + Dp e - e Dp."""

    e = Input(SR2, "elastic_strain", "The strain e of the lattice")
    W = Input(WR2, "vorticity", "The skew part W of the velocity gradient")
    Dp = Input(SR2, "plastic_deformation_rate", "The rate Dp of stretching by slip")
    Wp = Input(WR2, "plastic_vorticity", "The part Wp of W that is slip")
    orientation_rate = Output(WR2, doc="The spin")

    def forward(self, e: SR2, W: WR2, Dp: SR2, Wp: WR2) -> WR2:
        return W - Wp + 2 * skew(r2_from_sr2(Dp) @ r2_from_sr2(e))


@register
class SlipSystemElasticInteraction(OnCrystal):
    """How far a unit slip rate on system j relaxes the shear stress on system i within the step:
    (t - t~1) M_i : C : M_j, where M = sym(outer(d, n)).
    """

    orientation = Input(
        MRP, doc="Gives the result its batch axes. The value is the same in any frame"
    )
    t = Input(Scalar, "time", "The time", default="t")
    t_old = Input(Scalar, None, "The time one step ago", default="{time}~1")
    coupling = Output(Scalar, doc="The matrix, with sub-batch axes for i and j")
    elastic_stiffness_tensor = Parameter(SSR4, doc="The stiffness C, in the crystal frame")

    def forward(
        self, orientation: MRP, t: Scalar, t_old: Scalar, elastic_stiffness_tensor: SSR4
    ) -> Scalar:
        M = self.crystal.M.to(elastic_stiffness_tensor.data)
        stresses = elastic_stiffness_tensor.sub_batch.unsqueeze(-1) @ M
        stiffness = inner(M.sub_batch.unsqueeze(-1), stresses.sub_batch.unsqueeze(-2))
        dt = t - t_old + Scalar.zeros_like(orientation)
        return dt.sub_batch.unsqueeze(-1, 2) * stiffness


@register
class CrystalPlasticityStrainPredictor(Leaf):
    """A first guess at the elastic strain e. It is e~1 + scale (t - t~1) D while |e~1| is below
    the threshold, and e~1 from then on.
    """

    D = Input(SR2, "deformation_rate", "The symmetric part D of the velocity gradient")
    t = Input(Scalar, "time", "The time", default="t")
    t_old = Input(Scalar, None, "The time one step ago", default="{time}~1")
    e = Output(SR2, "elastic_strain", "The guess")
    e_old = Input(SR2, None, "e one step ago", default="{elastic_strain}~1")
    scale = Parameter(Scalar, doc="The share of the step taken as elastic", default=1.0)
    threshold = Parameter(Scalar, doc="The |e~1| at which slip is assumed", default=1e-3)

    def forward(
        self, D: SR2, t: Scalar, t_old: Scalar, e_old: SR2, scale: Scalar, threshold: Scalar
    ) -> SR2:
        return where(norm(e_old) < threshold, e_old + scale * (t - t_old) * D, e_old)


@register
class CrystalPlasticityDeformationGradientPredictor(Leaf):
    """A first guess at Fp. With the trial Fe = F inv(Fp~1), it is inv(I + scale (Fe - I)) F where
    |sym(Fe) - I| is above the threshold, and Fp~1 elsewhere.
    """

    F = Input(R2, "deformation_gradient", "The total gradient F")
    Fp = Output(R2, "plastic_deformation_gradient", "The guess", initial=R2.identity())
    Fp_old = Input(R2, None, "Fp one step ago", default="{plastic_deformation_gradient}~1")
    scale = Parameter(Scalar, doc="The share of the trial strain kept as elastic", default=0.1)
    threshold = Parameter(Scalar, doc="The trial strain at which slip is assumed", default=1e-3)

    def forward(self, F: R2, Fp_old: R2, scale: Scalar, threshold: Scalar) -> R2:
        trial = F @ inv(Fp_old) - eye(F)
        guess = inv(eye(F) + scale * trial) @ F
        return where(norm(sym(trial)) > threshold, guess, Fp_old)
