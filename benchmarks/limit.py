"""The time for a point with the tangent, beside what one core could do at its peak.

A point that flows is counted with one Newton iteration. The limit is the longer of two times: its
sums and products at the core's rate of multiply-adds, and its divisions and roots at their rate.
"""

import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import torch
from recording import HIT, build, record
from replay import Call, seconds

from neml2aot.backends.toolchain import compile_command, host_target
from neml2aot.compiler.driver import export
from neml2aot.compiler.kernels import make_kernel
from neml2aot.compiler.load import load
from neml2aot.compiler.options import Options
from neml2aot.compiler.run import Run
from neml2aot.compiler.source import read
from neml2aot.kernel.ir import Body, Choice, Compute, For, If, Kernel, Solve
from neml2aot.kernel.place import place

FILES, PAIR, POINTS = ["j2_plasticity", "viscoplasticity", "chaboche"], "stress:strain", 1024
ONE_ITERATION = ("residual", "switch", "step", "size", "growth", "stiffness", "finish")


def kernel_of(source: Path) -> Kernel:
    options = Options(source, driver="driver", derivatives=(PAIR,))
    with Run() as run:
        program = export(load(options, read(options)), options, run)
        return place(make_kernel(program, "cpu", options, run))


def operations(kernel: Kernel, flows: bool) -> Counter[str]:
    g, mode = kernel.graph, next(x for x in kernel.modes if x.name == "jacobian")

    def opcodes(body: Body) -> list[str]:
        found = []
        for statement in body:
            match statement:
                case Compute():
                    found += [g.nodes[x].op for x in g.reachable(statement.roots, statement.given)]
                case If(is_rare=False) if not flows:
                    found += opcodes(statement.body)
                case Choice():
                    found += opcodes(statement.full if flows else statement.quick)
                case For():
                    found += mode.directions * opcodes(statement.body)
                case Solve():
                    for role in ONE_ITERATION:
                        found += opcodes(statement.roles.get(role, ()))
        return found

    return Counter(opcodes(mode.body))


def at_rest(call: Call) -> Call:
    """A small, elastic step from the unloaded state."""
    kept = {name: x for name, x in call.items() if name.partition("~")[0] == "t"}
    return {name: torch.full_like(x, 1e-6 * (name == "strain")) for name, x in call.items()} | kept


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        folder, target = Path(name), host_target()
        command = [*compile_command(target, "float64"), "-O2", Path(__file__).with_name("peak.cpp")]
        subprocess.run([*command, "-o", folder / "peak"], check=True)
        for source in (HIT / f"{stem}.i" for stem in FILES):
            model, kernel = build(source, folder / source.stem, PAIR), kernel_of(source)
            flowing = max(record(source, model, POINTS), key=lambda x: x["strain"].abs().max())
            for load_name, call in ("elastic", at_rest(flowing)), ("flowing", flowing):
                time = min(seconds(model.jacobian, [call], 1) for _ in range(200)) * 1e9 / POINTS
                fma, division = map(float, subprocess.check_output(folder / "peak").split())
                count = operations(kernel, load_name == "flowing")
                cheap, dear = (
                    count["add"] + count["sub"] + count["mul"],
                    count["div"] + count["sqrt"],
                )
                limit = max(cheap * fma / 2, dear * division)
                print(
                    f"{source.stem:16} {load_name} {cheap:5} sums and products, {dear:3} divisions"
                    f" and roots: limit {limit:5.1f} ns, measured {time:5.1f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
