"""pyzag on an equation system of ours, against our driver and against differences."""

import pytest
import torch
from support import HIT, SHARED, assert_matches, needs_shared

import neml2aot

chunktime = pytest.importorskip("pyzag.chunktime")
nonlinear = pytest.importorskip("pyzag.nonlinear")

SOURCE, STEPS = HIT / "viscoplasticity.i", 8
FITTED = ["hardening_R", "flow_rate_eta"]


@pytest.fixture(scope="module")
def results():
    driver = neml2aot.load_input(SOURCE).get_driver("driver")
    with torch.no_grad():
        driver.run()
    found = driver.result()
    return lambda side, name, first=0: torch.stack(
        [found[f"{side}.{step}.{name}"] for step in range(first, STEPS)]
    )


@pytest.fixture(scope="module")
def model(neml2):
    system = neml2.load_nonlinear_system(SOURCE, "system")
    return neml2.compile(neml2.pyzag.NEML2PyzagModel(system, include_parameters=FITTED))


@pytest.fixture
def forces(model, results):
    """Of two tests. The second goes half as far."""
    times, strains = results("input", "t"), results("input", "strain")
    both = {"t": times[:, None], "strain": torch.stack([strains, strains / 2], 1)}
    return model.assemble_forces(both)


def integrate(model, forces, solve=nonlinear.solve_adjoint, chunk=3, **newton):
    solver = nonlinear.RecursiveNonlinearEquationSolver(
        model,
        step_generator=nonlinear.StepGenerator(chunk),
        nonlinear_solver=chunktime.ChunkNewtonRaphson(**newton),
    )
    return solve(solver, forces.new_zeros(2, model.nstate), STEPS, forces)


def test_the_states_are_those_of_our_driver(model, forces, results):
    states = model.slayout.split(integrate(model, forces).detach()[1:, 0])
    assert_matches(states, {name: results("output", name, 1) for name in states}, 1e-7)


@pytest.mark.parametrize("chunk", [1, 3])
@pytest.mark.parametrize("solve", [nonlinear.solve_adjoint, nonlinear.solve])
def test_gradients_match_differences(model, forces, solve, chunk):
    def loss():
        return integrate(model, forces, solve, chunk).square().sum()

    parameters = [model.get_parameter(name) for name in FITTED]
    for parameter, slope in zip(parameters, torch.autograd.grad(loss(), parameters), strict=True):
        with torch.no_grad():
            parameter += 0.01
            above = loss()
            parameter -= 0.02
            below = loss()
            parameter += 0.01
        assert slope.item() == pytest.approx((above - below).item() / 0.02, rel=1e-5, abs=0)


def test_a_test_that_fails_spoils_no_other(model, forces):
    sound = integrate(model, forces).detach()
    forces[4, 1] = torch.nan
    with pytest.warns(UserWarning, match="did not succeed"):
        states = integrate(model, forces, miter=3).detach()
    assert_matches(states[:, 0], sound[:, 0])
    assert_matches(states[:4], sound[:4])
    assert states[4:, 1].isnan().all()
    with pytest.raises(RuntimeError, match="did not succeed"):
        integrate(model, forces, miter=3, throw_on_fail=True)


@pytest.mark.filterwarnings("ignore:.*did not succeed")
@pytest.mark.parametrize("solve", [nonlinear.solve_adjoint, nonlinear.solve])
def test_a_test_that_fails_spoils_no_gradient(model, forces, solve):
    def slopes(pick):
        loss = pick(integrate(model, forces, solve, miter=3)).sum()
        return torch.stack(torch.autograd.grad(loss, list(model.parameters())))

    picks = (lambda x: x[:, 0], lambda x: x[:4])
    sound = [slopes(pick) for pick in picks]
    forces[4, 1] = torch.nan
    for pick, expected in zip(picks, sound, strict=True):
        assert expected.all()
        torch.testing.assert_close(slopes(pick), expected, rtol=1e-9, atol=0)
    with pytest.raises(neml2aot.ConvergenceError, match="has no solution"):
        slopes(lambda x: x)


def test_an_unknown_parameter_is_refused(neml2, model):
    with pytest.raises(neml2aot.InputError, match="'hardening_R'"):
        neml2.pyzag.NEML2PyzagModel(model.sys, include_parameters=["hardening_r"])


@pytest.mark.slow
@needs_shared
def test_a_polycrystals_gradient_matches_differences(neml2):
    source = SHARED / "cases/regression/solid_mechanics/crystal_plasticity/taylor/model.i"
    system, name = neml2.load_nonlinear_system(source, "eq_sys"), "slip_strength_constant_strength"
    model = neml2.pyzag.NEML2PyzagModel(system, include_parameters=[name])
    turns = torch.rand(1, 9, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    pull = torch.eye(6, dtype=torch.float64)[:1].expand(STEPS, 1, 6)
    state = {"orientation": turns, "elastic_strain": turns.new_zeros(1, 9, 6)}
    state |= {"slip_hardening": 0 * turns[..., 0]}
    state |= dict.fromkeys(["deformation_rate", "target_cauchy_stress"], 0 * pull[0])
    loads = {"control": pull, "prescribed": 1e-3 * pull, "vorticity": 0 * pull[..., :3]}
    loads["t"] = torch.arange(STEPS, dtype=torch.float64)[:, None]
    start, forces = model.assemble_state(state), model.assemble_forces(loads)

    def stress():
        solver = nonlinear.RecursiveNonlinearEquationSolver(model)
        return nonlinear.solve_adjoint(solver, start, STEPS, forces)[-1, 0, -6]

    strength = model.get_parameter(name)
    (slope,) = torch.autograd.grad(stress(), strength)
    with torch.no_grad():
        strength += 0.01
        above = stress()
        strength -= 0.02
        assert slope.item() == pytest.approx((above - stress()).item() / 0.02, rel=1e-6)
    assert slope > 0.5
