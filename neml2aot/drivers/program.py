"""A load program: each component follows a piecewise-linear strain or stress."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from neml2aot.drivers.driver import Values
from neml2aot.drivers.mixed import COMPONENTS, MANDEL, MixedDriver
from neml2aot.errors import InputError
from neml2aot.inputs.document import parse_number
from neml2aot.inputs.table import read_record
from neml2aot.schema import Component, Option, register
from neml2aot.types import Scalar, TensorWrapper

_LOADS = [f"{kind}_{component}" for kind in ("strain", "stress") for component in COMPONENTS]
_MAX_STEPS = 10**7

_Loads: Any = type(
    "Loads",
    (Component,),
    {
        name: Option(
            str,
            doc="A tensor component: one number, one for each time with `-` where the other of "
            "strain and stress is given, or a column.",
            default="",
        )
        for name in _LOADS
    },
)


@register
class LoadProgram(MixedDriver, _Loads):
    """Moves each component's strain or stress linearly between its values at some times. A
    component with neither keeps its initial stress. The strain is measured from the first time."""

    corner_times = Option(str, "times", "The times at which the loads are given, or their column.")
    csv_file = Option(str, doc="A table, relative to the top input file.", default="")
    temperature = Option(str, doc="One number, one for each time, or a column.", default="")
    steps = Option(
        list[int],
        doc="Steps from one time to the next: one count, or one for each interval. "
        "By default 20, or 1 with a table.",
        default=[],
        minimum=1,
    )
    repeats = Option(int, doc="How often the cycle runs.", default=1, minimum=1)
    repeat_from = Option(
        float, doc="The time at which the cycle starts; by default the first.", default=None
    )

    def _read_times(self) -> Scalar:
        self._corners = self._read_corners()
        times = self._corners["times"]
        counts = torch.tensor(self.steps or [1 if self.csv_file else 20])
        if len(counts) not in (1, len(times) - 1):
            raise self.error(f"takes 1 count, or {len(times) - 1}: one for each interval", "steps")
        first = times[:1] if self.repeat_from is None else self.repeat_from
        if not (found := (times[:-1] == first).nonzero()).numel():
            raise self.error("must be one of the times, and not the last", "repeat_from")
        counts, cycle = counts.expand(len(times) - 1), torch.arange(int(found) + 1, len(times))
        if (
            total := int(counts.sum()) + (self.repeats - 1) * int(counts[cycle - 1].sum())
        ) > _MAX_STEPS:
            raise self.error(f"has {total} steps, but can keep the results of {_MAX_STEPS} at most")

        # The corner at which each interval ends. A cycle goes on from where the last one ended.
        self._path = torch.cat([torch.arange(len(times)), cycle.repeat(self.repeats - 1)])
        counts = counts[self._path[1:] - 1]
        self._starts = counts.cumsum(0) - counts
        self._interval = torch.repeat_interleave(counts)
        taken = torch.arange(1, total + 1) - self._starts[self._interval]
        self._share = taken.double() / counts[self._interval]
        self._set_loads()
        laps = torch.arange(1, self.repeats).repeat_interleave(len(cycle))
        delays = torch.cat([torch.zeros_like(times), laps * (times[-1] - times[cycle[0] - 1])])
        return Scalar(self._between(times[self._path] + delays))

    def _read_corners(self) -> dict[str, Tensor]:
        """Each option's value at each time, with NaN for a dash."""
        texts = {x: self.settled[x] for x in ("times", "temperature", *_LOADS) if self.settled[x]}
        if "times" not in texts:
            raise self.error("needs two times or more", "times")
        named = {x: text for x, text in texts.items() if parse_number(text) is None}
        corners = self._read_table(named) if self.csv_file else {}
        for option in [x for x in texts if x not in corners]:
            field = self.block.fields[option]
            skips = option in _LOADS
            words = [math.nan if x == "-" and skips else field.number(x) for x in field.words()]
            corners[option] = torch.tensor(words, dtype=torch.float64)
        times = corners["times"]
        if len(times) < 2 or (times.diff() <= 0).any():
            raise self.error("needs two times or more, each later than the one before", "times")
        for option, values in corners.items():
            if len(values) not in (1, len(times)):
                message = (
                    f"takes 1 value, or {len(times)} to match the times, but got {len(values)}"
                )
                raise self.error(message, option)
        return {option: values.expand_as(times) for option, values in corners.items()}

    def _read_table(self, columns: dict[str, str]) -> dict[str, Tensor]:
        if "times" not in columns:
            raise self.error("must name a column of csv_file", "times")
        try:
            record = read_record(self.factory.resolve_path(self.csv_file), [*columns.values()])
            record.check_rising(columns["times"], strictly=True)
        except InputError as error:
            raise self.error(str(error), "csv_file") from None
        return {
            option: record.values[name]
            * (record.strain_scale(name) if option.startswith("strain") else 1)
            for option, name in columns.items()
        }

    def _between(self, ends: Tensor) -> Tensor:
        """From values along the path to those at each step."""
        share = self._share.view(-1, *[1] * (ends.ndim - 1))
        return torch.cat([ends[:1], ends[self._interval].lerp(ends[self._interval + 1], share)])

    def _set_loads(self) -> None:
        times = self._corners["times"]
        absent = torch.full_like(times, math.nan)
        values = torch.stack([self._corners.get(name, absent) for name in _LOADS], -1)
        strain, stress = values.split(6, -1)
        for i, component in enumerate(COMPONENTS):
            options = [x for x in _LOADS[i::6] if x in self._corners]
            wrong = strain[:, i].isnan() == stress[:, i].isnan()
            wrong[0] = False
            if options and wrong.any():
                raise self.error(
                    f"exactly one of strain_{component} and stress_{component} must have a value "
                    f"at time {times[wrong][0]:g}. Write - for the other.",
                    options[-1],
                )
        free = strain.isnan()[self._path]
        ends = (torch.where(strain.isnan(), stress.nan_to_num(), strain) * MANDEL)[self._path]
        # Where the control changes, an interval starts from whatever the material has reached.
        self._changes = free[1:] != free[:-1]
        starts = torch.where(self._changes, 0, ends[:-1])[self._interval]
        loads = starts.lerp(ends[self._interval + 1], self._share[:, None])
        self.loads = torch.cat([torch.zeros_like(loads[:1]), loads])
        self.free = torch.cat([free[:1], free[self._interval + 1]])
        # The initial stress holds where nothing is given, and a first interval may start from it.
        self._held = torch.tensor([not {*_LOADS[i::6]} & {*self._corners} for i in range(6)])
        self._held = self._held.double().repeat(len(self.loads), 1)
        is_open = (self._changes[0] | stress[0].isnan()) & free[1]
        self._held[1:] += ((self._interval == 0) * (1 - self._share))[:, None] * (
            is_open & (self._held[0] == 0)
        )
        self._held[0] = self.free[0]
        self._changes[0] = False
        self._turns = self._starts[self._changes.any(-1)]

    def _loads(self, rows: slice) -> Tensor:
        """Those up to the next change of control."""
        turns = int(torch.searchsorted(self._turns, rows.start, right=True))
        stop = min([rows.stop, *(self._turns[turns : turns + 1] + 1).tolist()])
        loads = self._plus(self.loads[rows.start : stop], self._held[rows.start : stop], self.held)
        interval = self._interval[rows.start]
        if not self._changes[interval].any():
            return loads
        (strain, stress), start = self.strain_and_stress, int(self._starts[interval])
        strains, stresses = (
            x.data.cpu() for x in (self.result_in[start][strain], self.result_out[start][stress])
        )
        reached = torch.where(self.free[start + 1], stresses, strains) * self._changes[interval]
        steps = slice(rows.start - 1, stop - 1)
        left = (1 - self._share[steps]) * (self._interval[steps] == interval)
        moved = self._plus(torch.zeros_like(left), left, reached)
        return loads.view(len(loads), *[1] * (moved.ndim - loads.ndim), *loads.shape[1:]) + moved

    def _by_step(self, value: TensorWrapper) -> TensorWrapper:
        """A prescribed tensor may also have a value for each of the times."""
        if value.dynamic_ndim and len(value.data) == len(self._corners["times"]) != self.nsteps:
            return value.like(self._between(value.data.double()[self._path]))
        return super()._by_step(value)

    def _read_prescribed(self) -> Values:
        given = super()._read_prescribed()
        if "temperature" not in self._corners:
            return given
        name = self.roles.get("temperature")
        if name is None or name in given:
            message = (
                "is prescribed twice" if name else "the model has no input that is the temperature"
            )
            raise self.error(message, "temperature")
        return given | {name: Scalar(self._between(self._corners["temperature"][self._path]))}
