import copy

import pytest
import torch
from support import HIT, assert_matches, step_inputs

import neml2aot
from neml2aot import ConvergenceError, Input, Leaf, Output, Parameter
from neml2aot.schema import REGISTRY
from neml2aot.types import SR2, Scalar


def results(model, inputs):
    """The outputs, and the gradients of a loss by the strain and by every parameter."""
    strain = (inputs["strain"] * torch.tensor([[1.0], [1.5]])).requires_grad_()
    outputs = {n: y.data for n, y in model.call_by_name(inputs | {"strain": strain}).items()}
    sources = {"strain": strain} | dict(model.named_parameters())
    slopes = torch.autograd.grad(outputs["stress"].square().sum(), list(sources.values()))
    return outputs | {f"by {name}": x for name, x in zip(sources, slopes, strict=True)}


def test_a_model_that_solves(monkeypatch):
    eager, inputs = step_inputs(HIT / "maxwell.i", 3)
    model = neml2aot.load_model(HIT / "maxwell.i", "model")
    assert neml2aot.compile(model) is model
    for _ in range(2):
        expected = results(eager, inputs)
        with monkeypatch.context() as patch:
            patch.delattr("neml2aot.models.newton.solve")
            assert_matches(results(model, inputs), expected, 1e-8)
        with torch.no_grad():
            for each in (model, eager):
                each.elasticity.E *= 1.5
    assert_matches(model.jacobian(inputs)[1], eager.jacobian(inputs)[1])
    with pytest.raises(ConvergenceError, match="has no solution"):
        model.call_by_name(inputs | {"strain": inputs["strain"] * torch.nan})


def test_a_leaf_has_second_derivatives_and_can_be_copied():
    model = neml2aot.compile(neml2aot.load_model(HIT / "elasticity.i", "elasticity"))
    strain = torch.linspace(1, 2, 6, dtype=torch.float64).requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x: (model(SR2(x * x)).data / 1e5) ** 2, strain)
    twin = copy.deepcopy(model)
    with torch.no_grad():
        twin.E *= 2
    assert_matches(twin(strain).data, 2 * model(strain).data)


def test_an_equation_system():
    eager, inputs = step_inputs(HIT / "maxwell.i", 3)
    factory = neml2aot.load_input(HIT / "maxwell.i")
    neml2aot.compile(factory.get_equation_system("system"))
    assert_matches(results(factory.get_model("model"), inputs), results(eager, inputs), 1e-8)


def test_sub_batch_axes():
    eager, driver = (neml2aot.load_input(HIT / "diffusion.i").get_driver("driver") for _ in "ab")
    neml2aot.compile(driver.model)
    for each in (eager, driver):
        each.nsteps = 4
        each.run()
    assert_matches(driver.result(), eager.result())


class Network(Leaf):
    x = Input(Scalar)
    gain = Parameter(Scalar, default=2)
    y = Output(Scalar)

    def setup(self):
        self.layer = torch.nn.Linear(1, 1, dtype=torch.float64)

    def forward(self, x, gain):
        return gain * x.like(self.layer(x.data[..., None])[..., 0])


def test_a_network_goes_through_torch_compile(monkeypatch):
    monkeypatch.setitem(REGISTRY, "Network", Network)
    model = neml2aot.load_string("[Models/net] type = Network []").get_model("net")
    graphs = []
    neml2aot.compile(model, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    x = torch.arange(3.0, dtype=torch.float64)
    model(x).data.sum().backward()
    assert (len(graphs), model.layer.weight.grad.item()) == (1, 6)
    torch.nn.init.zeros_(model.layer.weight)
    assert_matches(model(x).data, 2 * model.layer.bias.expand(3))


def test_only_models_are_taken():
    with pytest.raises(TypeError, match="not str"):
        neml2aot.compile("model.i")
