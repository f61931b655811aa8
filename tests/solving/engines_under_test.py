"""One way to call a model on each engine, with NaN where a point fails."""

import numpy as np
import pytest
import torch
from support import compiled

import neml2aot

QUICK = ["eager", "kernel"]
ENGINES = [*QUICK, *(pytest.param(x, marks=pytest.mark.slow) for x in ("O0", "pt2"))]
OPTIONS = {"kernel": {}, "O0": {"opt_level": 0}, "pt2": {"emit": "pt2"}}


def on_engine(engine, source, folder, name="model"):
    """A function from some inputs to all the outputs. The other inputs are zero."""
    eager = neml2aot.load_model(source, name)
    zeros = {key: np.zeros(kind.BASE_SHAPE) for key, kind in eager.input_spec.items()}
    model = engine != "eager" and compiled(source, folder / engine, name, **OPTIONS[engine])

    @torch.no_grad()
    def call(**given):
        given = {key.replace("_old", "~1"): x for key, x in given.items()}
        inputs = {key: torch.as_tensor(np.float64(given.get(key, x))) for key, x in zeros.items()}
        try:
            outputs = model.forward(inputs) if model else eager.call_by_name(inputs)
        except neml2aot.ConvergenceError as error:
            outputs = error.outputs
        return {key: x.data.numpy() for key, x in outputs.items()}

    return call


def directions(rng, count, low, high):
    """Strains in random directions, with sizes that are even in the logarithm."""
    way = rng.normal(size=(count, 6))
    size = np.exp(rng.uniform(np.log(low), np.log(high), count))
    return way * (size / np.linalg.norm(way, axis=1))[:, None]
