import math

import pytest
import torch
from models.toy_laws import block, close, formula, implicit, scalars, uniform

from neml2aot import ConvergenceError, InputError
from neml2aot.models.linear import schur_solve
from neml2aot.types import Scalar

ROOT = [formula("u_residual", "u g", "p * x[0] * x[0] - x[1]")]
ARCTANGENT = [formula("u_residual", "u g", "atan(x[0] - x[1])")]
NAN = math.nan


def test_each_point_gets_the_bits_that_it_would_alone(tmp_path):
    model, g = implicit(tmp_path, ROOT, "u"), torch.tensor([1.0, 2.0, 1e6], dtype=torch.float64)
    (u,) = model(1.0, g)
    close(u, g.sqrt())
    assert u.data.tolist() == [model(1.0, x)[0].data.item() for x in g]


@pytest.mark.parametrize("batch", [(), (0,), (2, 3)])
def test_any_batch_shape(tmp_path, batch):
    g = uniform(*batch)
    close(implicit(tmp_path, ROOT, "u")(1.0, g)[0], g.sqrt())


def test_a_bad_guess_does_not_loosen_the_relative_test(tmp_path):
    # rel_tol alone would stop near u = 1000.
    model = implicit(tmp_path, ROOT, "u", solver={"max_its": 50})
    close(model(1e7, 2.0)[0], math.sqrt(2))


def test_a_residual_stuck_at_round_off_converges(tmp_path):
    model = implicit(tmp_path, ROOT, "u", solver={"abs_tol": 0, "rel_tol": 0})
    close(model(1.0, 2.0)[0], math.sqrt(2), 1e-15)


@pytest.mark.parametrize("kind", ["Newton", "NewtonWithLineSearch"])
def test_a_line_search_converges_where_full_steps_do_not(tmp_path, kind):
    model = implicit(tmp_path, ARCTANGENT, "u", solver={"type": kind})
    close(model(0.0, [0.5, 9.0])[0], [0.5, 9.0])


def test_a_failure_names_the_point_and_keeps_the_others(tmp_path):
    extra = [formula("v", "u", "2 * x[0]"), block("all", "ComposedModel", models="update v")]
    model = implicit(tmp_path, ROOT, "u", extra=extra, name="all")
    message = r"Models/update.*2 of 3 points. At point \[1\].*max_its = 25.*norms: 3"
    with pytest.raises(ConvergenceError, match=message) as caught:
        model(1.0, [4.0, -2.0, NAN])
    assert caught.value.converged_mask.tolist() == [True, False, False]
    close(caught.value.outputs["v"], [4.0, NAN, NAN])


def test_verbose_prints_iterations(tmp_path, capsys):
    implicit(tmp_path, ROOT, "u", solver={"verbose": "true"})(1.0, 4.0)
    assert "iteration 0: largest residual 3.000e+00" in capsys.readouterr().out


@pytest.mark.parametrize("transform", [torch.func.jacrev, torch.func.jacfwd])
def test_torch_func_differentiates_the_root(tmp_path, transform):
    model, g = implicit(tmp_path, ROOT, "u"), uniform(3)
    close(transform(lambda x: model(1.0, x)[0].data)(g), torch.diag(0.5 / g.sqrt()))


SECOND = {
    f"{outer.__name__}-{inner.__name__}": lambda f, x, outer=outer, inner=inner: outer(inner(f))(x)
    for outer in (torch.func.jacrev, torch.func.jacfwd)
    for inner in (torch.func.jacrev, torch.func.jacfwd)
} | {"autograd": torch.autograd.functional.hessian}


@pytest.mark.parametrize("second", SECOND)
def test_a_second_derivative_of_the_root_raises(tmp_path, second):
    model = implicit(tmp_path, ROOT, "u")
    with pytest.raises(RuntimeError, match="second derivative"):
        SECOND[second](lambda x: model(1.0, x)[0].data, uniform())


def test_autograd_reaches_parameters_but_not_the_guess(tmp_path):
    model, guess = implicit(tmp_path, ROOT, "u"), uniform().requires_grad_()
    model(guess, 9.0)[0].data.backward()
    close(model.get_parameter("rates.u_residual.p").grad, -1.5)
    assert guess.grad is None


