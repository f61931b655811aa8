"""Programs that import neml2."""

import subprocess
import sys

import pytest
import torch
from support import HIT, SHARED, assert_matches, needs_shared, step_inputs

import neml2aot
from neml2aot.types import SR2

STRAIN = SR2(torch.tensor([1e-3, 0, 0, 0, 0, 2e-3], dtype=torch.float64))


def python(*words, **options):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, **options)


def shear_stress(model):
    return model(STRAIN).data[5]


def test_the_data_of_a_parameter_is_the_parameter(neml2):
    model = neml2.load_model(HIT / "elasticity.i", "elasticity")
    E, nu = model.E.data.item(), model.nu.data.item()
    model.nu.data.requires_grad_(False)
    optimiser = torch.optim.Adam([model.E.data], lr=100.0, eps=0)
    shear_stress(model).backward()
    optimiser.step()
    assert isinstance(model.E, neml2.Scalar) and model.nu.data.grad is None
    assert model.E.data.grad.item() == pytest.approx(2e-3 / (1 + nu))
    assert shear_stress(model).item() == pytest.approx(2e-3 * (E - 100) / (1 + nu), rel=1e-12)
    model.E = neml2.Scalar(torch.tensor(1 + nu, dtype=torch.float64))
    assert shear_stress(model).item() == pytest.approx(2e-3)


def test_our_own_interface_is_left_as_it_is(neml2):
    neml2.load_model(HIT / "elasticity.i", "elasticity")
    model = neml2aot.load_model(HIT / "elasticity.i", "elasticity")
    assert isinstance(model.E, torch.nn.Parameter)


def test_models_are_made_by_calls(neml2):
    from neml2.models.solid_mechanics.elasticity import LinearIsotropicElasticity

    model = neml2.ComposedModel([LinearIsotropicElasticity(E=130.0, nu=0.3)])
    (stress,) = model(STRAIN)
    assert stress.data.tolist() == pytest.approx([0.175, 0.075, 0.075, 0, 0, 0.2])


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("from neml2 import SparseVector", "model.jacobian"),
        ("neml2.types.Tensor", "torch.Tensor"),
        ("import neml2.eager", "neml2.load_model"),
        ("neml2.load_modle", "load_model"),
        ("from neml2.models.common import Interpolation", "neml2.Model"),
    ],
)
def test_a_name_that_is_not_offered_says_what_to_use(neml2, line, advice):
    with pytest.raises((ImportError, AttributeError), match=f"not offered.*{advice}"):
        exec(line, {"neml2": neml2})


def test_every_name_that_is_offered_exists(neml2):
    pytest.importorskip("pyzag")
    areas = "aoti cli data drivers es factory log models ops pyzag schema solvers texture types"
    for module in (neml2, *(getattr(neml2, area) for area in areas.split())):
        assert all(getattr(module, name) is not None for name in module.__all__)


def test_a_solve_gets_a_kernel_that_follows_the_program(neml2, tmp_path):
    source = HIT / "viscoplasticity.i"
    ours = neml2aot.load_input(source).get_driver("driver")
    with torch.no_grad():
        ours.run()
    driver = neml2.load_input(source).get_driver("driver")
    driver.run()
    driver.save_result(tmp_path / "result.pt")
    saved, last = torch.load(tmp_path / "result.pt"), f"output.{driver.nsteps - 1}.stress"
    assert_matches(saved[last], ours.result()[last], 1e-7)
    assert [kernel.engine for kernel in driver.model.evaluate.kernels.values()] == ["kernel"]

    eager, inputs = step_inputs(source, 10)
    eager.elasticity.E.data.mul_(1.1)
    driver.model.set_parameter("elasticity.E", eager.elasticity.E.detach())
    stresses = [model.call_by_name(inputs)["stress"].data for model in (driver.model, eager)]
    assert_matches(*stresses, 1e-7)
    for stress in stresses:
        stress[0].backward()
    assert_matches(driver.model.elasticity.E.data.grad, eager.elasticity.E.grad, 1e-6)

    driver.model.update.solver.miters = 1
    with pytest.raises(neml2.solvers.ConvergenceError):
        driver.model.call_by_name(inputs)


def test_the_log_shows_newtons_iterations(neml2, monkeypatch):
    _, inputs = step_inputs(HIT / "viscoplasticity.i", 10)
    model, lines = neml2.load_model(HIT / "viscoplasticity.i", "model"), []
    monkeypatch.setattr("neml2aot.compat.log._defaults", {})
    monkeypatch.setattr("neml2aot.compat.log._sink", None)
    neml2.log.set_sink(lambda level, line: lines.append(line))
    neml2.log.set_default_level("newton", "debug")
    model.call_by_name(inputs)
    count = sum("ITERATION" in line for line in lines)
    assert count > 2 and lines[-2] == f"[neml2:newton ][info] converged (iters={count - 1})"
    with pytest.raises(neml2aot.InputError, match="newton"):
        neml2.log.set_default_level("netwon", "debug")


def test_a_script_runs_as_under_python(tmp_path):
    (tmp_path / "beside.py").write_text("import neml2")
    script = "import sys, beside; print(__name__, *sys.argv[1:], beside.neml2.__name__); exit(3)"
    (tmp_path / "main.py").write_text(script)
    done = python("-m", "neml2aot.compat", tmp_path / "main.py", "-m", "--help")
    assert (done.returncode, done.stdout) == (3, "__main__ -m --help neml2\n")
    assert "no file absent.py" in python("-m", "neml2aot.compat", "absent.py").stderr


def test_an_extension_of_ours_does_not_hide_an_installed_neml2(tmp_path):
    (tmp_path / "neml2.py").write_text("real = True")
    (tmp_path / "mine.py").write_text("")
    script = """if True:
        from neml2aot.inputs.extensions import import_extensions
        import_extensions(["mine.py"])
        from neml2 import real
        import neml2aot.compat
        neml2aot.compat.install()
    """
    assert "NEML2 itself is already imported" in python("-c", script, cwd=tmp_path).stderr


@pytest.mark.slow
@needs_shared
def test_neml2s_tutorials():
    pytest.importorskip("pyzag")
    assert python(SHARED / "dropin/tutorials.py").stdout.endswith(" 0 failed\n")
