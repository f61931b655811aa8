"""The driver's calls into the kernel back end."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from neml2aot.compiler.run import Run
from neml2aot.errors import InputError
from neml2aot.kernel.build import build_kernel
from neml2aot.kernel.flow import PassRecord, flow, read_flow, run_passes
from neml2aot.kernel.ir import Kernel
from neml2aot.kernel.scalar.eliminate import ORDERS
from neml2aot.kernel.scalar.graph import Unsupported
from neml2aot.program import Program

if TYPE_CHECKING:
    from neml2aot.compiler.options import Options
    from neml2aot.compiler.targets import Task

# Arguments of `build_kernel`, in place of those that the level gives.
Tuning = dict[str, Any]

# Each elimination order alone; then the Jacobian never unrolled, and nearly always.
RIVALS: list[Tuning] = [{"orders": [order]} for order in ORDERS]
RIVALS += [{"unroll": 0}, {"unroll": 20_000}]


def make_kernel(
    program: Program, target: str, options: Options, run: Run, tuning: Tuning | None = None
) -> Kernel:
    """Raises Unsupported. `run` is told why a slower route was taken, and what each pass did."""
    # -O0 solves by dense LU, and -O1 tries one order.
    orders = {0: [], 1: list(ORDERS)[:1]}.get(options.level, list(ORDERS))
    arguments: Tuning = {"orders": orders, **(tuning or {})}
    kernel = build_kernel(program, **arguments)
    run.notes += [note for note in kernel.notes if note not in run.notes]
    records: list[PassRecord] = []
    passes = read_flow(options.flow) if options.flow else flow(options.level)
    kernel = run_passes(kernel, passes, records)
    for x in records:
        run.log(f"{target} pass {x.name}: {x.operations} operations, {x.seconds:.3f} s")
    return kernel


def device_kernel(task: Task, tuning: Tuning | None) -> Kernel | None:
    """None if the model has none, and the device has another engine to run it."""
    try:
        return make_kernel(task.program, task.target, task.options, task.run, tuning)
    except Unsupported as error:
        if task.options.engines(task.target) == ["kernel"]:
            raise InputError(f"no kernel can be built: {error}. Try --emit pt2.") from None
        task.run.notes.append(f"no kernel was built, and the model runs on .pt2: {error}")
        return None


def host_kernel(task: Task, program: Program) -> Kernel:
    try:
        return make_kernel(program, task.target, task.options, task.run)
    except Unsupported as error:
        message = f"--{task.target} needs a kernel, and none can be built: {error}"
        raise InputError(message) from None
