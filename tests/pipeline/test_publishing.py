"""An artifact is the old one or the new one, whole, and nothing of the user's is lost."""

import itertools
import json
import os
import platform
import re
import resource
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from compiling import ELASTICITY, SOFTER, STRAIN, assert_elastic, contents, kernel, stiffness
from support import command

import neml2aot
from neml2aot import _runtime
from neml2aot.artifact import Artifact, publishing
from neml2aot.backends.toolchain import CPU_TARGETS, host_target
from neml2aot.errors import ArtifactError

TIDY = ["elasticity", "elasticity_aoti.i"]
FLAGS = [ELASTICITY, "--emit", "kernel", "-q", "--output-dir"]

# Dies just before its nth change to the output folder.
KILLED = """
import itertools, os, sys
from neml2aot.cli.compile import main
count, moment = itertools.count(), int(sys.argv[1])
def hook(event, arguments):
    writes = event == "open" and arguments[2] & os.O_WRONLY
    changes = event in ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "ctypes.dlsym")
    if (writes or changes) and next(count) == moment:
        os.kill(os.getpid(), 9)
sys.addaudithook(hook)
sys.exit(main(sys.argv[2:]))
"""


@pytest.fixture
def softer(tmp_path):
    """The files of another compile, which is in the cache from now on."""
    assert kernel(tmp_path / "softer", SOFTER) == 0
    return contents(tmp_path / "softer" / "elasticity")


def test_a_kill_at_every_moment(earlier, softer):
    output, outcomes = earlier[0], []
    old = contents(output / "elasticity")
    for moment in itertools.count():
        line = [sys.executable, "-c", KILLED, str(moment), *FLAGS, output, SOFTER]
        status = subprocess.run(line, stdout=subprocess.DEVNULL).returncode
        outcomes.append([old, softer].index(contents(output / "elasticity")))
        assert (output / "elasticity_aoti.i").read_bytes() == earlier[1]["elasticity_aoti.i"]
        if status == 0:
            break
        assert status == -signal.SIGKILL
        assert kernel(output) == 0
        assert sorted(os.listdir(output)) == TIDY
    assert outcomes.count(0) > 4 and outcomes.count(1) > 2


@pytest.mark.parametrize("limit", [0, 4096])
def test_a_full_disk(earlier, softer, limit):
    def restrict():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    words = [*FLAGS, earlier[0], SOFTER]
    done = command("compile", *words, check=False, preexec_fn=restrict, env=environment)
    assert done.returncode == 1 and done.stderr.startswith("error: ")
    assert contents(earlier[0]) == earlier[1] and sorted(os.listdir(earlier[0])) == TIDY


def test_two_compiles_and_a_reader_share_a_folder(earlier, softer):
    code = "import sys, neml2aot.cli.compile as c; sys.exit(any(c.main() for _ in range(15)))"
    line = [sys.executable, "-c", code, *FLAGS, earlier[0]]
    writers = [subprocess.Popen(line + x, stdout=subprocess.DEVNULL) for x in ([], [SOFTER])]
    old = contents(earlier[0] / "elasticity")
    while any(writer.poll() is None for writer in writers):
        model = neml2aot.aoti.Model(earlier[0] / "elasticity_aoti.i")
        is_new = model.metadata == json.loads(softer["metadata.json"])
        assert_elastic(model, *((1000, 0.25) if is_new else ()))
    assert [writer.wait() for writer in writers] == [0, 0]
    assert contents(earlier[0] / "elasticity") in (old, softer)
    assert sorted(os.listdir(earlier[0])) == TIDY


@pytest.mark.parametrize("name", ["notes.txt", "cpu/float64/notes.txt", "umat/job.odb", "a/b/c"])
def test_a_users_file_in_the_artifact_stays(earlier, softer, name):
    folder = earlier[0] / "elasticity"
    assert kernel(earlier[0], "--dtype", "float32") == 0
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("mine")
    assert kernel(earlier[0], SOFTER) == 0
    assert contents(folder) == softer | {name: b"mine"}


@pytest.mark.parametrize(
    "name",
    [
        "elasticity",
        "elasticity/metadata.json",
        "elasticity/cpu",
        "elasticity/umat/material.inp",
        "elasticity_aoti.i",
        "elasticity_aoti.i/inside",
    ],
)
def test_a_users_file_in_the_way_is_named(name, tmp_path, capsys):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    assert kernel(tmp_path) == 1
    assert name.removesuffix("/inside") in capsys.readouterr().err
    assert contents(tmp_path) == {name: b'{"mine": 1}'}


def dtypes(folder):
    return [build["dtype"] for build in Artifact.read(folder / "elasticity").builds]


