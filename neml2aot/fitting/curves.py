"""A test's data: from a block of `[Fit/tests]` and its CSV file to what a model is driven with."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from neml2aot.drivers.mixed import COMPONENTS
from neml2aot.errors import InputError, suggest
from neml2aot.inputs.document import Block, Field, parse_number
from neml2aot.inputs.table import Record, read_record
from neml2aot.program.roles import Roles

_COLUMNS = ("time", "strain", "stress")
OPTIONS = ["csv_file", "control", "component", "noise", "rate", *_COLUMNS]
OPTIONS += [f"{name}_scale" for name in _COLUMNS]
_NO_TIME = " If the file has no time, set `rate`; any will do for a rate-independent model."


@dataclass(frozen=True)
class Curve:
    """One component is loaded, and the other stresses are held. `columns` are the time, the strain
    and the stress in the model's units, and `inputs` the model's other scalars, by row."""

    name: str
    path: Path
    lines: list[int]
    control: str
    component: int
    columns: dict[str, np.ndarray]
    inputs: dict[str, np.ndarray]
    noise: float | None
    # Those of the columns that were taken as they are.
    units: dict[str, str]

    @property
    def response(self) -> str:
        return "strain" if self.control == "stress" else "stress"

    @property
    def measured(self) -> np.ndarray:
        return self.columns[self.response]


def read_curve(block: Block, folder: Path, scalars: list[str], roles: Roles) -> Curve:
    """`scalars` are the inputs of the model that the block must give, as numbers or columns."""
    fields, needs_time = dict(block.fields), roles.get("time") in roles.loads
    if "temperature" in fields and (name := roles.get("temperature")) in scalars:
        fields[name] = fields.pop("temperature")
    for name, field in fields.items():
        if name not in (*OPTIONS, *scalars):
            raise field.error(f"a test has no such option. {suggest(name, (*OPTIONS, *scalars))}")
    if "csv_file" not in fields:
        raise block.error("needs the option 'csv_file'")
    for name in scalars:
        if name not in fields:
            raise block.error(f"needs {name!r}, which the model reads: a number, or a column")
    control = _choice(fields.get("control"), ("strain", "stress"))
    component = COMPONENTS.index(_choice(fields.get("component"), COMPONENTS))
    noise, rate = _positive(fields.get("noise")), _positive(fields.get("rate"))
    if rate and "time" in fields:
        raise fields["rate"].error("is for a file with no time. Give `rate` or `time`, not both.")

    texts = {name: fields[name].text.strip() for name in (*_COLUMNS, *scalars) if name in fields}
    held = {x: value for x in scalars if (value := parse_number(texts[x])) is not None}
    names = {x: x for x in _COLUMNS if x != "time" or (needs_time and not rate)} | texts
    names = {option: column for option, column in names.items() if option not in held}
    path = folder / fields["csv_file"].text.strip()
    try:
        record = read_record(path, list(names.values()))
        if len(record.lines) < 2:
            raise InputError(f"{path}:{record.lines[0]}: a test needs more than one row")
        if "time" in names:
            record.check_rising(names["time"])
    except InputError as error:
        advice = _NO_TIME if "no column 'time'" in str(error) else ""
        raise fields["csv_file"].error(f"{error}{advice}") from None

    rows = len(record.lines)
    columns: dict[str, Any] = {"time": np.arange(rows, dtype=float)}
    columns |= {option: record.values[column].numpy() for option, column in names.items()}
    scales = {x: _number(fields.get(f"{x}_scale")) for x in _COLUMNS}
    scales["time"] = _positive(fields.get("time_scale"))
    plain = [x for x in names if x in ("time", "stress") and not scales[x]]
    units: dict[str, str] = {x: record.units[names[x]] for x in plain}
    scales["strain"] = scales["strain"] or _strain_scale(record, names["strain"])
    inputs = {x: np.full(rows, held[x]) if x in held else columns[x] for x in scalars}
    columns = {x: columns[x] * (scales[x] or 1) for x in _COLUMNS}
    if rate:
        columns["time"] = np.r_[0, np.abs(np.diff(columns[control])).cumsum() / rate]
    columns["time"] = _strictly_rising(columns["time"], record, warns=not rate)
    curve = Curve(block.name, path, record.lines, control, component, columns, inputs, noise, units)
    if not curve.measured.any():
        raise InputError(f"{path}:{record.lines[0]}: the {curve.response} is zero in every row")
    return curve


def _choice(field: Field | None, choices: tuple[str, ...]) -> str:
    if field is None:
        return choices[0]
    if (word := field.text.strip()) not in choices:
        raise field.error(f"{word!r} is not allowed. {suggest(word, choices)}")
    return word


def _number(field: Field | None) -> float | None:
    if field is None:
        return None
    if not (value := field.number(field.text.strip())):
        raise field.error("must not be 0")
    return value


def _positive(field: Field | None) -> float | None:
    if field is not None and field.number(field.text.strip()) <= 0:
        raise field.error("must be more than 0")
    return _number(field)


def _strain_scale(record: Record, column: str) -> float:
    scale, sizes = record.strain_scale(column), record.values[column].abs()
    place = f"{record.path}:{record.lines[int(sizes.argmax())]}: column {column!r}"
    doubt = (
        f"{place} reaches {sizes.max():g}. Set strain_scale: 0.01 if it is in percent, or else 1."
    )
    if scale * sizes.max() > 1:
        raise InputError(doubt)
    if scale == 1 and sizes.max() > 0.25:
        warnings.warn(doubt, stacklevel=1)
    return scale


def _strictly_rising(times: np.ndarray, record: Record, warns: bool) -> np.ndarray:
    """From zero. A row that repeats a time comes an instant later, as a rate law needs."""
    gaps = np.diff(times)
    if not gaps.any():
        raise InputError(f"{record.path}:{record.lines[-1]}: the time is the same in every row")
    if warns and (gaps == 0).mean() > 0.1:
        warnings.warn(
            f"{record.path}:{record.lines[gaps.argmin() + 1]}: many rows repeat a time, and are "
            "taken as instants. Export the time with more digits.",
            stacklevel=1,
        )
    return np.r_[0, np.where(gaps > 0, gaps, instant(times)).cumsum()]


def instant(times: np.ndarray) -> float:
    """Too short for anything viscous to follow, yet not lost in the round-off of these times."""
    gaps = np.diff(times)
    return max(1e-6 * gaps[gaps > 0].min(), 1e-12 * np.ptp(times))
