"""Random states and increments: each result must be a root, or be reported as a failure."""

import argparse
import itertools
import re
import subprocess
import tempfile
from pathlib import Path

import torch

HIT = Path(__file__).resolve().parents[1] / "hit"
# Young's modulus and the yield stress, which set the size of the elastic strain.
MATERIALS = {
    "j2_plasticity": (210000, 355),
    "chaboche": (185000, 140),
    "gurson": (71000, 190),
    "crystal_plasticity": (66700, 80),
}
# At a root each unknown is right to this share of its own size.
ROOT = 1e-6
UNITS = {"MPa": 1.0, "Pa": 1e6}
# What has the unit of stress: options of the files, and inputs. The first coefficient is a modulus.
STRESSES = "yield_stress hardening_modulus saturated_hardening reference_stress C"
STRESSES += " constant_strength initial_slope"
STRESS_INPUTS = ("X1~1", "X2~1", "slip_hardening~1")
IDENTITY = torch.tensor([1.0, 1, 1, 0, 0, 0], dtype=torch.float64)


def restated(material, unit, folder):
    """The path of the material's file with stresses in another unit."""

    def scaled(match):
        values = [float(x) for x in match[2].strip("'").split()]
        # Poisson's ratio comes second, and Chaboche's A is over a stress.
        factors = [1 / unit] if match[1] == "A" else [unit, 1, unit]
        return (
            f"{match[1]} = '{' '.join(repr(x * f) for x, f in zip(values, factors, strict=False))}'"
        )

    names = "|".join([*STRESSES.split(), "coefficients", "A"])
    path = Path(folder, f"{material}.i")
    path.write_text(re.sub(rf"\b({names}) = (.*)", scaled, (HIT / path.name).read_text()))
    return path


def sample(material, count, unit=1.0):
    """A value for every variable that any of the materials reads."""
    generator = torch.Generator().manual_seed(0)

    def uniform(low, high):
        return low + (high - low) * torch.rand(count, generator=generator, dtype=torch.float64)

    def directed(length, size=6, deviatoric=False):
        x = torch.randn(count, size, generator=generator, dtype=torch.float64)
        if deviatoric:
            x -= (x @ IDENTITY)[:, None] * IDENTITY / 3
        return x * (length / x.norm(dim=-1))[:, None]

    modulus, strength = MATERIALS[material]
    accumulated, dt, increment = uniform(0, 0.1), 10 ** uniform(-3, 2), 10 ** uniform(-6, -1.5)
    plastic = directed(accumulated * uniform(0, 1), deviatoric=True)
    elastic = directed(uniform(0, 1) * strength / modulus)
    values = {
        "t": 1 + dt,
        "t~1": torch.ones_like(dt),
        "strain": plastic + elastic + directed(increment),
        "plastic_strain~1": plastic,
        "equivalent_plastic_strain~1": accumulated,
        "flow_rate~1": torch.zeros_like(dt),
        "X1~1": directed(uniform(0, 60), deviatoric=True),
        "X2~1": directed(uniform(0, 100), deviatoric=True),
        "void_fraction~1": uniform(0.001, 0.1),
        "elastic_strain~1": elastic,
        "deformation_rate": directed(increment / dt),
        "vorticity": directed(uniform(0, 1) * increment / dt, 3),
        "orientation~1": directed(uniform(0, 1), 3),
        "slip_hardening~1": uniform(0, 100),
    }
    return values | {name: unit * values[name] for name in STRESS_INPUTS}


