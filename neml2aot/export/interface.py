"""The compiled model's boundary: its ports, their names, and the derivatives asked for."""

from __future__ import annotations

import copy
import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from neml2aot.errors import InputError, suggest
from neml2aot.export.axes import name_axes
from neml2aot.export.lower import Lowering
from neml2aot.export.partition import Partition
from neml2aot.export.promote import Promoted, at_the_model
from neml2aot.export.site_count import mark_free_axis
from neml2aot.models import Model
from neml2aot.models.model import Values
from neml2aot.program import Pair, Port, Program
from neml2aot.program.roles import INPUT_ROLES, OUTPUT_ROLES, Roles, field_number, usual_role
from neml2aot.settings import split_lag

Renames = Mapping[str, Mapping[str, str]]


@dataclasses.dataclass(frozen=True)
class Request:
    """What the flags ask of the boundary."""

    derivatives: Sequence[str]
    renames: Renames
    aliases: Mapping[str, str]

    def apply(self, program: Program) -> Program:
        return rename(select_pairs(program, self.derivatives, self.aliases), self.renames)


def check_names(
    model: Model, partition: Partition, promoted: Sequence[Promoted], request: Request
) -> None:
    """Try the request on the names alone, so that a wrong one is found before any tracing."""

    def port(name: str, reduced: bool = False) -> Port:
        return Port(name, name, "", (), (), reduction={} if reduced else None)

    carriers = {parameter.variable for parameter in promoted}
    inputs = tuple(port(name) for name in model.input_spec if name not in carriers)
    outputs = tuple(port(name, name in partition.reductions) for name in partition.outputs)
    with at_the_model(model):
        request.apply(Program("", inputs, tuple(port(p.name) for p in promoted), outputs, (), {}))


def lower(
    name: str, model: Model, partition: Partition, inputs: Values, promoted: Sequence[Promoted]
) -> Program:
    """Lower the segments, put the ports around them, and learn what their axes count."""

    def traced(stand_ins: Values) -> Program:
        # Each trace must give its new slots the same names.
        own = dataclasses.replace(partition, slots=copy.deepcopy(partition.slots))
        return _lowered(name, model, own, stand_ins, promoted)

    program = name_axes(traced(inputs), model)
    mark_free_axis(program, inputs, model.factory.settings, traced)
    return program


def _lowered(
    name: str, model: Model, partition: Partition, inputs: Values, promoted: Sequence[Promoted]
) -> Program:
    lowering = Lowering(partition, inputs)
    segments = lowering.segments()
    examples = lowering.examples

    def port(name: str, slot: str) -> Port:
        x = examples[slot]
        return Port(name, slot, type(x).__name__, tuple(x.sub_batch_shape), x.BASE_SHAPE)

    outputs = [port(output, slot) for output, slot in partition.outputs.items()]
    for i, output in enumerate(outputs):
        if leaf := partition.reductions.get(output.name):
            outputs[i] = dataclasses.replace(
                output, reduction={"axis": leaf.dim, "mean": leaf.mean}
            )
    carriers = {parameter.variable for parameter in promoted}
    return Program(
        name,
        tuple(port(n, n) for n in model.input_spec if n not in carriers),
        tuple(dataclasses.replace(port(p.name, p.variable), value=p.value.data) for p in promoted),
        tuple(outputs),
        tuple(segments),
        {slot: tuple(x.shape) for slot, x in examples.items()},
        sub_batch_shapes={slot: tuple(x.sub_batch_shape) for slot, x in examples.items()},
    )


def rename(program: Program, renames: Renames) -> Program:
    """Change the names that callers see. `renames` has the keys inputs, outputs and parameters."""
    sides = {"inputs": program.inputs, "outputs": program.outputs, "parameters": program.parameters}
    for side, changes in renames.items():
        if side not in sides:
            raise InputError(f"cannot rename {side!r}. {suggest(side, sides)}")
        flag, names = f"--rename-{side[:-1]}", [port.name for port in sides[side]]
        if unknown := changes.keys() - names:
            old = min(unknown)
            raise InputError(f"{flag}: {old!r} is none of the {side}. {suggest(old, names)}")
        sides[side] = tuple(
            dataclasses.replace(port, name=changes.get(port.name, port.name), old_name=port.name)
            for port in sides[side]
        )
        for name, count in Counter(port.name for port in sides[side]).items():
            if count > 1:
                raise InputError(f"{flag}: two {side} would be called {name!r}")
    inputs, outputs, parameters = sides.values()
    renamed = dataclasses.replace(program, inputs=inputs, outputs=outputs, parameters=parameters)
    return dataclasses.replace(renamed, roles=_roles_by_new_names(renamed)).with_pairs(
        program.pairs
    )


def _roles_by_new_names(program: Program) -> Roles:
    """A role follows a renamed variable, unless the new name gives it another."""
    roles = program.roles
    for ports, side in ((program.inputs, INPUT_ROLES), (program.outputs, OUTPUT_ROLES)):
        for port in (x for x in ports if x.name != x.source_name):
            old, new = split_lag(port.source_name)[0], split_lag(port.name)[0]
            if role := usual_role(new, port.kind, side):
                roles = roles.with_role(role, old)
            elif field_number(new):
                kept = {key: x for key, x in roles.variables.items() if x != old}
                roles = dataclasses.replace(roles, variables=kept)
    return roles


def select_pairs(program: Program, requests: Iterable[str], aliases: Mapping[str, str]) -> Program:
    """Resolve each OUT:IN, where an empty side means all. `aliases` maps other spellings of
    promoted parameters to their names."""
    outputs = [port.name for port in program.outputs if port.reduction is None]
    sources = [port.name for port in (*program.inputs, *program.parameters)]
    chosen: set[tuple[str, str]] = set()
    for request in requests:
        output, colon, source = (part.strip() for part in request.partition(":"))
        if not colon:
            raise InputError(f"-d {request}: write OUT:IN, with a side left empty to mean all")
        if output and output not in outputs:
            reduced = any(port.name == output for port in program.outputs)
            fault = "is reduced over the points" if reduced else "is not an output"
            raise InputError(f"-d {request}: {output!r} {fault}. {suggest(output, outputs)}")
        if source and source not in sources:
            if aliases.get(source) not in sources:
                advice = f"Add -p {source}." if source in aliases else suggest(source, sources)
                fault = f"{source!r} is not an input or a promoted parameter"
                raise InputError(f"-d {request}: {fault}. {advice}")
            source = aliases[source]
        chosen |= {
            (o, s)
            for o in ([output] if output else outputs)
            for s in ([source] if source else sources)
        }
    ports = (*program.inputs, *program.parameters)
    pairs = (Pair(o, s) for o in program.outputs for s in ports if (o.name, s.name) in chosen)
    return program.with_pairs(pairs)
