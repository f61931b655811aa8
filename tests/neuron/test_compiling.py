"""The pipeline, with a stand-in for neuronx-cc."""

import json
import os
import re
import sys
import tempfile
import zlib
from pathlib import Path

import pytest
from neuron_support import assert_modules_fit, export, install_stand_in_compiler, needs_xla
from support import HIT

import neml2aot
from neml2aot.artifact import Artifact
from neml2aot.backends.neuron import proto
from neml2aot.cli import neuron
from neml2aot.errors import ArtifactError, BuildError, InputError
from neml2aot.schema import REGISTRY
from neml2aot.types import Scalar

SOURCE = HIT / "elasticity.i"


@pytest.fixture
def calls(monkeypatch, tmp_path):
    monkeypatch.setenv("NEML2AOT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return install_stand_in_compiler(monkeypatch, tmp_path)


def contents(folder):
    return {str(x.relative_to(folder)): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({}, "--target trn1 --auto-cast none --optlevel 2"),
        ({"neuron_target": "inf2", "opt_level": 0}, "--target inf2 --auto-cast none --optlevel 1"),
        (
            {"neuron_target": "trn2", "opt_level": 3},
            "--target trn2 --auto-cast none --optlevel 3 --logical-nc-config 1",
        ),
    ],
)
def test_the_command_line_and_the_collected_neffs(calls, tmp_path, options, flags):
    metadata = export(SOURCE, folder := tmp_path / "out", emit=(), **options)
    (call,) = calls()
    work = call["cwd"]
    assert call["argv"] == [
        *("compile", f"{work}/graph.hlo.pb", "--framework", "XLA", *flags.split()),
        *("--output", f"{work}/graph.neff", "--logfile", f"{work}/neuronx-cc.log"),
        *("--verbose", "info"),
    ]
    assert not Path(work).exists()
    assert_modules_fit(folder, metadata)
    hlo, neff = ((folder / x["files"][0]["path"]).read_bytes() for x in metadata["builds"])
    assert neff[1024:] == hlo
    assert metadata["builds"][1]["neuron_target"] == flags.split()[1]


def test_the_cache_jobs_and_plan(calls, tmp_path, monkeypatch):
    options = {"emit": (), "derivatives": [":"]}
    plan = neml2aot.plan_export_artifacts(SOURCE, device="neuron", **options)
    assert not calls()
    export(SOURCE, tmp_path / "a", jobs=2, **options)
    assert sorted(plan.artifacts) == sorted(contents(tmp_path / "a"))
    export(SOURCE, tmp_path / "b", **options)
    assert len(calls()) == 2 and contents(tmp_path / "a") == contents(tmp_path / "b")
    for change in ({"opt_level": 1}, {"neuron_target": "inf2"}, {"neuron_tile": 256}):
        export(SOURCE, tmp_path / "b", **options, **change)
    assert len(calls()) == 8
    (tmp_path / "newer").mkdir()
    newer = install_stand_in_compiler(monkeypatch, tmp_path / "newer")
    monkeypatch.setenv("STAND_IN_VERSION", "2")
    export(SOURCE, tmp_path / "b", **options)
    assert len(newer()) == 2


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("[NCC_EVRF001]", "reported EVRF001: it does not support an operator"),
        ("[NCC_ESPP004]", "reported ESPP004: it does not support a dtype"),
        ("[NCC_EMOD025]", "reported EMOD025: it rejects a shape"),
        ("[NCC_EBVF030]", "reported EBVF030: it needs too many instructions"),
        ("[NCC_EOOM001]", "reported EOOM001: it ran out of device memory"),
        ("[NCC_EARG001]", "reported EARG001: it does not accept the options"),
        ("[NCC_IXYZ999]", "reported IXYZ999: it failed"),
        ("[F137]", "was killed, most likely for lack of memory"),
        ("SIGKILL", "was killed, most likely for lack of memory"),
        ("[F134]", "crashed (F134)"),
        ("SIGSEGV", "crashed with SIGSEGV"),
        ("70", "failed with exit status 70"),
        ("0", "reported success but wrote no NEFF"),
        ("hang", "did not finish in 3 s"),
    ],
)
def test_each_failure_has_its_message_and_keeps_the_log(
    calls, tmp_path, monkeypatch, failure, message
):
    export(SOURCE, folder := tmp_path / "out")
    before = contents(folder)
    monkeypatch.setenv("STAND_IN_FAILURE", failure)
    with pytest.raises(BuildError, match=re.escape(f".neff: neuronx-cc {message}")) as error:
        export(SOURCE, folder, emit=(), neuron_timeout=3 if failure == "hang" else 600)
    assert (
        "the stand-in has started" in Path(re.search("Log: (.*)", str(error.value))[1]).read_text()
    )
    assert ("what the stand-in says" in str(error.value)) == failure.startswith("[")
    assert contents(folder) == before
    assert not Path(f"/proc/{calls()[0]['pid']}").exists()


