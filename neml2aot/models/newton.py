"""Newton's method on a batch of independent points, by the rules in docs/models.md.
The compiled engines have the same in detail/newton.h."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from neml2aot.models.equations import Equations, Inverse
from neml2aot.models.model import Values
from neml2aot.models.roundoff import EPSILONS, with_roundoff
from neml2aot.models.solvers import Newton, NewtonWithLineSearch

# The full steps after which a point is late, and the lengths that it then tries.
PATIENCE, TRIALS = 6, 9
# A merit counts in bounds on round-off, squared. A change of less than this says nothing.
QUIET_MERIT = 1e4


@dataclass
class Attempt:
    u: Tensor
    converged: Tensor
    # The residual norms of each iteration, and the number of steps that each point took.
    norms: list[Tensor]
    steps: Tensor
    # The branch of each complementarity condition, and the inverse Jacobian at the root.
    binds: Tensor
    inverse: Inverse
    # The points that stopped where there is no root.
    is_false: Tensor

    def explain(self, point: tuple[int, ...]) -> str:
        """Why a point failed."""
        steps = int(self.steps[point])
        norms = [float(norm[point]) for norm in self.norms[: steps + 1]]
        shown = [f"{norm:.3g}" for norm in norms]
        if len(shown) > 10:
            shown[4:-5] = ["..."]
        if self.is_false[point]:
            reason = f"step {steps} ended at a false root, as when a steep law takes a long step"
        elif math.isfinite(norms[-1]):
            reason = f"it has not converged after max_its = {steps} steps"
        elif steps:
            reason = f"step {steps} met a singular Jacobian or made the residual not finite"
        else:
            reason = "the residual is not finite at the first guess"
        return f"{reason}. Residual norms: {', '.join(shown)}"


def _norm(vector: Tensor) -> Tensor:
    return torch.linalg.vector_norm(vector, dim=-1)


def _where(points: Tensor, a: Tensor, b: Tensor | float) -> Tensor:
    return torch.where(points.unsqueeze(-1), a, b)


class _System:
    """The equations at an iterate u."""

    def __init__(self, equations: Equations, givens: Values, u: Tensor) -> None:
        self.equations, self.givens, self.binds = equations, givens, torch.zeros_like(u)
        self.move(u)

    def residual(self, u: Tensor, binds: Tensor | None = None) -> Tensor:
        binds = self.binds if binds is None else binds
        return self.equations.residual(u, self.equations.on_branch(self.givens, binds)).detach()

    def noise(self, u: Tensor) -> Tensor:
        return with_roundoff(self.residual, u)[1]

    def move(self, u: Tensor) -> None:
        givens = self.equations.on_branch(self.givens, self.binds)
        self.u, (self.r, self.invert) = u, self.equations.linearise(u, givens)

    def switch(self, points: Tensor) -> None:
        """Change the branch of each condition whose other side is negative beyond round-off."""
        if not self.equations.switches:
            return
        rows = self.equations.switch_rows(self.u) & points.unsqueeze(-1)
        if (rows & (self.residual(self.u, 1 - self.binds) < 0)).any():
            other, noise = with_roundoff(lambda u: self.residual(u, 1 - self.binds), self.u)
            self.binds = torch.where(rows & (other < -noise), 1 - self.binds, self.binds)
            self.move(self.u)


class _Newton:
    """Iterates the `active` points. A point that has stopped is left alone."""

    def __init__(
        self, solver: Newton, equations: Equations, givens: Values, guess: Tensor, active: Tensor
    ) -> None:
        self.solver, self.equations, self.guess, self.active = solver, equations, guess, active
        self.system = _System(equations, givens, guess)
        self.system.switch(active)
        self.first = _norm(self.system.r)
        self.roundoff = 16 * EPSILONS * torch.finfo(guess.dtype).eps
        self.tolerance = max(1e-3 * solver.substep_del_tol, self.roundoff)
        # A float32 residual cannot fall as far as a file asks. The step test makes up for it.
        share = max(solver.rel_tol, 128 * self.roundoff)
        self.goal = (share * self.first).clamp(min=solver.abs_tol)
        self.late = self.doubled = torch.zeros_like(active)
        self.ceiling = torch.zeros_like(guess)
        # A late point keeps a full step that leaves its residual below this, whatever its merit.
        self.allowed = torch.zeros_like(self.first)
        self.trials, self.cutback, self.decrease = 1, 2.0, 1e-3
        if isinstance(solver, NewtonWithLineSearch):
            self.trials = solver.max_linesearch_iterations - 1
            self.cutback = solver.linesearch_cutback
            self.decrease = solver.linesearch_stopping_criteria

    def run(self) -> Attempt:
        solver, system, before = self.solver, self.system, self.first
        converged = stuck = self.late
        steps, root, norms = torch.zeros_like(stuck, dtype=torch.int64), self.guess, []
        for iteration in range(solver.max_its + 1):
            norm, is_overdue = _norm(system.r), iteration >= min(PATIENCE, solver.max_its // 2)
            entering = self.active & ~self.late & (stuck | ~norm.isfinite() | is_overdue)
            if entering.any():
                # Full steps that were working go on, through valleys where a search would crawl.
                was_working = entering & (norm < before) & (self.trials <= 1)
                self.allowed = torch.where(was_working, norm, self.allowed)
                self._take_care(entering, goes_on=stuck | (norm < before) | (self.trials > 1))
            norms.append(_norm(system.r))
            solver.watch(norms, self.active)
            self.active = self.active & norms[-1].isfinite()
            searching = self.active & (self.late | (self.trials > 1))
            r, noise = system.r, system.noise(system.u) if searching.any() else None
            if noise is not None:
                is_noise = r.abs() <= torch.minimum(noise, self.ceiling)
                r = torch.where(self.late.unsqueeze(-1) & is_noise, 0.0, r)
            inverse = system.invert()
            du = _where(self.active & (r != 0).any(-1), -inverse(r), 0.0)
            small, done = self.stops(r, du)
            root, converged = _where(done, system.u + du, root), converged | done
            self.active = self.active & ~done
            if iteration == solver.max_its or not self.active.any():
                break
            if iteration > 0:
                # One large residual can put the goal above others that are diverging.
                is_level = norms[-1] <= torch.minimum(self.goal, 10 * before)
                stuck = (small | is_level) & (norms[-1] >= before / 2)
            before = norms[-1]
            if noise is not None and (searching := searching & self.active).any():
                du = self._snapped(du)
                alpha = self._step_length(r, du, noise, searching)
                du, self.doubled = du * alpha.unsqueeze(-1), self.doubled | (alpha > 1)
            system.move(_where(self.active, system.u + du, system.u))
            system.switch(self.active)
            steps = steps + self.active
        helped = converged & (self.late | self.doubled)
        if root.dtype == torch.float32 and helped.any():
            root, inverse = self._polished(root, helped), system.invert()
        is_false = self._false_roots(helped, inverse)
        return Attempt(root, converged & ~is_false, norms, steps, system.binds, inverse, is_false)

    def stops(self, r: Tensor, du: Tensor) -> tuple[Tensor, Tensor]:
        """The stopping rule: where the step is small, and where it also ends at the root."""
        u = self.system.u
        # A component holds its tensor's round-off, and a site the linear solve's round-off on that
        # of the other sites.
        floor = self.roundoff * self.equations.columns.sizes(u, others=self.roundoff)
        limits = self.tolerance * u.abs() + floor + torch.finfo(u.dtype).tiny
        small = (du.abs() <= limits).all(-1)
        return small, self.active & small & (_norm(r) <= self.goal)

    def _false_roots(self, points: Tensor, inverse: Inverse) -> Tensor:
        """High on a steep law the Jacobian is singular to round-off, and a step can throw the
        unknowns so far that all later ones look small. At a root the residual is close to linear
        far beyond the last step, on one side at least. Here it explodes on both."""
        system, norm = self.system, _norm(self.system.r)
        points = points & (norm > 0)
        if not points.any():
            return points
        reach = 2 + 1 / math.sqrt(self.tolerance)
        limit = torch.hypot(reach**2 * norm, system.noise(system.u).sum(-1))
        du = _where(points, -inverse(system.r), 0.0)
        for alpha in (reach, -reach):
            if points.any():
                points = points & ~(_norm(system.residual(system.u + alpha * du)) < limit)
        return points

    def _polished(self, root: Tensor, points: Tensor) -> Tensor:
        """A bound on round-off is a worst case, and in float32 it can hide an error in the second
        digit. So steps from the residual as it is go on, as long as each halves it."""
        system = self.system
        for _ in range(PATIENCE):
            weights = self._weights(system.noise(system.u))
            moved = _where(points, system.u - system.invert()(system.r), system.u)
            points = _norm(weights * system.residual(moved)) < _norm(weights * system.r) / 2
            if not points.any():
                break
            system.move(_where(points, moved, system.u))
            root = _where(points, moved, root)
        return root

    def _weights(self, noise: Tensor) -> Tensor:
        return (1 / self.equations.rows.sizes(noise)).nan_to_num(0, 0)

    def _take_care(self, points: Tensor, goes_on: Tensor) -> None:
        """A point that was getting nowhere starts again. Noise may take only half the digits of
        the terms at the guess, or any residual would pass once the unknowns had run away."""
        system, self.late = self.system, self.late | points
        noise = system.noise(self.guess)
        ceiling = noise.sum(-1, keepdim=True) / math.sqrt(self.roundoff)
        self.ceiling = _where(points, torch.where(noise > 0, ceiling, math.inf), self.ceiling)
        if (points & ~goes_on).any():
            system.move(_where(points & ~goes_on, self.guess, system.u))
            system.switch(self.active)

    def _snapped(self, du: Tensor) -> Tensor:
        """Round-off from the others would keep an unknown from a root of zero for ever."""
        u, sizes = self.system.u, self.equations.columns.sizes
        vanishes = sizes(u + du) < self.tolerance * sizes(u)
        return torch.where(self.late.unsqueeze(-1) & vanishes, -u, du)

    def _step_length(self, r: Tensor, du: Tensor, noise: Tensor, points: Tensor) -> Tensor:
        """Halved until the merit falls or, if that falls slowly, as it does down a steep power,
        doubled while that helps and falls short of the root. The merit is the squared norm of the
        residuals, each over the size of its terms."""
        system, weights = self.system, self._weights(noise)

        def residual_at(alpha: Tensor) -> Tensor:
            return system.residual(system.u + alpha.unsqueeze(-1) * du)

        def is_enough(merit: Tensor) -> Tensor:
            return merit <= start - self.decrease * alpha * start + QUIET_MERIT

        alpha, start = torch.ones_like(self.first), (weights * r).square().sum(-1)
        found, self.allowed = residual_at(alpha), self.allowed / 2
        best = (weights * found).square().sum(-1)
        shorten = points & ~is_enough(best) & ~(_norm(found) < self.allowed)
        lengthen = points & is_enough(best) & (best > 0.04 * start + QUIET_MERIT)
        for _ in range(1, self.trials if self.trials > 1 else TRIALS):
            if not (shorten | lengthen).any():
                break
            other = torch.where(shorten, alpha / self.cutback, 2 * alpha)
            found = weights * residual_at(torch.where(shorten | lengthen, other, alpha))
            merit, alignment = found.square().sum(-1), (found * (weights * r)).sum(-1)
            lengthen = lengthen & (merit < best) & (alignment > 0)
            alpha, best = torch.where(shorten | lengthen, other, alpha), merit
            shorten = shorten & ~is_enough(merit)
        return alpha


def solve(
    solver: Newton, equations: Equations, givens: Values, guess: Tensor, active: Tensor
) -> Attempt:
    return _Newton(solver, equations, givens, guess, active).run()
