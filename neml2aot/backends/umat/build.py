"""The files of a UMAT. The kernel is compiled into them, so they need only the C library."""

from __future__ import annotations

import dataclasses
import sys
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

from neml2aot.backends import toolchain
from neml2aot.backends.files import Build, BuildFile, digest
from neml2aot.backends.processes import Children, run_tool
from neml2aot.backends.umat.clock import reads_clock
from neml2aot.backends.umat.layout import KINDS, Layout, Value, size
from neml2aot.kernel.ir import Kernel
from neml2aot.kernel.printer import render
from neml2aot.program import Forward, Implicit, Program


def tangent_program(program: Program, layout: Layout) -> Program:
    """The program with no derivative that the host has no use for."""
    order = [port.slot for port in program.inputs]
    pairs = sorted(layout.tangents.values(), key=lambda pair: order.index(pair.wrt.slot))
    return dataclasses.replace(program, input_pairs=tuple(pairs), parameter_pairs=())


def umat_builds(
    program: Program, layout: Layout, kernel: Kernel, deck: str, cpu_targets: Sequence[str]
) -> list[Build]:
    """`kernel` is that of `program`, a `tangent_program`."""
    # A call has one point, so wide registers gain nothing and the oldest CPUs are the default.
    baseline = "aarch64" if toolchain.host_target() == "aarch64" else "x86-64-v2"
    target = cpu_targets[0] if cpu_targets else baseline
    jacobian = tuple(mode for mode in kernel.modes if mode.name == "jacobian")
    source = "#define NEML2AOT_LONE\n" * (not kernel.sites)
    source += render(dataclasses.replace(kernel, modes=jacobian), "umat/kernel.h", "umat/umat.h")
    source += _tables(program, layout)
    # It has no libmvec, which a host's link line may lack.
    command = [*toolchain.compile_command(target, "float64"), "-O2", "-ffp-contract=fast"]
    command += ["-c", "umat.cpp"]
    lock, compiled = threading.Lock(), list[Path]()

    def make_object(folder: Path, children: Children) -> Path:
        with lock:
            if not compiled:
                (folder / "umat.cpp").write_text(source)
                run_tool(children, command, folder / "compiler.log")
                compiled.append(folder / "umat.o")
        return compiled[0]

    def make_library(folder: Path, children: Children) -> Path:
        link = ["-shared", "-s", "-Wl,--as-needed,-soname,libumat.so", "-o", "libumat.so"]
        line = [*toolchain.compiler(target), str(make_object(folder, children)), *link]
        run_tool(children, line, folder / "linker.log")
        return folder / "libumat.so"

    def make_deck(folder: Path, _: Children) -> Path:
        (folder / "material.inp").write_text(deck)
        return folder / "material.inp"

    recipe = digest(source, command, toolchain.version(*toolchain.compiler(target)))
    cells = [
        BuildFile("umat/umat.o", recipe, make_object),
        BuildFile("umat/libumat.so", digest(recipe, "library"), make_library),
        BuildFile("umat/material.inp", digest(deck), make_deck),
    ]
    # The runtime checks these files, but is never asked for their device.
    return [Build("umat", "float64", "kernel", [cell], {"cpu_target": target}) for cell in cells]


def _tables(program: Program, layout: Layout) -> str:
    """What neml2aot/umat/umat.h asks of a material. No name from the input file appears in it."""

    def array(kind: str, name: str, rows: Iterable[object]) -> str:
        items = [f"\n      {row}," for row in rows]
        return f"std::array<{kind}, {len(items)}> {name}{{{{{''.join(items)}}}}}"

    roles = {pair.wrt.slot: role for role, pair in layout.tangents.items()}
    stress = program.input_pairs[0].output
    members = [
        "detail::Kernel kernel = detail::kernel",
        f"int stress = {[port is stress for port in program.outputs].index(True)}",
        f"bool reads_clock = {int(reads_clock(program, layout.roles.get('time')))}",
        array("Value", "inputs", map(_value, layout.inputs)),
        array("Value", "state", (_value(entry.value) for entry in layout.state)),
        array("int", "outputs", map(size, program.outputs)),
        array("int", "parameters", map(size, program.parameters)),
        array("Source", "tangents", (f"Source::{roles[p.wrt.slot]}" for p in program.input_pairs)),
        array("detail::SolverOptions", "solvers", map(_solver, program.segments)),
    ]
    return "\n".join(
        [
            "\nnamespace neml2aot::umat {\nnamespace {",
            "struct Material {",
            *(f"  static constexpr {member};" for member in members),
            "};\n} // namespace\n} // namespace neml2aot::umat\n",
            '#include "neml2aot/umat/entry.h"\n',
        ]
    )


def _value(value: Value) -> str:
    kind = value.port.kind if value.port.kind in KINDS else "Scalar"
    return f"{{Source::{value.source}, Kind::{kind}, {size(value.port)}, {value.at}}}"


def _solver(segment: Forward | Implicit) -> str:
    """The fields of SolverOptions, as the runtime derives them from the metadata."""
    if isinstance(segment, Forward):
        return "{}"
    config, roundoff = segment.solver_config, 64 * sys.float_info.epsilon
    step_tolerance = min(config["substep_del_tol"], 1e15)
    reals = [config["atol"], config["rtol"], step_tolerance, roundoff]
    reals += [config["ls_cutback"], config["ls_c"]]
    counts = config["miters"], config["ls_max_iters"] - 1, config["ls_type"] == "STRONG_WOLFE"
    return f"{{{', '.join(map(repr, [*map(float, reals), *map(int, counts)]))}}}"
