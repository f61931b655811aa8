"""Reads a model's `[roles]` and `[initial]` blocks, and those of its parts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch

from neml2aot.errors import suggest
from neml2aot.inputs.document import Block, Field, parse_number
from neml2aot.program.roles import INCREMENT, INPUT_ROLES, RATE, ROLES, VALUE, Roles, resolve
from neml2aot.settings import split_lag
from neml2aot.types import TensorWrapper

Values = dict[str, TensorWrapper]

_KINDS = {"values": VALUE, "rates": RATE, "increments": INCREMENT}


def roles_of(model: Any) -> Roles:
    """What an outer model states counts above what its parts do."""
    if hasattr(model, "compiled"):
        return model.compiled._roles
    inputs, outputs = model.input_spec, model.output_spec
    given = {split_lag(name)[0] for name in inputs} - outputs.keys()
    roles, kinds, wired = dict[str, str](), dict[str, str](), defaultdict[str, set[str]](set)
    for part in _parts(model):
        kinds |= dict.fromkeys(getattr(part, "wired", {}).values(), VALUE)
        for role in ROLES.keys() & part.settled.keys():
            wired[role].add(str(part.settled[role]))
    # A parameter may be wired to a load whose role or name says more.
    found = resolve(_types(inputs), _types(outputs))
    kinds = {name: x for name, x in kinds.items() if found.loads.get(name) not in (RATE, INCREMENT)}
    for part in reversed(_parts(model)):
        own_roles, own_kinds = stated_roles(part)
        kinds |= own_kinds
        for role, name in own_roles.items():
            if name in (given if role in INPUT_ROLES else outputs):
                roles = {key: x for key, x in roles.items() if x != name} | {role: name}
    guesses = inputs.keys() - model.needed_inputs()
    return resolve(_types(inputs), _types(outputs), roles, wired, kinds, guesses)


def start_of(model: Any) -> Values:
    """The outputs that are not zero before the first step."""
    if hasattr(model, "compiled"):
        return dict(model.compiled._start)
    start: Values = {}
    for part in _parts(model):
        for item in part.declarations.values():
            name = part.settled.get(item.option or item.attribute)
            if name and (value := getattr(item, "initial", None)) is not None:
                number = torch.as_tensor(getattr(value, "data", value), dtype=torch.float64)
                start[split_lag(name)[0]] = item.kind(number)
    for part in reversed(_parts(model)):
        for name, (value, field) in stated_start(part).items():
            if name in model.input_spec and name not in model.output_spec:
                raise field.error("is a load, whose first value the load history gives")
            start[name] = value
    return {name: x for name, x in start.items() if name in model.output_spec}


def stated_roles(model: Any) -> tuple[dict[str, str], dict[str, str]]:
    """The variable of each role, and the kind of each load, in a model's own block."""
    roles, kinds = {role: model.settled[role] for role in model.role_options}, dict[str, str]()
    inputs = {split_lag(name)[0]: kind for name, kind in model.input_spec.items()}
    inputs = {name: kind for name, kind in inputs.items() if name not in model.output_spec}
    taken: dict[tuple[bool, str], str] = {}
    for key, field in _fields(model.block, "roles"):
        if key not in (*ROLES, *_KINDS):
            raise field.error(f"is no role. {suggest(key, (*ROLES, *_KINDS))}")
        side, spec = (
            ("input", inputs) if key in (*INPUT_ROLES, *_KINDS) else ("output", model.output_spec)
        )
        kind = ROLES[key][0] if key in ROLES else ""
        valid = [name for name in spec if kind in ("", spec[name].__name__)]
        for name in field.words() if key in _KINDS else [field.text.strip()]:
            if name not in valid:
                what = f"{kind} {side}".strip()
                raise field.error(f"the model has no {what} {name!r}. {suggest(name, valid)}")
            if (other := taken.setdefault((key in ROLES, name), key)) != key:
                raise field.error(f"{name!r} is also given as {other!r}")
            roles |= {key: name} if key in ROLES else {}
            kinds |= {name: _KINDS[key]} if key in _KINDS else {}
    return roles, kinds


def stated_start(model: Any) -> dict[str, tuple[TensorWrapper, Field]]:
    spec = {split_lag(name)[0]: kind for name, kind in model.input_spec.items() if "~" in name}
    spec |= {name: x for name, x in model.output_spec.items() if name in model.input_spec}
    # A model that names its stress adds the initial one to it.
    stress = model.settled["stress"] if "stress" in model.role_options else None
    spec |= {stress: model.output_spec[stress]} if stress else {}
    found = {}
    for key, field in _fields(model.block, "initial"):
        name = stress if stress and key == "stress" else key
        if name not in spec:
            advice = suggest(name, spec)
            if name in model.output_spec:
                advice = "For a test's initial stress, give the driver ic_SR2_names and _values."
            raise field.error(f"the model keeps no state {name!r}. {advice}")
        found[name] = _value(model, spec[name], field), field
    return found


def _value(model: Any, kind: type[TensorWrapper], field: Field) -> TensorWrapper:
    words, count = field.words(), torch.Size(kind.BASE_SHAPE).numel()
    if len(words) == 1 and parse_number(words[0]) is None:
        value = model.factory.get_typed_tensor(words[0], kind, field)
        if value.dynamic_batch_shape.numel() != 1:
            raise field.error("has a value for each point. Give that in a driver's ic_ options.")
        if not value.data.isfinite().all():
            raise field.error(f"the tensor {words[0]!r} is not finite")
        return value.like(value.data.detach().double().reshape(value.point_shape))
    if len(words) != count:
        raise field.error(f"a {kind.__name__} takes {count} number(s), but got {len(words)}")
    numbers = torch.tensor([field.number(word) for word in words], dtype=torch.float64)
    return kind(numbers.reshape(kind.BASE_SHAPE))


def _fields(block: Block, name: str) -> Iterator[tuple[str, Field]]:
    """HIT reads `state/x = 1` as a field of a block `state`."""

    def below(child: Block, prefix: str) -> Iterator[tuple[str, Field]]:
        yield from ((prefix + key, field) for key, field in child.fields.items())
        for key, inner in child.children.items():
            yield from below(inner, f"{prefix}{key}/")

    if name in block.children and "type" not in block.children[name].fields:
        yield from below(block.children[name], "")


def _parts(model: Any) -> list[Any]:
    """The outermost first."""
    return [part for part in model.modules() if hasattr(part, "role_options")]


def _types(spec: dict[str, type[TensorWrapper]]) -> dict[str, str]:
    return {name: kind.__name__ for name, kind in spec.items()}
