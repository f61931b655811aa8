"""Calls AWS's compiler, and explains how it failed."""

from __future__ import annotations

import functools
import os
import re
import shlex
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from neml2aot.backends.files import digest
from neml2aot.backends.processes import Children, describe_exit
from neml2aot.errors import BuildError

TARGETS = ("trn1", "trn1n", "trn2", "inf2")

_OURS = "This is a fault of neml2aot: please report it with the log"
_CAUSES = {
    "EVRF001 EUOC002 EHCA005 EVRF015": f"does not support an operator of the graph. {_OURS}",
    "ESPP004": f"does not support a dtype of the graph. {_OURS}",
    "EMOD025 EVRF064": f"rejects a shape in the graph. {_OURS}",
    "EVRF007 EBVF030 EXTP004": "needs too many instructions. Try a smaller --neuron-tile",
    "EOOM001 EOOM002 EVRF009 EXSP001": "ran out of device memory. Try a smaller --neuron-tile",
    "EARG001": "does not accept the options for this target. Check --neuron-target",
}


@functools.cache
def _version(program: str) -> str:
    done = subprocess.run([program, "--version"], capture_output=True, text=True)
    # The real compiler prints this on either stream, as its release has it.
    text = (done.stdout + done.stderr).strip()
    if done.returncode:
        raise BuildError(f"{program} does not work: {text}")
    return text


def find() -> str:
    if found := shutil.which("neuronx-cc"):
        _version(program := os.path.abspath(found))
        return program
    raise BuildError(
        "neuronx-cc was not found on the PATH. Install it from AWS's index (PyPI's package is a "
        "placeholder):\n"
        "  pip install 'neuronx-cc==2.*' --extra-index-url https://pip.repos.neuron.amazonaws.com\n"
        "Or compile with --emit hlo, and later run this where it is installed:\n"
        "  python -m neml2aot neuron finish ARTIFACT"
    )


@dataclass(frozen=True)
class NeuronxCc:
    target: str
    level: int
    timeout: float

    @property
    def flags(self) -> list[str]:
        # Older releases cast matrix products to bfloat16 unless told not to. There is no level 0.
        flags = ["--framework", "XLA", "--target", self.target, "--auto-cast", "none"]
        flags += ["--optlevel", str(max(1, self.level))]
        return flags + (["--logical-nc-config", "1"] if self.target == "trn2" else [])

    def recipe(self, hlo: bytes) -> str:
        """A plan can be made without the compiler."""
        return digest(hlo, self.flags, shutil.which("neuronx-cc") and _version(find()))

    def compile(self, hlo: bytes, folder: Path, children: Children) -> Path:
        source, neff = folder / "graph.hlo.pb", folder / "graph.neff"
        logs = [folder / "output.log", folder / "neuronx-cc.log"]
        source.write_bytes(hlo)
        command = [find(), "compile", str(source), *self.flags, "--output", str(neff)]
        command += ["--logfile", str(logs[1]), "--verbose", "info"]
        (folder / "command.txt").write_text(shlex.join(command) + "\n")
        try:
            status = children.run(command, logs[0], self.timeout)
        except subprocess.TimeoutExpired:
            raise BuildError(
                f"neuronx-cc did not finish in {self.timeout:g} s. Try -O1 or a longer "
                f"--neuron-timeout. Log: {logs[0]}"
            ) from None
        if status == 0 and neff.is_file() and neff.stat().st_size:
            return neff
        text = "\n".join(log.read_text(errors="replace") for log in logs if log.exists())
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        tagged = [line for line in lines if re.search(r"\[(NCC_[EI]\w+|F13\d)\]", line)]
        quoted = [line[:400] for line in dict.fromkeys(tagged or lines[-5:])][:5]
        raise BuildError("\n".join([f"neuronx-cc {_cause(status, text)}. Log: {logs[0]}", *quoted]))


def _cause(status: int, log: str) -> str:
    # The driver reports the death of its own child with a tag, and a shell with 128 + the signal.
    if "[F137]" in log or status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return describe_exit(-signal.SIGKILL)
    if code := re.search(r"\[NCC_([EI]\w+)\]", log):
        known = (cause for codes, cause in _CAUSES.items() if code[1] in codes.split())
        return f"reported {code[1]}: it " + next(
            known, "failed, as AWS's list of error codes explains"
        )
    if tag := re.search(r"\[(F13\d)\]", log):
        return f"crashed ({tag[1]})"
    return describe_exit(status) if status else "reported success but wrote no NEFF"
