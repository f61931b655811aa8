"""The default build. Its `.pt2` graphs are slow to make, so all their tests are here."""

import json
import pickle
import shutil
import subprocess
import sys
import zipfile

import pytest
import torch
from compiling import ELASTICITY, SOFTER, STRAIN, assert_elastic, contents, kernel, run, stiffness
from support import command

import neml2aot
from neml2aot.artifact import Artifact
from neml2aot.backends import toolchain
from neml2aot.backends.processes import Children
from neml2aot.errors import ArtifactError

FLAGS = ["-p", "elasticity.E", "-d"]
ENGINES = ["kernel", "pt2"]


@pytest.fixture
def moved(default_build, tmp_path):
    return shutil.copytree(default_build[0], tmp_path / "else where")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_moved_stub_gives_the_closed_form(moved, engine):
    model = neml2aot.load_model(moved / "elasticity_aoti.i", "elasticity", engine=engine)
    assert model.engine == engine
    assert float(model.named_parameters()["elasticity.E"]) == 200000
    for E in (200000, 70000):
        outputs, blocks = model.jacobian({"strain": STRAIN})
        exact = {"rtol": 1e-12, "atol": 1e-9}
        torch.testing.assert_close(outputs["stress"], STRAIN @ stiffness(E), **exact)
        tangent = blocks["stress"]["strain"].expand(2, 6, 6)
        torch.testing.assert_close(tangent, stiffness(E).expand(2, 6, 6), **exact)
        model.set_parameter("elasticity.E", torch.tensor(70000.0, dtype=torch.float64))


def test_plan_and_progress_name_the_files_written(default_build, capsys):
    output, done, _ = default_build
    written = contents(output / "elasticity")
    assert {name.rpartition(".")[2] for name in written} == {"pt2", "so", "json"}
    plan = neml2aot.plan_export_artifacts(
        ELASTICITY, "elasticity", promoted={"elasticity.E"}, derivatives=[":"]
    )
    assert sorted(plan.artifacts) == sorted(written)
    assert run(ELASTICITY, *FLAGS, "--plan") == 0
    assert capsys.readouterr().out.partition("files:")[2].split() == plan.artifacts
    names = [*plan.artifacts, "elasticity_aoti.i"]
    assert done.stderr.splitlines() == [f"[{k}/{len(names)}] {x}" for k, x in enumerate(names, 1)]


def test_two_jobs_and_an_extension_give_the_same_bytes(default_build, empty_caches, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from neml2aot import register\n"
        "from neml2aot.schema import REGISTRY\n"
        "@register\n"
        "class Mine(REGISTRY['LinearIsotropicElasticity']): ...\n"
    )
    words = [ELASTICITY, *FLAGS, "-j", 2, "--load", "mine.py", "Models/elasticity/type:=Mine"]
    command("compile", *words, "--work-dir=work", cwd=tmp_path, env=empty_caches())
    assert len(list(tmp_path.glob("work/worker*.log"))) == 2
    parallel, serial = contents(tmp_path / "aoti"), contents(default_build[0])
    assert parallel.keys() == serial.keys()
    assert [name for name in serial if parallel[name] != serial[name]] == []


def test_the_same_compile_again_needs_no_torch(default_build, tmp_path):
    code = "import sys, neml2aot.cli.compile as c; sys.exit(c.main() or 'torch' in sys.modules)"
    line = [sys.executable, "-c", code, ELASTICITY, *FLAGS]
    subprocess.run(line, cwd=tmp_path, env=default_build[2], check=True)
    assert contents(tmp_path / "aoti") == contents(default_build[0])


def test_unchanged_graphs_are_found_after_an_edit(default_build, tmp_path, monkeypatch):
    monkeypatch.setenv("NEML2AOT_CACHE", default_build[2]["NEML2AOT_CACHE"])
    monkeypatch.setattr(sys, "executable", "/nonexistent")  # no worker can start
    edit = "Models/elasticity/coefficients:='70000 0.3'"
    assert run(ELASTICITY, *FLAGS, "--output-dir", tmp_path, edit) == 0
    for engine in ENGINES:
        assert_elastic(neml2aot.aoti.Model(tmp_path / "elasticity", engine=engine), 70000)


