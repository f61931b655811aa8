"""No command replaces a file that it reads, or one that is not its own earlier output."""

import shutil
from pathlib import Path

import pytest
from support import HIT

from neml2aot import InputError
from neml2aot.cli import compile as compiling
from neml2aot.cli import inspect, run, syntax
from neml2aot.compiler.run import Run
from neml2aot.files import Output, unfinished

CREEP = ["model.i", "--test", "creep", "--amplitude", "10", "--steps", "2"]
WRITERS = {
    **{f"a.{x}": (run.main, [*CREEP, "--save-as"]) for x in ("csv", "pt", "safetensors")},
    **{f"a.{x}": (run.main, [*CREEP, "--plot"]) for x in ("png", "svg")},
    "a.dot": (inspect.main, ["model.i", "model", "--graph"]),
    "a.json": (syntax.main, ["--type", "Newton", "--json"]),
    "a.md": (syntax.main, ["--type", "Newton", "--markdown"]),
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(HIT / "maxwell.i", "model.i")


@pytest.mark.parametrize("name", WRITERS)
def test_an_output_replaces_only_its_own_kind(name, capsys):
    if name in ("a.png", "a.svg"):
        pytest.importorskip("matplotlib")
    main, words = WRITERS[name]
    assert main([*words, name]) == main([*words, name]) == 0
    Path(name).write_text("strain,stress\n0,0\n")
    assert main([*words, name]) == 1
    assert "would overwrite" in capsys.readouterr().err
    assert Path(name).read_text() == "strain,stress\n0,0\n"


def test_what_a_run_reads_is_kept_even_if_it_wrote_it(capsys):
    assert run.main(["model.i", "driver", "--save-as", "gold.csv"]) == 0
    Path("link.csv").symlink_to("gold.csv")
    check = "[Drivers/check] type = TransientRegression driver = driver reference = gold.csv []"
    assert run.main(["model.i", "check", check, "--save-as", "link.csv"]) == 1
    assert "would overwrite the input" in capsys.readouterr().err
    assert run.main([*CREEP, "--save-failure", "gold.csv"]) == 1
    assert run.main([*CREEP, "--save-as", "b.safetensors", "--save-failure", "b.safetensors"]) == 1


def test_an_edit_makes_an_output_the_users():
    (output := Output.at("a.i", "fit")).write(b"E := 1\n")
    output.write(b"E := 2\n")
    Path("a.i").write_text(Path("a.i").read_text().replace("E := 2", "E := 3"))
    with pytest.raises(InputError, match="would overwrite"):
        output.write(b"E := 4\n")
    assert Path("a.i").read_text().startswith("E := 3\n# ")


def test_unfinished_work_replaces_nothing():
    output = Output.at("a.i", "fit")
    for name in ("a.i", "a_unfinished.i", "a_unfinished2.i"):
        (spare,) = unfinished([output])
        assert spare.path.name == name
        spare.write(b"E := 1\n")


def test_a_work_folder_keeps_the_users_files():
    Path("work/cpu").mkdir(parents=True)
    for _ in range(2):
        with Run(Path("work")) as job:
            assert job.work == Path("work/neml2aot-work").resolve()


def test_a_stub_by_hand_is_kept(capsys):
    text = "[Models/model] type = AOTIModel artifact_path = elsewhere []"
    Path("model_aoti.i").write_text(text)
    assert compiling.main(["model.i", "--model", "model", "--output-dir", "."]) == 1
    assert "would be overwritten" in capsys.readouterr().err
    assert Path("model_aoti.i").read_text() == text
