"""The sources build alone, with other compilers and for other systems."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from callers import Behaviour, umat, vumat
from support import HIT, compiled
from umat_host import HERE, close

STRAIN = np.array([4e-3, -1e-3, 5e-4, 2e-3, -3e-3, 1e-3])
STRICT = ["-std=c++14", "-pedantic-errors", "-Wall", "-Wextra", "-Werror"]


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def old_compiler():
    """micromamba create -p ENV -c conda-forge gxx_impl_linux-64=8 sysroot_linux-64=2.28"""
    if "NEML2AOT_OLD_CXX" not in os.environ:
        pytest.skip("NEML2AOT_OLD_CXX does not name a GCC 8 with the sysroot of glibc 2.28")
    return os.environ["NEML2AOT_OLD_CXX"]


def build(compiler, source, folder, *flags):
    """From a copy, so that nothing of ours lies near."""
    shutil.copy(source, folder)
    line = [compiler, *flags, source.name, "-o", "built"]
    subprocess.run(line, cwd=folder, check=True)
    return folder / "built"


def newest_glibc(path):
    versions = re.findall(rb"GLIBC_2\.(\d+)", path.read_bytes())
    return max(map(int, versions), default=0)


def check_umat(law, library):
    for strain in (STRAIN, STRAIN[:3], STRAIN[:1], 0.01 * STRAIN):
        expected = law.call(strain, time=[1, 1])
        found = umat(library, strain, statev=np.zeros(law.nstatv), props=law.props, time=[1, 1])
        for name in ("stress", "ddsdde"):
            close(found[name], expected[name], 1e-10)


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("g++", STRICT),
        pytest.param("g++", [], marks=pytest.mark.slow),
        pytest.param("g++", [*STRICT, "-O2"], marks=pytest.mark.slow),
        pytest.param("clang++", [], marks=pytest.mark.slow),
        pytest.param("clang++", [*STRICT, "-O2"], marks=pytest.mark.slow),
    ],
)
def test_the_umat_builds_alone(plastic, tmp_path, compiler, flags):
    source = plastic.folder / "umat/umat.cpp"
    check_umat(plastic, build(tool(compiler), source, tmp_path, *flags, "-shared", "-fPIC"))


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_the_other_hosts_build_alone(plastic, anisotropic, tmp_path, compiler):
    (folder := tmp_path / "other").mkdir()
    flags, state = [*STRICT, "-shared", "-fPIC"], np.zeros((1, plastic.nstatv + 6))
    expected = vumat(plastic.folder / "vumat/libvumat.so", [STRAIN], state)["stress_new"]
    source = plastic.folder / "vumat/vumat.cpp"
    single = build(tool(compiler), source, tmp_path, *flags, "-DNEML2AOT_SINGLE")
    close(vumat(single, [STRAIN], state, np.float32)["stress_new"], expected, 1e-6)
    mgis = anisotropic.folder / "mgis"
    ends = [
        Behaviour(library, "model").step(STRAIN, properties=anisotropic.props[1:])["stress"]
        for library in (
            build(compiler, mgis / "behaviour.cpp", folder, *flags),
            mgis / "libBehaviour.so",
        )
    ]
    close(*ends, 1e-12)


@pytest.mark.slow
def test_the_umat_builds_with_gcc_8_for_glibc_2_28(plastic, tmp_path):
    library = build(old_compiler(), plastic.folder / "umat/umat.cpp", tmp_path, "-shared", "-fPIC")
    assert newest_glibc(library) <= 28
    check_umat(plastic, library)


@pytest.mark.slow
def test_gcc_8_builds_kernels_and_every_host(tmp_path, monkeypatch):
    source, hosts = HIT / "viscoplasticity.i", {"umat": True, "vumat": True, "mgis": True}
    monkeypatch.setenv("CXX", old_compiler())
    compiled(source, tmp_path, check=True, **hosts)
    libraries = list(tmp_path.rglob("*.so"))
    assert len(libraries) == 4 and max(map(newest_glibc, libraries)) <= 28
    law = Behaviour(tmp_path / "mgis/libBehaviour.so", "model")
    normal, state = STRAIN * [1, 1, 1, 0, 0, 0], np.zeros((1, 20))
    expected = umat(tmp_path / "umat/libumat.so", normal, statev=state[0], time=[1, 1])
    assert expected["spd"] > 0
    close(law.step(normal)["stress"], expected["stress"], 1e-10)
    block = vumat(tmp_path / "vumat/libvumat.so", [normal], state)
    close(block["stress_new"][0], expected["stress"], 1e-10)


@pytest.mark.slow
def test_the_umat_runs_on_windows(plastic, tmp_path):
    compiler, source = tool("x86_64-w64-mingw32-g++"), plastic.folder / "umat/umat.cpp"
    build(compiler, source, tmp_path, "-static", HERE / "one_call.cpp")
    line = [tool("wine"), tmp_path / "built.exe", *map(str, STRAIN)]
    env = os.environ | {"WINEPREFIX": str(tmp_path / "wine"), "WINEDEBUG": "-all"}
    printed = subprocess.check_output(line, env=env, text=True)
    close(np.array(printed.split(), float), plastic.call(STRAIN)["stress"], 1e-12)
