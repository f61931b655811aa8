"""neml2-compile -i, answered by keys through a pipe."""

import shlex
import sys

import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput
from support import HIT

from neml2aot import aoti
from neml2aot.cli.compile import main

ENTER, DOWN, TICK, CLEAR, CANCEL = "\r", "\x1b[B", " ", "\x15", "\x03"


@pytest.fixture
def answer(tmp_path, monkeypatch, capsys):
    (tmp_path / "my law.i").write_text((HIT / "elasticity.i").read_text())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True, raising=False)

    def answer(words, *keys):
        with create_pipe_input() as pipe, create_app_session(pipe, DummyOutput()):
            pipe.send_text("".join(keys))
            pipe.close()
            status = main([*words, "-i"])
        return status, shlex.split(capsys.readouterr().out)

    return answer


def test_the_printed_command_compiles_what_was_chosen(answer, tmp_path):
    status, words = answer(
        [],
        "absent.i" + ENTER + CLEAR + "my law.i" + ENTER,
        DOWN + ENTER,  # the model without its driver
        TICK + ENTER,  # E
        DOWN + DOWN + ENTER + TICK + ENTER,  # one derivative, from the list
        ENTER,  # no host
        ENTER,  # a kernel
        CLEAR + "out $put" + ENTER,
    )
    expected = "'my law.i' --model elasticity -p elasticity.E -d stress:strain --emit kernel"
    assert not status and words == shlex.split(f"neml2-compile {expected} '--output-dir=out $put'")
    assert [path.name for path in tmp_path.iterdir()] == ["my law.i"]
    assert not main(words[1:])
    assert list(aoti.Model("out $put/elasticity").named_parameters()) == ["elasticity.E"]


def test_what_the_command_line_gives_is_not_asked(answer):
    given = ["my law.i", "--driver", "driver", "-p", "*", "-d", "--umat", "--emit", "kernel"]
    assert answer(given, ENTER)[1] == ["neml2-compile", *given]


def test_cancelling_prints_no_command(answer):
    status, words = answer(["my law.i"], ENTER, CANCEL)
    assert status and not words
