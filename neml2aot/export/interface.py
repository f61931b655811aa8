"""The compiled model's boundary: its ports, their names, and the derivatives asked for."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from neml2aot.errors import InputError, suggest
from neml2aot.export.lower import Lowering
from neml2aot.export.partition import Partition
from neml2aot.export.promote import Promoted
from neml2aot.models import Model
from neml2aot.models.model import Values
from neml2aot.program import Pair, Port, Program

Renames = Mapping[str, Mapping[str, str]]


def outline(model: Model, partition: Partition, promoted: Sequence[Promoted]) -> Program:
    """Only the names, so that a wrong one in a flag is found before anything is traced."""

    def port(name: str, reduced: bool = False) -> Port:
        return Port(name, name, "", (), (), reduction={} if reduced else None)

    carriers = {parameter.variable for parameter in promoted}
    inputs = tuple(port(name) for name in model.input_spec if name not in carriers)
    outputs = tuple(port(name, name in partition.reductions) for name in partition.outputs)
    return Program("", inputs, tuple(port(p.name) for p in promoted), outputs, (), {})


def assemble(
    name: str, model: Model, partition: Partition, inputs: Values, promoted: Sequence[Promoted]
) -> Program:
    """Lower the segments and put the ports around them."""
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
        for old in changes.keys() - names:
            raise InputError(f"{flag}: {old!r} is none of the {side}. {suggest(old, names)}")
        sides[side] = tuple(
            dataclasses.replace(port, name=changes.get(port.name, port.name))
            for port in sides[side]
        )
        for name, count in Counter(port.name for port in sides[side]).items():
            if count > 1:
                raise InputError(f"{flag}: two {side} would be called {name!r}")
    inputs, outputs, parameters = sides.values()
    renamed = dict(
        zip(
            map(id, (*program.inputs, *program.outputs, *program.parameters)),
            (*inputs, *outputs, *parameters),
            strict=True,
        )
    )
    input_pairs, parameter_pairs = (
        tuple(Pair(renamed[id(pair.output)], renamed[id(pair.wrt)]) for pair in pairs)
        for pairs in (program.input_pairs, program.parameter_pairs)
    )
    program = dataclasses.replace(program, inputs=inputs, outputs=outputs, parameters=parameters)
    return dataclasses.replace(program, input_pairs=input_pairs, parameter_pairs=parameter_pairs)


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

    def among(ports: Sequence[Port]) -> tuple[Pair, ...]:
        return tuple(
            Pair(o, s) for o in program.outputs for s in ports if (o.name, s.name) in chosen
        )

    return dataclasses.replace(
        program, input_pairs=among(program.inputs), parameter_pairs=among(program.parameters)
    )
