import pytest
from umat_host import ANISOTROPIC, HERE, J2, RENAMES, Umat

from neml2aot.backends.toolchain import host_target


@pytest.fixture(scope="session")
def anisotropic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("anisotropic") / "model"
    options = {"promoted": ["*.eta", "*.value"], "renames": RENAMES, "cpu_target": host_target()}
    return Umat(ANISOTROPIC, folder, mgis=True, mgis_parameters="*.eta", **options)


@pytest.fixture(scope="session")
def plastic(tmp_path_factory):
    return Umat(J2, tmp_path_factory.mktemp("plastic") / "model", vumat=True)


@pytest.fixture(scope="session")
def rate_form(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rate_form") / "model"
    return Umat(HERE / "rate_form.i", folder, mgis=True, cpu_target=host_target())