def count_outcomes(path, inputs, outputs, succeeded):
    """The points that failed, those that passed with no root, and the largest error that passed.

    An unknown's error is one more Newton step on the eager residual, as a share of that unknown.
    A complementarity is taken on the branch that the result is on.
    """
    import neml2aot
    from neml2aot.models.equations import Equations

    system = neml2aot.load_model(path, "update").system
    equations, known = Equations(system, dict.fromkeys(system.unknowns, ())), inputs | outputs
    values = {name: kind(known[name][succeeded]) for name, kind in system.model.input_spec.items()}
    count = int(succeeded.sum())
    u = equations.columns.pack(values, [count])
    binds, wrong_side = (u > 0).double(), torch.zeros(count, dtype=torch.bool)
    with torch.no_grad():
        givens = equations.on_branch(values, binds)
        residual, inverse = equations.linearise(lambda x: equations.residual(x, givens), u)
        steps = equations.columns.unpack(inverse(residual))
        if system.switches:
            other = equations.residual(u, equations.on_branch(values, 1 - binds))
            wrong_side = (other[:, equations.switch_rows(u)] < 0).any(-1)

    def norm(x):
        return x.data.reshape(count, -1).norm(dim=-1)

    shares = [torch.where(norm(x) == 0, 0, norm(x) / norm(values[n])) for n, x in steps.items()]
    errors = torch.stack(shares).amax(0)
    return len(succeeded) - count, int((~(errors <= ROOT) | wrong_side).sum()), float(errors.max())


def run_compiled(path, inputs, emit="kernel", opt_level=2):
    import neml2aot

    folder = path.with_suffix("")
    neml2aot.export_model_for_aoti(path, "update", folder, emit=emit, opt_level=opt_level)
    model = neml2aot.aoti.Model(folder)
    try:
        outputs = model.forward({name: inputs[name] for name in model.input_names})
    except neml2aot.ConvergenceError as error:
        return error.outputs, error.converged_mask
    return outputs, torch.ones(len(inputs["t"]), dtype=torch.bool)


def run_neml2(path, inputs):
    """One point at a time, since one failure ends NEML2's whole batch."""
    import neml2

    torch.set_default_dtype(torch.float64)
    model, count = neml2.load_model(path, "update"), len(inputs["t"])
    outputs = {
        name: torch.zeros(count, *kind.BASE_SHAPE) for name, kind in model.output_spec.items()
    }
    succeeded = torch.zeros(count, dtype=torch.bool)
    for i in range(count):
        point = {name: kind(inputs[name][i : i + 1]) for name, kind in model.input_spec.items()}
        try:
            with torch.no_grad():
                found = model.call_by_name(point)
        except (neml2.solvers.ConvergenceError, torch.linalg.LinAlgError):
            continue
        succeeded[i] = True
        for name, value in found.items():
            outputs[name][i] = value.data[0]
    return outputs, succeeded


def run_peer(python, path, inputs):
    points = path.with_suffix(".pt")
    torch.save(inputs, points)
    subprocess.run([python, "-P", __file__, path, "--as-peer", points], check=True)
    return torch.load(points)


def sweep(label, path, inputs, args):
    def report(solver, inputs, result):
        failed, wrong, worst = count_outcomes(path, inputs, *result)
        print(
            f"{label:24}{solver:10}{len(inputs['t']):8}{failed:8}{wrong:10}{worst:16.1e}",
            flush=True,
        )

    report(args.emit, inputs, run_compiled(path, inputs, args.emit, args.level))
    if args.peer:
        few = {name: x[: args.peer_points].clone() for name, x in inputs.items()}
        report(args.emit, few, run_compiled(path, few, args.emit, args.level))
        report("NEML2", few, run_peer(args.peer, path, few))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("materials", nargs="*", default=list(MATERIALS), help=", ".join(MATERIALS))
    parser.add_argument("--points", type=int, default=10_000)
    parser.add_argument("--emit", choices=["kernel", "pt2"], default="kernel")
    parser.add_argument("-O", dest="level", type=int, default=2)
    parser.add_argument("--peer", metavar="PYTHON", help="an interpreter that has NEML2")
    parser.add_argument("--peer-points", type=int, default=200, help="the first so many")
    parser.add_argument("--as-peer", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.as_peer:
        torch.save(run_neml2(*args.materials, torch.load(args.as_peer)), args.as_peer)
        return

    print(f"{'material':24}{'solver':10}  points  failed  no root   largest error")
    for material, unit in itertools.product(args.materials, UNITS):
        with tempfile.TemporaryDirectory() as folder:
            path = restated(material, UNITS[unit], folder)
            sweep(f"{material}, {unit}", path, sample(material, args.points, UNITS[unit]), args)


if __name__ == "__main__":
    main()
