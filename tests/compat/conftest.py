import importlib

import pytest

import neml2aot.compat
import neml2aot.loading
from neml2aot.schema import REGISTRY


@pytest.fixture(scope="session")
def neml2():
    neml2aot.compat.install()
    return importlib.import_module("neml2")


@pytest.fixture(autouse=True)
def _own_registry():
    """A leaf that was written for NEML2 can take the place of one of ours."""
    before = dict(REGISTRY)
    yield
    REGISTRY.clear()
    REGISTRY.update(before)
