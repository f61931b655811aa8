"""The flags of neml2-compile, and what it says about bad input."""

import itertools
import json
import os
import re
import shutil

import pytest
import torch
from compiling import (
    ELASTICITY,
    SOFTER,
    STRAIN,
    assert_elastic,
    contents,
    fake_compiler,
    kernel,
    run,
    stiffness,
)
from support import HIT, command

import neml2aot
from neml2aot.cli import compile as cli
from neml2aot.export import interface
from neml2aot.schema import REGISTRY


def parsed(*words):
    return cli._options(cli._parser().parse_intermixed_args(cli._bound(words)))


@pytest.mark.parametrize("file", ["model.i", "steel.hit", "E=200/model.i"])
def test_words_come_in_any_order(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "E=200").mkdir()
    (tmp_path / file).touch()
    groups = [[file], ["-d"], ["Models/a/b:=x.i"], ["--emit", "kernel", "pt2"], ["-p", "a.i"]]
    for order in itertools.permutations(groups):
        options = parsed(*itertools.chain(*order))
        assert (str(options.input), options.overrides) == (file, ("Models/a/b:=x.i",))
        assert (options.derivatives, options.promoted) == ((":",), ("a.i",))
        assert options.emit == ("kernel", "pt2")


def test_values_stay_with_their_flags():
    words = "-d stress:a.i m.i -d :T -d --example-batch-shape T=(2;3) --model=x n=8 -- k=1"
    options = parsed(*words.split())
    assert options.derivatives == ("stress:a.i", ":T", ":")
    assert options.example_shapes == {"T": "(2;3)"}
    assert (options.model, options.overrides) == ("x", ("n=8", "k=1"))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["Models/elasticity/type:=LinearIsotropicElasticty"], ["'LinearIsotropicElasticity'"]),
        (["Models/elasticity/strian=e"], ["<overrides>:1", "'strain'"]),
        (["--model", "elastic"], ["elasticity.i", "'elasticity'"]),
        (["--driver", "drive"], ["elasticity.i", "'driver'"]),
        (["--model", "elasticity", "--driver", "driver"], ["not both"]),
        (["-p", "elasticity.e"], ["elasticity.i:4", "'elasticity.E'"]),
        (["-d", "stres:strain"], ["elasticity.i:4", "'stress'"]),
        (["-d", "stress:strian"], ["elasticity.i:4", "'strain'"]),
        (["-d", "stress"], ["OUT:IN"]),
        (["-d", "stress:elasticity.E"], ["Add -p elasticity.E"]),
        (["--rename-input", "strian:e"], ["'strain'"]),
        (["--rename-output", "stress"], ["ORIG:NEW"]),
        (["--example-batch-shape", "2x3"], ["is not a shape"]),
        (["--example-batch-shape", "strian=(2;3)"], ["'strain'"]),
        (["--device", "gpu"], ["'cpu'"]),
        (["--emit", "kernal"], ["'kernel'"]),
        (["--cpu-target", "x86-64-v5"], ["x86-64-v4"]),
        (["-j", "0"], ["-j"]),
        (["-O7"], ["-O"]),
        (["-i"], ["needs a terminal"]),
        (["--load", "absent.py"], ["absent.py"]),
        (["--flow", "absent.json"], ["absent.json"]),
        (["--work-dir", "aoti/elasticity/work"], ["outside"]),
    ],
)
def test_bad_input_is_refused_before_tracing(words, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(interface, "Lowering")
    assert run(ELASTICITY, *words) == 1
    message = capsys.readouterr().err
    assert message.startswith("error: ") and len(message.splitlines()) == 1
    assert all(part in message for part in said), message
    assert not os.listdir()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "line 1"),
        ("{}", "list of passes"),
        ('[{"nmae": "simplify"}]', "'name'"),
        ('[{"name": "simplfy"}]', "'simplify'"),
        ('[{"name": "simplify", "options": {"speed": 1}}]', "speed"),
        ("[3]", "list of passes"),
        ('[{"name": "simplify"}]', "'drop_stops' is required"),
    ],
)
def test_a_bad_flow(text, said, tmp_path, capsys):
    (tmp_path / "flow.json").write_text(text)
    assert kernel(tmp_path, "--flow", tmp_path / "flow.json") == 1
    assert said in capsys.readouterr().err


