"""Each implicit model in hit/, restated in other units and beside an unknown of any size.

A point of the batch is one path in one system of units, so one kernel serves them all.
"""

import itertools
import re

import pytest
import torch
from support import HIT, compiled

import neml2aot
from neml2aot.models.parameters import resolve_parameters

# What 1 MPa, 1 s and 1 mm come to, and the size of the uncoupled unknown. The first is the file's.
YEAR = 3.15e7
UNITS = torch.tensor(
    [
        [1, 1, 1, 1],
        [1e6, 1, 1e-3, 1e14],
        [1e6, 1 / YEAR, 1e-3, 1e22],
        [1e6, 1e6, 1e6, 1e-15],
        [1e-3, 1e6, 1e-3, 1e22],
        [1e-3, 1 / YEAR, 1e6, 1e-15],
    ],
    dtype=torch.float64,
)
PATHS, STEPS = 4, 10

# The powers of stress, time, length and that size, by the last part of a name.
STRESS, RATE = (1, 0, 0, 0), (0, -1, 0, 0)
DIMENSIONS = dict.fromkeys(["E", "K", "G", "R", "C", "sy", "stress", "X1", "X2"], STRESS)
DIMENSIONS |= dict.fromkeys(["constant_strength", "initial_slope", "slip_hardening"], STRESS)
DIMENSIONS |= dict.fromkeys(["saturated_hardening", "total.weight_2"], STRESS)
DIMENSIONS |= dict.fromkeys(["gamma0", "p0", "deformation_rate", "vorticity", "load"], RATE)
DIMENSIONS |= {"flow_rate": RATE, "flow_rate.eta": (1, 1 / 3, 0, 0), "dashpot.eta": (1, 1, 0, 0)}
DIMENSIONS |= {"A": (-1, -1, 0, 0), "t": (0, 1, 0, 0), "abscissa": (0, 1, 0, 0)}
DIMENSIONS |= {"dx": (0, 0, 1, 0), "inner_flux.prefactor": (0, -1, 2, 0)}
DIMENSIONS |= {"concentration": (0, 0, -3, 0), "rho": (0, 0, 0, 1), "crowding.eta": (0, 0, 0, 1)}
DIMENSIONS |= {"recovery.weight_0": (0, -1, 0, 1)}

# rho' = -rho^2 / 10
BYSTANDER = """[Models]
  [crowding]
    type = PerzynaPlasticFlowRate
    yield_function = rho
    flow_rate = crowding
    reference_stress = 1
    exponent = 2
  []
  [recovery]
    type = ScalarLinearCombination
    from = crowding
    to = rho_rate
    weights = -0.1
  []
  [step_rho]
    type = ScalarBackwardEulerTimeIntegration
    variable = rho
  []
[]
"""

# The strain amplitude or the typical time step, and the pair whose tangent is compared.
MODELS = {
    "j2_plasticity": (5e-3, 1, "stress:strain"),
    "gurson": (6e-3, 1, "stress:strain"),
    "chaboche": (4e-3, 1, "stress:strain"),
    "viscoplasticity": (4e-3, 1, "stress:strain"),
    "maxwell": (1e-2, 1, "stress:strain"),
    "phase_field": (1.5e-3, 1, "stress:strain"),
    "curing": (0, 60, "cure:cure~1"),
    "diffusion": (0, 0.1, "concentration:concentration~1"),
    "crystal_plasticity": (2e-3, 1, "stress:deformation_rate"),
    "polycrystal": (2e-3, 1, "stress:slip_hardening~1"),
}
AT_SITES = {
    "diffusion": ["concentration"],
    "polycrystal": ["elastic_strain", "slip_hardening", "orientation"],
}


def factor(name, model):
    """One for each point."""
    parts = name.removesuffix("~1").split(".")
    powers = DIMENSIONS.get(".".join(parts[-2:])) or DIMENSIONS.get(parts[-1], (0, 0, 0, 0))
    if (model, parts[-1]) == ("gurson", "flow_rate"):
        powers = (1, -1, 0, 0)  # its yield function has no unit
    return (UNITS ** torch.tensor(powers, dtype=torch.float64)).prod(-1).repeat_interleave(PATHS)


