"""The Jacobian of an implicit segment and the solves with it, at tensor level."""

from __future__ import annotations

import itertools

import torch
from torch import Tensor

from neml2aot.backends.graphs.flat import Flat, join
from neml2aot.models.linear import dense_solve, schur_solve
from neml2aot.models.roundoff import finite, with_roundoff
from neml2aot.program import Implicit


class Dense:
    """`assemble` gives A as a flat vector of `width` numbers, which only `solve` reads."""

    def __init__(self, segment: Implicit, flat: Flat) -> None:
        self.segment, self.flat = segment, flat
        self.sizes = [flat.program.size(slot) for slot in segment.unknowns]
        self.n = sum(self.sizes)

    @property
    def layout(self) -> tuple[object, ...]:
        return (self.n,)

    @property
    def width(self) -> int:
        return self.n**2

    @property
    def diagonal(self) -> list[int]:
        """Where that vector has the diagonal."""
        return list(range(0, self.width, self.n + 1))

    def values(self, u: Tensor, g: Tensor) -> dict[str, Tensor]:
        return self.flat.split(u, self.segment.unknowns) | self.flat.split(g, self.segment.givens)

    def residual(self, u: Tensor, g: Tensor) -> Tensor:
        return self.flat(self.values(u, g))

    def bound(self, runs_in: torch.dtype | None, u: Tensor, g: Tensor) -> Tensor:
        """On the round-off of each residual."""
        return with_roundoff(lambda x: self.residual(x, g), u, runs_in)[1]

    def assess(self, runs_in: torch.dtype | None, u: Tensor, g: Tensor) -> Tensor:
        """The residual. If there are complementarity conditions, also a part that is negative
        where one must change its branch, and the round-off that this allows for."""
        segment = self.segment
        if not segment.branches:
            return self.residual(u, g)
        flipped = {segment.branches: 1 - self.values(u, g)[segment.branches]}
        other, noise = with_roundoff(lambda x: self.flat(self.values(x, g) | flipped), u, runs_in)
        noise = finite(noise)

        def of_switches(vector: Tensor) -> list[Tensor]:
            rows = zip(vector.split(self.sizes), segment.switches, strict=True)
            return [x if is_switch else torch.zeros_like(x) for x, is_switch in rows]

        return join([self.residual(u, g), *of_switches(other + noise), *of_switches(noise)])

    def products(self, u: Tensor, g: Tensor, vectors: Tensor) -> Tensor:
        """A v, for each row v."""
        segment = self.segment
        return self.flat.tangents(
            self.values(u, g), segment.unknowns, vectors, segment.residual.writes
        )

    def matrix(self, u: Tensor, g: Tensor) -> Tensor:
        return self.products(u, g, torch.eye(self.n, dtype=u.dtype)).T

    def assemble(self, u: Tensor, g: Tensor) -> Tensor:
        # By columns, as LAPACK wants it.
        return self.matrix(u, g).T.reshape(-1)

    def solve(self, a: Tensor, rhs: Tensor) -> Tensor:
        """x with A x = -rhs, for each row of rhs."""
        return -rhs / a if self.n == 1 else dense_solve(a.view(self.n, self.n).T, -rhs.T).T

    def _blocks(self, kind: str) -> list[int]:
        return self.sizes if kind == "BlockJacobi" else [self.n]

    def preconditioner_width(self, kind: str) -> int:
        return self.n if kind == "Jacobi" else sum(size**2 for size in self._blocks(kind))

    def preconditioner(self, kind: str, u: Tensor, g: Tensor) -> Tensor:
        a = self.matrix(u, g)
        if kind == "Jacobi":
            return 1 / torch.where(a.diagonal() == 0, 1.0, a.diagonal())
        edges = itertools.accumulate(self._blocks(kind), initial=0)
        eye = torch.eye(self.n, dtype=a.dtype)
        inverses = [dense_solve(a[i:j, i:j], eye[i:j, i:j]) for i, j in itertools.pairwise(edges)]
        # A singular block, as of a complementarity condition, is left unscaled.
        return join([torch.where(x.isfinite().all(), x, eye[: len(x), : len(x)]) for x in inverses])

    def precondition(self, kind: str, inverse: Tensor, v: Tensor) -> Tensor:
        if kind == "Jacobi":
            return inverse * v
        sizes = self._blocks(kind)
        pairs = zip(inverse.split([size**2 for size in sizes]), v.split(sizes), strict=True)
        return join([(block.view(len(x), len(x)) * x).sum(-1) for block, x in pairs])


