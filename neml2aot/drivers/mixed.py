"""What standard tests and load programs share: each component follows a strain or a stress."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from neml2aot.drivers.driver import Values, is_compiled
from neml2aot.drivers.mixed_control import balanced_strain, compiled_tangent
from neml2aot.drivers.transient import TransientDriver
from neml2aot.models.autodiff import vjp
from neml2aot.models.model import Spec
from neml2aot.schema import Option
from neml2aot.settings import split_lag
from neml2aot.types import SR2, TensorWrapper

# In Mandel order. The last three are stored times the root of 2.
COMPONENTS = ("xx", "yy", "zz", "yz", "xz", "xy")
MANDEL = torch.tensor([1, 1, 1, *[math.sqrt(2)] * 3], dtype=torch.float64)


def usual_name(spec: Spec, word: str) -> str | None:
    """The SR2 variable that is the strain or the stress, going by its name."""
    names = [name for name, kind in spec.items() if kind is SR2 and not split_lag(name)[1]]
    spellings = (word, {"strain": "E", "stress": "S"}[word])
    exact = [name for name in names if name.rpartition("/")[2] in spellings]
    found = exact or [name for name in names if word in name and not name.endswith("rate")]
    return found[0] if len(found) == 1 else None


def temperature_name(spec: Iterable[str]) -> str | None:
    return next((name for name in spec if name.rpartition("/")[2] in ("temperature", "T")), None)


class MixedDriver(TransientDriver):
    """With the times, a subclass sets `loads`, of the shape (step, 6) in Mandel form, and `free`,
    which is true where the load is a stress. Step 0 is unloaded."""

    prescribed_time = Option(str, None, default="")
    strain = Option(str, doc="The model's strain input, if its name does not tell.", default="")
    stress = Option(str, doc="The model's stress output, if its name does not tell.", default="")

    loads: Tensor
    free: Tensor

    def _read_prescribed(self) -> Values:
        """The strain holds a place until it is solved for."""
        given = {name: self._by_step(x) for name, x in super()._read_prescribed().items()}
        inputs, outputs = self.model.input_spec, self.model.output_spec
        inputs = {name: inputs[name] for name in inputs if name not in (*given, *outputs)}
        strain = self._variable("strain", inputs, "input")
        self.strain_and_stress = strain, self._variable("stress", outputs, "output")
        return given | {strain: SR2(self.loads * ~self.free)}

    def _by_step(self, value: TensorWrapper) -> TensorWrapper:
        """A value with no step axis is held."""
        return (
            value if value.dynamic_ndim else value.broadcast([self.nsteps], value.sub_batch_shape)
        )

    def _loads(self, rows: slice) -> Tensor:
        """From the step before the next on, with any batch axes after the first."""
        return self.loads[rows]

    def _mixed_control(self, rows: slice) -> tuple[slice, Values, dict[str, Any]]:
        (strain, stress), loads = self.strain_and_stress, self._loads(rows)
        rows = slice(rows.start, rows.start + len(loads))
        control = {"free": self.free[rows], "strain": strain, "stress": stress}
        return rows, {strain: SR2(loads), stress: SR2(loads)}, control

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

        load = self._loads(slice(step - 1, step + 1))[1].to(**target)
        last = self.result_in[-1][strain].data
        inputs[strain] = SR2(balanced_strain(respond, linearise, load, last, load, self.free[step]))
        return super()._evaluate(step, inputs, target)