def by_point(factors, x):
    return factors.view(-1, *[1] * (x.ndim - 1)) * x


def restated(name, folder):
    text = (HIT / f"{name}.i").read_text()
    text = re.sub(
        r"(\[equations\].*?models = ')", r"\1crowding recovery step_rho ", text, flags=re.S
    )
    text = re.sub(r"(unknowns = '[^']*)", r"\1 rho", text)
    text = re.sub(r"(unknowns_Scalar = ')", r"\1rho ", text)
    if "unknowns_Scalar" not in text:
        text = text.replace("unknowns_SR2", "unknowns_Scalar = rho\n unknowns_SR2")
    shapes = "".join(f"{key} = '(2; 10)'\n" for key in AT_SITES.get(name, ()))
    settings = f"[Settings]\n[example_batch_shape]\n{shapes}[]\n[]\n"
    (folder / "model.i").write_text(text + BYSTANDER + settings)
    return folder / "model.i"


def loads(name):
    """For each step, what is prescribed: cycles in turning directions, with jumps in time."""
    amplitude, pace, _ = MODELS[name]
    generator = torch.Generator().manual_seed(len(name))

    def draw(*shape):
        return 2 * torch.rand(PATHS, *shape, generator=generator, dtype=torch.float64) - 1

    a, b, time, strain = draw(6), draw(6) / 3, torch.zeros(PATHS, dtype=torch.float64), 0
    a[0], b[0] = torch.tensor([1, -0.5, -0.5, 0, 0, 0]), 0
    # The polycrystal guesses its last rate, and gets lost if the step grows ten thousandfold.
    decades = 1 if name == "polycrystal" else 2
    for step in range(1, STEPS + 1):
        dt, angle = pace * 10 ** (decades * draw()), torch.tensor(0.8 * step, dtype=torch.float64)
        before, strain = strain, amplitude * (a * angle.sin() + b * (1 - angle.cos()))
        rate, axial = (strain - before) / dt[:, None], torch.eye(6, dtype=torch.float64)[0]
        found = {"t~1": time, "t": (time := time + dt), "strain": strain, "deformation_rate": rate}
        found |= {"vorticity": rate[:, 3:] / 2, "control": axial + 0 * rate, "load": axial * rate}
        yield {key: x.repeat(len(UNITS), *[1] * (x.ndim - 1)) for key, x in found.items()}


def follow(name, kernel, call):
    """The outputs and the tangent at each step, in the file's units. NaN where a point failed."""
    output, wrt = MODELS[name][2].split(":")
    shapes = {
        x["name"]: (*x["sub_batch_shape"], *x["base_shape"]) for x in kernel.metadata["inputs"]
    }
    state = {
        key: torch.zeros(len(UNITS) * PATHS, *shape, dtype=torch.float64)
        for key, shape in shapes.items()
    }
    first = {"rho~1": 1, "void_fraction~1": 0.02, "concentration~1": torch.arange(10) < 2}
    if "orientation~1" in state:
        first["orientation~1"] = torch.arange(state["orientation~1"][0].numel()).sin() / 4
    for key in first.keys() & state.keys():
        state[key] += torch.as_tensor(first[key]).view(shapes[key])
    for step, given in enumerate(loads(name)):
        inputs = {key: by_point(factor(key, name), given.get(key, x)) for key, x in state.items()}
        outputs, tangent = call(inputs, step >= STEPS - 2)
        outputs = {key: by_point(1 / factor(key, name), x.double()) for key, x in outputs.items()}
        state |= {f"{key}~1": x for key, x in outputs.items() if f"{key}~1" in state}
        if tangent:
            scale = factor(wrt, name) / factor(output, name)
            outputs["tangent"] = by_point(scale, tangent[output][wrt].double())
        yield outputs


def on_kernel(name, model):
    overrides = {
        key: by_point(factor(key, name), x.double()[None]).to(model.dtype)
        for key, x in model.named_parameters().items()
    }

    def call(inputs, _):
        try:
            return model.jacobian({k: x.to(model.dtype) for k, x in inputs.items()}, overrides)
        except neml2aot.ConvergenceError as error:
            return error.outputs, None

    return list(follow(name, model, call))


