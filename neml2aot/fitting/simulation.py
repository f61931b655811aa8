"""All tests of a fit as one batch of histories."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from neml2aot.aoti.history import PARAMETERS, RESULTS, History
from neml2aot.aoti.model import Model
from neml2aot.drivers.mixed import MANDEL
from neml2aot.errors import ConvergenceError
from neml2aot.fitting.curves import instant
from neml2aot.fitting.problem import Problem


class Simulator:
    """Step 0 is unloaded, and an instant later comes a test's first row, which need not be."""

    def __init__(self, problem: Problem, model: Model) -> None:
        self.problem, self.model = problem, model
        curves = problem.curves
        self.rows = np.array([len(curve.lines) for curve in curves])
        shape = self.rows.max() + 1, len(curves)
        loads, self.free = np.zeros((*shape, 6)), torch.ones(1, len(curves), 6, dtype=torch.bool)
        scalars = {name: np.zeros(shape) for name in curves[0].inputs}
        scalars |= {problem.time: np.zeros(shape)} if problem.time else {}
        for test, curve in enumerate(curves):
            steps, axis, times = (
                slice(1, self.rows[test] + 1),
                curve.component,
                curve.columns["time"],
            )
            loads[steps, test, axis] = curve.columns[curve.control] * float(MANDEL[axis])
            self.free[0, test, axis] = curve.control == "stress"
            for name, values in curve.inputs.items():
                scalars[name][: steps.stop, test] = np.r_[values[0], values]
            if problem.time:
                scalars[problem.time][steps, test] = times + instant(times)
        arrays = scalars | {problem.strain: loads, problem.stress: loads}
        self.prescribed = {name: torch.from_numpy(x) for name, x in arrays.items()}


class Simulation:
    """The first `rows` of each test, at some values of the unknowns. `done` of them have results,
    and `failure` says why if that is not all."""

    def __init__(self, simulator: Simulator, numbers: np.ndarray, rows: np.ndarray) -> None:
        self.problem, self.numbers, self.rows = simulator.problem, numbers.copy(), rows
        problem, self.failure = self.problem, ""
        self._history = History(
            simulator.model,
            simulator.prescribed,
            {},
            {name: torch.from_numpy(x) for name, x in problem.split(self.numbers).items()},
            [problem.strain, problem.stress],
            steps=simulator.rows.max() + 1,
            free=simulator.free,
            strain=problem.strain,
            stress=problem.stress,
            lengths=torch.from_numpy(rows + 1),
        )
        self._jacobians: list[np.ndarray] | None = None
        try:
            self._history.run(records=True)
        except ConvergenceError as error:
            self.failure = str(error)
        self.done = self._history.reached - 1
        self.responses = self._responses([x.numpy() for x in self._history.found().values()])

    def _responses(self, found: list[Any]) -> list[np.ndarray]:
        """What each test measures, from the strain and the stress with (step, test, 6) last."""
        return [
            found[x.response == "stress"][..., 1 : done + 1, test, x.component]
            / float(MANDEL[x.component])
            for test, (x, done) in enumerate(zip(self.problem.curves, self.done, strict=True))
        ]

    def errors(self) -> list[np.ndarray]:
        pairs = zip(self.responses, self.problem.curves, strict=True)
        return [response - curve.measured[: len(response)] for response, curve in pairs]

    def jacobians(self) -> list[np.ndarray] | None:
        """For each test, by row and then by unknown; or None where the model has none."""
        if self._jacobians is None and not self.failure:
            count, history = len(self.numbers), self._history
            seeds = {
                (PARAMETERS, name): torch.from_numpy(x.reshape(count, 1, 1, -1)).expand(
                    -1, -1, history.tests, -1
                )
                for name, x in self.problem.split(np.eye(count)).items()
            }
            wanted = [(RESULTS, self.problem.strain), (RESULTS, self.problem.stress)]
            try:
                found = history.derivatives(False, seeds, wanted)
                self._jacobians = [x.T for x in self._responses(found)]
            except ConvergenceError as error:
                self.failure = str(error)
        return self._jacobians
