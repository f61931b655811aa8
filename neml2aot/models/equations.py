"""A nonlinear system as flat vectors, with its Jacobian from one reverse pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile

import torch
from torch import Tensor

from neml2aot.models.autodiff import Pullback, vjp, with_slope
from neml2aot.models.complementarity import branch_of
from neml2aot.models.linear import dense_solve, schur_solve
from neml2aot.models.model import Spec, Values
from neml2aot.models.system import NonlinearSystem
from neml2aot.settings import Shape
from neml2aot.types import TensorWrapper

# Maps b to the x with (dr/du) x = b.
Inverse = Callable[[Tensor], Tensor]


class Packing:
    """Variables in one vector per point: the block variables site by site, then the others."""

    def __init__(
        self, spec: Spec, shapes: Mapping[str, Shape], blocks: Sequence[str], sites: int
    ) -> None:
        self.spec, self.shapes, self.sites = spec, shapes, sites
        sizes = {name: math.prod((*shapes[name], *spec[name].BASE_SHAPE)) for name in shapes}
        self.per_site = {name: sizes[name] // sites for name in blocks}
        self.shared = {name: size for name, size in sizes.items() if name not in blocks}
        self.k, self.m = sum(self.per_site.values()), sum(self.shared.values())
        self.size = sites * self.k + self.m

    def pack(self, values: Mapping[str, TensorWrapper], batch: Sequence[int]) -> Tensor:
        def flat(name: str, *shape: int) -> Tensor:
            return values[name].broadcast(batch, self.shapes[name]).data.reshape(*batch, *shape)

        parts = [flat(name, size) for name, size in self.shared.items()]
        if self.per_site:
            blocks = [flat(name, self.sites, size) for name, size in self.per_site.items()]
            parts.insert(0, torch.cat(blocks, -1).flatten(-2))
        return torch.cat(parts, -1)

    def sizes(self, vector: Tensor, others: float = 0.0) -> Tensor:
        """In place of each number, the sum of the absolute values of its tensor, and that share of
        the sum over all sites of its variable."""
        sums = {}
        for name, x in self.unpack(vector.abs()).items():
            counts = math.prod(self.shapes[name]), math.prod(x.BASE_SHAPE)
            flat = x.data.reshape(*vector.shape[:-1], *counts)
            own = flat.sum(-1, keepdim=True)
            own = own + others * own.sum(-2, keepdim=True) if others else own
            sums[name] = x.like(own.expand_as(flat).reshape(x.shape))
        return self.pack(sums, vector.shape[:-1])

    def split(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        """The block part as (..., sites, k), and the shared part as (..., m)."""
        blocks, shared = vector.split([self.sites * self.k, self.m], -1)
        return blocks.unflatten(-1, (self.sites, self.k)), shared

    def unpack(self, vector: Tensor) -> Values:
        parts: dict[str, Tensor] = {}
        groups = self.split(vector) if self.k else (vector, vector)
        for sizes, group in zip((self.per_site, self.shared), groups, strict=True):
            if sizes:
                parts |= dict(zip(sizes, group.split(list(sizes.values()), -1), strict=True))
        batch, values = vector.shape[:-1], {}
        for name, shape in self.shapes.items():
            kind = self.spec[name]
            data = parts[name].reshape((*batch, *shape, *kind.BASE_SHAPE))
            values[name] = kind.wrap(data, len(shape))
        return values


class Equations:
    """A system whose unknowns have known sub-batch shapes."""

    def __init__(self, system: NonlinearSystem, shapes: Mapping[str, Shape]) -> None:
        self.model, self.switches = system.model, system.switches
        # The sites are the leading axes that all the block unknowns have.
        axes = zip(*(shapes[name] for name in system.block_unknowns), strict=False)
        sites = math.prod(sizes[0] for sizes in takewhile(lambda x: len(set(x)) == 1, axes))
        rows = dict(zip(system.residuals, map(shapes.__getitem__, system.unknowns), strict=True))
        self.columns = Packing(self.model.input_spec, shapes, system.block_unknowns, sites)
        self.rows = Packing(self.model.output_spec, rows, system.block_residuals, sites)
        if self.rows.size != self.columns.size:
            raise system.error(
                f"has {self.rows.size} equations for {self.columns.size} numbers at a point. "
                "List each residual in the place of the unknown whose sub-batch axes it has.",
                "residuals",
            )
        self.is_arrow = sites > 1 and self.rows.k == self.columns.k

    def residual(self, u: Tensor, givens: Values) -> Tensor:
        outputs = self.model.evaluate(givens | self.columns.unpack(u))
        return self.rows.pack(outputs, u.shape[:-1])

    def on_branch(self, givens: Values, binds: Tensor) -> Values:
        """`binds` is 1 in the rows of the complementarity conditions whose limit binds."""
        rows = self.rows.unpack(binds) if self.switches else {}
        return givens | {branch_of(name): rows[name] for name in self.switches}

    def switch_rows(self, like: Tensor) -> Tensor:
        rows = self.rows.unpack(like.new_ones(self.rows.size))
        return self.rows.pack({n: x * (n in self.switches) for n, x in rows.items()}, ()) > 0

    def linearise(self, u: Tensor, givens: Values) -> tuple[Tensor, Callable[[], Inverse]]:
        """The residual, and a function that does the remaining work for the Jacobian.

        The unknowns are copied along a new leading axis, and each copy pulls back one seed.
        """
        count = self.rows.k + self.rows.m + 1 if self.is_arrow else self.rows.size
        copies = u.expand(count, *u.shape)
        r, pullback = vjp(lambda x: self.residual(x, givens), copies)

        def spread(seeds: Tensor) -> Tensor:
            return seeds.reshape(count, *[1] * (u.ndim - 1), -1).expand_as(copies)

        def invert() -> Inverse:
            if not self.is_arrow:
                eye = torch.eye(count, dtype=u.dtype, device=u.device)
                A = pullback(spread(eye))[0].detach().movedim(0, -2)
                return lambda b: dense_solve(A, b.unsqueeze(-1)).squeeze(-1)
            inverse = self._arrow_inverse(pullback, spread, u)
            if inverse is None:
                self.is_arrow = False
                return self.linearise(u, givens)[1]()
            return inverse

        return r[0].detach(), invert

    def _arrow_inverse(
        self, pullback: Pullback, spread: Callable[[Tensor], Tensor], like: Tensor
    ) -> Inverse | None:
        """One seed serves a row of every block at once. None if the blocks are in fact coupled."""
        sites, k, m = self.rows.sites, self.rows.k, self.rows.m
        eye = torch.eye(k + m + 1, dtype=like.dtype, device=like.device)
        colours = torch.cat([eye[:, :k].repeat(1, sites), eye[:, k:-1]], -1)
        # The last seed weighs the block rows unevenly, which exposes any entry between two blocks.
        weights = 2 + torch.arange(sites * k).to(like).square().sin()
        probe = torch.cat([weights, like.new_zeros(m)])
        seeds = spread(torch.cat([colours[:-1], probe[None]]))
        rows, push = vjp(lambda seed: pullback(seed)[0], seeds)
        blocks, shared = self.columns.split(rows.detach())
        App, Asp = blocks[:k].movedim(0, -2), blocks[k:-1].movedim(0, -2)
        weighted = App * weights.reshape(sites, k, 1)
        slack = torch.finfo(like.dtype).eps ** 0.5 * weighted.abs().sum(-2)
        if ((weighted.sum(-2) - blocks[-1]).abs() > slack).any():
            return None
        # Seeds would sum Aps over the sites. The pullback's own pullback gives its columns.
        columns = push(spread(colours))[0].detach()
        Aps = self.rows.split(columns)[0][k:-1].movedim(0, -1)
        Ass = shared[k:-1].movedim(0, -2)

        def inverse(b: Tensor) -> Tensor:
            bp, bs = self.rows.split(b)
            xp, xs = schur_solve(App, Aps, Asp, Ass, bp.unsqueeze(-1), bs.unsqueeze(-1))
            return torch.cat([xp.flatten(-3), xs.squeeze(-1)], -1)

        return inverse

    def differentiable(
        self, root: Tensor, givens: Values, inverse: Inverse | None = None
    ) -> Tensor:
        """The root, with the slope du = -(dr/du)^-1 dr that the implicit function theorem gives.

        `inverse` is that at the root, if it is known.
        """
        with torch.no_grad():
            inverse = inverse or self.linearise(root, detached(givens))[1]()
        r = self.residual(root, givens)
        return with_slope(root, -inverse(r - r.detach()))


def detached(values: Mapping[str, TensorWrapper]) -> Values:
    return {name: value.detach() for name, value in values.items()}
