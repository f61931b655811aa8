"""A transformed program as a kernel that Python calls, beside the eager model that it came from."""

import torch

from neml2aot import aoti
from neml2aot.compiler.build import build
from neml2aot.compiler.driver import export, plan_builds
from neml2aot.compiler.load import load
from neml2aot.compiler.options import Options
from neml2aot.compiler.run import Run
from neml2aot.compiler.source import read
from neml2aot.program import Pair
from neml2aot.program.roles import Roles
from neml2aot.program.state import State

LOADS = ("strain", "E", "deformation_rate", "strain_rate", "stretching")

UNIAXIAL_STRESS = (1, 2, 3, 4, 5)


def tensor(values):
    return torch.as_tensor(values, dtype=torch.float64)


def exported(source, model="model", **options):
    options = Options(source, model=model, **options)
    with Run() as run:
        return export(load(options, read(options)), options, run)


class Transformed:
    def __init__(self, source, transform, model="model", **options):
        options = Options(source, model=model, emit=("kernel",), **options)
        self.eager, loaded = (load(options, read(options)) for _ in range(2))
        self.eager = self.eager.model
        with Run() as run:
            program = transform(export(loaded, options, run))
            stresses = [x for x in program.outputs if x.name in ("stress", "cauchy_stress", "S")]
            loads = [x for x in program.inputs if x.name in LOADS]
            self.program = program.with_pairs(Pair(stresses[0], x) for x in loads)
            artifact = build(plan_builds(self.program, loaded, options, run), options, run)
        with artifact.temporary_folder() as folder:
            self.kernel = aoti.Model(folder)
        self.stress = stresses[0].name

    def walk(self, steps, start=None):
        """The inputs, outputs and tangents of each step. State that is not given starts at zero."""
        shapes = {x.name: self.program.shapes[x.slot] for x in self.program.inputs}
        known = {name: tensor(0).expand(shape) for name, shape in shapes.items()} | (start or {})
        for step in steps:
            known |= {name: tensor(x) for name, x in step.items()}
            inputs = {name: known[name] for name in shapes}
            outputs, tangents = self.kernel.jacobian(inputs)
            yield inputs, outputs, tangents[self.stress]
            known |= Roles(history=State(shapes).sources).after(known | outputs)

    def differences(self, inputs, name, h):
        """The slopes of the stress in the six components of an input."""
        moves = h * torch.eye(6, dtype=torch.float64)
        ahead, behind = (
            self.kernel.forward(inputs | {name: inputs[name] + x})[self.stress]
            for x in (moves, -moves)
        )
        return (ahead - behind).T / (2 * h)

    def in_eager(self, inputs):
        spec = self.eager.input_spec
        ranks = {name: inputs[name].ndim - len(kind.BASE_SHAPE) for name, kind in spec.items()}
        typed = {name: kind.wrap(inputs[name], ranks[name]) for name, kind in spec.items()}
        with torch.no_grad():
            return {name: x.data for name, x in self.eager.evaluate(typed).items()}
