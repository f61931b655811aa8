"""The laws whose output is the residual of one implicit time step."""

from __future__ import annotations

from neml2aot.models.leaf import Leaf


class ImplicitStep(Leaf):
    """Its output is u - u~1 when t = t~1. It reads u, u~1, t and t~1 first, in that order.
    The solver shortens such a step to find the root that short steps lead to."""

    def steps(self, unknown: str) -> bool:
        return list(self.input_spec)[:2] == [unknown, f"{unknown}~1"]

    @property
    def times(self) -> tuple[str, str]:
        end, start = list(self.input_spec)[2:4]
        return end, start
