"""Several segments, unknowns by grain, pivots that cancel, and only some derivatives."""

import pytest
import torch
from engines.agreement import (
    Reference,
    assert_agrees,
    assert_close,
    assert_matches_differences,
    driven,
    tighten,
    typed,
)
from models.toy_laws import block
from support import HIT, compiled

import neml2aot
from neml2aot import InputError

EVERYTHING = {"promoted": "*", "derivatives": [":"]}


def formula(to, inputs, text, p=1.0):
    return block(f"make_{to}", "Formula", from_=inputs, to=to, formula=text, p=p)


def solve(name, unknowns, structure="dense"):
    """The blocks that solve for the unknowns, given formulas for `<unknown>_residual`."""
    parts = " ".join(f"make_{x}_residual" for x in unknowns.replace(";", "").split())
    system = block(
        name, "NonlinearSystem", model=f"{name}_all", unknowns=unknowns, structure=structure
    )
    models = [
        block(f"{name}_all", "ComposedModel", models=parts),
        block(name, "ImplicitUpdate", equation_system=name, solver="newton"),
    ]
    return "\n".join([*models, "[]", "[EquationSystems]", system, "[]", "[Models]"])


def write(folder, members, *blocks, settings="", **options):
    top = block("model", "ComposedModel", models=members, **options)
    solver = ["[Solvers]", block("newton", "Newton"), "[]"]
    (folder / "model.i").write_text("\n".join([settings, "[Models]", *blocks, top, "[]", *solver]))
    return folder / "model.i"


def check(path, model, inputs, eager=None):
    eager = eager or neml2aot.load_model(path, "model")
    tighten(model, eager)
    assert_agrees(model, Reference.of(eager, typed(eager, model, inputs)))
    assert_matches_differences(model, inputs)


def seeded(model):
    generator = torch.Generator().manual_seed(0)
    shapes = {port["name"]: (5, *port["sub_batch_shape"]) for port in model.metadata["inputs"]}
    return {
        name: 0.2 + torch.rand(shape, generator=generator, dtype=torch.float64)
        for name, shape in shapes.items()
    }


@pytest.fixture
def chain(unusual_laws, tmp_path):
    """A formula, a solve for three grains and their mean, a second solve, and a formula."""
    return write(
        tmp_path,
        "make_load first second make_y",
        formula("load", "f s", "p * a * b", 0.7),
        formula("u_residual", "u m load", "a + p * a**3 + 0.3 * a * b - c", 0.4),
        formula("m_residual", "m u", "a - p * mean(b * b)", 0.9),
        solve("first", "u; m", "block dense"),
        formula("v_residual", "v m s", "a + p * a**3 - b * c", 0.2),
        solve("second", "v"),
        formula("y", "v u f", "p * a * b + c", 1.3),
        settings="[Settings]\n[example_batch_shape]\nf = '(2; 3)'\nu = '(2; 3)'\n[]\n[]",
        additional_outputs="m",
    )


@pytest.mark.parametrize("engine", ["kernel", pytest.param("pt2", marks=pytest.mark.slow)])
def test_derivatives_chain_through_segments_and_grains(engine, chain, tmp_path):
    model = compiled(chain, tmp_path / "model", emit=engine, **EVERYTHING)
    kinds = [segment["kind"] for segment in model.metadata["segments"]]
    assert kinds == ["forward", "implicit", "implicit", "forward"]
    check(chain, model, seeded(model))


def test_only_the_pairs_asked_for_exist(chain, tmp_path):
    pairs = ["y:s", "m:s", "m:f", "y:make_y.p"]
    model = compiled(chain, tmp_path / "model", promoted="*", derivatives=pairs)
    eager, inputs = neml2aot.load_model(chain, "model"), seeded(model)
    tighten(model, eager)
    wanted = Reference.of(eager, typed(eager, model, inputs)).blocks
    blocks = model.jacobian(inputs)[1]
    assert {y: sorted(row) for y, row in blocks.items()} == {"y": ["s"], "m": ["f", "s"]}
    for y, row in blocks.items():
        for x, found in row.items():
            assert_close(found, wanted[y][x], 1e-9)
    # A sum that lacks a term is left out.
    changes = model.jvp(inputs, {"f": inputs["f"]})[1]
    assert list(changes) == ["m"]
    assert_close(changes["m"], (wanted["m"]["f"] * inputs["f"]).sum(-1), 1e-9)
    gradients = model.param_vjp(inputs, {"y": inputs["f"]})
    assert list(gradients) == ["make_y.p"]
    assert_close(gradients["make_y.p"], (wanted["y"]["make_y.p"] * inputs["f"]).sum(), 1e-9)
    with pytest.raises(InputError, match=r"Add -d \w:v"):
        model.jvp(inputs, {"v": inputs["v"]})
    with pytest.raises(InputError, match=r"Add -d m:make_y\.p"):
        model.param_vjp(inputs, {"m": inputs["s"]})


@pytest.mark.parametrize("pairs", [[":"], [":k", ":p"]], ids=["all", "few"])
def test_dense_route_takes_over_where_a_pivot_cancels(pairs, unusual_laws, tmp_path):
    """The matrix is [[1 - k, 1], [2, 1 - k]], so at k = 1 no pivot on the diagonal will do."""
    path = write(
        tmp_path,
        "both",
        formula("u_residual", "u v k", "a - c * a + b - p", 3.0),
        formula("v_residual", "v u k", "a - c * a + 2 * b - p", 5.0),
        solve("both", "u v"),
    )
    pairs = [pair.replace(":p", ":make_u_residual.p") for pair in pairs]
    model = compiled(path, tmp_path / "model", promoted="*", derivatives=pairs)
    k = torch.tensor([0.5, 1, 1 + 1e-13, 3, 1 - 1e-7, 1], dtype=torch.float64)
    inputs = {"u": 0 * k, "v": 0 * k, "k": k}
    # One step is exact, so no iteration can make up for a bad solve.
    model.set_solver_config(miters=1)
    (outputs, blocks), determinant = model.jacobian(inputs), (1 - k) ** 2 - 2
    u, v = (3 * (1 - k) - 5) / determinant, (5 * (1 - k) - 6) / determinant
    assert_close(outputs["u"], u, 1e-14)
    assert_close(blocks["u"]["k"], ((1 - k) * u - v) / determinant, 1e-14)
    model.set_solver_config(miters=25)
    assert_close(model.forward(inputs | {"u": 1e-30 * k, "v": 1e-12 * k})["u"], u, 1e-12)
    if pairs == [":"]:
        check(path, model, inputs)


@pytest.mark.parametrize(
    "name",
    ["j2_plasticity", "gurson", "phase_field", "chaboche", "crystal_plasticity"]
    + [
        pytest.param(name, marks=pytest.mark.slow)
        for name in ("polycrystal", "curing", "diffusion")
    ],
)
def test_ready_made_model_as_a_kernel(name, tmp_path):
    check_ready_made(name, "kernel", tmp_path)


@pytest.mark.slow
def test_polycrystal_on_graphs(tmp_path):
    check_ready_made("polycrystal", "pt2", tmp_path)


def check_ready_made(name, engine, folder):
    path = HIT / f"{name}.i"
    model = compiled(path, folder / "model", emit=engine, driver="driver", **EVERYTHING)
    eager, inputs = driven(path, model, [2, 9, 12])
    check(path, model, inputs, eager)
