"""Scalar measures of a symmetric tensor."""

from __future__ import annotations

from neml2aot.models.leaf import Input, Leaf, Output
from neml2aot.schema import Option, register
from neml2aot.types import SR2, Scalar, dev, inner, sqrt, tr
from neml2aot.types.elementary import off_zero

_DEVIATORIC = {"VONMISES": 3 / 2, "EFFECTIVE_STRAIN": 2 / 3}


@register
class SR2Invariant(Leaf):
    """I1 is tr(A). With S = dev(A), VONMISES is sqrt(3/2 S:S) and EFFECTIVE_STRAIN is
    sqrt(2/3 S:S). At S = 0 they are 1e-12, which keeps their slopes finite.
    """

    A = Input(SR2, "tensor", "The tensor A")
    invariant = Output(Scalar, doc="Its measure")
    invariant_type = Option(str, doc="Which measure", choices=("I1", *_DEVIATORIC))

    def forward(self, A: SR2) -> Scalar:
        if self.invariant_type == "I1":
            return tr(A)
        S = dev(A)
        return sqrt(off_zero(_DEVIATORIC[self.invariant_type] * inner(S, S)))
