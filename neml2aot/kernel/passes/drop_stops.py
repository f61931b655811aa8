from __future__ import annotations

from neml2aot.kernel.ir import Kernel


def drop_stops(kernel: Kernel) -> Kernel:
    """Remove the marks that stop gradients, now that all derivatives are taken."""
    return kernel.rewritten(lambda g, _, op, *args: args[0] if op == "stop" else g(op, *args))
