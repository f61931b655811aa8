"""The table of what a compile can build: for each target, its engines, tools and builder.

Back ends are imported where they are used, as options are checked against the table without torch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from neml2aot.backends import toolchain
from neml2aot.backends.files import Build
from neml2aot.backends.neuron import neuronx_cc

if TYPE_CHECKING:
    from neml2aot.compiler.options import Options
    from neml2aot.compiler.run import Run
    from neml2aot.export.load import LoadedModel
    from neml2aot.program import Pair, Program


@dataclass(frozen=True)
class Task:
    """What a builder is given. `tuning` is the autotuner's choice for this CPU, if it made one."""

    target: str
    program: Program
    loaded: LoadedModel
    options: Options
    run: Run
    tuning: dict[str, Any] | None = None

    @property
    def dtype(self) -> str:
        return self.options.dtype_for(self.target)


@dataclass(frozen=True)
class Host:
    """A solver's own interface, which the flag of its name asks for. The runtime never loads it.

    It needs the derivatives `pairs`, and the command prints its file of `instructions`."""

    what: str
    pairs: Callable[[Program], Sequence[Pair]]
    instructions: str


@dataclass(frozen=True)
class Target:
    """`name` is a device or a host, and the subfolder of its files. A builder only lists them."""

    name: str
    engines: tuple[str, ...]
    find_tools: Callable[[Options], None]
    builder: Callable[[Task], list[Build]]
    host: Host | None = None


def _find_cxx(options: Options) -> None:
    for cpu_target in (None, *options.cpu_targets):
        toolchain.version(*toolchain.compiler(cpu_target))


def _find_nvcc(options: Options) -> None:
    from neml2aot.backends.cuda import check_tools

    check_tools(options.cuda_archs)


def _find_neuron_tools(options: Options) -> None:
    from neml2aot.backends.neuron.proto import module_class

    module_class()
    if "neff" in options.engines("neuron"):
        neuronx_cc.find()


def cpu_kernel(task: Task) -> list[Build]:
    from neml2aot.backends.cpu import cpu_build
    from neml2aot.compiler.kernels import device_kernel

    kernel = device_kernel(task, task.tuning)
    if kernel is None:
        return []
    cpu_targets = task.options.cpu_targets or [toolchain.host_target()]
    return [cpu_build(task.program.name, kernel, task.dtype, cpu) for cpu in cpu_targets]


def cuda_kernel(task: Task) -> list[Build]:
    from neml2aot.backends.cuda import cuda_build
    from neml2aot.compiler.kernels import device_kernel

    kernel = device_kernel(task, None)
    if kernel is None:
        return []
    if task.options.skips_cuda_graphs:
        task.run.notes.append(f"only the kernel was built for cuda: {NO_CUDA_GRAPHS}")
    return [cuda_build(task.program.name, kernel, task.dtype, task.options.cuda_archs)]


def pt2_graphs(task: Task) -> list[Build]:
    from neml2aot.backends.graphs.schedule import Schedule
    from neml2aot.backends.pt2 import pt2_build

    return [pt2_build(Schedule(task.program, task.dtype), task.target, task.dtype)]


def neuron_graphs(task: Task) -> list[Build]:
    from neml2aot.compiler.neuron import neuron_builds

    return neuron_builds(task.program, task.options)


def _umat_pairs(program: Program) -> Sequence[Pair]:
    from neml2aot.backends.umat.layout import lay_out

    return list(lay_out(program).tangents.values())


def umat(task: Task) -> list[Build]:
    from neml2aot.backends.umat.build import tangent_program, umat_builds
    from neml2aot.backends.umat.deck import deck
    from neml2aot.backends.umat.layout import lay_out
    from neml2aot.compiler.kernels import host_kernel

    layout = lay_out(task.program)
    program = tangent_program(task.program, layout)
    kernel, lines = host_kernel(task, program), deck(program, layout, task.loaded)
    return umat_builds(program, layout, kernel, lines, task.options.cpu_targets)


_UMAT = Host("a UMAT, for Abaqus or CalculiX", _umat_pairs, "umat/material.inp")

TARGETS = (
    Target("umat", (), _find_cxx, umat, _UMAT),
    Target("cpu", ("kernel",), _find_cxx, cpu_kernel),
    Target("cuda", ("kernel",), _find_nvcc, cuda_kernel),
    Target("cpu", ("pt2",), _find_cxx, pt2_graphs),
    Target("cuda", ("pt2",), _find_cxx, pt2_graphs),
    Target("neuron", ("hlo", "neff"), _find_neuron_tools, neuron_graphs),
)
DEVICES = tuple(dict.fromkeys(target.name for target in TARGETS if not target.host))
HOSTS = {target.name: target.host for target in TARGETS if target.host}
NO_CUDA_GRAPHS = ".pt2 graphs for cuda need a GPU and a torch with CUDA, and this torch sees no GPU"


def find_tools(options: Options) -> None:
    for target in options.targets:
        target.find_tools(options)


def add_host_pairs(program: Program, hosts: Sequence[str]) -> Program:
    """The engines get the hosts' derivatives too, so that --check covers them."""
    needed = [pair for name in hosts for pair in HOSTS[name].pairs(program)]
    return program.with_pairs([*program.pairs, *needed])
