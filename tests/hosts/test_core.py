"""The core under the sanitizers: its C++ tests, its fuzz target, and `cmake --install`."""

import os
import shutil
import sys

import numpy as np
import pytest
import safetensors.numpy
from hosting import build, need, run
from support import ROOT

ADDRESS = "-fsanitize=address,undefined -fno-sanitize-recover=all"
CLANG = ["-DCMAKE_C_COMPILER=clang", "-DCMAKE_CXX_COMPILER=clang++"]
TWO_MODELS = """\ufeff# Two models, saved on Windows.\r
[Models]\r
  [a]\r
    type = AOTIModel\r
    artifact_path = 'viscoplastic'\r
  []\r
  [b]\r
    type = AOTIModel\r
    artifact_path = "elastic"\r
  []\r
[]\r
"""


def sanitized(folder, flags):
    need("clang++")
    for package in ("nmhit", "nlohmann_json", "cmeel"):
        pytest.importorskip(package)
    options = ["-DNEML2AOT_TESTS=ON", f"-DPython_EXECUTABLE={sys.executable}", *CLANG]
    return build(ROOT, folder, *options, flags=f"-gline-tables-only {flags}")


@pytest.fixture(scope="module")
def address_build(tmp_path_factory):
    return sanitized(tmp_path_factory.mktemp("address"), f"{ADDRESS} -fsanitize=fuzzer-no-link")


@pytest.fixture(scope="module")
def files(tmp_path_factory, viscoplastic_stub, elastic_stub):
    """What cpp/tests/core.cpp reads."""
    folder = tmp_path_factory.mktemp("files")
    shutil.copytree(elastic_stub.parent / "elasticity", folder / "elastic")
    for name in ("viscoplastic", "cut_kernel", "cut_metadata"):
        shutil.copytree(viscoplastic_stub.parent / "model", folder / name)
    (folder / "two.i").write_text(TWO_MODELS, encoding="utf-8")
    # The quote within the braces opens no string, so it must hide nothing.
    for name, body in {"cycle.i": f"!include {folder}/cycle.i", "deep.i": "[a]" * 50000}.items():
        (folder / name).write_text(f"a = ${{raw '}}\n{body}\n#'\n")
    for name, values in {
        "single_f64": {"elasticity.E": np.array(70000.1)},
        "per_point_f32": {"elasticity.E": np.array([1024, 2048], np.float32)},
        "one_unknown": {"elasticity.E": np.array(1.0), "zeta": np.array(1.0)},
        "integers": {"elasticity.E": np.array(1, np.int64)},
        "infinite": {"elasticity.E": np.array(np.inf)},
        "empty": {"elasticity.E": np.zeros(0)},
        "cut_short": {"elasticity.E": np.array(1.0)},
    }.items():
        safetensors.numpy.save_file(values, folder / name, metadata={"note": "a test"})
    for pattern in ("cut_kernel/**/*.so", "cut_metadata/metadata.json", "cut_short"):
        path = next(folder.glob(pattern))
        os.truncate(path, path.stat().st_size - 3)
    return folder


def assert_core_passes(folder, files):
    done = run(folder / "cpp/tests/test_core", files / "viscoplastic", files / "elastic", files)
    assert done.stdout + done.stderr == ""


def test_core_under_the_address_and_undefined_sanitizers(address_build, files):
    assert_core_passes(address_build, files)


@pytest.mark.slow
def test_core_under_the_thread_sanitizer(files, tmp_path):
    assert_core_passes(sanitized(tmp_path, "-fsanitize=thread"), files)


def test_installed_prefix_can_move(address_build, viscoplastic_stub, tmp_path):
    run("cmake", "--install", address_build, "--prefix", tmp_path / "first")
    moved = (tmp_path / "first").rename(tmp_path / "second place")
    # The library was instrumented as C++.
    options = [*CLANG, "-DCMAKE_EXE_LINKER_FLAGS=-fsanitize-link-c++-runtime -lstdc++"]
    folder = build(ROOT / "examples/c", tmp_path / "build", *options, prefix=moved, flags=ADDRESS)
    assert str(moved) in run("ldd", folder / "tension").stdout
    assert len(run(folder / "tension", viscoplastic_stub).stdout.splitlines()) == 10


@pytest.mark.parametrize("seconds", [5, pytest.param(600, marks=pytest.mark.slow)])
def test_loaders_survive_fuzzing(address_build, files, viscoplastic_stub, tmp_path, seconds):
    # The first byte picks the parser.
    seeds = {"M": [files / name / "metadata.json" for name in ("elastic", "viscoplastic")]}
    seeds |= {"S": [viscoplastic_stub], "N": [files / "two.i"], "P": [files / "one_unknown"]}
    for parser, paths in seeds.items():
        for i, path in enumerate(paths):
            (tmp_path / f"{parser}{i}").write_bytes(parser.encode() + path.read_bytes())
    options = [f"-max_total_time={seconds}", "-seed=1", "-timeout=60"]
    done = run(address_build / "cpp/tests/fuzz_loaders", *options, tmp_path, cwd=tmp_path)
    assert "Done " in done.stderr