def _flip(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@pytest.mark.parametrize("damage", [lambda x: x[: len(x) // 2], lambda x: b"", _flip, None])
def test_damage_to_each_file_is_named(moved, damage):
    folder = moved / "elasticity"
    for name, data in contents(folder).items():
        (folder / name).write_bytes(damage(data)) if damage else (folder / name).unlink()
        # A build that is not used may be left out.
        used = ["pt2"] if name.endswith(".pt2") else ["kernel"]
        for engine in ENGINES if damage else used:
            with pytest.raises(ArtifactError, match=name):
                neml2aot.aoti.Model(folder, engine=engine)
        (folder / name).write_bytes(data)
    assert_elastic(neml2aot.aoti.Model(folder))


def test_a_file_from_another_compile_is_named(moved, tmp_path):
    assert kernel(tmp_path / "other", SOFTER) == 0
    for name, data in contents(tmp_path / "other" / "elasticity").items():
        mixed = shutil.copytree(moved / "elasticity", tmp_path / f"mixed{len(name)}")
        (mixed / name).write_bytes(data)
        with pytest.raises(ArtifactError, match=r"\.so does not match .* another compile"):
            neml2aot.aoti.Model(mixed)


def test_graphs_for_another_torch_are_refused_but_the_kernel_runs(moved):
    file = moved / "elasticity" / "metadata.json"
    metadata = json.loads(file.read_text())
    next(x for x in metadata["builds"] if x["engine"] == "pt2")["version"] = "2.1.0"
    Artifact(metadata, {}).write(file.parent)
    with pytest.raises(ArtifactError, match=r"built with torch 2\.1\.0"):
        neml2aot.aoti.Model(file.parent, engine="pt2")
    assert_elastic(neml2aot.aoti.Model(file.parent))


def test_loading_needs_no_compiler_and_runs_no_python(moved, monkeypatch):
    monkeypatch.setenv("PATH", "")
    events, watching = [], [True]
    risky = {"pickle.find_class", "exec", "compile", "subprocess.Popen", "os.system"}
    for engine in ENGINES:  # what loading imports is imported by now
        neml2aot.aoti.Model(moved / "elasticity", engine=engine)
    sys.addaudithook(lambda event, _: watching and event in risky and events.append(event))
    try:
        for engine in ENGINES:
            assert_elastic(neml2aot.aoti.Model(moved / "elasticity_aoti.i", engine=engine))
        pickle.loads(pickle.dumps(range))  # shows that the hook works
    finally:
        watching.clear()
    assert events == ["pickle.find_class"]


def test_a_loaded_model_outlives_a_recompile(moved):
    old = [neml2aot.aoti.Model(moved / "elasticity", engine=engine) for engine in ENGINES]
    assert kernel(moved, SOFTER) == 0
    assert not list(moved.rglob("*.pt2"))
    assert_elastic(neml2aot.aoti.Model(moved / "elasticity"), 1000, 0.25)
    for model in old:
        assert_elastic(model)


def test_a_package_has_the_entry_by_which_torch_2_12_finds_its_library(default_build):
    with zipfile.ZipFile(next(default_build[0].rglob("*.pt2"))) as package:
        (library,) = (name for name in package.namelist() if name.endswith(".so"))
        assert package.read(library.removesuffix(".so") + ".cpp") == b""


def test_graphs_are_built_for_their_label_where_inductor_asks_for_native(default_build):
    from neml2aot.backends.inductor import build_settings

    def macros(*compiler):
        return sorted(
            subprocess.check_output([*compiler, "-dM", "-E", "-xc++", "/dev/null"]).split()
        )

    march = toolchain.CPU_TARGETS[toolchain.host_target()][0]
    (launcher,) = build_settings("cpu", Children())["cpp.cxx"]
    assert macros(launcher, "-march=native") == macros(*toolchain.compiler(), f"-march={march}")
