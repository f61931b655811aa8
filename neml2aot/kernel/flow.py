"""Which passes run, in what order, for each level; and the manager that runs them."""

from __future__ import annotations

import importlib
import inspect
import json
import pkgutil
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from neml2aot.errors import CompilerBug, InputError, suggest
from neml2aot.kernel import passes as roster
from neml2aot.kernel.ir import Kernel
from neml2aot.kernel.verify import verify


class RollbackWarning(UserWarning):
    """An optional pass failed and was undone. The kernel is right, but may be slower."""


@dataclass(frozen=True)
class PassSpec:
    """A pass, by the name of its module in `passes/`."""

    name: str
    options: dict[str, Any] = field(default_factory=dict)
    required: bool = False


# Each pass, and the level from which it runs.
_FLOW = [
    (PassSpec("drop_stops", required=True), 0),
    (PassSpec("drop_dead_stores"), 1),
    (PassSpec("expand_powers"), 1),
    (PassSpec("simplify"), 2),
    (PassSpec("share_divisions"), 2),
    (PassSpec("simplify"), 2),
    (PassSpec("hoist_invariants"), 1),
]


def flow(level: int) -> list[PassSpec]:
    return [spec for spec, least in _FLOW if level >= least]


def dump_flow(specs: Sequence[PassSpec]) -> str:
    return json.dumps([asdict(spec) for spec in specs], indent=2)


def read_flow(text: str) -> list[PassSpec]:
    try:
        found = list(_specs(json.loads(text)))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"--flow: {error}") from None
    if missing := [x.name for x in flow(0) if all(spec.name != x.name for spec in found)]:
        raise InputError(f"--flow: the pass {missing[0]!r} is required")
    return found


def _specs(entries: Any) -> Iterator[PassSpec]:
    passes, keys = [x.name for x in pkgutil.iter_modules(roster.__path__)], asdict(PassSpec(""))
    if not isinstance(entries, list) or not all(isinstance(x, dict) for x in entries):
        raise InputError("it must be a list of passes, as --dump-flow prints")
    for entry in entries:
        if unknown := sorted(entry.keys() - keys.keys()):
            raise InputError(f"a pass has no key {unknown[0]!r}. {suggest(unknown[0], keys)}")
        name = str(entry.get("name", ""))
        if name not in passes:
            raise InputError(f"there is no pass {name!r}. {suggest(name, passes)}")
        spec = PassSpec(name, entry.get("options", {}), entry.get("required", False))
        inspect.signature(_pass(name)).bind(None, **spec.options)
        yield spec


def _pass(name: str) -> Callable[..., Kernel]:
    return getattr(importlib.import_module(f"{roster.__name__}.{name}"), name)


@dataclass(frozen=True)
class PassRecord:
    name: str
    operations: int
    seconds: float
    rolled_back: bool = False


def run_passes(kernel: Kernel, specs: Sequence[PassSpec], report: list[PassRecord]) -> Kernel:
    """Passes never edit their input, so undoing one is keeping what it was given."""
    for spec in specs:
        start, failed = time.perf_counter(), False
        try:
            kernel = verify(_pass(spec.name)(kernel, **spec.options))
        except Exception as error:
            if spec.required:
                raise CompilerBug(f"the pass {spec.name} failed") from error
            failed = True
            warnings.warn(f"the pass {spec.name} was undone: {error!r}", RollbackWarning, 1)
        report.append(PassRecord(spec.name, kernel.operations, time.perf_counter() - start, failed))
    return kernel
