import pytest
from support import HIT, command


def _stub(folders, name, *options):
    folder = folders.mktemp(name)
    command("compile", HIT / f"{name}.i", "-p", "elasticity.E", *options, "--output-dir", folder)
    return next(folder.glob("*_aoti.i"))


@pytest.fixture(scope="session")
def elastic_stub(tmp_path_factory):
    """It has both engines."""
    return _stub(tmp_path_factory, "elasticity", "-d")


@pytest.fixture(scope="session")
def viscoplastic_stub(tmp_path_factory):
    """With no return map, one iteration is too few for a point that flows."""
    options = "--driver", "driver", "--emit", "kernel", "-O0", "-d"
    return _stub(tmp_path_factory, "viscoplasticity", *options)