class Arrow(Dense):
    """G sites of k unknowns, which meet only through m shared ones: work is linear in G."""

    def __init__(self, segment: Implicit, flat: Flat, sites: int) -> None:
        super().__init__(segment, flat)
        self.sites = sites
        self.k = sum(itertools.compress(self.sizes, segment.blocked)) // sites
        self.m = self.n - sites * self.k
        k, m = self.k, self.m
        self.shapes = [(sites, k, k), (sites, k, m), (sites, m, k), (m, m)]

    @property
    def layout(self) -> tuple[object, ...]:
        return (self.sites, self.sizes, self.segment.blocked)

    @property
    def width(self) -> int:
        return self.sites * self.k * (self.k + 2 * self.m) + self.m**2

    @property
    def diagonal(self) -> list[int]:
        app, _, _, ass = self._blocks_of(torch.arange(self.width))
        local, shared = (x.diagonal(dim1=-2, dim2=-1)[..., None] for x in (app, ass))
        return self._together(local, shared)[0].tolist()

    def _blocks_of(self, a: Tensor) -> list[Tensor]:
        parts = a.split([torch.Size(shape).numel() for shape in self.shapes])
        return [x.view(shape) for x, shape in zip(parts, self.shapes, strict=True)]

    def _apart(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """(K, n) as (G, k, K) and (m, K)."""
        parts = list(zip(rows.split(self.sizes, -1), self.segment.blocked, strict=True))
        local = torch.cat([x.reshape(len(rows), self.sites, -1) for x, own in parts if own], -1)
        shared = torch.cat([rows[:, :0], *(x for x, own in parts if not own)], -1)
        return local.permute(1, 2, 0), shared.T

    def _together(self, local: Tensor, shared: Tensor) -> Tensor:
        sizes = list(zip(self.sizes, self.segment.blocked, strict=True))
        own = iter(local.permute(2, 0, 1).split([n // self.sites for n, b in sizes if b], -1))
        rest = iter(shared.T.split([n for n, b in sizes if not b], -1) if self.m else ())
        return torch.cat([next(own).flatten(1) if b else next(rest) for _, b in sizes], -1)

    def assemble(self, u: Tensor, g: Tensor) -> Tensor:
        # One seed serves the same column of every site.
        k, eye = self.k, torch.eye(self.k + self.m, dtype=u.dtype)
        seeds = self._together(eye[:k].expand(self.sites, -1, -1), eye[k:])
        local, shared = self._apart(self.products(u, g, seeds))
        if not self.m:
            return local.reshape(-1)
        pull = torch.func.vjp(lambda x: self.residual(x, g), u)[1]
        across = self._apart(torch.vmap(pull)(seeds[k:])[0])[0].mT
        return join([local[..., :k], local[..., k:], across, shared[:, k:]])

    def solve(self, a: Tensor, rhs: Tensor) -> Tensor:
        app, aps, asp, ass = self._blocks_of(a)
        return self._together(*schur_solve(app, aps, asp, ass, *self._apart(-rhs)))

    def holds(self) -> bool:
        """Whether the sites are as independent as declared, tried at a random point."""
        generator = torch.Generator().manual_seed(0)
        lengths = (self.n, max(1, self.flat.program.size(*self.segment.givens)), self.n)
        u, g, v = (torch.rand(n, generator=generator, dtype=torch.float64) for n in lengths)
        alone = self._apart(v[None])[0] * (torch.arange(self.sites) == 0)[:, None, None]
        exact = Dense(self.segment, Flat(self.flat.graph, self.flat.program, torch.float64))
        change = exact.products(u, g, self._together(alone, v.new_zeros(self.m, 1)))
        return not self._apart(change)[0][1:].nan_to_num().any()


def linear_system(segment: Implicit, flat: Flat) -> Dense:
    program, blocked = flat.program, itertools.compress(segment.unknowns, segment.blocked)
    axes = {program.axes[slot][:1] for slot in blocked}
    sites = program.axis_sizes[min(axes)[0]] if len(axes) == 1 and all(axes) else 1
    if sites > 1 and (arrow := Arrow(segment, flat, sites)).holds():
        return arrow
    return Dense(segment, flat)