def test_a_dumped_flow_gives_the_same_kernel(earlier, tmp_path, capsys):
    capsys.readouterr()
    assert run(ELASTICITY, "--dump-flow") == 0
    (tmp_path / "flow.json").write_text(capsys.readouterr().out, encoding="utf-8-sig")
    assert kernel(tmp_path / "again", "--flow", tmp_path / "flow.json") == 0
    assert contents(tmp_path / "again") == earlier[1]


def test_a_missing_compiler_is_named_first(tmp_path):
    environment = os.environ | {"PATH": "", "CXX": " "}
    done = command("compile", "absent.i", check=False, cwd=tmp_path, env=environment)
    assert done.returncode == 1
    assert done.stderr.startswith("error: the C++ compiler 'g++' was not found")


def test_a_failed_compile_changes_nothing(earlier, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CXX", str(fake_compiler(tmp_path, "echo 'error: no luck'; exit 3")))
    assert kernel(earlier[0], SOFTER, "--driver", "driver", "--work-dir", tmp_path / "work") == 1
    message = capsys.readouterr().err
    assert ".so: c++ failed with exit status 3" in message and "no luck" in message
    assert contents(earlier[0]) == earlier[1]


def test_the_model_is_inferred_only_where_one_fits(tmp_path, capsys):
    assert run(HIT / "viscoplasticity.i", "--plan", "--emit", "kernel") == 0
    assert "implicit: update" in capsys.readouterr().out
    block = "[{}]\ntype = SR2Invariant\ninvariant_type = I1\ntensor = s\ninvariant = i\n[]\n"
    (tmp_path / "two.i").write_text(f"[Models]\n{block.format('a')}{block.format('b')}[]\n")
    assert run(tmp_path / "two.i", "--plan") == 1
    assert "--model: a, b" in capsys.readouterr().err


def test_the_stub_keeps_the_driver_only_if_asked(earlier, tmp_path):
    assert b"[Drivers]" not in earlier[1]["elasticity_aoti.i"]
    assert kernel(tmp_path / "bare", "--no-stub") == 0
    assert os.listdir(tmp_path / "bare") == ["elasticity"]
    assert kernel(earlier[0], "--driver", "driver", SOFTER) == 0
    driver = neml2aot.load_input(earlier[0] / "elasticity_aoti.i").get_driver("driver")
    driver.run()
    expected = 1e-3 * stiffness(1000, 0.25)[0]
    torch.testing.assert_close(driver.result()["output.10.stress"].reshape(6), expected)


def test_the_functions_take_neml2s_arguments(tmp_path):
    seen, folder = [], tmp_path / "any name"
    options = {"device": torch.device("cpu"), "promoted": (), "example_batch_shape": "(3,)"}
    options |= {"dynamic_batch": None, "derivatives": (), "renames": {"inputs": {"strain": "e"}}}
    options |= {"pre": (), "additional_args": (SOFTER,), "emit": "kernel"}
    metadata = neml2aot.export_model_for_aoti(
        str(ELASTICITY), "elasticity", folder, dtype="float64", progress_cb=seen.append, **options
    )
    assert metadata == json.loads((folder / "metadata.json").read_text())
    plan = neml2aot.plan_export_artifacts(ELASTICITY, "elasticity", **options)
    assert seen == plan.artifacts and plan.total == len(contents(folder))
    neml2aot.emit_aoti_stub(ELASTICITY, "elasticity", folder, tmp_path / "s.i", keep_drivers=False)
    stress = neml2aot.load_model(tmp_path / "s.i", "elasticity").compiled.forward({"e": STRAIN})
    torch.testing.assert_close(stress["stress"], STRAIN @ stiffness(1000, 0.25))


def test_a_plan_lists_the_jobs_that_run(tmp_path, capsys):
    words = ["--umat", "--check", "-O3", "--work-dir", tmp_path / "work"]
    assert kernel(tmp_path / "out", *words, "--plan") == 0
    planned = capsys.readouterr().out.splitlines()[0].split()[1:]
    assert not os.listdir(tmp_path)
    assert kernel(tmp_path / "out", *words, "-v") == 0
    assert re.findall(r"(?m)^(\w+): [\d.]+ s$", capsys.readouterr().err) == planned
    assert {"lower", "autotune", "umat", "cpu_kernel", "check", "publish"} <= set(planned)


def test_odd_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = 'é*/$(>made)"\\n%s`x`;../../up'
    source = shutil.copy(ELASTICITY, tmp_path / 'it\'s $(a) "fïle".i')
    output = "-o d'd $(x) é"
    renames = ["--rename-output", f"stress:{odd}\n#error"]
    words = [f"Models/elasticity/strain:='''{odd}'''", "-d", "--work-dir=-w 'é", *renames]
    assert kernel(output, *words, source=source) == 0
    assert sorted(os.listdir()) == sorted([output, "-w 'é", source.name])
    model = neml2aot.load_model(f"{output}/elasticity_aoti.i", "elasticity").compiled
    torch.testing.assert_close(
        model.forward({odd: STRAIN}), {f"{odd}\n#error": STRAIN @ stiffness()}
    )


@pytest.mark.parametrize("name", ["-o", "a.b", "é", "..", "../up", "a*", "$(x)", "a b", "x" * 300])
def test_a_models_name_cannot_leave_the_output_folder(name, tmp_path, capsys):
    text = ELASTICITY.read_text().partition("[Tensors]")[0].replace("[elasticity]", f"[{name}]")
    (tmp_path / "in.i").write_text(text)
    output = tmp_path / "a" / "out"
    if kernel(output, source=tmp_path / "in.i") == 0:
        assert_elastic(neml2aot.load_model(output / f"{name}_aoti.i", name).compiled)
    else:
        assert name not in ("-o", "a.b") and "error: " in capsys.readouterr().err
    assert all(x == "in.i" or x.startswith("a/out/") for x in contents(tmp_path))


class Huge(neml2aot.Leaf):
    strain = neml2aot.Input(neml2aot.types.Scalar)
    stress = neml2aot.Output(neml2aot.types.Scalar)

    def forward(self, strain):
        waves = strain.data[..., None] * torch.linspace(0, 1, 500_000, dtype=torch.float64)
        return strain.like(waves.sin().sum(-1))


def test_a_model_too_large_to_unroll(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(REGISTRY, "Huge", Huge)
    (tmp_path / "in.i").write_text("[Models]\n[huge]\ntype = Huge\n[]\n[]\n")
    assert kernel(tmp_path, source=tmp_path / "in.i") == 1
    assert "more than 400,000 scalar operations. Try --emit pt2" in capsys.readouterr().err
    plan = neml2aot.plan_export_artifacts(tmp_path / "in.i")
    assert plan.artifacts == ["cpu/float64/huge.pt2", "metadata.json"]
    assert "no kernel was built" in plan.notes[0]


class Mirror(neml2aot.Leaf):
    x = neml2aot.Input(neml2aot.types.Scalar)
    y = neml2aot.Output(neml2aot.types.Scalar)

    def forward(self, x):
        return x.like(x.data.flip(-1))


def test_a_kernel_that_unrolls_many_sites_says_why(tmp_path, monkeypatch):
    def notes(source, sites):
        options = {"example_batch_shape": f"(2; {sites})", "emit": "kernel"}
        return neml2aot.plan_export_artifacts(source, **options).notes

    monkeypatch.setitem(REGISTRY, "Mirror", Mirror)
    (tmp_path / "in.i").write_text("[Models]\n[mirror]\ntype = Mirror\n[]\n[]\n")
    (note,) = notes(tmp_path / "in.i", 8)
    assert re.search("unrolled.* its 8 sites: .*sites", note)
    assert not notes(tmp_path / "in.i", 7) and not notes(ELASTICITY, 8)
