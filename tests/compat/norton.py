"""A leaf in the form that NEML2 asks for."""

from neml2.factory import register_neml2_object
from neml2.models.model import Model
from neml2.schema import HitSchema, input, output, parameter
from neml2.types import Scalar, pow


@register_neml2_object("HandMadeNorton")
class HandMadeNorton(Model):
    """(stress / K)^n"""

    hit = HitSchema(
        input("stress", Scalar, "An equivalent stress"),
        output("rate", Scalar, "The creep rate"),
        parameter("drag", Scalar, "K", attr="K", allow_promotion=True),
        parameter("exponent", Scalar, "n", attr="n"),
    )

    def slope(self, stress, rate):
        return self.n * rate / stress

    def forward(self, stress, *promoted, v=None):
        rate = pow(stress / self._get_param("K", promoted, Scalar), self.n)
        if v is None:
            return rate
        actions = {"stress": lambda seed: self.slope(stress, rate) * seed}
        return rate, self.apply_chain_rule(v, "rate", actions, output=rate)
