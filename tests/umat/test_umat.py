import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from support import HIT, ROOT
from umat_host import (
    ANISOTROPIC,
    HERE,
    J2,
    RENAMES,
    VOIGT,
    Umat,
    close,
    mandel_strain,
    matrix,
    voigt_stress,
)

import neml2aot
from neml2aot.cli.compile import main
from neml2aot.errors import InputError
from neml2aot.types import MRP, euler_rodrigues

# DTIME, DTEMP and DSTRAN. No two shears are the same.
PATH = np.array(
    [
        [0.5, 10, 1e-3, -2e-4, 3e-4, 2e-3, -1.1e-3, 7e-4],
        [1.0, -4, 2e-3, 1e-4, -6e-4, 1e-3, 3e-3, -2e-3],
        [2.0, 25, -3e-3, 5e-4, 1e-3, -4e-3, 6e-4, 2.5e-3],
    ]
)


def eager_stresses(source, path, strain="strain", stress="stress", overrides=()):
    model = neml2aot.load_input(source, post=overrides).get_model("model")
    past, totals = [{}, {}], np.cumsum(path, axis=0)
    for time, heating, *engineering in totals:
        now = {"t": time, "theta": 300 + heating, strain: mandel_strain(engineering)}
        known = now | {f"{x}~{n}": value for n in (1, 2) for x, value in past[-n].items()}
        inputs = {
            name: kind(torch.tensor(known.get(name, np.zeros(kind.BASE_SHAPE))))
            for name, kind in model.input_spec.items()
        }
        past.append(now | {n: y.data.detach().numpy() for n, y in model.evaluate(inputs).items()})
    return [voigt_stress(values[stress]) for values in past[2:]]


def test_anisotropic_stress_from_fortran_is_that_of_python(anisotropic):
    expected = eager_stresses(ANISOTROPIC, PATH, "eps", "sigma")
    close(anisotropic.history(PATH)["stress"], expected, 1e-11)


def test_unsymmetric_tangents_match_finite_differences(anisotropic):
    found = anisotropic.history(PATH)
    ddsdde = found["ddsdde"][-1]
    assert np.abs(ddsdde - ddsdde.T).max() > 0.05 * np.abs(ddsdde).max()
    close(ddsdde, anisotropic.differences(PATH, range(2, 8), 1e-6), 1e-8)
    close(found["ddsddt"][-1], anisotropic.differences(PATH, [1], 0.1)[:, 0], 1e-8)


def test_props_are_the_promoted_parameters_in_the_printed_order(anisotropic):
    assert "** PROPS(1): 'update.equations.dashpot.eta', Scalar\n** PROPS(2:4)" in anisotropic.deck
    assert anisotropic.props == [4e5, 0.1, -0.2, 0.15]
    changes = ["Models/dashpot/viscosity:=1e5", "Tensors/turned/expr:='MRP.fill(0.3, 0.1, -0.4)'"]
    expected = eager_stresses(ANISOTROPIC, PATH, "eps", "sigma", changes)
    close(anisotropic.history(PATH, props=[1e5, 0.3, 0.1, -0.4])["stress"], expected, 1e-11)


def test_older_history_moves_down_statev(anisotropic):
    statev = anisotropic.history(PATH)["statev"]
    assert "** STATEV(7:12): 'viscous_strain' at increment n-1" in anisotropic.deck
    close(statev[1:, 6:12], statev[:-1, :6], 1e-15)
    assert_array_equal(statev[:, 12], [0, 0.5, 1.5])


def test_plastic_history_and_its_tangent(plastic):
    path = np.concatenate([PATH, PATH[:1] * [1, 0, *[-3] * 6]])
    found = plastic.history(path)
    assert (np.diff(found["statev"][:, plastic.span("equivalent_plastic_strain")].T) > 0).all()
    close(found["stress"], eager_stresses(J2, path), 1e-9)
    close(found["ddsdde"][-1], plastic.differences(path, range(2, 8), 1e-7), 1e-6)


def test_simple_shear_has_the_closed_form(plastic):
    gamma, G = 0.01, 210000 / 2.6
    flow = (G * gamma - 355 / 3**0.5) / (G + 1500 / 3)
    found = plastic.history([[1, 0, 0, 0, 0, 0, gamma, 0]])
    close(found["stress"][0], [0, 0, 0, 0, G * (gamma - flow), 0], 1e-10)
    close(found["statev"][0, plastic.span("plastic_strain")], [0, 0, 0, 0, flow / 2, 0], 1e-10)


def test_plane_and_axisymmetric_elements_see_a_corner_of_3d(anisotropic):
    plane, solid = anisotropic.history(PATH[:, :6]), anisotropic.history(PATH * ([1] * 6 + [0, 0]))
    assert_array_equal(plane["stress"], solid["stress"][:, :4])
    assert_array_equal(plane["ddsdde"], solid["ddsdde"][:, :4, :4])
    assert_array_equal(plane["statev"], solid["statev"])


