"""Which passes run, in what order, for each target and level; and the manager that runs them."""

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

from neml2aot.backends.kernel import passes as roster
from neml2aot.backends.kernel.ir import Kernel
from neml2aot.backends.kernel.verify import verify
from neml2aot.errors import CompilerBug, InputError, suggest

MAX_ROUNDS = 4


class RollbackWarning(UserWarning):
    """An optional pass failed and was undone. The kernel is right, but may be slower."""


@dataclass(frozen=True)
class PassSpec:
    """A pass by the name of its module in `passes/`, or a `group` that repeats while it gains."""

    name: str
    options: dict[str, Any] = field(default_factory=dict)
    required: bool = False
    target: str = "any"
    group: tuple[PassSpec, ...] = ()


def _common(level: int) -> Iterator[PassSpec]:
    yield PassSpec("drop_stops", required=True)
    if level >= 1:
        yield PassSpec("drop_dead_stores")
        yield PassSpec("expand_powers")
    if level >= 2:
        yield PassSpec("simplify")
        yield PassSpec("share_divisions")
        yield PassSpec("combine", group=(PassSpec("simplify"),))
    if level >= 1:
        yield PassSpec("hoist_invariants")


def flow(target: str, level: int) -> list[PassSpec]:
    return list(_common(level))


def dump_flow(specs: Sequence[PassSpec]) -> str:
    return json.dumps([asdict(spec) for spec in specs], indent=2)


def read_flow(text: str) -> list[PassSpec]:
    passes = [module.name for module in pkgutil.iter_modules(roster.__path__)]
    keys = asdict(PassSpec(""))

    def specs(entries: Any) -> Iterator[PassSpec]:
        if not isinstance(entries, list) or not all(isinstance(x, dict) for x in entries):
            raise InputError("it must be a list of passes, as --dump-flow prints")
        for entry in entries:
            for key in entry.keys() - keys:
                raise InputError(f"a pass has no key {key!r}. {suggest(key, keys)}")
            if entry.get("name") == "autotune":
                continue  # saved flows name it as a pass; it is -O3 that asks for it
            name, group = str(entry.get("name", "")), tuple(specs(entry.get("group", [])))
            spec = PassSpec(**entry | {"name": name, "group": group})
            if not group and name not in passes:
                raise InputError(f"there is no pass {name!r}. {suggest(name, passes)}")
            if not group:
                inspect.signature(_pass(name)).bind(None, **spec.options)
            yield spec

    try:
        found = list(specs(json.loads(text)))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"--flow: {error}") from None
    for name in {spec.name for spec in _common(0)} - {spec.name for spec in found}:
        raise InputError(f"--flow: the pass {name!r} is required")
    return found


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
        if spec.group:
            for _ in range(MAX_ROUNDS):
                result = run_passes(kernel, spec.group, report)
                if result.operations >= kernel.operations:
                    break
                kernel = result
            continue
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
