"""The [EquationSystems] block: which of a model's variables are unknowns and residuals."""

from __future__ import annotations

import math
from collections import Counter
from itertools import chain, compress

from neml2aot.models.complementarity import Complementarity
from neml2aot.models.composed import ComposedModel
from neml2aot.models.model import Model, Spec, Values, refuse_solves
from neml2aot.models.reduction import BatchReduction
from neml2aot.models.time_step import ImplicitStep
from neml2aot.schema import Component, Dependency, Option, register


@register
class NonlinearSystem(Component):
    """The equations residuals(unknowns, givens) = 0."""

    SECTION = "EquationSystems"

    model = Dependency("Models", doc="The model that computes the residuals.")
    unknown_groups = Option(list[list[str]], "unknowns", "Inputs to solve for; `;` ends a group.")
    residual_groups = Option(
        list[list[str]], "residuals", "One output for each; `<unknown>_residual`.", default=[]
    )
    structure = Option(
        list[str],
        doc="For each group `dense`, or `block` if its sites meet only through a dense group.",
        default=[],
    )

    def setup(self) -> None:
        refuse_solves(self, self.model, "model")
        for part in self.model.modules():
            if isinstance(part, BatchReduction):
                raise self.error(
                    f"solves each point alone, but [{part.block.path}] ({part.block.location}) "
                    "reduces over the points. Reduce over a sub-batch axis instead.",
                    "model",
                )
        groups = self.unknown_groups
        rows = self.residual_groups or [[f"{name}_residual" for name in group] for group in groups]
        self.unknowns = self._flat(groups, "unknowns", self.model.input_spec, "an input")
        self.residuals = self._flat(rows, "residuals", self.model.output_spec, "an output")
        counts = [[len(group) for group in side] for side in (groups, rows)]
        if counts[0] != counts[1]:
            message = f"has groups of {counts[0]} unknowns, but of {counts[1]} residuals"
            raise self.error(message, "residuals")
        columns = sum(math.prod(self.model.input_spec[n].BASE_SHAPE) for n in self.unknowns)
        equations = sum(math.prod(self.model.output_spec[n].BASE_SHAPE) for n in self.residuals)
        if columns != equations:
            raise self.error(f"has {equations} equations for {columns} numbers", "residuals")
        for word in self.structure:
            self.require(("block", "dense"), word.lower(), "structure", "a structure")
        if self.structure and len(self.structure) != len(groups):
            message = f"needs one word for each of the {len(groups)} groups of unknowns"
            raise self.error(message, "structure")
        blocks = [word.lower() == "block" for word in self.structure]
        self.block_unknowns = list(chain.from_iterable(compress(groups, blocks)))
        self.block_residuals = list(chain.from_iterable(compress(rows, blocks)))
        writers = {name: self._sole_writer(name) for name in self.residuals}
        self.switches = {name: x for name, x in writers.items() if isinstance(x, Complementarity)}
        # The unknowns whose residual is that of their own time step.
        self.integrated = {
            name: leaf
            for name, leaf in zip(self.unknowns, writers.values(), strict=True)
            if isinstance(leaf, ImplicitStep) and leaf.steps(name) and f"{name}~1" in self.givens
        }

    def _sole_writer(self, residual: str) -> Model | None:
        """The leaf that it comes straight from, if nothing else uses its value."""
        parts = [part for part in self.model.modules() if isinstance(part, Model)]
        leaves = [part for part in parts if not isinstance(part, ComposedModel)]
        writers = [leaf for leaf in leaves if residual in leaf.output_spec]
        is_private = len(writers) == 1 and not any(residual in x.input_spec for x in parts)
        return writers[0] if is_private else None

    def at_rest(self, guess: Values) -> Values:
        """The guess, with the rates of the complementarities at zero. An old rate belongs to
        another time step, and over a far longer one its round-off would swamp the unknowns."""
        rates = {leaf.rate for leaf in self.switches.values()} & set(self.unknowns)
        return {name: x.zeros_like(x) if name in rates else x for name, x in guess.items()}

    def _flat(self, groups: list[list[str]], option: str, spec: Spec, side: str) -> list[str]:
        names = list(chain.from_iterable(groups))
        if not names:
            raise self.error("needs at least one variable", option)
        for name, count in Counter(names).items():
            self.require(spec, name, option, f"{side} of {self.model.block.name!r}")
            if count > 1:
                raise self.error(f"names {name!r} twice", option)
        return names

    @property
    def givens(self) -> list[str]:
        return [name for name in self.model.input_spec if name not in self.unknowns]
