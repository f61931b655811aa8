"""Which of a UMAT's arguments each variable of the model comes from, and goes to."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from neml2aot.errors import InputError, suggest
from neml2aot.program import Forward, Pair, Port, Program
from neml2aot.settings import split_lag

# The type of what a host supplies, and the names by which we know it, in order of preference.
ROLES = {
    "stress": ("SR2", ("stress", "cauchy_stress", "S")),
    "strain": ("SR2", ("strain", "total_strain", "E")),
    "strain_rate": ("SR2", ("deformation_rate", "strain_rate")),
    "spin": ("WR2", ("vorticity",)),
    "time": ("Scalar", ("t", "time")),
    "temperature": ("Scalar", ("temperature", "T")),
}
# The host also has these at the start of the increment.
_REMEMBERED = ("stress", "strain", "time", "temperature")
# DDSDDE and DDSDDT are made of the derivatives by these.
_LOADS = ("strain", "strain_rate", "temperature")
KINDS = ("Scalar", "Vec", "SR2", "WR2", "R2", "MRP")


def size(port: Port) -> int:
    return math.prod((*port.sub_batch_shape, *port.base_shape))


@dataclass(frozen=True)
class Value:
    """As in neml2aot/umat/umat.h. `at` is an offset in STATEV, or the index of an output."""

    source: str
    port: Port
    at: int = 0


@dataclass(frozen=True)
class Stretch:
    """A stretch of STATEV. It takes `value`, which the next increment knows as `variable~lag`."""

    variable: str
    lag: int
    offset: int
    value: Value


@dataclass(frozen=True)
class Layout:
    """`roles` has the variable of each role that the model uses, under its name in the file."""

    roles: dict[str, str]
    inputs: tuple[Value, ...]
    state: tuple[Stretch, ...]
    tangents: dict[str, Pair]

    @property
    def nstatv(self) -> int:
        return sum(size(entry.value.port) for entry in self.state)


def _refuse(program: Program, reason: str) -> InputError:
    return InputError(f"--umat: the model {program.name!r} {reason}")


def lay_out(program: Program) -> Layout:
    """Roles go by the names that callers see. History goes by those of the file, so that it
    follows a renamed variable."""
    outputs = {port.source_name: port for port in program.outputs}
    reads = {split_lag(port.slot): port for port in program.inputs}
    if reduced := [port.name for port in program.outputs if port.reduction]:
        raise _refuse(program, f"reduces {reduced[0]!r} over points, but a UMAT sees one at a time")
    by_age = sorted(reads.items(), key=lambda item: -item[0][1])
    givens = {variable: port for (variable, _), port in by_age if variable not in outputs}
    roles = _find_roles(program, outputs, givens)

    # known[x, n] is x as it was n steps before the end of the increment.
    known: dict[tuple[str, int], Value] = {
        (name, 0): Value("output", port, i) for i, (name, port) in enumerate(outputs.items())
    }
    for role, variable in roles.items():
        if role != "stress":
            # DROT has already turned the state, so no spin is left for the model.
            known[variable, 0] = Value("zero" if role == "spin" else role, givens[variable])
        if role in _REMEMBERED:
            known[variable, 1] = Value(f"old_{role}", known[variable, 0].port)

    state: list[Stretch] = []
    offset, depths = 0, program.state.depths
    for variable in [variable for variable, lag in known if lag == 0]:
        # An output is kept even if the model never reads it, so that the host can report it.
        depth = depths.get(variable, 1 if variable in outputs else 0)
        for lag in range(1, depth + 1):
            if (variable, lag) not in known:
                newer = known[variable, lag - 1]
                source = "older_time" if variable == roles.get("time") else "state"
                known[variable, lag] = Value(source, newer.port, offset)
                state.append(Stretch(variable, lag, offset, newer))
                offset += size(newer.port)

    inputs = []
    for (variable, lag), port in reads.items():
        # An input that is also an output is an unknown's first guess: its last value.
        value = known.get((variable, 1 if lag == 0 and variable in outputs else lag))
        inputs.append(_checked(program, port, value))
    stress = outputs[roles["stress"]]
    loads = {role: reads.get((roles.get(role, ""), 0)) for role in _LOADS}
    tangents = {role: Pair(stress, port) for role, port in loads.items() if port}
    return Layout(roles, tuple(inputs), tuple(state), tangents)


def _find_roles(
    program: Program, outputs: Mapping[str, Port], givens: Mapping[str, Port]
) -> dict[str, str]:
    roles = {}
    for role, (kind, names) in ROLES.items():
        ports = outputs if role == "stress" else givens
        fitting = {split_lag(port.name)[0]: x for x, port in ports.items() if port.kind == kind}
        if variable := next((fitting[name] for name in names if name in fitting), None):
            if shape := ports[variable].sub_batch_shape:
                raise _refuse(
                    program,
                    f"has {variable!r} with the sub-batch shape {shape}, but a UMAT has one {role}",
                )
            roles[role] = variable
        elif role == "stress":
            raise _refuse(
                program,
                f"has no SR2 output called {_either(names)}. Name the stress with "
                f"--rename-output NAME:stress. {suggest('stress', fitting)}",
            )
    current = {port.slot for port in program.inputs}
    if current.isdisjoint(roles.get(role) for role in ("strain", "strain_rate")):
        names = ROLES["strain"][1] + ROLES["strain_rate"][1]
        tensors = [port.name for x, port in givens.items() if port.kind == "SR2" and x in current]
        raise _refuse(
            program,
            f"has no SR2 input called {_either(names)}, and a small-strain UMAT is driven by "
            f"strain. Name it with --rename-input NAME:strain. {suggest('strain', tensors)}",
        )
    return roles


def _either(names: Sequence[str]) -> str:
    return f"{', '.join(map(repr, names[:-1]))} or {names[-1]!r}"


def _checked(program: Program, port: Port, value: Value | None) -> Value:
    variable, lag = split_lag(port.slot)
    if value is None and _only_a_guess(program, port.slot):
        return Value("zero", port)
    if value is None and lag and all(other.slot != variable for other in program.inputs):
        raise _refuse(
            program,
            f"reads {port.name!r}, but has no output {variable!r} to keep in STATEV. "
            "Add it to additional_outputs.",
        )
    if value is None:
        name = next(other.name for other in program.inputs if other.slot == variable)
        raise _refuse(
            program,
            f"reads {name!r}, which a UMAT is not given. If it is the time or the temperature, add "
            f"--rename-input {variable}:t or {variable}:temperature. If it is fixed, supply it "
            f"from a {port.kind}ConstantParameter block.",
        )
    if value.source == "state" and port.kind not in KINDS:
        raise _refuse(program, f"has the state {variable!r}, and DROT cannot turn a {port.kind}")
    if port.sub_batch_shape != value.port.sub_batch_shape:
        raise _refuse(
            program,
            f"reads {port.name!r} with the sub-batch shape {port.sub_batch_shape}, but has "
            f"{variable!r} with {value.port.sub_batch_shape}",
        )
    return value


def _only_a_guess(program: Program, slot: str) -> bool:
    """Whether a slot only seeds Newton's method, so that no result depends on its value."""
    for segment in program.segments:
        if isinstance(segment, Forward):
            needed = [read for piece in segment.pieces for read in piece.graph.reads]
        else:
            needed = [*segment.givens, *(segment.substeps.first_carry if segment.substeps else ())]
        if slot in needed:
            return False
    return True
