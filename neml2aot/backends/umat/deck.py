"""The layout as lines of an input deck."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import torch

from neml2aot.backends.umat.layout import Layout, Stretch, size
from neml2aot.drivers.transient import TransientDriver
from neml2aot.export.load import LoadedModel
from neml2aot.program import Port, Program


def deck(program: Program, layout: Layout, loaded: LoadedModel) -> str:
    # A name may hold any character, so it appears only quoted and escaped, in a comment.
    lines = [f"** The UMAT of {program.name!a}. Copy these lines into the input deck."]
    lines += [f"** {role.replace('_', ' ')}: {name!a}" for role, name in layout.roles.items()]
    # CalculiX hands a material to the UMAT by this prefix. A name has at most 80 characters.
    lines.append(f"*MATERIAL, NAME=ABAQUS_{re.sub('[^A-Z0-9]', '_', program.name.upper())[:60]}")
    lines += _properties(program.parameters)
    if layout.state:
        lines += _state(layout)
        lines += _initial_state(layout, _driver_with_initial_state(loaded))
    return "\n".join(lines) + "\n"


def _properties(parameters: Sequence[Port]) -> Iterator[str]:
    values: list[float] = []
    for port in parameters:
        assert port.value is not None
        points = port.value.reshape(-1, *port.sub_batch_shape, *port.base_shape)
        notes = ", Mandel form" if port.kind in ("SR2", "SSR4") else ""
        notes += f", the first of {len(points)} points" if len(points) > 1 else ""
        span = _span(len(values), points[0].numel())
        yield f"** PROPS({span}): {port.name!a}, {_form(port)}{notes}"
        values += points[0].flatten().tolist()
    if not values:
        yield "** PROPS(1) is not used. -p NAME makes a parameter one of PROPS."
    yield f"*USER MATERIAL, CONSTANTS={len(values) or 1}"
    yield from _data_lines(map(_number, values or [0.0]))


def _state(layout: Layout) -> Iterator[str]:
    for entry in layout.state:
        port = entry.value.port
        age = f" at increment n-{entry.lag - 1}" if entry.lag > 1 else ""
        order = ", tensor components 11 22 33 12 13 23" if port.kind == "SR2" else ""
        span = _span(entry.offset, size(port))
        yield f"** STATEV({span}): {entry.variable!a}{age}, {_form(port)}{order}"
    yield f"*DEPVAR\n{layout.nstatv}"


def _driver_with_initial_state(loaded: LoadedModel) -> TransientDriver | None:
    """The driver that was asked for, or else the file's first that sets this model's state."""
    factory = loaded.model.factory
    setting = (
        factory.get_driver(name)
        for name, block in factory.document.drivers_by_model().get(loaded.name, {}).items()
        if any(option.startswith("ic_") for option in block.fields)
    )
    return loaded.driver or next(setting, None)


def _initial_state(layout: Layout, driver: TransientDriver | None) -> Iterator[str]:
    if driver is None:
        return
    values = [number for entry in layout.state for number in _initial_value(entry, driver)]
    if any(values):
        yield f"** The state of the first point of {driver.block.path!a} does not start from zero."
        yield "** Put your element set in place of EALL."
        yield "*INITIAL CONDITIONS, TYPE=SOLUTION"
        yield from _data_lines(["EALL", *map(_number, values)])


def _initial_value(entry: Stretch, driver: TransientDriver) -> list[float]:
    given, port = driver.initial.get(entry.variable), entry.value.port
    if given is None:
        return [0.0] * size(port)
    first = given.data.reshape(-1, *given.point_shape)[0]
    try:
        data = first.expand((*port.sub_batch_shape, *port.base_shape))
    except RuntimeError:
        raise driver.error(
            f"gives {entry.variable!r} the sub-batch shape {tuple(given.sub_batch_shape)}, but it "
            f"is compiled with {port.sub_batch_shape}. Compile with --driver {driver.block.name}."
        ) from None
    if port.kind == "SR2":  # from Mandel's 23 13 12 to the tensor components 12 13 23
        data = torch.cat([data[..., :3], data[..., 3:].flip(-1) * 0.5**0.5], -1)
    return data.flatten().tolist()


def _span(offset: int, count: int) -> str:
    return f"{offset + 1}:{offset + count}" if count > 1 else f"{offset + 1}"


def _form(port: Port) -> str:
    return " x ".join([*map(str, port.sub_batch_shape), port.kind])


def _number(value: float) -> str:
    """CalculiX reads only the first 20 characters."""
    forms = (repr(value), f"{value:.13e}", f"{value:.12e}")
    return next(text for text in forms if len(text) <= 20)


def _data_lines(words: Iterable[str]) -> Iterator[str]:
    """The format has eight numbers to a line."""
    rest = iter(words)
    while line := list(itertools.islice(rest, 8)):
        yield ", ".join(line)
