"""From a program to a kernel that no pass has touched."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from neml2aot.kernel.forward import Tangents, unrolled_jacobian
from neml2aot.kernel.ir import Kernel, Mode, Solve
from neml2aot.kernel.lower import Primal
from neml2aot.kernel.reverse import adjoint
from neml2aot.kernel.scalar.graph import Unsupported
from neml2aot.program import Program

# With fewer, most lanes would be idle, and unrolling is affordable.
MIN_SITES = 8
# A Jacobian is unrolled up to the columns of a deformation gradient, and up to this product of its
# columns and the residuals' operations. Beyond that it no longer fits the instruction cache.
_MAX_UNROLLED_COLUMNS, UNROLL = 9, 3000


def build_kernel(program: Program, orders: Sequence[str], unroll: int = UNROLL) -> Kernel:
    """It loops over the longest first sub-batch axis of the inputs whose sites are alike."""
    firsts = {x for p in (*program.inputs, *program.parameters) for x in program.axes[p.slot][:1]}
    sizes, reason = program.axis_sizes, ""
    # An axis of parameters alone is likely a table's, which nobody takes for sites.
    shown = {x for port in (*program.inputs, *program.outputs) for x in program.axes[port.slot]}
    for axis in sorted(firsts - program.fixed_axes, key=lambda x: (-sizes[x], x not in shown, x)):
        try:
            if sizes[axis] >= MIN_SITES:
                return _with_modes(Primal(program, orders, axis), unroll)
        except Unsupported as error:
            if axis in shown and not reason:
                reason = f"the kernel cannot loop over its {sizes[axis]} sites: {error}"
    if not reason:
        return _with_modes(Primal(program, orders, None), unroll)
    try:
        kernel = _with_modes(Primal(program, orders, None), unroll)
    except Unsupported as error:
        raise Unsupported(f"{error}, since {reason}") from None
    return dataclasses.replace(kernel, notes=(f"all is unrolled, since {reason}", *kernel.notes))


def _with_modes(primal: Primal, unroll: int) -> Kernel:
    program, notes = primal.program, []
    solves = [statement for statement in primal.full_body if isinstance(statement, Solve)]
    has_substeps = any(solve.level for solve in solves)
    modes = [Mode("forward", tuple(primal.body))]
    if program.input_pairs:
        tangents = Tangents(primal, "jvp", program.input_pairs)
        jacobian = tangents.jacobian("jacobian", program.inputs)
        size = len(primal.g.reachable(node for x in solves for node in x.equations.residuals))
        columns = jacobian.directions
        is_small = columns <= _MAX_UNROLLED_COLUMNS and size * columns <= unroll
        if is_small and not has_substeps and not primal.sites:
            jacobian = unrolled_jacobian(primal)
        modes += [tangents.jvp(), jacobian]
    if program.parameter_pairs:
        tangents = Tangents(primal, "param_jacobian", program.parameter_pairs)
        modes.append(tangents.jacobian("param_jacobian", program.parameters))
        if has_substeps:
            notes.append("param_vjp multiplies blocks, since the adjoint cannot reverse substeps")
        else:
            modes.append(adjoint(primal))
    buffers = primal.parameters, primal.inputs, primal.outputs
    variables = tuple(primal.space.variables)
    return Kernel(primal.g, variables, *buffers, tuple(modes), (), primal.sites, tuple(notes))