def eagerly(name, source, kernel):
    model = neml2aot.load_model(source, "model")
    ranks = {x["name"]: len(x["sub_batch_shape"]) for x in kernel.metadata["inputs"]}
    for key, (leaf, attribute) in resolve_parameters(model, kernel.named_parameters()).items():
        value = by_point(factor(key, name), getattr(leaf, attribute).data[None])
        setattr(leaf, attribute, torch.nn.Parameter(value))

    def call(inputs, with_tangent):
        typed = {key: model.input_spec[key](x, ranks[key]) for key, x in inputs.items()}
        if with_tangent:
            return model.jacobian(typed)
        with torch.no_grad():
            return {key: x.data for key, x in model.call_by_name(typed).items()}, None

    return list(follow(name, kernel, call))


def built(name, folder, dtype="float64"):
    source = restated(name, folder)
    names = resolve_parameters(neml2aot.load_model(source, "model"), ["*"])
    promoted = [key for key in names if (factor(key, name) != 1).any()]
    options = {"promoted": promoted, "derivatives": [MODELS[name][2]]}
    return source, compiled(source, folder / dtype, dtype=dtype, **options)


def errors(found, reference):
    """Of each tensor at each point, against that path in the file's units."""
    for (step, outputs), key in itertools.product(enumerate(found), reference[-1]):
        if key in outputs and key in reference[step]:
            wanted = reference[step][key][:PATHS].reshape(PATHS, -1).repeat(len(UNITS), 1)
            difference = (outputs[key].reshape(wanted.shape) - wanted).norm(dim=-1)
            yield step, key, difference, wanted.norm(dim=-1)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=pytest.mark.slow) if x == "polycrystal" else x for x in MODELS]
)
def test_results_do_not_depend_on_the_units(name, tmp_path):
    source, kernel = built(name, tmp_path)
    reference = on_kernel(name, kernel)
    assert "tangent" in reference[-1]
    for found in (reference, eagerly(name, source, kernel)):
        for step, key, difference, size in errors(found, reference):
            tolerance = 1e-5 if key == "tangent" else 1e-6
            assert (difference <= tolerance * size).all(), (step, key, difference / size)


@pytest.mark.parametrize(
    "name",
    [
        x if x in ("j2_plasticity", "viscoplasticity") else pytest.param(x, marks=pytest.mark.slow)
        for x in MODELS
    ],
)
def test_a_float32_point_is_close_or_reported(name, tmp_path):
    reference = on_kernel(name, built(name, tmp_path)[1])
    found = on_kernel(name, built(name, tmp_path, "float32")[1])
    largest = {key: max(x[key][:PATHS].abs().max() for x in reference) for key in reference[0]}
    for step, key, difference, _ in errors(found, reference):
        assert not (difference > 1e-3 * largest[key]).any(), (step, key, difference / largest[key])
    passed = torch.stack([x.reshape(len(x), -1).isfinite().all(-1) for x in found[-1].values()])
    # Where its load turns back, the polycrystal loses one path, and reports it.
    assert passed[:, :PATHS].all(0).sum() >= PATHS - (name == "polycrystal")


@torch.no_grad()
def test_round_off_bounds_hide_no_error_of_an_eager_crystal_in_float32():
    model = neml2aot.load_model(HIT / "crystal_plasticity.i", "model")
    random = torch.rand(100, 10, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    dt = 10 ** (2 * random[:, 9])
    given = {"t": dt, "deformation_rate": 4e-3 * (random[:, :6] - 0.5) / dt[:, None]}
    given["orientation~1"] = random[:, 6:9] - 0.5
    inputs = {
        key: given.get(key, torch.zeros(kind.BASE_SHAPE, dtype=torch.float64))
        for key, kind in model.input_spec.items()
    }
    exact = model.call_by_name(inputs)["stress"].data
    found = model.float().call_by_name({key: x.float() for key, x in inputs.items()})["stress"].data
    assert ((found - exact).norm(dim=-1) / exact.norm(dim=-1)).max() < 1e-5
