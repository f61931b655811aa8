"""Writes and reads a driver's results: a flat mapping from `<side>.<step>.<name>` to a tensor."""

from __future__ import annotations

import contextlib
import csv
import io
import math
import re
import urllib.parse
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from neml2aot.errors import InputError
from neml2aot.files import Output

Results = dict[str, torch.Tensor]


def write_results(results: Mapping[str, torch.Tensor], output: Output) -> None:
    """The extension chooses the format: .csv, .safetensors, or else that of `torch.save`."""
    # Copies, since steps are views of one history and safetensors refuses shared memory.
    plain = {key: x.detach().cpu().contiguous().clone() for key, x in results.items()}
    if output.path.suffix.lower() == ".csv":
        content = _to_csv(plain).encode()
    elif output.path.suffix.lower() == ".safetensors":
        content = safetensors.torch.save(plain)
    else:
        buffer = io.BytesIO()
        torch.save(plain, buffer)
        content = buffer.getvalue()
    output.write(content)


def read_results(path: Path) -> Results:
    """Read what `write_results` wrote, or one of NEML2's TorchScript references."""
    try:
        if path.suffix.lower() == ".csv":
            results = _from_csv(path.read_text(encoding="utf-8-sig"))
        elif path.suffix.lower() == ".safetensors":
            results = safetensors.torch.load(path.read_bytes())
        else:
            results = _from_torch(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{path} is not a file of results: {reason}") from None
    if not isinstance(results, dict) or not all(map(torch.is_tensor, results.values())):
        raise InputError(f"{path} is not a file of results: it must map names to tensors")
    return {key: value.detach() for key, value in results.items()}


def _from_torch(path: Path) -> Results:
    with zipfile.ZipFile(path) as archive:
        scripted = any(name.endswith("/constants.pkl") for name in archive.namelist())
    if not scripted:
        return torch.load(path, map_location="cpu", weights_only=True)
    with warnings.catch_warnings(action="ignore"):
        return dict(torch.jit.load(path, map_location="cpu").state_dict())


def _to_csv(results: Results) -> str:
    """One row for each step, and one column for each entry, such as `output.stress[0][5]`."""
    variables: dict[str, dict[int, torch.Tensor]] = {}
    for key, value in results.items():
        side, number, name = key.split(".", 2)
        # With the side in front and separators escaped, no cell can start a formula.
        name = re.sub(r"[^\w.~/-]", lambda mark: urllib.parse.quote(mark[0]), name)
        variables.setdefault(f"{side}.{name}", {})[int(number)] = value
    columns: dict[str, None] = {"step": None}
    rows: dict[int, dict[str, float]] = {}
    for name, steps in variables.items():
        values = list(steps.values())
        # An initial condition often lacks the batch axes of the steps that follow.
        with contextlib.suppress(RuntimeError):
            values = list(torch.broadcast_tensors(*values))
        for step, value in zip(steps, values, strict=True):
            labels = [name + "".join(f"[{i}]" for i in at) for at in np.ndindex(*value.shape)]
            columns |= dict.fromkeys(labels)
            row = rows.setdefault(step, {"step": step})
            row.update(zip(labels, value.reshape(-1).tolist(), strict=True))
    text = io.StringIO()
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows[step] for step in sorted(rows))
    return text.getvalue()


def _from_csv(text: str) -> Results:
    entries: dict[str, dict[tuple[int, ...], float]] = {}
    for row in csv.DictReader(io.StringIO(text)):
        if "step" not in row:
            raise ValueError("it has no column 'step'")
        step = int(row.pop("step"))
        for label, cell in row.items():
            if cell:
                variable, _, indices = label.partition("[")
                side, name = variable.split(".", 1)
                cells = entries.setdefault(f"{side}.{step}.{urllib.parse.unquote(name)}", {})
                cells[tuple(map(int, re.findall(r"\d+", indices)))] = float(cell)
    results = {}
    for key, cells in entries.items():
        shape = [last + 1 for last in max(cells)]
        if len(cells) != math.prod(shape):
            raise ValueError(f"some cells of {key} are empty")
        numbers = [cells[at] for at in np.ndindex(*shape)]
        results[key] = torch.tensor(numbers, dtype=torch.float64).reshape(shape)
    return results
