"""The spectral functions as HLO, on XLA's CPU."""

import pytest
from neuron_support import needs_xla
from spectral.users import SINGLE, assert_right, results

from neml2aot import aoti


@needs_xla
@pytest.mark.slow
def test_value_and_two_slopes(tmp_path):
    def load(folder):
        return aoti.Model(folder, "neuron")

    options = {"device": "neuron", "emit": "hlo", "neuron_tile": 128}
    for name, found in results(tmp_path, ["logm", "principal_function"], load, **options).items():
        assert_right(found, name, SINGLE)
