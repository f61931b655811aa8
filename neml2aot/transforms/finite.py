"""Finite strain: one form for the models of a deformation gradient, and for wrapped small ones.

The result reads `deformation_gradient`, and `stretching`, which must be zero. Its `stress` is
Cauchy's. F is used as (I + stretching) F, and the stress is Kirchhoff's over a J that has no slope.
So the stress's derivative by `stretching` is that of the Jaumann rate of the Kirchhoff stress, over
J. Abaqus wants just that, and neml2aot/finite_strain.h gets any other tangent from it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from neml2aot.program import PointGraph, Port, Program
from neml2aot.program.state import lagged
from neml2aot.transforms.condense import (
    FREE_STRAIN,
    condense,
    contraction,
    hold_at_zero,
    keep_free,
    mask,
)
from neml2aot.transforms.draft import Draft
from neml2aot.transforms.measures import MEASURES, find_measure, full, packed, pushed, volume
from neml2aot.transforms.roles import find, refusal, small_strain_stress, variable
from neml2aot.types import SR2, logm

GRADIENT = "deformation_gradient"
_EYE = torch.eye(3, dtype=torch.float64)


def is_finite_strain(program: Program) -> bool:
    return find(program, GRADIENT) is not None


def finite_strain(program: Program, free: Sequence[int] = (), hencky: bool = False) -> Program:
    """`free` is as for `condense`. A normal component of `free_strain` is a log of a stretch."""
    gradient = find(program, GRADIENT)
    if hencky and gradient:
        reason = f"reads {gradient.name!r}, so it is at finite strain already"
        raise refusal(program, f"{reason}. Leave out --finite-strain.")
    if gradient:
        return _of_gradient(program, gradient, free)
    if not hencky:
        raise refusal(program, f"reads no {GRADIENT!r}. Wrap it with --finite-strain hencky.")
    small_strain_stress(program)
    return _hencky(condense(program, free) if free else program, free)


def _prescribed(F: Tensor, free: Sequence[int]) -> Tensor:
    """With the identity in place of what is free."""
    is_free = full(mask(free)).sign()
    return (1 - is_free) * F + is_free * _EYE


def _stretched(draft: Draft, gradient: str, free: Sequence[int], write: str) -> PointGraph:
    def stretched(F: Tensor, stretching: Tensor) -> Tensor:
        F = _prescribed(F, free)
        return F + full((1 - mask(free)) * stretching) @ F

    return draft.graph(stretched, [gradient, draft.input("stretching", "SR2")], write)


def _add_cauchy(draft: Draft, kirchhoff: str, gradient: str, free: Sequence[int]) -> None:
    def cauchy(stress: Tensor, F: Tensor, *own: Tensor) -> Tensor:
        J = math.prod((x[:3].sum().exp() for x in own), start=volume(F)).detach()
        # An element that is inside out has no stress.
        return (1 - mask(free)) * stress / torch.where(J > 0, J, torch.nan)

    own = [port.slot for port in draft.outputs if free and port.name == FREE_STRAIN]
    result = draft.new("stress", (6,))
    draft.append("Cauchy stress", [draft.graph(cauchy, [kirchhoff, gradient, *own], result)])
    draft.output("stress", "SR2", result, first=True)
    draft.roles = draft.roles.with_role("stress", "stress")


def _hencky(program: Program, free: Sequence[int]) -> Program:
    """The model's strain is log(F^T F) / 2, and its stress is what does work on that."""
    draft, stress = Draft(program), small_strain_stress(program)
    draft.reserve("hencky_strain", "hencky_strain_rate", "hencky_stress", "stretching")
    strain, rate, spin = (find(program, role) for role in ("strain", "strain_rate", "spin"))
    F, E = draft.new(GRADIENT, (3, 3)), draft.new("hencky_strain", (6,))
    graphs = [
        _stretched(draft, draft.input(GRADIENT, "R2"), free, F),
        draft.graph(lambda F: _log_strain(packed(F.T @ F)), [F], E),
    ]
    draft.output("hencky_strain", "SR2", E, first=True)
    draft.rename_output(stress, "hencky_stress")
    draft.reserve("stress")
    if strain:
        draft.supply(variable(strain), E, "hencky_strain")
    if rate:
        name, slot = "hencky_strain_rate", draft.like(E)
        reads = [E, draft.input(lagged("hencky_strain", 1), "SR2"), *draft.times()]
        graphs.append(draft.graph(lambda e, e1, t, t1: (e - e1) / (t - t1), reads, slot))
        draft.supply(variable(rate), slot, name)
        if draft.lags(name):
            draft.output(name, "SR2", slot, first=True)
    for slot in draft.lags(variable(spin)).values() if spin else ():
        graphs.append(draft.graph(lambda F: 0 * F[0], [F], draft.withdraw(slot)))
    draft.prepend("Hencky strain", graphs)
    draft.roles = draft.roles.with_role(GRADIENT, GRADIENT)

    def kirchhoff(T: Tensor, F: Tensor) -> Tensor:
        pull_back = torch.func.vjp(_log_strain, packed(F.T @ F))[1]
        return pushed(2 * pull_back(T)[0], F)

    (dual,) = (port.slot for port in draft.outputs if port.name == "hencky_stress")
    draft.append("Kirchhoff stress", [draft.graph(kirchhoff, [dual, F], tau := draft.like(E))])
    _add_cauchy(draft, tau, F, free)
    return draft.finished()


