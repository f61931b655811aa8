"""From a program to a kernel that no pass has touched."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from neml2aot.backends.kernel.derivatives import Adjoint, Tangents, UnrolledJacobian
from neml2aot.backends.kernel.ir import Kernel, Mode, Statement, System
from neml2aot.backends.kernel.primal import Primal, Solve, Workspace
from neml2aot.program import Program


def build_kernel(program: Program, orders: Sequence[str], unroll: int = 3000) -> Kernel:
    """`orders` names the elimination orders to try. With none, every solve is dense LU.
    A Jacobian is unrolled if its columns times the residuals' operations are within `unroll`."""
    space = Workspace()
    primal = Primal(program, space, orders)
    solves = [item for item in primal.flow if isinstance(item, Solve)]
    stepless = all(solve.carry is None for solve in solves)
    forward: list[Statement] = []
    for item in primal.flow:
        forward += item.statements() if isinstance(item, Solve) else [item]
    modes = [Mode("forward", tuple(forward))]
    if program.input_pairs:
        tangents = Tangents(primal, "jvp", program.input_pairs)
        modes.append(tangents.jvp())
        size = len(space.g.reachable(node for solve in solves for node in solve.residuals))
        if stepless and 0 < tangents.directions <= 9 and size * tangents.directions <= unroll:
            modes.append(UnrolledJacobian(primal, "jacobian").mode())
        else:
            modes.append(dataclasses.replace(tangents.jacobian(program.inputs), name="jacobian"))
    if program.parameter_pairs:
        tangents = Tangents(primal, "param_jacobian", program.parameter_pairs)
        modes.append(tangents.jacobian(program.parameters))
        # Reversing substeps would need their history; the runtime then multiplies the blocks.
        if stepless:
            modes.append(Adjoint(primal, "vjp").mode())
    hot = [name for name in space.blocks if not name.endswith(("_probe", "_rhs"))]
    space.block("parameters", serves=hot, horizon=primal.parameter_horizon)
    systems = tuple(System(s.name, s.constants, s.functions, s.orders) for s in solves)
    return Kernel(space.g, tuple(space.cells), space.blocks, systems, tuple(modes), primal.ports)