def test_another_dtype_of_the_same_model_is_kept(earlier, capsys):
    for _ in range(2):  # the second comes from the cache
        assert kernel(earlier[0], "--dtype", "float32") == 0
        assert "kept the earlier build cpu float64 kernel" in capsys.readouterr().err
        assert dtypes(earlier[0]) == ["float32", "float64"]
    assert_elastic(neml2aot.aoti.Model(earlier[0] / "elasticity"))
    single = neml2aot.aoti.Model(earlier[0] / "elasticity", dtype="float32")
    stress = single.forward({"strain": STRAIN.float()})["stress"]
    torch.testing.assert_close(stress, (STRAIN @ stiffness()).float(), rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("change", [SOFTER, "-d", "--rename-input=strain:e", "--no-dynamic-batch"])
def test_a_build_of_another_model_is_removed_and_named(earlier, change, capsys):
    assert kernel(earlier[0], "--dtype", "float32", change) == 0
    assert re.search("removed the earlier build cpu float64.*changed", capsys.readouterr().err)
    assert dtypes(earlier[0]) == ["float32"] and not list(earlier[0].rglob("float64/*"))


def test_a_damaged_build_is_not_kept(earlier, capsys):
    next(earlier[0].rglob("*.so")).write_bytes(b"damaged")
    assert kernel(earlier[0], "--dtype", "float32") == 0
    assert re.search("removed the earlier build cpu float64.*damaged", capsys.readouterr().err)
    assert dtypes(earlier[0]) == ["float32"]


@pytest.mark.parametrize("name", ["elasticity/metadata.json", "elasticity_aoti.i"])
def test_a_users_file_that_quotes_ours_is_not_ours(name, tmp_path):
    (tmp_path / "elasticity").mkdir()
    (tmp_path / name).write_text(text := '{"about": ["pinned_batch", "AOTIModel"]}')
    assert kernel(tmp_path) == 1
    assert contents(tmp_path) == {name: text.encode()}


def test_a_reformatted_artifact_and_a_stub_without_its_header_are_replaced(earlier):
    metadata = json.loads(earlier[1]["elasticity/metadata.json"])
    (earlier[0] / "elasticity/metadata.json").write_text(json.dumps(metadata, sort_keys=True))
    stub = earlier[1]["elasticity_aoti.i"].partition(b"\n")[2]
    (earlier[0] / "elasticity_aoti.i").write_bytes(stub)
    assert kernel(earlier[0]) == 0
    assert contents(earlier[0]) == earlier[1]


def test_compiling_again_mends_any_damage(earlier):
    for (name, data), keep in itertools.product(earlier[1].items(), (0, 30, -9)):
        (earlier[0] / name).write_bytes(data[:keep])
        assert kernel(earlier[0]) == 0
        assert contents(earlier[0]) == earlier[1]


def test_linked_current_and_mounted_folders(softer, tmp_path, monkeypatch):
    def export(folder):
        options = {"emit": "kernel", "additional_args": [SOFTER]}
        neml2aot.export_model_for_aoti(ELASTICITY, None, folder, **options)

    real = tmp_path / "real"
    real.mkdir(mode=0o700)
    (tmp_path / "link").symlink_to(real)
    export(tmp_path / "link")
    assert (tmp_path / "link").is_symlink() and real.stat().st_mode & 0o777 == 0o700
    inode = real.stat().st_ino
    with monkeypatch.context() as patch:
        patch.chdir(real)
        export(".")
    monkeypatch.setattr(publishing.os.path, "ismount", real.samefile)
    export(real)
    assert contents(real) == softer and real.stat().st_ino == inode


def test_many_processes_load_from_a_read_only_folder(earlier):
    code = """
import ctypes, sys
core, model = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
sys.exit(core.neml2aot_load(sys.argv[2].encode(), None, ctypes.byref(model), None))
"""
    paths = [earlier[0], *earlier[0].rglob("*")]
    for path in paths:
        path.chmod(0o555)
    before = [path.stat().st_mtime_ns for path in paths]  # root could write in spite of the mode
    library = f"{neml2aot.cmake_prefix_path}/lib/libneml2aot.so"
    line = [sys.executable, "-c", code, library, earlier[0] / "elasticity_aoti.i"]
    readers = [subprocess.Popen(line, env=os.environ | {"PATH": ""}) for _ in range(8)]
    assert [reader.wait() for reader in readers] == [0] * 8
    assert [path.stat().st_mtime_ns for path in paths] == before


def test_a_newer_format_is_refused(earlier):
    file = earlier[0] / "elasticity" / "metadata.json"
    Artifact(json.loads(file.read_text()) | {"format_version": 1000}, {}).write(file.parent)
    for reader in (neml2aot.aoti.Model, Artifact.read):
        with pytest.raises(ArtifactError, match="format version 1000, which is newer"):
            reader(file.parent)


@pytest.mark.parametrize("target", [x for x in CPU_TARGETS if not _runtime.cpu_rank(x)])
def test_a_target_that_this_cpu_lacks(target, tmp_path):
    machine = "aarch64" if target == "aarch64" else "x86_64"
    if machine != platform.machine() and not shutil.which(f"{machine}-linux-gnu-g++"):
        pytest.skip(f"there is no cross compiler for {machine}")
    assert kernel(tmp_path, "--cpu-target", target) == 0
    with pytest.raises(ArtifactError, match=f"compiled for {target}, which this CPU cannot run"):
        neml2aot.aoti.Model(tmp_path / "elasticity")
    assert kernel(tmp_path, "--cpu-target", target, host_target()) == 0
    assert len(list(tmp_path.rglob("*.so"))) == 2
    assert_elastic(neml2aot.aoti.Model(tmp_path / "elasticity"))
