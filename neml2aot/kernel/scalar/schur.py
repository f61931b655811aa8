"""The Schur solve: each site eliminates its own unknowns, and the shared ones are solved last."""

from __future__ import annotations

from collections.abc import Sequence

from neml2aot.kernel.scalar.differentiate import linearise
from neml2aot.kernel.scalar.eliminate import ORDERS, Elimination, Factors, TooCostly
from neml2aot.kernel.scalar.graph import ZERO, Graph, Unsupported

MAX_UNKNOWNS = 32


class _Schur(Elimination):
    """An entry in a shared row and a site's column stands for its sum over all the sites.

    There is no dense route to fall back on, so only the exact unit pivots of the operations are
    fixed, and every unknown goes to a block with pivoting.
    """

    def qualifies(self, k: int) -> bool:
        if k in self.unknowns or self.rows[k].get(k) != self.g.const(1):
            return False
        # A shared value that sites both feed and read would couple each site to all the others.
        feeds, reads = (any(map(self.g.is_local, keys)) for keys in (self.rows[k], self.columns[k]))
        return self.g.is_local(k) or not (feeds and reads)

    def product(self, i: int, k: int, j: int | None, factor: int, entry: int) -> int:
        term = super().product(i, k, j, factor, entry)
        is_summed = (
            self.g.is_local(k) and not self.g.is_local(i) and (j is None or not self.g.is_local(j))
        )
        return self.g("sum_sites", term) if is_summed else term


def schur_factors(g: Graph, residuals: Sequence[int], unknowns: Sequence[int]) -> Factors:
    edges = linearise(g, residuals, set(unknowns))
    for node, found in edges.items():
        if g.nodes[node].op == "sum_sites" and not g.is_local(found[0][0]):
            raise Unsupported("it adds up a shared value over its sites")
    system = _Schur(g, edges, residuals, unknowns)
    try:
        system.run(ORDERS["markowitz"], 200_000)
        for local in (True, False):
            system.finish_densely([k for k in system.rows if g.is_local(k) == local], MAX_UNKNOWNS)
    except TooCostly:
        raise Unsupported(
            f"a site or the shared part has more than {MAX_UNKNOWNS} unknowns"
        ) from None
    return system.factors(ZERO, "schur")
