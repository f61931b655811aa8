"""How children fail, and that none outlives a compile."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from compiling import ELASTICITY, SOFTER, contents, fake_compiler, kernel, run, script


def living(field, number):
    """The processes in a group (field 2) or a session (field 3)."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = stat.read_text().rpartition(")")[2].split()
            if int(fields[field]) == number and fields[0] != "Z":
                found.append(stat.parent.name)
    return found


def eventually(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize(
    ("end", "said"),
    [
        ("kill -KILL $$", "was killed, most likely for lack of memory"),
        ("ulimit -c 0; kill -SEGV $$", "crashed with SIGSEGV"),
        ("exit 3", "failed with exit status 3"),
    ],
)
def test_a_workers_end_is_reported_with_its_file(end, said, jobs, tmp_path, monkeypatch, capsys):
    body = f"echo $$ > '{tmp_path}/group'\nsleep 300 >/dev/null &\n{end}"
    monkeypatch.setattr(sys, "executable", str(script(tmp_path / "python", body)))
    folders = ["--output-dir", tmp_path / "out", "--work-dir", tmp_path / "work"]
    assert run(ELASTICITY, "--emit", "pt2", "-j", jobs, *folders) == 1
    assert f"cpu/float64/elasticity.pt2: its worker {said}" in capsys.readouterr().err
    eventually(lambda: not living(2, int((tmp_path / "group").read_text())))
    assert not (tmp_path / "out").exists()


def test_a_compiler_killed_for_memory_is_reported(tmp_path, monkeypatch, capsys):
    body = "echo 'g++: fatal error: Killed signal terminated program cc1plus'; exit 1"
    monkeypatch.setenv("CXX", str(fake_compiler(tmp_path, body)))
    assert kernel(tmp_path / "out", "--work-dir", tmp_path / "work") == 1
    assert "lack of memory" in capsys.readouterr().err


@pytest.mark.parametrize(("number", "jobs"), [(signal.SIGINT, "2"), (signal.SIGTERM, "1")])
def test_an_interrupt_leaves_nothing_behind(number, jobs, earlier, tmp_path):
    compiler = fake_compiler(tmp_path, f"sleep 300 &\ntouch '{tmp_path}/started'\nwait")
    (tmp_path / "tmp").mkdir()
    line = [sys.executable, "-m", "neml2aot", "compile", ELASTICITY, SOFTER, "-j", jobs]
    with subprocess.Popen(
        [*line, "--output-dir", earlier[0]],
        env=os.environ | {"CXX": str(compiler), "TMPDIR": str(tmp_path / "tmp")},
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            eventually(lambda: (tmp_path / "started").exists() or process.poll() is not None)
        finally:
            process.send_signal(number)
        assert process.communicate()[1] == b"interrupted\n"
    assert process.returncode == 130
    eventually(lambda: not living(3, process.pid))
    assert sorted(os.listdir(earlier[0])) == ["elasticity", "elasticity_aoti.i"]
    assert contents(earlier[0]) == earlier[1]
    assert not list((tmp_path / "tmp").glob("neml2aot-*"))
