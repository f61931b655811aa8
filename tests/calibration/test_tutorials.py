"""Runs the `sh` blocks of the manual's pages, as they are printed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support import ROOT

import neml2aot
from neml2aot.models.parameters import parameter_spellings

pytest.importorskip("matplotlib")


def follow(page, folder):
    for part in ("hit", "examples/calibration"):
        shutil.copytree(ROOT / part, folder / part)
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=folder,
        env=os.environ | {"PATH": path, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_calibration(tmp_path):
    printed = follow("calibration.md", tmp_path)
    folder = tmp_path / "examples/calibration"
    truth, start = (
        parameter_spellings(neml2aot.load_model(path, "model"))
        for path in (ROOT / "hit/chaboche.i", folder / "chaboche.i")
    )
    fitted = safetensors.torch.load_file(folder / "fitted.safetensors")
    assert len(fitted) == 8
    for name, value in fitted.items():
        true, first = (leaf.parameter(x).data.item() for leaf, x in (truth[name], start[name]))
        assert abs(first / true - 1) == pytest.approx(0.5)
        assert value.item() == pytest.approx(true, rel=0.05)
    assert all((folder / name).stat().st_size for name in ("fit.png", "uniaxial.png"))

    model = neml2aot.aoti.Model(folder / "aoti/model")
    model.load_parameters(folder / "fitted.safetensors")
    times = torch.linspace(0, 10, 21, dtype=torch.float64)
    loading = {"t": times, "strain": times[:, None] * torch.eye(6)[5] * 2**0.5 * 1e-3}
    stress = neml2aot.aoti.Module(model).history(loading)["stress"][-1, 5].item() / 2**0.5
    assert float(re.search(r"shear stress: (\S+)", printed)[1]) == pytest.approx(stress, rel=1e-5)


def test_drivers(tmp_path):
    assert "[creep] 21 steps" in follow("drivers.md", tmp_path)
    assert all((tmp_path / x).stat().st_size for x in ("tension.png", "creep.csv", "flow.svg"))


def test_inspecting(tmp_path):
    printed = follow("inspecting.md", tmp_path)
    assert re.search(r"failed\n.*iteration 3:[^\n]*\nThe eager model gives", printed, re.DOTALL)
