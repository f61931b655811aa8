"""The spectral functions on the CPU's engines. CUDA's and Neuron's tests have the others."""

import pytest
import torch
from spectral.principal import FUNCTIONS
from spectral.users import SINGLE, assert_right, results

from neml2aot.backends.graphs.flat import spliced


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    return results(tmp_path_factory.mktemp("spectral"), list(FUNCTIONS))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_kernel_has_value_and_two_slopes(kernel, name):
    assert_right(kernel[name], name)


@pytest.mark.slow
def test_single_precision_kernel_finds_its_own_round_off(tmp_path):
    for name, found in results(tmp_path, ["logm", "principal_function"], dtype="float32").items():
        assert_right(found, name, SINGLE)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["logm", "principal_function", "eigenvalues"])
def test_graphs_have_value_and_two_slopes(tmp_path, name):
    found = results(tmp_path, [name], emit="pt2")
    assert_right(found[name], name)


@pytest.mark.parametrize("part", [slice(3, None), slice(-2, None), slice(-1), slice(1, 99, 2)])
def test_slope_of_an_open_slice_can_be_batched(part):
    x = torch.arange(12.0).view(2, 6)
    expected = x.clone()
    expected[:, part] *= -1
    bounds = part.start, part.stop or 2**63 - 1, part.step or 1
    assert torch.equal(torch.vmap(lambda x: spliced(x, -x[part], 0, *bounds))(x), expected)