def test_finishing_later_gives_the_same_artifact(calls, tmp_path, monkeypatch, capsys):
    options = {"derivatives": [":"], "neuron_target": "inf2", "opt_level": 1}
    export(SOURCE, later := tmp_path / "later", **options)
    assert not calls()
    before = contents(later)
    monkeypatch.setenv("STAND_IN_FAILURE", "70")
    assert neuron.main(["finish", str(later)]) == 1
    assert contents(later) == before
    monkeypatch.delenv("STAND_IN_FAILURE")
    (later / "notes.txt").write_text("a user's")
    assert neuron.main(["finish", str(later), "-j", "2"]) == 0
    assert "[3/3] metadata.json" in capsys.readouterr().err
    export(SOURCE, tmp_path / "once", emit=(), **options)
    assert contents(later) == contents(tmp_path / "once") | {"notes.txt": b"a user's"}
    assert neuron.main(["finish", str(later), "--neuron-target", "trn2"]) == 0
    builds = json.loads((later / "metadata.json").read_text())["builds"]
    assert [(x["engine"], x["neuron_target"]) for x in builds] == [
        ("hlo", "inf2"),
        ("neff", "trn2"),
    ]


@pytest.mark.parametrize("pattern", ["metadata.json", "*.hlo.pb", "*.safetensors"])
def test_finishing_refuses_a_damaged_artifact(calls, tmp_path, capsys, pattern):
    export(SOURCE, folder := tmp_path / "out")
    (path,) = folder.rglob(pattern)
    path.write_bytes(path.read_bytes()[:-9])
    assert neuron.main(["finish", str(folder)]) == 1
    assert f"{path} is damaged" in capsys.readouterr().err and not calls()


@needs_xla
def test_the_goldens_catch_a_wrong_graph(tmp_path, capsys):
    metadata = export(SOURCE, tmp_path)
    assert neuron.main(["check", str(tmp_path)]) == 0
    (file,) = metadata["builds"][0]["files"]
    module = proto.module_class().FromString((tmp_path / file["path"]).read_bytes())
    next(x for x in module.computations[-1].instructions if x.opcode == "add").opcode = "subtract"
    data = module.SerializeToString()
    file |= {"size": len(data), "crc32": zlib.crc32(data)}
    Artifact(metadata, {file["path"]: data}).write(tmp_path)
    assert neuron.main(["check", str(tmp_path)]) == 1
    assert "off their goldens" in capsys.readouterr().err


def test_a_missing_compiler_is_reported_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BuildError, match=r"(?s)pip install 'neuronx-cc.*--emit hlo"):
        export(tmp_path / "not even read.i", tmp_path / "out", emit=())
    assert not os.listdir(tmp_path)


def test_missing_extras_are_named(tmp_path, monkeypatch):
    export(SOURCE, tmp_path)
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ArtifactError, match=r"pip install 'neml2aot\[neuron\]'"):
        neml2aot.aoti.Model(tmp_path, "neuron")
    monkeypatch.setitem(sys.modules, "google.protobuf", None)
    proto.module_class.cache_clear()
    with pytest.raises(BuildError, match="needs protobuf"):
        export(SOURCE, tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "float64"}, "NeuronCores have no float64"),
        ({"neuron_target": "trn"}, "Did you mean 'trn2' or 'trn1'"),
        ({"neuron_tile": 100}, "a multiple of 128"),
        ({"neuron_timeout": 0}, "seconds above 0"),
        ({"device": "cpu", "emit": "kernel"}, "--neuron-tile needs --device neuron"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        export(SOURCE, tmp_path, **options)


def test_each_device_gets_its_own_dtype(tmp_path):
    metadata = export(SOURCE, tmp_path, device=["cpu", "neuron"], emit=["kernel", "hlo"])
    builds = [(build["device"], build["dtype"]) for build in metadata["builds"]]
    assert builds == [("cpu", "float64"), ("neuron", "float32")]
    assert neml2aot.aoti.Model(tmp_path).engine == "kernel"


def test_an_operation_that_hlo_lacks_is_named_with_its_law(tmp_path, monkeypatch):
    class LogGamma(neml2aot.Leaf):
        x = neml2aot.Input(Scalar)
        y = neml2aot.Output(Scalar)

        def forward(self, x):
            return x.like(x.data.lgamma())

    monkeypatch.setitem(REGISTRY, "LogGamma", LogGamma)
    (source := tmp_path / "law.i").write_text("[Models]\n[odd]\ntype = LogGamma\n[]\n[]\n")
    with pytest.raises(InputError, match=r"odd.* uses aten.lgamma"):
        export(source, tmp_path / "out")
