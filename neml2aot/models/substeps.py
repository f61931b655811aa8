"""One implicit step for a batch: the whole step first, then bisection for the points that fail."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from neml2aot.models import newton
from neml2aot.models.equations import Equations, detached
from neml2aot.models.model import Values, partial_result
from neml2aot.types import Scalar
from neml2aot.types.elementary import where

if TYPE_CHECKING:
    from neml2aot.models.implicit import ImplicitUpdate


class Substep(NamedTuple):
    """The roots found over each point's span [start, end], which count where `solved`."""

    solved: Tensor
    start: Tensor
    end: Tensor
    root: Tensor
    binds: Tensor


class Increment:
    def __init__(self, update: ImplicitUpdate, equations: Equations, inputs: Values) -> None:
        self.update, self.equations, self.inputs = update, equations, inputs
        self.substeps: list[Substep] = []

    def _givens(self, inputs: Values, start: Tensor, end: Tensor, reached: Tensor) -> Values:
        """The inputs over a span. `reached` holds the unknowns at its start, unless that is 0."""
        givens = self.update.staged(inputs, Scalar.wrap(start), Scalar.wrap(end))
        later, state = Scalar.wrap(start > 0), self.equations.columns.unpack(reached)
        for name in self.update.chained:
            givens[f"{name}~1"] = where(later, state[name], inputs[f"{name}~1"])
        return givens

    def solve(self, guess: Tensor) -> Tensor:
        """The unknowns at the end of the step, with no derivative."""
        update, columns, inputs = self.update, self.equations.columns, detached(self.inputs)
        batch = guess.shape[:-1]
        # Spans are counted in the shortest allowed length.
        whole = 2**update.max_substepping_level
        start = torch.zeros(batch, dtype=torch.int64, device=guess.device)
        length, active = start + whole, start == 0
        givens, reached, reasons = inputs, guess, {}
        span = start.to(guess), torch.ones_like(start).to(guess)
        while True:
            attempt = newton.solve(update.solver, self.equations, givens, guess, active)
            solved, self._last = attempt.converged, attempt
            if solved.any():
                self.substeps.append(Substep(solved, *span, attempt.u, attempt.binds))
            reached = torch.where(solved.unsqueeze(-1), attempt.u, reached)
            lost = active & ~solved & (length == 1)
            if lost.any():
                point = tuple(lost.nonzero()[0].tolist())
                place = f"in the substep [{span[0][point]:g}, {span[1][point]:g}] " * (whole > 1)
                reasons[point] = place + attempt.explain(point, update.solver.max_its)
            start = start + length * solved
            # start & -start is the largest power of two that divides start.
            length = torch.where(solved, start & -start, length // 2)
            active = active & ~lost & (start < whole)
            if not active.any():
                break
            span = start.to(guess) / whole, (start + length).to(guess) / whole
            givens = self._givens(inputs, *span, reached)
            history = {name: givens[f"{name}~1"] for name in update.chained}
            guess = columns.pack(columns.unpack(reached) | history, batch)
        if reasons:
            done, point = start == whole, min(reasons)
            message = (
                f"{update.block.location}: [{update.block.path}] has no solution at "
                f"{int((~done).sum())} of {done.numel()} points. "
                f"At point {list(point)}, {reasons[point]}"
            )
            raise partial_result(message, done, columns.unpack(reached), update, inputs)
        return reached

    def differentiable(self, root: Tensor) -> Tensor:
        """The same root, with its slope chained through the substeps that led to it."""
        if len(self.substeps) <= 1:
            givens = self.equations.on_branch(self.inputs, self._last.binds)
            return self.equations.differentiable(root, givens, self._last.inverse)
        # A point that sits out a round repeats its first substep, so that no NaN can arise.
        first = self.substeps[-1]
        for substep in reversed(self.substeps[:-1]):
            first = _merged(substep, first)
        for substep in self.substeps:
            _, start, end, found, binds = _merged(substep, first)
            givens = self.equations.on_branch(self._givens(self.inputs, start, end, root), binds)
            found = self.equations.differentiable(found, givens)
            root = torch.where(substep.solved.unsqueeze(-1), found, root)
        return root


def _merged(substep: Substep, other: Substep) -> Substep:
    """`substep` for the points that it solved, and `other` for the rest."""
    solved = substep.solved
    return Substep(
        solved | other.solved,
        torch.where(solved, substep.start, other.start),
        torch.where(solved, substep.end, other.end),
        torch.where(solved.unsqueeze(-1), substep.root, other.root),
        torch.where(solved.unsqueeze(-1), substep.binds, other.binds),
    )
