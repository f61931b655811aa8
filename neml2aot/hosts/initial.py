"""The state of a new point."""

from __future__ import annotations

from neml2aot.hosts.layout import Layout, size
from neml2aot.program import Program


def initial_state(layout: Layout, program: Program) -> list[float]:
    """The whole state, in the model's form."""
    values: list[float] = []
    for entry in layout.state:
        shape, given = (
            (*entry.port.sub_batch_shape, *entry.port.base_shape),
            program.start.get(entry.variable),
        )
        values += (
            [0.0] * size(entry.port) if given is None else given.expand(shape).flatten().tolist()
        )
    return values
