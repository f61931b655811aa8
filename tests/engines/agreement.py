"""Checks a compiled model's values and every kind of derivative, from two independent sources."""

import math
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_map

import neml2aot
from neml2aot.models.implicit import ImplicitUpdate
from neml2aot.models.parameters import resolve_parameters


def raw(values):
    return {name: value.data for name, value in values.items()}


def size(tensor):
    return float(tensor.detach().abs().max()) if tensor.numel() else 0.0


def assert_close(actual, expected, rtol, floor=0.0, what=""):
    """Relative to the size of the whole. A constant block may lack the batch axes."""
    assert actual.shape == expected.shape[expected.ndim - actual.ndim :], what
    error, scale = size(actual - expected), size(expected)
    assert error <= rtol * scale + floor, f"{what}: off by {error:.3g} in {scale:.3g}"


@dataclass
class Reference:
    """`at` holds inputs and parameters, `blocks[output][source]` the derivatives by them."""

    at: dict
    parameters: list
    outputs: dict
    blocks: dict
    batch: tuple

    @classmethod
    def of(cls, eager, inputs, patterns=("*",), batch=None):
        outputs, by_input = eager.jacobian(inputs)
        by_parameter = eager.param_jacobian(inputs, patterns)[1]
        slots = resolve_parameters(eager, patterns)
        values = {key: leaf.parameter(name).data.detach() for key, (leaf, name) in slots.items()}
        blocks = {name: by_input[name] | by_parameter[name] for name in outputs}
        if not inputs:
            outputs, blocks = tree_map(lambda x: x.expand(*batch, *x.shape), (outputs, blocks))
        batch = batch or tuple(next(iter(outputs.values())).shape[:1])
        return cls(raw(inputs) | values, list(values), outputs, blocks, batch)

    @property
    def inputs(self):
        return {name: x for name, x in self.at.items() if name not in self.parameters}

    def scale(self, source):
        return size(self.at[source]) or 1.0

    def round_off(self, output):
        """What is left in an output whose terms cancel."""
        terms = [size(block) * size(self.at[s]) for s, block in self.blocks[output].items()]
        return 1e-13 * max(size(self.outputs[output]), *terms, 1e-3)

    def matrix(self, output, source):
        """The block as (points, rows, columns)."""
        rows = self.outputs[output].numel() // math.prod(self.batch)
        return self.blocks[output][source].reshape(math.prod(self.batch), rows, -1)


def assert_blocks(blocks, reference, sources, rtol):
    for output in reference.outputs:
        for source in sources:
            floor = reference.round_off(output) / reference.scale(source)
            wanted = reference.blocks[output][source]
            assert_close(blocks[output][source], wanted, rtol, floor, f"{output}:{source}")


def assert_agrees(model, reference, rtol=1e-8, others=None):
    """`others` are inputs that the reference does not know, and that do not affect it."""
    ref, inputs = reference, (others or {}) | reference.inputs
    generator = torch.Generator().manual_seed(0)

    def random(like, scale):
        return scale * torch.randn(like.shape, generator=generator, dtype=like.dtype)

    def check_values(outputs):
        for name, wanted in ref.outputs.items():
            assert outputs[name].shape == wanted.shape
            assert_close(outputs[name], wanted, rtol, ref.round_off(name), name)

    check_values(model.forward(inputs))
    for call, sources in ((model.jacobian, ref.inputs), (model.param_jacobian, ref.parameters)):
        if sources:
            outputs, blocks = call(inputs)
            check_values(outputs)
            assert_blocks(blocks, ref, sources, rtol)

    points = math.prod(ref.batch)
    if tangents := {name: random(x, ref.scale(name)) for name, x in ref.inputs.items()}:
        outputs, changes = model.jvp(inputs, tangents)
        check_values(outputs)
        for name, like in ref.outputs.items():
            terms = [ref.matrix(name, s) @ dx.reshape(points, -1, 1) for s, dx in tangents.items()]
            floor = 10 * ref.round_off(name) + rtol * max(map(size, terms))
            assert_close(changes[name], sum(terms).view(like.shape), rtol, floor, f"jvp {name}")

    weights = {name: random(y, 1e-13 / ref.round_off(name)) for name, y in ref.outputs.items()}
    by_input, by_parameter = model._vjp(inputs, weights)
    if ref.parameters:
        torch.testing.assert_close(model.param_vjp(inputs, weights), by_parameter, rtol=0, atol=0)
    for source, like in ref.at.items():
        terms = [w.reshape(points, 1, -1) @ ref.matrix(name, source) for name, w in weights.items()]
        shared = like.numel() < terms[0].numel()
        wanted = (sum(terms).sum(0) if shared else sum(terms)).view(like.shape)
        floor = 1e-11 / ref.scale(source) + rtol * max(map(size, terms))
        assert_close((by_input | by_parameter)[source], wanted, rtol, floor, f"vjp {source}")


def assert_matches_differences(model, inputs, rtol=1e-5, step=1e-6):
    """Every block against central differences of `forward`. Inputs have one batch axis."""
    outputs, by_input = model.jacobian(inputs)
    by_parameter, parameters = model.param_jacobian(inputs)[1], model.named_parameters()
    for port in (*model.metadata["inputs"], *model.metadata["parameters"]):
        source, shape = port["name"], (*port["sub_batch_shape"], *port["base_shape"])
        x, count = (inputs | parameters)[source], math.prod(shape)
        h = step * (size(x) or 1e-2)
        # All the columns in one call, along a new first batch axis.
        units = h * torch.eye(count, dtype=x.dtype).view(count, 1, *shape)
        above, below = (
            model.forward(inputs | moved) if source in inputs else model.forward(inputs, moved)
            for moved in ({source: x + units}, {source: x - units})
        )
        for name, y in outputs.items():
            slopes = ((above[name] - below[name]) / (2 * h)).movedim(0, -1)
            block = (by_input[name] | by_parameter[name])[source]
            floor = 1e-13 * size(y) / h
            assert_close(block, slopes.reshape(*y.shape, *shape), rtol, floor, f"{name}:{source}")


def typed(eager, model, inputs):
    """Raw inputs with the sub-batch axes that the compiled model has."""
    ranks = {port["name"]: len(port["sub_batch_shape"]) for port in model.metadata["inputs"]}
    return {name: eager.input_spec[name](x, ranks[name]) for name, x in inputs.items()}


def driven(path, model, steps, driver="driver", **options):
    """The eager model, and what its driver gives it at these steps, as one batch.

    Of a driver's own batch, the last point is taken.
    """
    run = neml2aot.load_input(path, **options).get_driver(driver)
    run.nsteps = max(steps) + 1
    with torch.no_grad():
        run.run()
    inputs = {}
    for port in model.metadata["inputs"]:
        name, shape = port["name"], (*port["sub_batch_shape"], *port["base_shape"])
        found = [run.result_in[step].get(name) for step in steps]
        zero = torch.zeros(shape, dtype=torch.float64)
        points = [zero if x is None else x.data.reshape(-1, *x.point_shape)[-1] for x in found]
        inputs[name] = torch.stack([zero + x for x in points])
    return run.model, inputs


def tighten(model, eager=None):
    """Converge to round-off, which differences of results need."""
    model.set_solver_config(substep_del_tol=1e-10)
    for update in updates(eager) if eager else ():
        update.solver.substep_del_tol = 1e-10


def updates(eager):
    return [part for part in eager.modules() if isinstance(part, ImplicitUpdate)]
