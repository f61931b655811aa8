"""A program while a transform edits it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from neml2aot.export.tracing import trace
from neml2aot.program import Forward, Implicit, Piece, PointGraph, Port, Program
from neml2aot.program.roles import Roles, resolve
from neml2aot.program.state import lagged
from neml2aot.settings import Shape, split_lag
from neml2aot.transforms.roles import find, refusal, variable

Segment = Forward | Implicit
Wiring = dict[str, str]
_SHAPES = {"Scalar": (), "SR2": (6,), "R2": (3, 3)}


class Draft:
    """Graphs are rewired by slot and spliced by node, so no law is traced again."""

    def __init__(self, program: Program) -> None:
        self.program, self.roles = program, program.roles
        self.inputs, self.outputs = list(program.inputs), list(program.outputs)
        self.segments = list(program.segments)
        self.shapes, self.axes = dict(program.shapes), dict(program.axes)
        self.sub_batch_shapes = dict(program.sub_batch_shapes)

    def finished(self) -> Program:
        """It has no derivatives: its ports are not those that they were asked of."""
        return replace(
            self.program,
            inputs=tuple(self.inputs),
            outputs=tuple(self.outputs),
            segments=tuple(self.segments),
            shapes=self.shapes,
            sub_batch_shapes=self.sub_batch_shapes,
            axes=self.axes,
            roles=self._roles(),
            input_pairs=(),
            parameter_pairs=(),
        )

    def _roles(self) -> Roles:
        """Of the ports that it now has."""
        inputs, outputs = ({x.source_name: x.kind for x in y} for y in (self.inputs, self.outputs))
        present = {split_lag(name)[0] for name in (*inputs, *outputs)}
        stated = {role: x for role, x in self.roles.variables.items() if x in present}
        guesses = {x.source_name for x in self.program.inputs} - self.roles.loads.keys()
        found = resolve(inputs, outputs, stated, kinds=self.roles.loads, guesses=guesses)
        return replace(found, variables=stated)

    def new(self, name: str, shape: Shape) -> str:
        numbered = (f"{name} #{i}" for i in itertools.count(2))
        slot = next(x for x in numbered if x not in self.shapes)
        self.shapes[slot], self.sub_batch_shapes[slot], self.axes[slot] = shape, (), ()
        return slot

    def like(self, slot: str) -> str:
        twin = self.new(slot.partition(" #")[0], self.shapes[slot])
        self.sub_batch_shapes[twin], self.axes[twin] = self.sub_batch_shapes[slot], self.axes[slot]
        return twin

    def divert(self, slot: str) -> str:
        """All that used this slot now uses the one returned."""
        self.rewire({slot: (twin := self.like(slot))})
        return twin

    def rewire(self, wiring: Wiring) -> None:
        self.segments = [rewired(segment, wiring) for segment in self.segments]
        self.outputs = [replace(x, slot=wiring.get(x.slot, x.slot)) for x in self.outputs]

    def withdraw(self, slot: str) -> str:
        """Takes an input away. What read it reads the slot returned, which has no writer yet."""
        self.inputs = [port for port in self.inputs if port.slot != slot]
        return self.divert(slot)

    def supply(self, old: str, slot: str | None, name: str) -> None:
        """The input variable `old` becomes `name`, with its history. If `slot` is given, that holds
        its present value, in place of an input."""
        kinds = {port.slot: port.kind for port in self.inputs}
        for lag, read in self.lags(old).items():
            twin = self.withdraw(read)
            source = slot if slot and not lag else self.input(lagged(name, lag), kinds[read])
            self.rewire({twin: source})

    def rename_output(self, port: Port, name: str) -> None:
        """Its history follows it."""
        self.supply(port.source_name, None, name)
        self.outputs = [
            replace(x, name=name, old_name=None) if x.name == port.name else x for x in self.outputs
        ]

    def input(self, slot: str, kind: str, name: str | None = None) -> str:
        """Adds the input unless it is there. Its slot is its name in the file, as history needs."""
        if all(port.slot != slot for port in self.inputs):
            if slot in self.shapes:
                self.divert(slot)
            self.shapes[slot], self.sub_batch_shapes[slot], self.axes[slot] = _SHAPES[kind], (), ()
            self.inputs.append(Port(name or slot, slot, kind, (), _SHAPES[kind], old_name=slot))
        return slot

    def history(self, port: Port, lag: int) -> str:
        """The input that holds this port's variable as it was so many steps ago."""
        name = lagged(split_lag(port.name)[0], lag)
        return self.input(lagged(variable(port), lag), port.kind, name)

    def times(self) -> tuple[str, str]:
        """The inputs that hold the end of the step and its start."""
        port = find(self.program, "time") or Port("t", "t", "Scalar", (), ())
        self.roles = self.roles.with_role("time", variable(port))
        return self.history(port, 0), self.history(port, 1)

    def lags(self, name: str) -> dict[int, str]:
        """The inputs that hold a variable and its history."""
        return {split_lag(x.slot)[1]: x.slot for x in self.inputs if variable(x) == name}

    def reserve(self, *names: str) -> None:
        """Refuses a model that has a port by a name that the transform gives."""
        for port in (*self.inputs, *self.outputs):
            if {split_lag(port.name)[0], split_lag(port.source_name)[0]} & {*names}:
                reason = f"has a variable {port.source_name!r}, a name that the compiler needs"
                raise refusal(self.program, f"{reason}. Call it something else in the file.")

    def output(self, name: str, kind: str, slot: str, first: bool = False) -> None:
        port = Port(name, slot, kind, (), _SHAPES[kind])
        self.outputs.insert(0 if first else len(self.outputs), port)

    def graph(
        self, function: Callable[..., Tensor], reads: Sequence[str], write: str
    ) -> PointGraph:
        examples = [torch.ones(self.shapes[slot], dtype=torch.float64) for slot in reads]
        module = trace(lambda *values: (function(*values),), *examples)
        return PointGraph(module, tuple(reads), (write,))

    def prepend(self, name: str, graphs: Sequence[PointGraph]) -> None:
        self.segments.insert(0, _forward(name, graphs))

    def append(self, name: str, graphs: Sequence[PointGraph]) -> None:
        self.segments.append(_forward(name, graphs))


