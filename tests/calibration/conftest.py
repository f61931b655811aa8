import runpy

import pytest
from support import ROOT


@pytest.fixture(scope="session")
def tutorial():
    """The names in the script that makes the tutorial's data."""
    return runpy.run_path(str(ROOT / "examples/calibration/make_data.py"))


@pytest.fixture(scope="session")
def steel(tutorial, tmp_path_factory):
    """The tutorial's artifact, which its fits then find in the cache."""
    folder = tmp_path_factory.mktemp("steel")
    tutorial["compiled"](folder)
    return folder
