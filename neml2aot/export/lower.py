"""Stage 7: trace each segment to point graphs. The back ends take it from there."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from neml2aot.export.faithful import check_laws
from neml2aot.export.partition import Part, Partition, Wiring, flatten
from neml2aot.export.shapes import stand_in
from neml2aot.export.solver_config import krylov_config, newton_config
from neml2aot.export.tracing import OnStandIns, labelled, trace
from neml2aot.models import Model
from neml2aot.models.complementarity import branch_of
from neml2aot.models.implicit import ImplicitUpdate
from neml2aot.models.loop import Loop
from neml2aot.models.model import Values
from neml2aot.models.predictors import ExtrapolationPredictor
from neml2aot.models.time_step import ImplicitStep
from neml2aot.program import SHARE, Forward, Implicit, Piece, PointGraph, Substeps
from neml2aot.types import Scalar, TensorWrapper


@dataclass(frozen=True)
class Call:
    """A function on named values, wired to slots. With `trips` it is the body of a loop."""

    owner: Model
    function: Callable[[Values], Values]
    reads: Wiring
    writes: Wiring
    trips: int | None = None
    guard: str | None = None

    def run(self, state: Values) -> None:
        block = self.owner.block
        with labelled(f"{block.location}: [{block.path}] {type(self.owner).__name__}"):
            results = self.function({name: state[slot] for name, slot in self.reads.items()})
        state.update({slot: results[name] for name, slot in self.writes.items()})


class Lowering:
    """`examples` holds a stand-in for every slot written so far."""

    def __init__(self, partition: Partition, inputs: Values) -> None:
        self.partition, self.slots, self.examples = partition, partition.slots, dict(inputs)

    def segments(self) -> list[Forward | Implicit]:
        lowered: list[Forward | Implicit] = []
        for i, parts in enumerate(self.partition.segments):
            model, later = parts[0].model, itertools.chain(*self.partition.segments[i + 1 :])
            if isinstance(model, ImplicitUpdate):
                lowered.append(self._implicit(model, parts[0]))
                continue
            needed = {*self.partition.outputs.values(), *_read_by(later)}
            name = " ".join(part.model.block.name for part in parts)
            lowered.append(Forward(name, self._pieces(self._calls(parts), needed)))
        return lowered

    def _note(self, call: Call) -> Call:
        state = dict(self.examples)
        with OnStandIns():
            call.run(state)
        for slot in call.writes.values():
            value = state[slot]
            if value.dynamic_ndim:
                raise call.owner.error(
                    f"gives {slot!r} the batch axes {tuple(value.dynamic_batch_shape)} of its own, "
                    "so it cannot be compiled for one point"
                )
            self.examples[slot] = stand_in(type(value), value.sub_batch_shape)
        return call

    def _calls(self, parts: Iterable[Part], guards: dict[int, str] | None = None) -> list[Call]:
        calls = []
        for part in parts:
            if isinstance(part.model, Loop):
                calls += self._loop(part.model, part, (guards or {}).get(id(part)))
            elif isinstance(part.model, ImplicitUpdate):
                raise part.model.error("cannot be compiled as a part of a predictor")
            else:
                calls.append(
                    self._note(Call(part.model, part.model.evaluate, part.reads, part.writes))
                )
            check_laws(part.model, self._at(part.reads))
        return calls

    def _loop(self, loop: Loop, part: Part, guard: str | None) -> list[Call]:
        inputs = {name: self.examples[slot] for name, slot in part.reads.items()}
        carried = {
            name: part.writes.get(name) or self.slots.new(name) for name in loop.start(inputs)
        }
        reads = part.reads | {f"carried {name}": slot for name, slot in carried.items()}

        def body(values: Values) -> Values:
            return loop.iterate(values, {name: values[f"carried {name}"] for name in carried})

        start = self._note(Call(loop, loop.start, part.reads, carried))
        return [start, Call(loop, body, reads, carried, loop.trips(inputs), guard)]

    def _pieces(self, calls: Sequence[Call], needed: Iterable[str]) -> tuple[Piece, ...]:
        """One graph for each loop body, and one for each run of calls between."""
        pieces, needed = [], set(needed)
        for is_loop, group in itertools.groupby(reversed(calls), lambda c: c.trips is not None):
            run = list(group)[::-1]
            written = [slot for call in run for slot in call.writes.values()]
            writes = [slot for slot in written if is_loop or slot in needed]
            if writes:
                reads = [s for s in _read_by(run) if is_loop or s not in written]
                graph = self._graph(run, reads, writes)
                pieces.append(Piece(graph, run[0].trips, run[0].guard))
                needed |= {*reads, run[0].guard or ""}
        return tuple(reversed(pieces))

    def _graph(self, calls: Sequence[Call], reads: list[str], writes: list[str]) -> PointGraph:
        def function(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            state = {
                slot: self.examples[slot].like(x) for slot, x in zip(reads, tensors, strict=True)
            }
            for call in calls:
                call.run(state)
            return tuple(state[slot].data.expand(self.examples[slot].shape) for slot in writes)

        module = trace(function, *(self.examples[slot].data.clone() for slot in reads))
        return PointGraph(module, tuple(reads), tuple(writes))

    def _predictor(self, update: ImplicitUpdate, reads: Wiring) -> tuple[list[Call], Wiring]:
        """The calls, with the loops that serve only cold points guarded, and the guessed slots."""
        if update.predictor is None:
            return [], {}
        parts, guessed = flatten(update.predictor, reads, self.slots)
        flags, guards, needed = [], {}, set(guessed.values())
        for part in reversed(parts):
            model, inputs = part.model, dict(part.reads)
            if needed.isdisjoint(part.writes.values()):
                guards[id(part)] = ""
                continue
            if isinstance(model, ExtrapolationPredictor) and model.cold_inputs:
                times = {name: inputs[name] for name in (f"{model.time}~1", f"{model.time}~2")}
                if set(times.values()) <= set(reads.values()):
                    flags.append((model, times))
                    inputs = {n: slot for n, slot in inputs.items() if n not in model.cold_inputs}
            needed.update(inputs.values())
        if not flags:
            return self._calls(parts), guessed

        def any_cold(values: Values) -> Values:
            cold = [m.is_cold({n: values[s] for n, s in times.items()}).data for m, times in flags]
            return {"cold": Scalar(sum(flag.double().sum() for flag in cold))}

        guard = self.slots.new("cold")
        slots = {slot: slot for _, times in flags for slot in times.values()}
        flag = self._note(Call(update, any_cold, slots, {"cold": guard}))
        return [flag, *self._calls(parts, dict.fromkeys(guards, guard))], guessed

    def _implicit(self, update: ImplicitUpdate, part: Part) -> Implicit:
        system = update.system
        calls, guessed = self._predictor(update, part.reads)
        guesses = {name: guessed.get(name) or part.reads[name] for name in system.unknowns}
        with OnStandIns():
            shapes = update.unknown_shapes(self._at(part.reads), self._at(guesses))
        for name, slot in part.writes.items():
            self.examples[slot] = stand_in(update.output_spec[name], shapes[name])
        if system.switches:
            rested = {name: self.slots.new(name) for name in guesses}
            calls.append(self._note(Call(update, system.at_rest, guesses, rested)))
            guesses = rested
        if calls or any(x.sub_batch_shape != shapes[n] for n, x in self._at(guesses).items()):
            spread = self._spread(update, guesses, shapes)
            calls, guesses = [*calls, spread], spread.writes

        body, variables, substeps = [], part.reads | part.writes, None
        if update.max_substepping_level:
            history = {name: part.reads[f"{name}~1"] for name in update.chained}
            if any(x.sub_batch_shape != shapes[n] for n, x in self._at(history).items()):
                raise update.error("needs the history of each unknown in its sub-batch shape")
            first = tuple((guesses | history).values())
            span = self._flat_slot("span", 2)
            carry = self._flat_slot("carry", _size(self._at(part.writes)))
            substeps = Substeps(update.max_substepping_level, span, carry, first)
            body.append(self._staging(update, part, substeps))
            variables |= body[0].writes
        parts, outputs = flatten(system.model, variables, self.slots)
        branches = None
        if system.switches:
            body.append(self._branching(update, part))
            (branches,) = body[-1].reads.values()
            flags = {outputs[name]: branch_of(name) for name in system.switches}
            for inner in parts:
                names = [flags[slot] for slot in inner.writes.values() if slot in flags]
                inner.reads.update({name: body[-1].writes[name] for name in names})
        for inner in parts:
            if inner.model in system.integrated.values():
                body.append(self._shortening(update, inner))
            body += self._calls([inner])
        for loop in (call.owner for call in body if call.trips is not None):
            raise loop.error("has no derivative, so it cannot be a part of a residual")
        residuals = {n: outputs[r] for n, r in zip(system.unknowns, system.residuals, strict=True)}
        body.append(self._spread(update, residuals, shapes))

        unknowns = [part.writes[name] for name in system.unknowns]
        own = {*unknowns, *(slot for call in body for slot in call.writes.values())}
        givens = [slot for slot in _read_by(body) if slot not in own]
        return Implicit(
            name=update.block.name,
            predictor=self._pieces(calls, guesses.values()),
            guesses=tuple(guesses.values()),
            unknowns=tuple(unknowns),
            residual=self._graph(body, unknowns + givens, list(body[-1].writes.values())),
            solver_config=newton_config(update.solver),
            krylov=krylov_config(update.solver.linear_solver),
            input_krylov=krylov_config(update.input_sensitivity_solver),
            parameter_krylov=krylov_config(update.param_sensitivity_solver),
            blocked=tuple(name in system.block_unknowns for name in system.unknowns),
            substeps=substeps,
            switches=tuple(name in system.switches for name in system.residuals),
            branches=branches,
        )

    def _at(self, wiring: Wiring) -> Values:
        return {name: self.examples[slot] for name, slot in wiring.items()}

    def _spread(self, update: ImplicitUpdate, reads: Wiring, shapes: dict[str, Any]) -> Call:
        """Give one value for each unknown that unknown's sub-batch shape."""

        def spread(values: Values) -> Values:
            return {name: x.broadcast((), shapes[name]) for name, x in values.items()}

        return self._note(Call(update, spread, reads, {n: self.slots.new(n) for n in reads}))

    def _flat_slot(self, name: str, size: int) -> str:
        slot = self.slots.new(name)
        self.examples[slot] = stand_in(Scalar, [size])
        return slot

    def _branching(self, update: ImplicitUpdate, part: Part) -> Call:
        """Give each complementarity its rows of the solver's vector of branches."""
        system, unknowns = update.system, self._at(part.writes)
        rows = dict(zip(map(branch_of, system.residuals), unknowns.values(), strict=True))
        reads = {"branches": self._flat_slot("branches", _size(unknowns))}
        writes = {name: self.slots.new(name) for name in map(branch_of, system.switches)}
        return self._note(Call(update, lambda x: _split(x["branches"], rows), reads, writes))

    def _shortening(self, update: ImplicitUpdate, step: Part) -> Call:
        """Give a step its share of the time. It runs from zero, so that a small one has digits."""
        assert isinstance(step.model, ImplicitStep)
        end, start = step.model.times
        self.examples[SHARE] = stand_in(Scalar, ())
        reads = {name: step.reads[name] for name in (end, start)} | {SHARE: SHARE}

        def shorten(values: Values) -> Values:
            dt = values[SHARE] * (values[end] - values[start])
            return {end: dt, start: dt.zeros_like(dt)}

        writes = {name: self.slots.new(name) for name in (end, start)}
        step.reads.update(writes)
        return self._note(Call(update, shorten, reads, writes))

    def _staging(self, update: ImplicitUpdate, part: Part, substeps: Substeps) -> Call:
        """Ramp the forces over the span, and take the unknowns' history from the carry."""
        history = {f"{name}~1": x for name, x in self._at(part.writes).items()}
        ramped = [name + lag for name in update.ramped for lag in ("", "~1")]

        def stage(values: Values) -> Values:
            start, end = map(Scalar.wrap, values["the span"].data.unbind())
            return update.staged(values, start, end) | _split(values["the carry"], history)

        reads = {name: part.reads[name] for name in ramped}
        reads |= {"the span": substeps.span, "the carry": substeps.carry}
        staged = [*ramped, *(f"{name}~1" for name in update.chained)]
        return self._note(Call(update, stage, reads, {n: self.slots.new(n) for n in staged}))


def _size(values: Values) -> int:
    return sum(x.data.numel() for x in values.values())


def _split(flat: TensorWrapper, examples: Values) -> Values:
    parts = flat.data.split([x.data.numel() for x in examples.values()])
    pairs = zip(examples.items(), parts, strict=True)
    return {name: example.like(part.reshape(example.shape)) for (name, example), part in pairs}


def _read_by(parts: Iterable[Part | Call]) -> list[str]:
    return list(dict.fromkeys(slot for part in parts for slot in part.reads.values()))
