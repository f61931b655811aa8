"""Plane stress and its like: some stresses are held at zero, and their strains are solved for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from neml2aot.program import PointGraph, Port, Program
from neml2aot.program.state import lagged
from neml2aot.transforms.draft import Draft
from neml2aot.transforms.joint import Unknown, solve_for
from neml2aot.transforms.roles import find, small_strain_stress, variable
from neml2aot.transforms.symmetry import without_shears

# The Mandel components (11 22 33 23 13 12) in which the stress is zero and the strain is free.
PLANE_STRESS = (2, 3, 4)

FREE_STRAIN = "free_strain"


def mask(free: Sequence[int]) -> Tensor:
    return torch.tensor([i in free for i in range(6)], dtype=torch.float64)


def contraction(free: Sequence[int], poisson: float) -> Tensor:
    """The free strains of an isotropic solid, for each unit of the others' trace."""
    share = poisson / (1 - poisson) if sum(i < 3 for i in free) == 1 else poisson
    return -share * mask([i for i in free if i < 3])


def condense(program: Program, free: Sequence[int]) -> Program:
    """The same ports, where the free components of a strain or its rate are ignored, and those of
    the stress are zero. The last output is the state `free_strain`, which is zero in the others."""
    draft, stress = Draft(program), small_strain_stress(program)
    strain, rate = find(program, "strain"), find(program, "strain_rate")
    draft.reserve(FREE_STRAIN, f"{FREE_STRAIN}_rate")
    is_free, shrinks = mask(free), contraction(free, 1 / 3)
    unknown, old = draft.new(FREE_STRAIN, (6,)), draft.input(lagged(FREE_STRAIN, 1), "SR2")
    graphs, kept = list[PointGraph](), {FREE_STRAIN: unknown}

    def merged(own: Tensor, given: Tensor) -> Tensor:
        return is_free * own + (1 - is_free) * given

    def fill_in(port: Port, name: str) -> None:
        for lag, slot in draft.lags(variable(port)).items():
            own = draft.input(lagged(name, lag), "SR2") if lag else kept[name]
            graphs.append(draft.graph(merged, [own, slot], draft.divert(slot)))

    if strain:
        fill_in(strain, FREE_STRAIN)
    if rate:
        name, times = f"{FREE_STRAIN}_rate", draft.times()
        kept[name] = draft.like(unknown)
        reads = [unknown, old, *times]
        graphs.append(draft.graph(lambda e, e1, t, t1: (e - e1) / (t - t1), reads, kept[name]))
        fill_in(rate, name)
        if not draft.lags(name):
            del kept[name]
    draft.prepend("free strain", graphs)

    size, change = draft.like(unknown), draft.like(unknown)
    if strain:
        size = draft.history(strain, 0)
        step = draft.graph(torch.sub, [size, draft.history(strain, 1)], change)
    else:
        assert rate
        reads = [draft.history(rate, 0), *draft.times()]
        step = draft.graph(lambda x, t, t1: x * (t - t1), reads, size := change)

    def guess(old: Tensor, change: Tensor, size: Tensor) -> Tensor:
        return merged(old + shrinks * ((1 - is_free) * change)[:3].sum(), size)

    draft.prepend("strain increment", [step])
    first = draft.graph(guess, [old, change, size], draft.like(unknown))
    hold_at_zero(draft, stress, free, unknown, first, size)
    for name, slot in kept.items():
        keep_free(draft, name, slot, free)
    return without_shears(draft.finished(), [i for i in free if i > 2])


def hold_at_zero(
    draft: Draft, stress: Port, free: Sequence[int], unknown: str, guess: PointGraph, size: str
) -> None:
    """Solves for the free components of `unknown`. Nothing reads its others, which are held at
    `size`: Newton's method then judges a free strain of zero against them, and not against its own
    round-off."""
    is_free, residual, held = mask(free), draft.like(unknown), draft.like(unknown)
    (index,) = (i for i, port in enumerate(draft.outputs) if port.name == stress.name)
    slot = draft.outputs[index].slot

    def equations(stress: Tensor, unknown: Tensor, size: Tensor) -> Tensor:
        return is_free * stress + (1 - is_free) * (unknown - size)

    draft.append("free stress", [draft.graph(equations, [slot, unknown, size], residual)])
    solve_for(draft, FREE_STRAIN, Unknown(unknown, residual, guess, lagged(FREE_STRAIN, 1)))
    draft.append("held stress", [draft.graph(lambda x: (1 - is_free) * x, [slot], held)])
    draft.outputs[index] = replace(draft.outputs[index], slot=held)


def keep_free(draft: Draft, name: str, slot: str, free: Sequence[int]) -> None:
    is_free, result = mask(free), draft.like(slot)
    draft.append(name, [draft.graph(lambda x: is_free * x, [slot], result)])
    draft.output(name, "SR2", result)
