"""Two small kernels as C++, so that a change in generated code shows in a diff.

After a change that is meant, run this with NEML2AOT_REFRESH=1.
"""

import os
from pathlib import Path

import pytest
from support import HIT

from neml2aot.cli.compile import main as compile_command

HERE = Path(__file__).parent


@pytest.mark.parametrize("source", [HIT / "elasticity.i", HERE / "root.i"], ids=lambda x: x.stem)
def test_generated_code_is_as_stored(source, tmp_path):
    flags = ["-d", "--emit", "kernel", "-q", "--output-dir", str(tmp_path / "out")]
    assert compile_command([str(source), *flags, "--work-dir", str(tmp_path / "work")]) == 0
    (code,), stored = tmp_path.rglob("kernel.cpp"), HERE / f"{source.stem}.cpp.txt"
    if os.environ.get("NEML2AOT_REFRESH"):
        stored.write_text(code.read_text())
    assert code.read_text() == stored.read_text()
