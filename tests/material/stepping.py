"""Writes a material's file, and steps it through a history of strain and temperature."""

import numpy as np
import torch

from neml2aot.loading import load_string

STEEL = "E = 200000  nu = 0.3"


def source(body):
    """The body starts on line 3."""
    return f"[Models/model]\ntype = InelasticMaterial\n{body}\n[]\n"


def eager(body):
    return load_string(source(body)).get_model("model")


def path(amplitude=0.01, steps=12, seed=0):
    """Times, and strains that run straight between five corners in all six components."""
    corners = np.random.default_rng(seed).uniform(-amplitude, amplitude, (6, 6))
    corners[0] = 0
    times = np.linspace(0, 5, 5 * steps + 1)
    strains = np.stack([np.interp(times, range(6), column) for column in corners.T], -1)
    return torch.tensor(times), torch.tensor(strains)


def inputs_at(model, step, last, **loads):
    """An eager or compiled model's inputs, from the last step's outputs."""
    inputs = {}
    for name in getattr(model, "input_names", None) or model.input_spec:
        variable, _, lag = name.partition("~")
        if variable in loads:
            inputs[name] = torch.as_tensor(loads[variable][step - bool(lag)], dtype=torch.float64)
        else:
            shape = () if variable.startswith(("flow_", "equivalent_")) else (6,)
            inputs[name] = last.get(variable, torch.zeros(shape, dtype=torch.float64))
    return inputs


@torch.no_grad()
def history(model, **loads):
    """Each output, from the first step on."""
    steps = [{}]
    for step in range(1, len(loads["strain"])):
        inputs = inputs_at(model, step, steps[-1], **loads)
        if hasattr(model, "input_names"):
            steps.append(model.forward(inputs))
        else:
            steps.append({name: x.data for name, x in model.call_by_name(inputs).items()})
    return {name: torch.stack([x[name] for x in steps[1:]]) for name in steps[-1]}