def rotation(parameters):
    return euler_rodrigues(MRP(torch.tensor(parameters, dtype=torch.float64))).data.numpy()


def test_a_rigid_turn_of_a_plastic_state_turns_the_stress(plastic):
    R, strain = rotation([0.2, -0.3, 0.1]), PATH[1, 2:]
    loaded, shear = plastic.call(strain), np.array([1, 1, 1, 2, 2, 2])
    stran = (R @ matrix(strain / shear) @ R.T)[*VOIGT] * shear
    turned = plastic.call(np.zeros(6), stran=stran, statev=loaded["statev"], drot=R, time=[1, 1])
    close(matrix(turned["stress"]), R @ matrix(loaded["stress"]) @ R.T, 1e-9)


@pytest.mark.parametrize("turn", [(0.02, 0.01, -0.03), (1, 0, 0), (0.1, 0.9, 0.2), (0.3, 0, -0.8)])
def test_drot_turns_each_type_of_state(rate_form, turn):
    R, before = rotation(turn), np.random.default_rng(0).normal(size=rate_form.nstatv)
    after = rate_form.call(np.zeros(6), statev=before, drot=R)["statev"]
    forms = {
        "spin": lambda w: np.cross(np.eye(3), w),
        "general": lambda x: x.reshape(3, 3),
        "back": lambda x: np.array([matrix(x[:6]), matrix(x[6:])]),
    }
    for name, form in forms.items():
        close(
            form(after[rate_form.span(name)]), R @ form(before[rate_form.span(name)]) @ R.T, 1e-14
        )
    fibre, lattice = rate_form.span("fibre"), rate_form.span("lattice")
    close(after[fibre], R @ before[fibre], 1e-14)
    close(rotation(after[lattice]), R @ rotation(before[lattice]), 1e-14)


@pytest.mark.parametrize("dtime", [0.25, 0])
def test_a_model_in_rates_adds_to_the_hosts_stress(rate_form, dtime):
    C = np.diag([120.0] * 3 + [60] * 3) + 60 * np.outer(*[[1, 1, 1, 0, 0, 0]] * 2)
    stress, dstran, statev = np.arange(6.0), PATH[0, 2:], np.ones(rate_form.nstatv)
    found = rate_form.call(dstran, stress=stress, statev=statev, dtime=dtime, time=[1, 1e4])
    close(found["stress"], stress + C @ dstran, 1e-14)
    close(found["ddsdde"], C, 1e-14)


def test_the_deck_has_the_drivers_initial_state(rate_form):
    where, *words = rate_form.data("*INITIAL CONDITIONS, TYPE=SOLUTION")
    assert where == "EALL" and max(map(len, words)) <= 20
    statev = np.array(words, float)
    close(statev[rate_form.span("back")], [1, 2, 3, 12, 13, 23] * 2, 1e-15)
    # An unknown that is its own first guess starts from STATEV.
    root = rate_form.span("root")
    assert_allclose(rate_form.call(np.zeros(6), statev=statev)["statev"][root], -2)
    assert_allclose(rate_form.call(np.zeros(6), statev=-statev)["statev"][root], 2)


@pytest.mark.parametrize("time", [0, 1e-9, 1e6])
def test_no_time_step_gives_the_instant_response(plastic, anisotropic, time):
    instant = {"dstran": PATH[1, 2:], "dtime": 0, "time": [0, time]}
    rigid = anisotropic.call(PATH[1, 2:], props=[1e300, *anisotropic.props[1:]])
    for name in ("stress", "ddsdde"):
        close(plastic.call(**instant)[name], plastic.call(PATH[1, 2:])[name], 1e-8)
        close(anisotropic.call(**instant)[name], rigid[name], 1e-6)


@pytest.mark.parametrize(("before", "after"), [(1e36, 0.25), (-1, 0.25), (0.1, 0.1)])
def test_a_failed_solve_asks_for_a_cut_and_changes_nothing(rate_form, before, after):
    stress, statev = np.arange(6.0), np.ones(rate_form.nstatv)
    statev[rate_form.span("root")] = 1e100
    drot = rotation([0.1, 0.2, 0.3])
    found = rate_form.call(PATH[0, 2:], stress=stress, statev=statev, drot=drot, pnewdt=before)
    assert found["pnewdt"] == after and np.isfinite(found["ddsdde"]).all()
    assert_array_equal(found["stress"], stress)
    assert_array_equal(found["statev"], statev)


def test_a_host_goes_on_after_a_failure(plastic):
    found = plastic.history([PATH[0], [1, 0, "NaN", 0, 0, 0, 0, 0], *PATH[1:]])
    assert found["pnewdt"] == 0.25
    assert_array_equal(found["stress"], plastic.history(PATH)["stress"])
    assert_array_equal(plastic.call([np.nan] * 6)["ddsdde"], plastic.call([0] * 6)["ddsdde"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nstatv": 12}, "NSTATV = 12, but the model needs *DEPVAR 13"),
        ({"props": [1, 2]}, "NPROPS = 2, but the model has 4 constants"),
        ({"increments": -PATH}, "DTIME = -0.5 is negative"),
    ],
)
def test_a_wrong_deck_stops_the_host(anisotropic, options, message):
    done = anisotropic.fortran(**{"increments": PATH} | options)
    assert done.returncode == 1 and message in done.stderr and not done.stdout


