"""A model's dependency graph, in Graphviz's DOT language."""

from __future__ import annotations

import itertools
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from neml2aot.errors import BuildError, InputError
from neml2aot.files import Output
from neml2aot.models import ComposedModel, Model
from neml2aot.models.implicit import ImplicitUpdate

_PORT = 'shape=oval, fillcolor="#e3eef9"'


def _quoted(*lines: str) -> str:
    escaped = (x.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for x in lines)
    return '"' + "\\n".join(escaped) + '"'


class _Graph:
    """Nodes are numbered, so that users' names appear only inside quoted labels."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.edges: dict[tuple[str, str], list[str]] = defaultdict(list)
        self.ports: dict[str, str] = {}

    def node(self, *label: str, style: str = "shape=box") -> str:
        name = f"n{len(self.lines)}"
        self.lines.append(f"{name} [label={_quoted(*label)}, {style}]")
        return name

    def port(self, variable: str) -> str:
        node = self.node(variable, style=_PORT)
        self.ports[node] = variable
        return node

    def join(self, sources: Mapping[str, str], variables: Iterable[str], node: str) -> None:
        for name in variables:
            self.edges[sources[name], node].append(name)

    def add(self, model: Model, sources: Mapping[str, str]) -> dict[str, str]:
        """Draw a model whose inputs come from these nodes; return the node of each output."""
        if isinstance(model, ComposedModel):
            state = dict(sources)
            for member in model.members:
                state |= self.add(member, state)
            return {name: state[name] for name in model.output_spec}
        if not isinstance(model, ImplicitUpdate):
            node = self.node(model.block.name, type(model).__name__)
            self.join(sources, model.input_spec, node)
            return dict.fromkeys(model.output_spec, node)
        system = model.system
        self.lines.append(f"subgraph cluster{len(self.lines)} {{ label={_quoted(model.block.name)}")
        guesses = dict(sources) | (self.add(model.predictor, sources) if model.predictor else {})
        newton = self.node(
            model.solver.block.name, "solves", style='shape=box, fillcolor="#fde9c8"'
        )
        roots = dict.fromkeys(system.unknowns, newton)
        self.join(guesses, system.unknowns, newton)
        self.join(self.add(system.model, dict(sources) | roots), system.residuals, newton)
        self.lines.append("}")
        return roots

    def text(self) -> str:
        lines = ['graph [fontname="sans-serif", labeljust=l]']
        lines += ['node [fontname="sans-serif", fontsize=11, style=filled, fillcolor=white]']
        lines += ['edge [fontname="sans-serif", fontsize=9, color=gray50]', *self.lines]
        for (start, end), names in self.edges.items():
            label = (
                "" if start in self.ports or end in self.ports else f" [label={_quoted(*names)}]"
            )
            lines.append(f"{start} -> {end}{label}")
        return "\n  ".join(["digraph {", *lines]) + "\n}\n"


def source_graph(model: Model) -> str:
    graph = _Graph()
    outputs = graph.add(model, {name: graph.port(name) for name in model.input_spec})
    for name in outputs:
        graph.join(outputs, [name], graph.port(name))
    return graph.text()


def artifact_graph(metadata: Mapping[str, Any]) -> str:
    """An artifact keeps only the order of its segments."""
    graph = _Graph()
    layers = [
        [graph.port(port["name"]) for port in metadata["inputs"]],
        *([graph.node(segment["name"], segment["kind"])] for segment in metadata["segments"]),
        [graph.port(port["name"]) for port in metadata["outputs"]],
    ]
    for starts, ends in itertools.pairwise(layers):
        graph.edges |= {pair: [] for pair in itertools.product(starts, ends)}
    return graph.text()


def write_graph(text: str, output: Output) -> None:
    """DOT text for .dot and .gv. Graphviz draws any other format."""
    extension = output.path.suffix[1:].lower()
    if extension in ("dot", "gv"):
        output.write(text.encode())
        return
    if extension not in ("png", "svg", "pdf"):
        raise InputError(
            f"--graph {output.path.name}: the name must end in .dot, .png, .svg or .pdf"
        )
    if not shutil.which("dot"):
        raise BuildError(
            "an image needs Graphviz's `dot`. Install graphviz, or ask for a .dot file."
        )
    done = subprocess.run(["dot", f"-T{extension}"], input=text.encode(), capture_output=True)
    if done.returncode:
        raise BuildError(f"dot failed: {done.stderr.decode(errors='replace').strip()}")
    output.write(done.stdout)
