"""The laboratory's standard tests: one component is loaded, and the other stresses stay zero."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from neml2aot.drivers.driver import Values, is_compiled
from neml2aot.drivers.mixed_control import balanced_strain, compiled_tangent
from neml2aot.drivers.transient import TransientDriver
from neml2aot.models.autodiff import vjp
from neml2aot.models.model import Spec
from neml2aot.schema import Option, register
from neml2aot.settings import split_lag
from neml2aot.types import SR2, Scalar

# In Mandel order. The last three are stored times the root of 2.
COMPONENTS = ("xx", "yy", "zz", "yz", "xz", "xy")
_CONTROLS = ("strain", "stress")


def usual_name(spec: Spec, word: str) -> str | None:
    """The SR2 variable that is the strain or the stress, going by its name."""
    names = [name for name, kind in spec.items() if kind is SR2 and not split_lag(name)[1]]
    spellings = (word, {"strain": "E", "stress": "S"}[word])
    exact = [name for name in names if name.rpartition("/")[2] in spellings]
    found = exact or [name for name in names if word in name and not name.endswith("rate")]
    return found[0] if len(found) == 1 else None


class StandardTest(TransientDriver):
    prescribed_time = Option(str, None, default="")
    amplitude = Option(float, doc="The largest strain or stress, as a tensor component.")
    duration = Option(float, doc="The time that the test takes.", default=1.0)
    steps = Option(int, doc="The number of time steps.", default=100, minimum=1)
    component = Option(str, doc="The loaded component.", default="xx", choices=COMPONENTS)
    strain = Option(str, doc="The model's strain input, if its name does not tell.", default="")
    stress = Option(str, doc="The model's stress output, if its name does not tell.", default="")

    control: Any
    how_to_give = "Give one with --hold NAME=VALUE, or prescribed_<Type>_names and _values."

    def path(self) -> tuple[Tensor, Tensor]:
        """The times, and the load at each as a share of the amplitude."""
        raise NotImplementedError

    def _read_times(self) -> Scalar:
        if self.duration <= 0:
            raise self.error("must be more than 0", "duration")
        times, shares = self.path()
        self.axis = COMPONENTS.index(self.component)
        self.loads = times.new_zeros(len(times), 6)
        self.loads[:, self.axis] = shares * self.amplitude * (1 if self.axis < 3 else math.sqrt(2))
        return Scalar(times)

    def _read_prescribed(self) -> Values:
        """A value with no step axis is held. The strain holds a place until it is solved for."""
        given = {
            name: x if x.dynamic_ndim else x.broadcast([self.nsteps], x.sub_batch_shape)
            for name, x in super()._read_prescribed().items()
        }
        inputs, outputs = self.model.input_spec, self.model.output_spec
        inputs = {name: inputs[name] for name in inputs if name not in (*given, *outputs)}
        strain = self._variable("strain", inputs, "input")
        self.strain_and_stress = strain, self._variable("stress", outputs, "output")
        return given | {strain: SR2(self.loads * (self.control == "strain"))}

    def _variable(self, option: str, spec: Spec, side: str) -> str:
        name = getattr(self, option) or usual_name(spec, option)
        valid = [key for key in spec if spec[key] is SR2 and not split_lag(key)[1]]
        if name is None:
            choices = f" If it is one of {', '.join(valid)}, set `{option}`." if valid else ""
            raise self.error(f"finds no SR2 {side} that is the {option}.{choices}")
        self.require(valid, name, option, f"a free SR2 {side}")
        return name

    def _final_values(self) -> Values:
        strain, _ = self.strain_and_stress
        return {strain: self.result_in[-1][strain]} | self.result_out[-1]

    def _evaluate(self, step: int, inputs: Values, target: dict[str, Any]) -> Values:
        given, (strain, stress) = self._completed(inputs, target), self.strain_and_stress

        def respond(x: Tensor) -> Tensor:
            response = self.model.evaluate(given | {strain: SR2(x)})[stress]
            if response.sub_batch_ndim:
                raise self.error(f"needs one stress at a point, but {stress!r} has sub-batch axes")
            return response.data

        def linearise(x: Tensor) -> tuple[Tensor, Tensor]:
            if is_compiled(self.model):
                return compiled_tangent(self.model, given | {strain: SR2(x)}, strain, stress)
            y, pullback = vjp(respond, x)
            if y.shape != x.shape:
                return linearise(x.expand_as(y))
            return y, torch.stack([pullback(row)[0] for row in torch.eye(6).to(x)], -2)

        by_stress = self.control == "stress"
        free = [i for i in range(6) if by_stress or i != self.axis]
        load, last = self.loads[step].to(**target), self.result_in[-1][strain].data
        found = balanced_strain(respond, linearise, load, last, load * by_stress, free)
        inputs[strain] = SR2(found)
        return super()._evaluate(step, inputs, target)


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
