"""The names of a model's parameters."""

from __future__ import annotations

import fnmatch
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from neml2aot.errors import InputError, suggest

if TYPE_CHECKING:
    from neml2aot.models.leaf import Leaf
    from neml2aot.models.model import Model

# A parameter, as the leaf that holds it and its name there.
Owner = tuple["Leaf", str]


def own_names(model: Any) -> dict[str, Owner]:
    """A block that stands for others has its own names for their parameters."""
    return model.constants if getattr(type(model), "has_parts", False) else {}


def _walk(model: Any, prefix: str = "", guesses: bool = False) -> Iterator[tuple[str, Owner, bool]]:
    """Each path to each parameter, and whether it runs through a predictor."""
    for name, (leaf, attribute) in own_names(model).items():
        if attribute in leaf.parameter_layouts:
            yield prefix + name, (leaf, attribute), guesses
    for name in getattr(model, "parameter_layouts", ()):
        if name not in model.baked:
            yield prefix + name, (model, name), guesses
    for step, child in model._modules.items():
        is_predictor = getattr(model, "solves", False) and step == "predictor"
        yield from _walk(child, f"{prefix}{step}.", guesses or is_predictor)


def parameter_paths(model: Model) -> dict[str, Owner]:
    """Each parameter once, under the first path that reaches it."""
    names: dict[Owner, str] = {}
    for path, owner, _ in _walk(model):
        names.setdefault(owner, path)
    return {path: owner for owner, path in names.items()}


def parameter_spellings(model: Model) -> dict[str, Owner]:
    """Every path to each parameter, and `block.parameter` where that names only one."""
    short = defaultdict(list)
    for leaf, name in parameter_paths(model).values():
        short[f"{leaf.block.name}.{name}"].append((leaf, name))
    part: Any
    for part in model.modules():
        for name, owner in own_names(part).items():
            short[f"{part.block.name}.{name}"].append(owner)
    paths = {path: owner for path, owner, _ in _walk(model)}
    return {name: owners[0] for name, owners in short.items() if len(owners) == 1} | paths


def resolve_parameters(model: Model, patterns: Iterable[str]) -> dict[str, Owner]:
    """The parameters that the patterns name, each once.

    A full path or `block.parameter` keeps its spelling. A wildcard gives canonical names, and
    skips what only a predictor uses, as no result depends on that.
    """
    canonical = {owner: path for path, owner in parameter_paths(model).items()}
    effective = {owner for _, owner, guesses in _walk(model) if not guesses}
    known = parameter_spellings(model)
    chosen: dict[Owner, str] = {}
    for pattern in patterns:
        if pattern in known:
            earlier = chosen.get(known[pattern], pattern)
            if earlier not in (pattern, canonical[known[pattern]]):
                raise InputError(f"{earlier!r} and {pattern!r} name the same parameter")
            chosen[known[pattern]] = pattern
            continue
        matched = {known[name] for name in known if fnmatch.fnmatchcase(name, pattern)} & effective
        if not matched and pattern != "*":
            raise InputError(
                f"[{model.block.path}] has no parameter {pattern!r}. {suggest(pattern, known)}"
            )
        chosen |= {
            owner: chosen.get(owner, path) for owner, path in canonical.items() if owner in matched
        }
    return {name: owner for owner, name in chosen.items()}
