"""Reads columns of numbers from a CSV file, as spreadsheets and test machines save it."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from neml2aot.errors import InputError, suggest
from neml2aot.inputs.document import parse_number
from neml2aot.inputs.text import read_bounded

MAX_SIZE = 64 << 20
MAX_TITLE_ROWS = 100

_DELIMITERS = ",;\t|"
# In 1,234 and 1.234 the mark may be a decimal one or may group thousands.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
# With both marks, as in 1,234.5 or 1 234,5, there is no doubt.
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([,.'\s])\d{3}(\1\d{3})*(?!\1)[.,]\d+")
_CELL_ERROR = re.compile(r"#[A-Z/0]+[!?]?|#{3,}")
# As in Strain (%), Strain [%], Strain / %, Strain_%.
_UNIT = re.compile(r"(.+?)[\s_]*(?:\((.*)\)|\[(.*)\]|(?:\s/|,|\sin)\s(.+)|/?(%))")
_STRAIN_UNITS = dict.fromkeys(["%", "%strain", "percent", "pct"], 0.01) | {"mm/m": 1e-3}
_STRAIN_UNITS |= dict.fromkeys(["um/m", "ue", "u\u03b5", "ustrain", "microstrain", "uin/in"], 1e-6)
_SUMMARY = re.compile(r"(?i)(grand |sub)?(totals?|sum|mean|average)\b")


class _Row(NamedTuple):
    """`cells` lack the empty ones at the end, which `width` still counts."""

    line: int
    cells: list[str]
    width: int


class Record(NamedTuple):
    """Columns by the names that were asked for, with their units, and the line of each row."""

    path: str | Path
    values: dict[str, torch.Tensor]
    units: dict[str, str]
    lines: list[int]

    def check_rising(self, name: str, *, strictly: bool = False) -> None:
        times = self.values[name]
        if len(wrong := (times.diff() <= 0 if strictly else times.diff() < 0).nonzero()):
            row = int(wrong[0]) + 1
            fault = "runs backwards" if times[row] < times[row - 1] else "stands still"
            raise InputError(
                f"{self.path}:{self.lines[row]}: column {name!r}: time {fault}, "
                f"from {times[row - 1]:.12g} to {times[row]:.12g}"
            )

    def strain_scale(self, name: str) -> float:
        """What turns a column of strains into plain numbers, by its unit."""
        unit = self.units[name].casefold().replace(" ", "")
        return _STRAIN_UNITS.get(unit.replace("\u03bc", "u"), 1)


def read_table(path: str | Path, columns: Sequence[str]) -> torch.Tensor:
    """The named columns, as a float64 tensor of shape (rows, columns).

    The header is the first row that has all the names. Other columns may hold anything.
    """
    found = _read(path, columns, with_units=False).values
    return torch.stack([found[name] for name in columns], -1)


def read_record(path: str | Path, columns: Sequence[str]) -> Record:
    """As `read_table`, for a testing machine's file. A unit may follow a column's name, as in
    `Strain (%)`, or stand in a row under the header."""
    return _read(path, columns, with_units=True)


def _read(path: str | Path, columns: Sequence[str], with_units: bool) -> Record:
    text = read_bounded(Path(path), MAX_SIZE)
    delimiter, header = _find_header(text, columns, path, with_units)
    indices = {name: _column(header, name, path, with_units) for name in columns}
    units = {name: _split_unit(header.cells[i])[1] for name, i in indices.items()}
    below = [row for row in _rows(text, delimiter, path) if row.line > header.line]
    first = next((row for row in below if row.cells), None)
    if with_units and first and _holds_units(first):
        below = below[below.index(first) + 1 :]
        units = {n: units[n] or _cell(first, i).strip("#()[] ") for n, i in indices.items()}
    rows = [row for row in below if not _is_remark(row, path)]
    while rows and not rows[-1].cells:
        rows.pop()
    # With a single column, a blank line is a missing value.
    rows = [row for row in rows if row.cells or len(header.cells) == 1]
    if not rows:
        raise InputError(f"{path}:{header.line}: there are no rows under the header")
    _check_layout(rows, header, path)
    marks = _decimal_marks(rows)
    values: dict[str, list[float]] = {name: [] for name in indices}
    for row in rows:
        for name, index in indices.items():
            try:
                values[name].append(_number(_cell(row, index), marks))
            except ValueError as error:
                wordy = row is rows[0] and not any(map(_is_number, row.cells))
                advice = " If this row holds units, start it with #." if wordy else ""
                raise InputError(f"{path}:{row.line}: column {name!r}: {error}{advice}") from None
    tensors = {name: torch.tensor(x, dtype=torch.float64) for name, x in values.items()}
    return Record(path, tensors, units, [row.line for row in rows])


def _cell(row: _Row, index: int) -> str:
    return row.cells[index] if index < len(row.cells) else ""


def _holds_units(row: _Row) -> bool:
    """A plain strain may have the unit 1."""
    return any(x not in ("", "1") for x in row.cells) and not any(
        x != "1" and (_is_number(x) or _CELL_ERROR.fullmatch(x)) for x in row.cells
    )


def _split_unit(cell: str) -> tuple[str, str]:
    found = _UNIT.fullmatch(cell)
    return (found[1], found[found.lastindex or 0].strip()) if found else (cell, "")


def _spellings(cells: Sequence[str], with_units: bool) -> set[str]:
    bare = [_split_unit(cell)[0] for cell in cells] if with_units else []
    return {name.casefold() for name in (*cells, *bare)}


def _rows(text: str, delimiter: str, path: str | Path) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            yield _Row(line, cells, len(raw))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}:{line}: a quote is misplaced or not closed ({error})") from None


def _find_header(
    text: str, columns: Sequence[str], path: str | Path, with_units: bool
) -> tuple[str, _Row]:
    wanted = {name.casefold() for name in columns}
    found, seen, failures = [], [], []
    for delimiter in _DELIMITERS:
        try:
            for row in itertools.islice(_rows(text, delimiter, path), MAX_TITLE_ROWS):
                # numpy.savetxt writes the header as a comment.
                names = [cell.lstrip("# ") for cell in row.cells]
                seen.append(row._replace(cells=names))
                if wanted <= _spellings(names, with_units):
                    found.append((delimiter, seen[-1]))
                    break
        except InputError as error:
            failures.append(error)
    if found:
        return max(found, key=lambda candidate: len(candidate[1].cells))
    if not any(row.cells for row in seen):
        raise failures[0] if failures else InputError(f"{path}: the file is empty")
    line, nearest, _ = max(
        seen, key=lambda row: (len(wanted & _spellings(row.cells, with_units)), len(row.cells))
    )
    missing = next(n for n in columns if n.casefold() not in _spellings(nearest, with_units))
    encoding = " Save the file as UTF-8." if "\ufffd" in "".join(nearest) else ""
    raise InputError(
        f"{path}:{line}: there is no column {missing!r}. {suggest(missing, nearest)}{encoding}"
    )


def _column(header: _Row, name: str, path: str | Path, with_units: bool) -> int:
    exact = [i for i, cell in enumerate(header.cells) if cell == name]
    found = exact or [
        i for i, x in enumerate(header.cells) if name.casefold() in _spellings([x], with_units)
    ]
    if len(found) > 1:
        raise InputError(f"{path}:{header.line}: duplicate column {name!r}. Rename all but one.")
    return found[0]


def _is_remark(row: _Row, path: str | Path) -> bool:
    if not row.cells or not row.cells[0].startswith("#") or _CELL_ERROR.fullmatch(row.cells[0]):
        return False
    if any(map(_is_number, row.cells[1:])):
        raise InputError(
            f"{path}:{row.line}: this row may be data or a comment. Delete the row, or its #."
        )
    return True


def _check_layout(rows: list[_Row], header: _Row, path: str | Path) -> None:
    """Refuse rows whose numbers may lie in the wrong columns, or are not data."""
    named = len(header.cells)
    # A row may leave out a last column of notes, but not one of numbers.
    needed = next((i for i in range(named, 0, -1) if _has_numbers(rows, i - 1)), 0)
    for line, cells, width in rows:
        long = len(cells) > header.width or any(map(_is_number, cells[named:]))
        if long or (cells and width < needed):
            hint = "Does a number hold a comma?" if long else "Is a value missing?"
            raise InputError(
                f"{path}:{line}: the row has {width} cells, but the header has {named}. {hint}"
            )
    if rows[-1].cells and _SUMMARY.match(rows[-1].cells[0]):
        raise InputError(f"{path}:{rows[-1].line}: {rows[-1].cells[0]!r} is a summary. Delete it.")


def _has_numbers(rows: list[_Row], index: int) -> bool:
    return any(_is_number(row.cells[index]) for row in rows if index < len(row.cells))


def _is_number(cell: str) -> bool:
    return parse_number(_normal(cell)) is not None


def _normal(cell: str) -> str:
    cell = cell.replace("\u2212", "-")
    if grouped := _THOUSANDS.fullmatch(cell):
        cell = cell.replace(grouped[1], "")
    return cell.replace(",", ".")


def _decimal_marks(rows: list[_Row]) -> set[str]:
    """The marks that some cell, such as 0,25, shows to be decimal."""
    cells = [cell for row in rows for cell in row.cells]
    return {
        mark
        for mark, other in ((".", ","), (",", "."))
        if any(
            x.rfind(mark) > x.rfind(other) and _is_number(x) and not _GROUPED.fullmatch(x)
            for x in cells
            if mark in x
        )
    }


def _number(cell: str, marks: set[str]) -> float:
    if "," not in marks and (value := parse_number(cell)) is not None:
        return value
    value = parse_number(_normal(cell))
    if value is None:
        if not cell:
            raise ValueError("the cell is empty.")
        raise ValueError(f"{cell!r} is not a plain, finite number.")
    if _GROUPED.fullmatch(cell) and (marks != {","} if "," in cell else "," in marks):
        raise ValueError(
            f"{cell!r} is ambiguous: the mark may be decimal or may group thousands. "
            "Save the file with decimal points and no thousands separators."
        )
    return value
