"""Shapes, names, parameters and mistakes in calls, on linear elasticity and its closed form."""

import copy
import pickle
import signal

import numpy as np
import pytest
import torch
from engines.agreement import assert_close
from support import HIT, compiled

from neml2aot import ConvergenceError, InputError, aoti
from neml2aot.aoti.executors import Pt2Executor

SOURCE = HIT / "elasticity.i"
E, NU = "elasticity.E", "elasticity.nu"
EVERYTHING = {"model": None, "promoted": [E, NU], "derivatives": [":"]}


@pytest.fixture(scope="module", params=["kernel", "pt2"])
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def artifact(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("elasticity") / "model"
    compiled(SOURCE, folder, emit=engine, **EVERYTHING)
    return folder


@pytest.fixture
def model(artifact):
    model = aoti.Model(artifact)
    model.set_parameter(E, 1000.0)
    model.set_parameter(NU, 0.25)
    # Calls that are known to be short go another way through the binding, which must be tested too.
    inputs = {"strain": random(256, 6)}
    for mode, call in enumerate((model.forward, model.jacobian) * (model.engine == "kernel")):
        tries = (call(inputs) for _ in range(1000))
        assert any(model._runtime.plain(mode, inputs, model.named_parameters(), 1) for _ in tries)
    return model


def random(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def stiffness(modulus=1000.0):
    """At a Poisson's ratio of 1/4, both of Lame's constants are 0.4 E."""
    trace = torch.tensor([1.0, 1, 1, 0, 0, 0], dtype=torch.float64)
    unit = 0.4 * (torch.outer(trace, trace) + 2 * torch.eye(6))
    return torch.as_tensor(modulus, dtype=torch.float64)[..., None, None] * unit


def stress(strain, modulus=1000.0):
    return (stiffness(modulus) @ strain[..., None])[..., 0]


def assert_exact(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-12, atol=1e-10)


STRAINS = {
    "one point": random(6),
    "batch of one": random(1, 6),
    "empty": random(0, 6),
    "empty inside": random(2, 0, 3, 6),
    "three axes": random(2, 4, 3, 6),
    "six by six": random(6, 6),
    "transposed": random(6, 9).T,
    "permuted": random(4, 3, 6).transpose(0, 1),
    "every other": random(18, 12)[::2, ::2],
    "offset": random(11, 9)[2:, 1:7],
    "expanded": random(3, 1, 6).expand(3, 5, 6),
    "lazily negated": torch.complex(random(9, 6), random(9, 6)).conj().imag,
    "lazily zero": torch._efficientzerotensor(9, 6, dtype=torch.float64)[2:],
    "expanded components": random(9, 1).expand(9, 6),
}


@pytest.mark.parametrize("strain", STRAINS.values(), ids=STRAINS)
def test_any_batch_shape_and_strides(model, strain):
    inputs, wanted = {"strain": strain}, stress(strain)
    assert_exact(model.forward(inputs)["stress"], wanted)
    assert_exact(model.jvp(inputs, inputs)[1]["stress"], wanted)
    assert_exact(model.param_jacobian(inputs)[1]["stress"][E], wanted / 1000)
    assert_exact(model.param_vjp(inputs, {"stress": strain})[E], (strain * wanted).sum() / 1000)
    block = model.jacobian(inputs)[1]["stress"]["strain"]
    assert_exact(block, stiffness() if strain.numel() else stiffness().expand(*strain.shape, 6))


def test_inputs_parameters_and_seeds_broadcast(model):
    strain, moduli, weight = random(5, 1, 6), 1000 * random(3), random(6)
    inputs, overrides = {"strain": strain}, {E: moduli}
    outputs, blocks = model.jacobian(inputs, overrides)
    assert_exact(outputs["stress"], stress(strain, moduli))
    assert_exact(blocks["stress"]["strain"], stiffness(moduli).expand(5, 3, 6, 6))
    change = model.jvp(inputs, {"strain": weight}, overrides)[1]["stress"]
    assert_exact(change, stress(weight, moduli).expand(5, 3, 6))
    gradients = model.param_vjp(inputs, {"stress": weight}, overrides)
    assert_exact(gradients[E], (stress(strain, 1.0) @ weight).sum().expand(3))
    assert gradients[NU].shape == ()


def test_numpy_in_gives_numpy_out(model):
    strain = random(7, 6).numpy()
    frozen = strain.copy()
    frozen.flags.writeable = False
    for given in (strain, strain[::-1], np.asfortranarray(strain), frozen):
        outputs, blocks = model.jacobian({"strain": given})
        assert type(outputs["stress"]) is type(blocks["stress"]["strain"]) is np.ndarray
        np.testing.assert_allclose(outputs["stress"], given @ stiffness().numpy(), rtol=1e-12)


@pytest.mark.parametrize(
    ("inputs", "overrides", "message"),
    [
        ({"strain": random(2, 5)}, {}, r"'strain' has the shape \(2, 5\).*\(6,\)"),
        ({"strain": random(6, 1)}, {}, "'strain' has the shape"),
        ({"strain": random()}, {}, "'strain' has the shape"),
        ({"strain": random(6).float()}, {}, "'strain'.*float32"),
        ({"strain": torch.ones(6, dtype=torch.int64)}, {}, "'strain'.*int64"),
        ({"strain": np.ones(6, dtype=complex)}, {}, "'strain'.*complex"),
        ({"strain": random(6).to("meta")}, {}, "'strain'.*meta"),
        ({"strain": "six"}, {}, "'strain' is not an array"),
        ({}, {}, "no value was given for 'strain'"),
        ({"strain": random(6), "strian": random(6)}, {}, "no input 'strian'.*strain"),
        ({"strain": random(6)}, {"E": 1.0}, f"no promoted parameter 'E'.*{E}"),
        ({"strain": random(4, 6)}, {E: random(3)}, rf"'{E}' has the batch shape \(3,\)"),
    ],
)
def test_bad_call_names_the_variable(model, inputs, overrides, message):
    with pytest.raises(InputError, match=message):
        model.forward(inputs, overrides)


def test_bad_seed_or_parameter_names_the_variable(model):
    inputs = {"strain": random(4, 6)}
    with pytest.raises(InputError, match="no input 'stress'"):
        model.jvp(inputs, {"stress": random(4, 6)})
    with pytest.raises(InputError, match="'stress' has the shape"):
        model.param_vjp(inputs, {"stress": random(4)})
    with pytest.raises(InputError, match=f"Did you mean '{E}'"):
        model.set_parameter("elasticity.e", 1.0)


def test_parameter_changed_in_place_changes_the_model(model):
    model.named_parameters()[E].mul_(2)
    assert_exact(model.forward({"strain": random(6)})["stress"], stress(random(6), 2000.0))


def test_parameter_sets_are_saved_and_loaded_whole(model, artifact, tmp_path):
    moduli, path = 1000 * random(3), tmp_path / "set.safetensors"
    model.set_parameter(E, moduli)
    model.save_parameters(path)
    other = aoti.Model(artifact)
    other.load_parameters(path)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(InputError, match=path.name):
        other.load_parameters(path)
    assert_exact(other.forward({"strain": random(6)})["stress"], stress(random(6), moduli))


def test_renamed_and_pinned(engine, tmp_path):
    renames = {"inputs": {"strain": "e"}, "outputs": {"stress": "s"}, "parameters": {E: "E"}}
    options = {"renames": renames, "dynamic_batch": False, "example_batch_shape": "(2, 3)"}
    model = compiled(SOURCE, tmp_path / "model", emit=engine, **EVERYTHING, **options)
    strain = random(2, 3, 6)
    outputs, blocks = model.param_jacobian({"e": strain}, {"E": 1000.0, NU: 0.25})
    assert_exact(outputs["s"], stress(strain))
    assert_exact(blocks["s"]["E"], stress(strain, 1.0))
    with pytest.raises(InputError, match=r"batch shape \(2, 3\), but got \(6,\)"):
        model.forward({"e": random(6, 6)})


def test_float32_without_derivatives(engine, tmp_path):
    model = compiled(SOURCE, tmp_path / "model", None, engine, dtype="float32", promoted=[E, NU])
    inputs = {"strain": random(9, 6).float()}
    found = model.forward(inputs, {E: 1000.0, NU: 0.25})["stress"]
    assert found.dtype == torch.float32
    assert_close(found, stress(random(9, 6)), 1e-6)
    with pytest.raises(InputError, match=r"'strain'.*float64"):
        model.forward({"strain": random(6)})
    with pytest.raises(InputError, match="Add -d OUTPUT:INPUT"):
        model.jacobian(inputs)
    with pytest.raises(InputError, match="Add -p NAME and -d OUTPUT:NAME"):
        model.param_vjp(inputs, {"stress": inputs["strain"]})


@pytest.mark.parametrize("bad", [0, 700])
def test_a_constant_block_of_a_large_batch(model, bad):
    strain = random(1000, 6)
    outputs, blocks = model.jacobian({"strain": strain})
    torch.testing.assert_close(blocks["stress"]["strain"], stiffness())
    torch.testing.assert_close(outputs["stress"], strain @ stiffness())
    strain[bad, 2] = torch.nan
    with pytest.raises(ConvergenceError, match=f"1 of 1000 .* is point {bad}:") as caught:
        model.jacobian({"strain": strain})
    good = torch.arange(1000) != bad
    assert torch.equal(caught.value.converged_mask, good)
    assert torch.equal(caught.value.outputs["stress"][good], outputs["stress"][good])


def test_lazy_negation_is_seen_in_every_argument(model):
    def lazy(x):
        return torch._neg_view(-torch.as_tensor(x, dtype=torch.float64))

    strain, seed = random(5, 6), 1 + random(5, 6)
    assert_exact(model.forward({"strain": strain}, {E: lazy(7.0)})["stress"], stress(strain, 7))
    assert_exact(model.jvp({"strain": strain}, {"strain": lazy(seed)})[1]["stress"], stress(seed))
    gradient = model.param_vjp({"strain": strain}, {"stress": lazy(seed)})[E]
    assert_exact(gradient, (seed * stress(strain, 1)).sum())
    model.set_parameter(E, lazy(8.0))
    assert_exact(model.forward({"strain": strain})["stress"], stress(strain, 8))
    model.named_parameters()[E] = lazy(9.0)
    assert_exact(model.forward({"strain": strain})["stress"], stress(strain, 9))


def test_memory_that_does_not_hold_the_values_is_refused(model):
    class Doubled(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *_):
            raise NotImplementedError

    strain = random(5, 6)
    masked = np.ma.masked_greater(strain.numpy(), 0.5)
    for value in (torch.Tensor._make_subclass(Doubled, strain), masked):
        with pytest.raises(InputError, match="'strain'"):
            model.forward({"strain": value})
    assert_exact(model.forward({"strain": torch.nn.Parameter(strain)})["stress"], stress(strain))


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copy_has_parameters_of_its_own(model, twin_of):
    strain, module = random(5, 6), aoti.Module(model)
    twin, module_twin = twin_of(model), twin_of(module)
    with torch.no_grad():
        model.named_parameters()[E] *= 2
        module.get_parameter(E).mul_(3)
    assert twin.engine == model.engine
    assert_exact(twin.forward({"strain": strain})["stress"], stress(strain))
    module_twin({"strain": strain})["stress"].sum().backward()
    assert_exact(module_twin.get_parameter(E).grad, stress(strain, 1).sum())
    assert module_twin.get_parameter(E) == 1000 and module.get_parameter(E).grad is None


@pytest.mark.usefixtures("interruptible")
def test_interrupt_within_a_graph_stays_an_interrupt(artifact, engine, monkeypatch):
    if engine == "kernel":
        pytest.skip("a kernel runs no Python")
    monkeypatch.setattr(Pt2Executor, "run", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        aoti.Model(artifact).forward({"strain": random(6)})
