"""What each optional pass is worth: the time with the tangent when it is left out.

Arguments go to neml2-compile, as in `passes.py -p '*'`.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

from recording import HIT, default_pair, record
from replay import seconds

import neml2aot
from neml2aot.cli.compile import main as compile_command
from neml2aot.kernel.flow import dump_flow, flow

FILES = ["viscoplasticity", "chaboche", "crystal_plasticity"]


def variants(folder: Path) -> dict[str, list[str]]:
    specs, found = flow(2), {"-O2": ["-O2"]}
    for name in dict.fromkeys(spec.name for spec in specs if not spec.required):
        kept = [s for s in specs if name != s.name]
        (folder / name).write_text(dump_flow(kept))
        found[f"without {name}"] = ["--flow", str(folder / name)]
    return found | {level: [level] for level in ("-O0", "-O1", "-O3")}


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for source in (HIT / f"{stem}.i" for stem in FILES):
            common = [str(source), "-q", "--emit", "kernel", "--output-dir", name, *sys.argv[1:]]
            models = {}
            for label, flags in variants(folder).items():
                with contextlib.redirect_stdout(io.StringIO()):
                    compile_command([*common, "-d", default_pair(source), *flags])
                models[label] = neml2aot.aoti.Model(folder / "model", threads=1)
            calls = record(source, models["-O2"], 256)
            # In turns, and the least of each, so that a busy moment does not decide.
            rounds = [
                {k: seconds(m.jacobian, calls, 1) for k, m in models.items()} for _ in range(15)
            ]
            best = {label: min(times[label] for times in rounds) for label in models}
            for label, time in best.items():
                print(f"{source.stem:20} {label:26} {time / best['-O2']:5.2f}", flush=True)


if __name__ == "__main__":
    main()
