"""Slices of benchmarks/random_steps.py, and the plain path by itself."""

import runpy
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from solving.engines_under_test import ENGINES, directions, on_engine
from support import ROOT, command

from neml2aot.backends import toolchain

sweep = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/random_steps.py")))
QUICK = ["hardening-backs", "norton", "hardening-backs-sinh", "hardening-recovery-norton"]


@pytest.fixture(scope="module")
def helper(tmp_path_factory):
    return sweep.build_helper(tmp_path_factory.mktemp("helper"))


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[] if x in QUICK else pytest.mark.slow) for x in sweep.FAMILIES]
)
def test_every_step_matches_bisection(name, helper, tmp_path):
    family = sweep.Family(name, tmp_path, emit="kernel", umat=name == "norton")
    for route, errors in sweep.errors(family, helper, 1500, seed=7).items():
        assert (errors < 1e-10).all(), route


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"emit": "kernel", "opt_level": 0}, {"emit": "pt2"}], ids=str)
@pytest.mark.parametrize("name", ["hardening-backs-sinh", "hardening-recovery-norton"])
def test_with_no_return_map_a_step_is_right_or_reported(name, options, helper, tmp_path):
    errors = sweep.errors(sweep.Family(name, tmp_path, **options), helper, 500, seed=7)["batch"]
    assert np.nanmax(errors) < 1e-10
    assert np.isnan(errors).mean() < 1e-3


def test_the_plain_path_compiles_alone(helper, tmp_path, monkeypatch):
    """It gives the same bits, and fails what it would have handed on."""
    name, found = "hardening-recovery-norton", []
    for flags in ("", " -DNEML2AOT_PLAIN_ONLY"):
        monkeypatch.setenv("CXX", f"g++{flags}")
        (folder := tmp_path / str(len(flags))).mkdir()
        family = sweep.Family(name, folder, emit="kernel")
        rng, zero = np.random.default_rng(0), np.zeros((3000, 6))
        loads = zero, directions(rng, 3000, 1e-5, 0.2), sweep.between(rng, 1e-6, 1e9, 3000)
        found.append(family.in_a_batch(family.draw(rng, 3000), *loads, {})["stress"])
    is_solved = np.isfinite(found[1]).all(-1)
    assert is_solved.mean() > 0.95
    np.testing.assert_array_equal(found[1][is_solved], found[0][is_solved])

    command("compile", folder / f"{name}.i", "--emit", "kernel", "--work-dir", "work", cwd=folder)
    (source,) = folder.rglob("kernel.cpp")
    line = [*toolchain.compile_command(toolchain.host_target(), "float64"), "-S", source, "-o", "-"]
    code = subprocess.check_output(line, text=True)
    assert "solve_carefully" not in code and "dense_solve" not in code


GLASS = "[Models/model] type = InelasticMaterial E = 70e3 nu = 0.22 [norton] K = 0.003 n = 1 [] []"


@pytest.mark.parametrize("engine", ENGINES)
def test_round_off_in_a_stiff_creep_leaves_the_pressure_right(engine, tmp_path):
    """3 G dt / K runs from 1e4 to 1e16. A kernel solves every step, and the others say where they
    cannot."""
    (tmp_path / "model.i").write_text(GLASS)
    strain, dt = directions(np.random.default_rng(0), 60, 1e-3, 1e-2), np.logspace(-3.5, 8.5, 60)
    stress = on_engine(engine, tmp_path / "model.i", tmp_path)(strain=strain, t=dt)["stress"]
    G, mean = 70e3 / 2.44, np.outer(strain[:, :3].mean(1), [1, 1, 1, 0, 0, 0])
    wanted = 2 * G * (strain - mean) / (1 + 3 * G * dt[:, None] / 0.003) + 70e3 / 0.56 * mean
    is_solved = np.isfinite(stress).all(-1)
    assert is_solved[(dt < 1) | (engine == "kernel")].all()
    np.testing.assert_allclose(stress[is_solved], wanted[is_solved], rtol=0, atol=1e-7)
