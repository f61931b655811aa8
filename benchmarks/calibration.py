"""CPU time for a loss and its gradient: the compiled module beside NEML2's eager autograd."""

import argparse
import json
import math
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

ROOT = Path(__file__).resolve().parents[1]
MODEL = ROOT / "hit/chaboche.i"
FITTED = ["yield_function.sy", "hardening.R", "hardening.d", "flow_rate.eta"]
FITTED += ["fast.C", "fast.g", "slow.C", "slow.g"]


def curves(steps):
    """Four cyclic torsion tests of 60 steps a cycle, and stresses to miss."""
    phase = torch.arange(steps + 1, dtype=torch.float64)[:, None] / 60
    shear = (2 * math.pi * phase).sin() * torch.tensor([0.004, 0.006, 0.01, 0.015])
    times = phase * torch.tensor([400, 40, 4, 0.4])
    return times, shear[..., None] * torch.eye(6)[5], 200 * (500 * shear).tanh()


def measure(predict, measured, parameters, repeats):
    """The best of several runs."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        loss = (predict()[..., 5] - measured[1:]).square().mean()
        gradient = torch.autograd.grad(loss, parameters)
        seconds.append(time.process_time() - start)
    return {"seconds": min(seconds), "numbers": [x.item() for x in (loss, *gradient)]}


def compiled(steps):
    import neml2aot

    with tempfile.TemporaryDirectory() as folder:
        options = {"promoted": FITTED, "derivatives": [":"], "emit": "kernel"}
        neml2aot.export_model_for_aoti(MODEL, "model", folder, **options)
        model = neml2aot.aoti.Module(folder)
    times, strains, measured = curves(steps)

    def predict():
        return model.history({"t": times, "strain": strains})["stress"][1:]

    return measure(predict, measured, [model.get_parameter(name) for name in FITTED], 10)


def neml2_eager(steps):
    import neml2

    model = neml2.load_model(MODEL, "model").double()
    times, strains, measured = curves(steps)
    named = dict(model.named_parameters())
    parameters = [next(x for key, x in named.items() if key.endswith(name)) for name in FITTED]

    def predict():
        spec, stresses = model.input_spec, []
        state = {n: times.new_zeros(times.shape[1], *kind.BASE_SHAPE) for n, kind in spec.items()}
        for step in range(1, steps + 1):
            state |= {"t": times[step], "t~1": times[step - 1], "strain": strains[step]}
            outputs = model(*(kind(state[name]) for name, kind in spec.items()))
            state |= {f"{n}~1": y.data for n, y in zip(model.output_spec, outputs, strict=True)}
            stresses.append(state["stress~1"])
        return torch.stack(stresses)

    return measure(predict, measured, parameters, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--neml2", metavar="PYTHON", help="an interpreter that has NEML2")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--as-neml2", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.as_neml2:
        print(json.dumps(neml2_eager(args.steps)))
        return
    ours = compiled(args.steps)
    print(f"aoti.Module  {ours['seconds'] * 1e3:8.1f} ms")
    if args.neml2:
        line = [args.neml2, __file__, "--as-neml2", "--steps", str(args.steps)]
        theirs = json.loads(subprocess.check_output(line).splitlines()[-1])
        ratio = theirs["seconds"] / ours["seconds"]
        gap = np.abs(np.divide(ours["numbers"], theirs["numbers"]) - 1).max()
        print(f"NEML2 eager  {theirs['seconds'] * 1e3:8.1f} ms, {ratio:.0f} times as long")
        print(f"The losses and gradients differ by at most {gap:.0e} of their size.")


if __name__ == "__main__":
    main()
