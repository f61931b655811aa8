"""Models joined by the names of their variables."""

from __future__ import annotations

import functools
import graphlib
import itertools
import operator
from collections import defaultdict, deque
from collections.abc import Mapping

from neml2aot.errors import ConvergenceError, suggest
from neml2aot.models.model import Model, Spec, Values, partial_result
from neml2aot.schema import Option, register
from neml2aot.types import TensorWrapper


@register
class ComposedModel(Model):
    """Runs its models in dependency order. It reads what none of them writes, and returns what
    none of them reads."""

    names = Option(list[str], "models", "The models to join, in any order.")
    additional_outputs = Option(
        list[str], doc="Variables to return although a member reads them.", default=[]
    )

    def setup(self) -> None:
        if not self.names:
            raise self.error("needs at least one model", "models")
        field = self.block.fields.get("models")
        members = [self.factory.get("Models", name, field) for name in dict.fromkeys(self.names)]
        seen = set(members)
        for member in members:
            for provider in member.providers:
                if provider not in seen:
                    seen.add(provider)
                    members.append(provider)
        self.members: list[Model] = self._ordered(members)
        for member in self.members:
            self.adopt(member)

    def needed_inputs(self) -> set[str]:
        return {name for member in self.members for name in member.needed_inputs()}

    def _writers(self, members: list[Model]) -> dict[str, list[Model]]:
        """For each variable, the model that makes it and then those that update it."""
        ranked: dict[str, dict[int, Model]] = defaultdict(dict)
        for member in members:
            for name in member.output_spec:
                rank = 2 if member.runs_last else int(name in member.input_spec)
                if (rival := ranked[name].setdefault(rank, member)) is not member:
                    both = f"{rival.block.name!r} and {member.block.name!r}"
                    raise self.error(f"{both} both write {name!r}", "models")
        return {name: [found[rank] for rank in sorted(found)] for name, found in ranked.items()}

    def _ordered(self, members: list[Model]) -> list[Model]:
        writers = self._writers(members)
        sorter: graphlib.TopologicalSorter[Model] = graphlib.TopologicalSorter()
        for member in members:
            sorter.add(member)
        for member in members:
            for name in member.input_spec:
                if name in writers and member not in writers[name]:
                    sorter.add(member, writers[name][-1])
        for chain in writers.values():
            for earlier, later in itertools.pairwise(chain):
                sorter.add(later, earlier)
        try:
            sorter.prepare()
        except graphlib.CycleError as error:
            cycle = " -> ".join(member.block.name for member in error.args[1])
            raise self.error(f"these feed each other in a cycle: {cycle}", "models") from None
        # First in, first out: the order decides that of input_spec, which callers rely on.
        ready, order = deque(sorter.get_ready()), []
        while ready:
            order.append(ready.popleft())
            sorter.done(order[-1])
            ready.extend(sorter.get_ready())
        return order

    def link(self) -> None:
        written: Spec = {}
        self.input_spec, unread = {}, set()
        first_use: dict[str, tuple[Model, type[TensorWrapper]]] = {}
        for member in self.members:
            for name, kind in (*member.input_spec.items(), *member.output_spec.items()):
                other, other_kind = first_use.setdefault(name, (member, kind))
                if other_kind.BASE_SHAPE != kind.BASE_SHAPE:
                    raise member.error(
                        f"takes {name!r} as {kind.__name__}, but [{other.block.path}] "
                        f"({other.block.location}) has it as {other_kind.__name__}"
                    )
            for name, kind in member.input_spec.items():
                if name not in written:
                    self.input_spec.setdefault(name, kind)
                unread.discard(name)
            written |= member.output_spec
            unread.update(member.output_spec)
        self.output_spec = {name: kind for name, kind in written.items() if name in unread}
        for name in self.additional_outputs:
            if name not in written:
                message = f"no member writes {name!r}. {suggest(name, written)}"
                raise self.error(message, "additional_outputs")
            self.output_spec.setdefault(name, written[name])

    def evaluate(self, inputs: Mapping[str, TensorWrapper]) -> Values:
        state = dict(inputs)
        failures = []
        for member in self.members:
            try:
                state.update(member.evaluate(state))
            except ConvergenceError as error:
                # The points that did converge still get their outputs.
                failures.append(error)
                state.update(error.outputs)
        outputs = {name: state[name] for name in self.output_spec}
        if failures:
            mask = functools.reduce(operator.and_, (error.converged_mask for error in failures))
            raise partial_result(str(failures[0]), mask, outputs, self, inputs)
        return outputs