def _log_strain(C: Tensor) -> Tensor:
    return logm(SR2.wrap(C)).data / 2


def _of_gradient(program: Program, gradient: Port, free: Sequence[int]) -> Program:
    draft = Draft(program)
    draft.reserve("stretching", "model_stress", FREE_STRAIN)
    given = draft.history(gradient, 0)
    stress, measure = find_measure(program, given)
    tau = draft.new("kirchhoff_stress", (6,))
    draft.append("Kirchhoff stress", [draft.graph(MEASURES[measure][1], [stress.slot, given], tau)])
    if draft.lags(stress.source_name):
        draft.rename_output(stress, "model_stress")
    else:
        draft.outputs = [port for port in draft.outputs if port.name != stress.name]
    for port in [x for x in draft.outputs if x.name == "stress"]:
        draft.rename_output(port, "model_stress")
    draft.output("stress", "SR2", tau, first=True)
    if free:
        _free_the_gradient(draft, gradient, free)
    tau = draft.outputs.pop(0).slot
    draft.prepend("stretching", [_stretched(draft, given, free, F := draft.divert(given))])
    _add_cauchy(draft, tau, F, free)
    for lag, slot in draft.lags(variable(gradient)).items():
        (index,) = (i for i, port in enumerate(draft.inputs) if port.slot == slot)
        draft.inputs[index] = replace(
            draft.inputs[index], name=lagged(GRADIENT, lag), old_name=slot
        )
    return draft.finished()


def _free_the_gradient(draft: Draft, gradient: Port, free: Sequence[int]) -> None:
    """The free entries of F lie on and above its diagonal, so a sheet keeps its plane and a bar
    its axis."""
    unknown, is_free = draft.new(FREE_STRAIN, (6,)), mask(free)
    old = draft.input(lagged(FREE_STRAIN, 1), "SR2")

    def merged(own: Tensor, F: Tensor) -> Tensor:
        own = is_free * own
        return _prescribed(F, free) + torch.diag(own[:3].expm1()) + full(own).triu(1)

    graphs = []
    for lag, slot in draft.lags(variable(gradient)).items():
        own = draft.input(lagged(FREE_STRAIN, lag), "SR2") if lag else unknown
        graphs.append(draft.graph(merged, [own, slot], draft.divert(slot)))
    draft.prepend("free stretch", graphs)

    def guess(old: Tensor, F: Tensor, F1: Tensor) -> Tensor:
        """At constant volume, from which a rubber cannot be far."""
        growth = (volume(_prescribed(F, free)) / volume(_prescribed(F1, free))).log()
        return is_free * (old + contraction(free, 1 / 2) * growth) + (1 - is_free)

    reads = [old, draft.history(gradient, 0), draft.history(gradient, 1)]
    first, size = draft.graph(guess, reads, draft.like(unknown)), draft.like(unknown)
    draft.prepend("unit strain", [draft.graph(torch.ones_like, [old], size)])
    hold_at_zero(draft, draft.outputs[0], free, unknown, first, size)
    keep_free(draft, FREE_STRAIN, unknown, free)