def test_a_failed_point_does_not_stop_a_host_that_traps_floating_point_errors(plastic):
    done = plastic.fortran([(1, 0, 1e305, 0, 0, 0, 0, 0)])
    assert done.returncode == 0 and "pnewdt" in done.stdout


def test_threads_get_the_results_of_one(plastic):
    strains = np.random.default_rng(1).normal(scale=3e-3, size=(400, 6))
    with ThreadPoolExecutor(4) as threads:
        for together, alone in zip(
            threads.map(plastic.call, strains), map(plastic.call, strains), strict=True
        ):
            assert_array_equal(together["ddsdde"], alone["ddsdde"])


def test_the_example_input_runs(plastic):
    plastic.history(PATH)
    program = plastic.folder.with_name("material_point")
    with (ROOT / "examples/fortran/shear.txt").open() as path:
        assert subprocess.check_output([program], stdin=path, text=True).count("stress") == 3


def test_the_files_are_planned_checksummed_and_reproducible(plastic, tmp_path, capsys):
    plan = neml2aot.plan_export_artifacts(J2, "model", emit="kernel", umat=True, vumat=True)
    files = ["umat/umat.cpp", "umat/umat.o", "umat/libumat.so", "umat/material.inp"]
    builds = json.loads((plastic.folder / "metadata.json").read_text())["builds"]
    assert set(files) < {file["path"] for b in builds for file in b["files"]} < {*plan.artifacts}
    line = [str(J2), "--model=model", "--emit=kernel", "--umat", "--check"]
    main([*line, f"--output-dir={tmp_path}"])
    printed = capsys.readouterr()
    assert plastic.deck in printed.out
    for name in files:
        assert (tmp_path / "model" / name).read_bytes() == (plastic.folder / name).read_bytes()
    derivatives = neml2aot.aoti.Model(tmp_path / "model").metadata["derivatives"]
    assert [(pair["output"], pair["wrt"]) for pair in derivatives] == [("stress", "strain")]


def plan(source, model="model", **options):
    return neml2aot.plan_export_artifacts(source, model, emit="kernel", umat=True, **options)


@pytest.mark.parametrize(
    ("renames", "message"),
    [
        ({}, r"no SR2 input that is the strain.*\[roles\] strain = NAME.*eps"),
        ({"inputs": RENAMES["inputs"], "outputs": {"sigma": "plastic_strain"}}, "is the stress"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(renames, message):
    with pytest.raises(InputError, match=message):
        plan(ANISOTROPIC, renames=renames)


def test_state_that_is_no_output_is_refused():
    hidden = ["Models/model/additional_outputs:=''"]
    with pytest.raises(InputError, match="no output 'viscous_strain' to keep in STATEV"):
        plan(HIT / "maxwell.i", additional_args=hidden)


def test_many_stresses_at_a_point_are_refused():
    with pytest.raises(InputError, match=r"sub-batch shape \(3,\), not just one"):
        plan(HIT / "elasticity.i", "elasticity", example_batch_shape="(2; 3)")


def test_names_stay_in_comments(tmp_path):
    name = "E\n*STEP\\"
    renames = {"parameters": {"elasticity.E": name}}
    options = {"emit": "kernel", "umat": True, "promoted": ["elasticity.E"], "renames": renames}
    neml2aot.export_model_for_aoti(HIT / "elasticity.i", "elasticity", tmp_path / "a", **options)
    lines = (tmp_path / "a/umat/material.inp").read_text().splitlines()
    kept = ["*MATERIAL, NAME=ABAQUS_ELASTICITY", "*USER MATERIAL, CONSTANTS=1", "200000.0"]
    assert [line for line in lines if not line.startswith("**")] == kept


@pytest.mark.filterwarnings("error:all is unrolled")
def test_a_model_of_many_sites_relaxes_as_its_branches_do(tmp_path):
    umat = Umat(HERE / "branches.i", tmp_path / "model", promoted=["dashpot.eta"])
    first = umat.call([0, 0, 0, 1e-3, 0, 0], dtime=0.5)
    second = umat.call(np.zeros(6), dtime=0.5, stran=first["dstran"], statev=first["statev"])
    # Backward Euler keeps this share of each branch's shear stress at each step.
    kept = 1 / (1 + 0.5 * 2000 / np.array(umat.props))
    assert first["ddsdde"][3, 3] == pytest.approx(1000 * kept.mean(), rel=1e-12)
    assert second["stress"][3] == pytest.approx((kept**2).mean(), rel=1e-12)
