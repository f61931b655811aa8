"""What a model remembers from one time step to the next."""

from __future__ import annotations

from collections.abc import Iterable

from neml2aot.settings import split_lag


def lagged(variable: str, lag: int) -> str:
    """The inverse of `split_lag`."""
    return f"{variable}~{lag}" if lag else variable


class State:
    """The history that a model with these inputs needs: `x~1` is the last step's `x`, and `x~2`
    the last step's `x~1`, which is carried even if the model does not read it.

    `depths` has the oldest lag of each variable that has a history, and `sources` what each
    history takes its value from when a step ends.
    """

    def __init__(self, inputs: Iterable[str]) -> None:
        self.depths: dict[str, int] = {}
        for variable, lag in map(split_lag, inputs):
            if lag > self.depths.get(variable, 0):
                self.depths[variable] = lag
        self.sources = {
            lagged(variable, lag + 1): lagged(variable, lag)
            for variable, depth in self.depths.items()
            for lag in range(depth)
        }
