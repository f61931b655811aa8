import os
import signal
import warnings

import pytest
import torch

from neml2aot.kernel.flow import RollbackWarning


@pytest.fixture(autouse=True)
def _strict_and_single_threaded():
    torch.set_num_threads(1)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RollbackWarning)
        yield


@pytest.fixture(scope="session", autouse=True)
def _shared_cache(tmp_path_factory):
    """One cache for all tests and workers of a run, so that each graph is built once."""
    root = tmp_path_factory.getbasetemp()
    shared = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    os.environ.setdefault("NEML2AOT_CACHE", str(shared / "cache"))


@pytest.fixture
def interruptible():
    """A run that was started in the background inherits a SIGINT that is ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