def _forward(name: str, graphs: Sequence[PointGraph]) -> Forward:
    return Forward(name, (Piece(joined(graphs, [x for graph in graphs for x in graph.writes])),))


def pieces(segment: Segment) -> tuple[Piece, ...]:
    return segment.pieces if isinstance(segment, Forward) else segment.predictor


def rewired(segment: Segment, wiring: Mapping[str, str]) -> Segment:
    def slots(old: Iterable[str]) -> tuple[str, ...]:
        return tuple(wiring.get(slot, slot) for slot in old)

    moved = tuple(rewired_piece(piece, wiring) for piece in pieces(segment))
    if isinstance(segment, Forward):
        return replace(segment, pieces=moved)
    substeps = segment.substeps
    return replace(
        segment,
        predictor=moved,
        guesses=slots(segment.guesses),
        unknowns=slots(segment.unknowns),
        residual=rewired_graph(segment.residual, wiring),
        substeps=substeps and replace(substeps, first_carry=slots(substeps.first_carry)),
    )


def rewired_piece(piece: Piece, wiring: Mapping[str, str]) -> Piece:
    guard = piece.guard and wiring.get(piece.guard, piece.guard)
    return Piece(rewired_graph(piece.graph, wiring), piece.trips, guard)


def rewired_graph(graph: PointGraph, wiring: Mapping[str, str]) -> PointGraph:
    reads, writes = (tuple(wiring.get(x, x) for x in side) for side in (graph.reads, graph.writes))
    return PointGraph(graph.module, reads, writes)


def joined(
    graphs: Iterable[PointGraph], writes: Sequence[str], first: Sequence[str] = ()
) -> PointGraph:
    """The graphs in turn, as one. It reads the slots `first`, and then those that it needs."""
    whole, constants = torch.fx.Graph(), dict[str, Tensor]()
    values, reads = dict[str, torch.fx.Node](), dict[str, torch.fx.Node]()

    def value(slot: str) -> torch.fx.Node:
        if slot not in values:
            with whole.inserting_after(next(reversed(reads.values()), None) or whole._root):
                values[slot] = reads[slot] = whole.placeholder(f"x{len(reads)}")
        return values[slot]

    for slot in first:
        value(slot)
    for graph in graphs:
        copies = dict(zip(graph.module.graph.find_nodes(op="placeholder"), map(value, graph.reads)))  # noqa: B905
        for node, copy in copies.items():
            copy.meta = node.meta | copy.meta
        for node in graph.module.graph.nodes:
            if node.op == "output":
                values.update(zip(graph.writes, map(copies.__getitem__, node.args[0]), strict=True))
            elif node.op != "placeholder":
                copies[node] = whole.node_copy(node, copies.__getitem__)
            if node.op == "get_attr":
                copies[node].target = name = f"constant{len(constants)}"
                constants[name] = getattr(graph.module, node.target)
    whole.output(tuple(map(value, writes)))
    module = torch.fx.GraphModule(constants, whole)
    whole.eliminate_dead_code()
    for slot in [slot for slot, node in reads.items() if not node.users and slot not in first]:
        whole.erase_node(reads.pop(slot))
    module.recompile()
    return PointGraph(module, tuple(reads), tuple(writes))
