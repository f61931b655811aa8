"""The [Solvers] blocks. They hold settings; the algorithms are in newton.py and in the runtime."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from neml2aot.schema import Component, Dependency, Option, register

# NEML2's files set these.
_IGNORED = "Accepted, with no effect."


class Solver(Component):
    SECTION = "Solvers"


class LinearSolver(Solver):
    """Eager evaluation solves directly, whichever of these is named."""


class Preconditioner(Solver):
    """An approximate inverse that speeds up a Krylov solver."""


@register
class DenseLU(LinearSolver):
    """LU factorisation with partial pivoting."""


@register
class SchurComplement(LinearSolver):
    """Solves a system of two groups by eliminating the primary one."""

    residual_primary_group = Option(int, doc="The rows to eliminate, 0 or 1.", default=0)
    unknown_primary_group = Option(int, doc="The columns to eliminate, 0 or 1.", default=0)
    primary_solver = Dependency("Solvers", doc="For the primary block.", accepts=LinearSolver)
    schur_solver = Dependency("Solvers", doc="For what remains.", accepts=LinearSolver)

    def setup(self) -> None:
        for option in ("residual_primary_group", "unknown_primary_group"):
            if getattr(self, option) not in (0, 1):
                raise self.error("must be 0 or 1", option)


@register
class NoPreconditioner(Preconditioner):
    """The identity."""


@register
class JacobiPreconditioner(Preconditioner):
    """The inverse of the Jacobian's diagonal."""


@register
class BlockJacobiPreconditioner(Preconditioner):
    """The inverse of each unknown's own block of the Jacobian."""


@register
class FullPreconditioner(Preconditioner):
    """The inverse of the whole Jacobian."""


class KrylovSolver(LinearSolver):
    max_its = Option(int, doc="The most iterations in one solve.", default=1000, minimum=1)
    abs_tol = Option(float, doc="Stop below this residual norm.", default=0.0, minimum=0)
    rel_tol = Option(float, doc="Stop below this part of the first norm.", default=1e-4, minimum=0)
    preconditioner = Dependency(
        "Solvers", doc="None if left out.", default="", accepts=Preconditioner
    )
    cache_strategy = Option(
        str,
        doc="When to rebuild the preconditioner: at each Newton step (none), once per Newton "
        "solve (chord), or after a slow linear solve (max_its).",
        default="none",
        choices=("none", "chord", "max_its"),
    )
    cache_max_its = Option(
        int, doc="The iterations above which a solve counts as slow.", default=10, minimum=0
    )


@register
class GMRES(KrylovSolver):
    """The restarted generalised minimal residual method."""

    restart = Option(int, doc="The iterations between restarts.", default=40, minimum=1)


@register
class BiCGStab(KrylovSolver):
    """The stabilised biconjugate gradient method."""


@register
class Newton(Solver):
    """Newton's method with full steps, and continuation for a point that they do not settle. Each
    point stops once the step of every unknown is small."""

    linear_solver = Dependency(
        "Solvers", doc="Dense LU if left out.", default="", accepts=LinearSolver
    )
    abs_tol = Option(float, doc=_IGNORED, default=1e-10, minimum=0)
    rel_tol = Option(float, doc=_IGNORED, default=1e-8, minimum=0)
    max_its = Option(
        int,
        doc="The most full steps. Above 8, continuation may follow, for its square in all.",
        default=25,
        minimum=0,
    )
    substep_del_tol = Option(
        float,
        doc="A step is small below a thousandth of this part of its unknown.",
        default=1e-6,
        minimum=0,
    )
    verbose = Option(bool, doc="Print each iteration of an eager solve.", default=False)

    def watch(self, norms: Sequence[Tensor], active: Tensor) -> None:
        """Sees an eager solve at each iteration: the norms so far, and the points that go on."""
        if self.verbose and active.any():
            print(
                f"[{self.block.name}] iteration {len(norms) - 1}: largest residual "
                f"{norms[-1][active].max():.3e} among {int(active.sum())} points"
            )


@register
class NewtonWithLineSearch(Newton):
    """The same solver as `Newton`."""

    linesearch_type = Option(
        str, doc=_IGNORED, default="BACKTRACKING", choices=("BACKTRACKING", "STRONG_WOLFE")
    )
    max_linesearch_iterations = Option(int, doc=_IGNORED, default=10, minimum=1)
    linesearch_cutback = Option(float, doc=_IGNORED, default=2.0, minimum=1)
    linesearch_stopping_criteria = Option(float, doc=_IGNORED, default=1e-3, minimum=0)
    check_negative_criterion = Option(bool, doc=_IGNORED, default=False)
