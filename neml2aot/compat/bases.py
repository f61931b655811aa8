"""NEML2's abstract leaves. Each gives a subclass its variables, and leaves `forward` to it."""

from __future__ import annotations

from neml2aot.compat.leaf import Model
from neml2aot.compat.schema import HitSchema, input, output
from neml2aot.types import SR2, Scalar

_VARIABLES = {
    "CrackGeometricFunction": (Scalar, "phase", "crack"),
    "DegradationFunction": (Scalar, "phase", "degradation"),
    "Eigenstrain": (SR2, "", "eigenstrain"),
    "FlowRule": (Scalar, "flow_rate", ""),
    "IsotropicHardening": (Scalar, "equivalent_plastic_strain", "isotropic_hardening"),
    "KinematicHardening": (SR2, "kinematic_plastic_strain", "back_stress"),
    "MandelStress": (SR2, "cauchy_stress", "mandel_stress"),
    "PlasticFlowRate": (Scalar, "yield_function", "flow_rate"),
    "ReactionMechanism": (Scalar, "conversion_degree", "reaction_rate"),
    "SingleSlipHardeningRule": (Scalar, "slip_hardening sum_slip_rates", "slip_hardening_rate"),
    "SlipRule": (Scalar, "resolved_shears slip_strengths", "slip_rates"),
    "SlipStrengthMap": (Scalar, "", "slip_strengths"),
}
__all__ = list(_VARIABLES)


def _base(name: str, kind: type, inputs: str, outputs: str) -> type:
    fields = [input(x, kind) for x in inputs.split()] + [output(x, kind) for x in outputs.split()]
    return type(name, (Model,), {"hit": HitSchema(*fields), "__module__": __name__})


globals().update({name: _base(name, *variables) for name, variables in _VARIABLES.items()})
