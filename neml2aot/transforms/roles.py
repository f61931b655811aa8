"""Finds the ports of a program that have roles."""

from __future__ import annotations

from neml2aot.errors import InputError, suggest
from neml2aot.program import Port, Program
from neml2aot.program.roles import OUTPUT_ROLES
from neml2aot.settings import split_lag


def find(program: Program, role: str) -> Port | None:
    """Of an input that has a history, the newest port."""
    side = program.outputs if role in OUTPUT_ROLES else program.inputs
    ports = [x for x in side if split_lag(x.source_name)[0] == program.roles.get(role)]
    port = min(ports, key=lambda x: split_lag(x.source_name)[1], default=None)
    if port and port.sub_batch_shape:
        shape = port.sub_batch_shape
        raise refusal(program, f"has {port.name!r} with the sub-batch shape {shape}, not just one")
    return port


def variable(port: Port) -> str:
    """What the history of an input is the history of."""
    return split_lag(port.slot)[0]


def small_strain_stress(program: Program) -> Port:
    """The stress of a model that a strain or its rate drives."""
    if not (stress := find(program, "stress")):
        names = [port.name for port in program.outputs if port.kind == "SR2"]
        advice = f"Name it in the model: [roles] stress = NAME []. {suggest('stress', names)}"
        raise refusal(program, f"has no SR2 output that is the stress. {advice}")
    if not (find(program, "strain") or find(program, "strain_rate")):
        names = [port.name for port in program.inputs if port.kind == "SR2"]
        advice = f"Name it in the model: [roles] strain = NAME []. {suggest('strain', names)}"
        raise refusal(program, f"has no SR2 input that is the strain or its rate. {advice}")
    return stress


def refusal(program: Program, reason: str) -> InputError:
    return InputError(f"the model {program.name!r} {reason}")
