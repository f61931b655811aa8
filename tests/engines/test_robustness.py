"""A small run of benchmarks/robustness.py."""

import runpy
from types import SimpleNamespace

import pytest
import torch
from support import ROOT

sweep = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/robustness.py")))


@pytest.mark.parametrize("material", sweep.MATERIALS)
def test_random_point_gives_a_root_or_is_reported(material, tmp_path):
    path, inputs = sweep.restated(material, 1e6, tmp_path), sweep.sample(material, 2000, 1e6)
    outputs, succeeded = sweep.run_kernel(path, inputs)
    failed, wrong, _ = sweep.count_outcomes(path, inputs, outputs, succeeded)
    assert wrong == 0
    assert failed <= (0 if material in ("j2_plasticity", "chaboche") else 6)
    for value in outputs.values():
        assert torch.equal(value.reshape(2000, -1).isfinite().all(-1), succeeded)