def test_a_root_with_a_singular_jacobian_keeps_its_value(tmp_path):
    close(implicit(tmp_path, ROOT, "u")(0.0, 0.0)[0], 0.0)


def test_an_unknown_takes_the_sub_batch_of_its_residual(tmp_path):
    model, g = implicit(tmp_path, ROOT, "u"), Scalar(uniform(2, 3), 1)
    assert model.unknown_shapes({"g": g}, scalars(u=1.0)) == {"u": (3,)}
    close(model(1.0, g)[0], g.data.sqrt())
    with pytest.raises(InputError, match="sub-batch"):
        model(Scalar(uniform(4), 1), g)


@pytest.mark.parametrize("coupling", ["0", "0.3 * mean(x[0] * x[0])"])
def test_a_block_system_agrees_with_the_dense_one(tmp_path, coupling):
    laws = [
        formula("a_residual", "a b s g", f"x[0] + sin(x[1]) * x[2] / 4 - x[3] + {coupling}"),
        formula("b_residual", "a b s", "x[1] - x[0] * x[2] / 3"),
        formula("s_residual", "a b s", "2 * x[2] - mean(x[0] + x[1] * x[1])"),
    ]
    inputs = scalars(a=0.0, b=0.0, s=0.0) | {"g": Scalar(uniform(2, 5), 1)}
    inputs["a"] = Scalar(torch.zeros(5, dtype=torch.float64), 1)
    dense = implicit(tmp_path, laws, "s a b").jacobian(inputs)
    arrow = implicit(tmp_path, laws, "s; a b", system={"structure": "dense block"}).jacobian(inputs)
    torch.testing.assert_close(arrow, dense, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("m", [0, 2])
def test_schur_solve_satisfies_the_equations(m):
    shapes = [(4, 3, 3), (4, 3, m), (4, m, 3), (m, m), (4, 3, 5), (m, 5)]
    App, Aps, Asp, Ass, bp, bs = (uniform(2, *s, seed=i) for i, s in enumerate(shapes))
    xp, xs = schur_solve(App, Aps, Asp, Ass, bp, bs)
    close(App @ xp + Aps @ xs[:, None], bp)
    close((Asp @ xp).sum(1) + Ass @ xs, bs)


@pytest.mark.parametrize(
    ("unknowns", "options", "message"),
    [
        ("uu", {}, "Did you mean 'u'"),
        ("g", {}, "'g_residual' is not an output"),
        ("u g", {"system": {"residuals": "u_residual"}}, r"\[2\] unknowns"),
        ("u", {"system": {"structure": "blok"}}, "Did you mean 'block'"),
        ("u", {"system": {"structure": "block dense"}}, "one word for each"),
        ("u", {"solver": {"type": "DenseLU"}}, "must be one of Newton"),
        ("u", {"update": {"input_sensitivity_solver": "n"}}, "is a Newton"),
        ("u", {"update": {"incremental_variables": "u"}}, "not a given"),
    ],
)
def test_bad_systems_are_refused(tmp_path, unknowns, options, message):
    with pytest.raises(InputError, match=rf"model\.i:\d+.*{message}"):
        implicit(tmp_path, ROOT, unknowns, **options)


def test_shapes_follow_a_parameter_that_gains_a_batch(tmp_path):
    model, p = implicit(tmp_path, ROOT, "u"), uniform(3)
    close(model(1.0, 4.0)[0], 2.0)
    model.rates.u_residual.p = torch.nn.Parameter(p)
    close(model(1.0, 4.0)[0], (4 / p).sqrt())


def test_a_solve_inside_a_residual_is_refused(tmp_path):
    extra = [block("outer", "ImplicitUpdate", equation_system="nested", solver="n")]
    nested = block("nested", "NonlinearSystem", model="update", unknowns="g", residuals="u")
    with pytest.raises(InputError, match=r"nested.*\[Models/update\] \(.*model.i:\d+\)"):
        implicit(tmp_path, ROOT, "u", extra=extra, systems=[nested], name="outer")
