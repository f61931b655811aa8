import shlex
import subprocess
import sys

import pytest
from support import HIT

from neml2aot.cli import compile, run
from neml2aot.cli.common import command

CHECK = """
[Drivers/check]
  type = Verification driver = driver Scalar_names = output.y Scalar_values = exact
[]"""


@pytest.mark.parametrize(
    "words", [["driver", "Models/law/gain:=1"], ["--dtype", "float32", "Models/law/gain:=1"]]
)
def test_summary_with_overrides(integral, capsys, words):
    assert run.main(["in.i", *words]) == 0
    assert "3 steps. At t = 3:\n  y  8  (first of 2 points)" in capsys.readouterr().out


def test_a_check_is_preferred_and_sets_the_status(integral, capsys):
    assert run.main(["in.i", CHECK]) == 0
    assert "[Drivers/check] passed" in capsys.readouterr().out
    assert run.main(["in.i", CHECK, "Models/law/gain:=1"]) == 1
    assert "[Drivers/check] failed" in capsys.readouterr().err


def test_allow_python(integral):
    words = ["in.i", "Tensors/times/expr:=import math; result = Scalar(torch.arange(4.0))"]
    assert (run.main(words), run.main([*words, "--allow-python"])) == (1, 0)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["gone.i"], "cannot read gone.i"),
        (["in.i", "drive"], "Did you mean 'driver'"),
        (["in.i", "Drivers/second/type=TransientDriver"], "Name one of: driver, second"),
        (["in.i", "--device", "abacus"], "--device abacus"),
        (["in.i", "--engine", "pt2"], "needs a stub"),
        (["in.i", "--load", "gone.py"], "gone.py"),
    ],
)
def test_faults_are_one_line(integral, capsys, words, message):
    assert run.main(words) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")
    assert message in line


def test_ctrl_c():
    @command
    def main():
        raise KeyboardInterrupt

    assert main() == 130


def test_python_dash_m_passes_on_the_status(tmp_path):
    words = [sys.executable, "-m", "neml2aot", "run", tmp_path / "gone.i"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, done.stderr[:18]) == (1, "error: cannot read")


def test_a_long_eager_run_says_how_to_compile(capsys, monkeypatch, tmp_path):
    line = [str(HIT / "maxwell.i"), "--test", "creep", "--amplitude", "1", "--steps", "4"]
    assert run.main(line) == 0
    assert "neml2-compile" not in capsys.readouterr().err
    monkeypatch.setattr(run._CompileAdvice, "WAIT", 0)
    monkeypatch.setattr(run._CompileAdvice, "LONG", 0)
    assert run.main(line) == 0
    (advice,) = (x for x in capsys.readouterr().err.splitlines() if "neml2-compile" in x)
    monkeypatch.chdir(tmp_path)
    assert compile.main(shlex.split(advice)[1:]) == 0
    assert run.main([*map(str, tmp_path.glob("aoti/*.i")), *line[1:]]) == 0
    assert "neml2-compile" not in capsys.readouterr().err
