"""The names by which a model's strain, stress and time are known."""

from __future__ import annotations

from neml2aot.errors import InputError, suggest
from neml2aot.program import Port, Program
from neml2aot.settings import split_lag

# The type of each, and its names in order of preference. The stress is an output.
ROLES = {
    "stress": ("SR2", ("stress", "cauchy_stress", "S")),
    "strain": ("SR2", ("strain", "total_strain", "E")),
    "strain_rate": ("SR2", ("deformation_rate", "strain_rate")),
    "deformation_gradient": ("R2", ("deformation_gradient", "F")),
    "spin": ("WR2", ("vorticity",)),
    "time": ("Scalar", ("t", "time")),
    "temperature": ("Scalar", ("temperature", "T")),
}


def find(program: Program, role: str) -> Port | None:
    """Of an input that has a history, the newest port."""
    kind, names = ROLES[role]
    computed = {port.source_name for port in program.outputs}
    givens = [port for port in program.inputs if split_lag(port.slot)[0] not in computed]
    ports = program.outputs if role == "stress" else givens
    oldest_first = sorted(ports, key=lambda port: -split_lag(port.slot)[1])
    fitting = {split_lag(port.name)[0]: port for port in oldest_first if port.kind == kind}
    port = next((fitting[name] for name in names if name in fitting), None)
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
        advice = f"Name it with --rename-output NAME:stress. {suggest('stress', names)}"
        raise refusal(program, f"has no SR2 output called 'stress'. {advice}")
    if not (find(program, "strain") or find(program, "strain_rate")):
        names = [port.name for port in program.inputs if port.kind == "SR2"]
        advice = f"Name it with --rename-input NAME:strain. {suggest('strain', names)}"
        raise refusal(program, f"has no SR2 input called 'strain' or 'strain_rate'. {advice}")
    return stress


def refusal(program: Program, reason: str) -> InputError:
    return InputError(f"the model {program.name!r} {reason}")
