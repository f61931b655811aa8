"""The spectral functions in a CUDA kernel, on the stand-in."""

import pytest
from cuda_support import STANDIN_NVCC, on_standin
from spectral.users import assert_right, results


@pytest.mark.slow
def test_value_and_two_slopes(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDACXX", STANDIN_NVCC)
    names = ["logm", "principal_function", "eigenvalues"]
    for name, found in results(tmp_path, names, on_standin, device="cuda").items():
        assert_right(found, name)
