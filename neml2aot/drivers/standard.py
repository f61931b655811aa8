"""The laboratory's standard tests: one component is loaded, and the other stresses are held."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from neml2aot.drivers.mixed import COMPONENTS, MANDEL, MixedDriver
from neml2aot.schema import Option, register
from neml2aot.types import Scalar

_CONTROLS = ("strain", "stress")


class StandardTest(MixedDriver):
    amplitude = Option(float, doc="The largest strain or stress, as a tensor component.")
    duration = Option(float, doc="The time that the test takes.", default=1.0)
    steps = Option(int, doc="The number of time steps.", default=100, minimum=1)
    component = Option(str, doc="The loaded component.", default="xx", choices=COMPONENTS)

    control: Any

    def path(self) -> tuple[Tensor, Tensor]:
        """The times, and the load at each as a share of the amplitude."""
        raise NotImplementedError

    def _read_times(self) -> Scalar:
        if self.duration <= 0:
            raise self.error("must be more than 0", "duration")
        times, shares = self.path()
        self.axis = COMPONENTS.index(self.component)
        self.loads = times.new_zeros(len(times), 6)
        self.loads[:, self.axis] = shares * self.amplitude * MANDEL[self.axis]
        self.free = torch.ones_like(self.loads, dtype=torch.bool)
        self.free[:, self.axis] = self.control == "stress"
        return Scalar(times)


def _ramp(steps: int) -> Tensor:
    return torch.linspace(0, 1, steps + 1, dtype=torch.float64)


@register
class TensionTest(StandardTest):
    """Raises the load from zero to the amplitude at a constant rate."""

    control = Option(str, doc="What the amplitude is.", default="strain", choices=_CONTROLS)

    def path(self) -> tuple[Tensor, Tensor]:
        return _ramp(self.steps) * self.duration, _ramp(self.steps)


@register
class CyclicTest(StandardTest):
    """Moves the load between plus and minus the amplitude at a constant rate, from zero."""

    control = Option(str, doc="What the amplitude is.", default="strain", choices=_CONTROLS)
    cycles = Option(int, doc="The number of cycles.", default=2, minimum=1)
    steps = Option(int, doc="Steps in each cycle, a multiple of 4.", default=100, minimum=4)

    def path(self) -> tuple[Tensor, Tensor]:
        if self.steps % 4:
            raise self.error("must be a multiple of 4, so that a step ends at each peak", "steps")
        progress = _ramp(self.steps * self.cycles)
        return progress * self.duration, ((4 * self.cycles * progress - 1) % 4 - 2).abs() - 1


class _Hold(StandardTest):
    def path(self) -> tuple[Tensor, Tensor]:
        """An extra first step applies the load, too quickly for anything viscous to follow."""
        times = _ramp(self.steps) * self.duration
        times = torch.cat([times[:1], 1e-6 * times[1:2], times[1:]])
        return times, times.sign()


@register
class CreepTest(_Hold):
    """Applies a stress at once, and holds it."""

    control = "stress"


@register
class RelaxationTest(_Hold):
    """Applies a strain at once, and holds it."""

    control = "strain"
