"""NEML2's methods for our objects. An object gains them by becoming one of a subclass."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self, SupportsIndex

import torch

from neml2aot.aoti.stub_model import AOTIModel
from neml2aot.compat import log
from neml2aot.compat.kernels import Accelerated, accelerate
from neml2aot.compat.layout import AxisLayout
from neml2aot.errors import InputError, suggest
from neml2aot.models import ImplicitUpdate, Model, derivatives
from neml2aot.models.model import Values
from neml2aot.models.parameters import parameter_paths, parameter_spellings
from neml2aot.models.solvers import Newton
from neml2aot.models.system import NonlinearSystem
from neml2aot.schema import REGISTRY, Component
from neml2aot.types import TensorWrapper
from neml2aot.types.tensor import common_batch


class Face(Component):
    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """A class that `faced` has made cannot be found by its name."""
        reduced = object.__reduce_ex__(self, 2)
        plain = vars(type(self)).get("_plain")
        if plain is None:
            return reduced
        name = plain.__name__
        return _blank, (name if REGISTRY.get(name) is plain else plain,), *reduced[2:]


def _blank(plain: Any) -> Any:
    cls: Any = REGISTRY[plain] if isinstance(plain, str) else plain
    return object.__new__(faced(cls))


class ModelFace(Face, Model):
    def __getattr__(self, name: str) -> Any:
        """A parameter is a typed tensor, whose `.data` is the very nn.Parameter."""
        value = super().__getattr__(name)
        layout = vars(self).get("parameter_layouts", {}).get(name)
        return layout[0].wrap(value, layout[1]) if layout else value

    def __setattr__(self, name: str, value: Any) -> None:
        layouts = vars(self).get("parameter_layouts", {})
        if name in layouts and isinstance(value, TensorWrapper):
            layouts[name] = layouts[name][0], layouts[name][0](value).sub_batch_ndim
            value = value.data
            value = value if isinstance(value, torch.nn.Parameter) else torch.nn.Parameter(value)
        super().__setattr__(name, value)

    def __call__(self, *inputs: Any, v: Mapping[str, Mapping[str, Any]] | None = None) -> Any:
        """With seeds `v[input][label]`, `changes[output][label]` follows the outputs."""
        if v is None:
            accelerate(self)
            return super().__call__(*inputs)
        outputs = self(*inputs)
        named = dict(zip(self.input_spec, inputs, strict=True))
        changes: dict[str, Values] = {name: {} for name in self.output_spec}
        for label in dict.fromkeys(label for seeds in v.values() for label in seeds):
            tangents = {name: v[name][label] for name in named if label in v.get(name, {})}
            for name, change in self.jvp(named, tangents)[1].items():
                changes[name][label] = change
        return *(outputs if isinstance(outputs, tuple) else [outputs]), changes

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        # Our leaves take their arguments by name, and NEML2's callers give them in order.
        return self(*inputs, **keywords) if inputs else super().forward(**keywords)

    def call_by_name(self, state: Mapping[str, Any]) -> Values:
        accelerate(self)
        return super().call_by_name(state)

    def _derivative(self, method: str, values: Values, *seeds: Any) -> tuple[Values, Any]:
        """The typed outputs, and what the method of our models gives beside them."""
        kernels = accelerate(self)
        eagerly = functools.partial(getattr(derivatives, method), self, values, *seeds)
        if not isinstance(kernels, Accelerated):
            return self.evaluate(values), eagerly()[1]
        parameters = [leaf.parameter(name) for leaf, name in kernels.owners.values()]
        found = kernels.derivative(method, [*values.values(), *parameters], *seeds, eagerly=eagerly)
        return self.evaluate(values), found[1]

    def jacobian(self, inputs: Mapping[str, Any]) -> Any:
        values = derivatives._typed(self, inputs)
        outputs, blocks = self._derivative("jacobian", values)
        batch = common_batch(*values.values(), *outputs.values())
        return outputs, {
            name: {
                key: blocks[name][key].expand((*batch, *y.point_shape, *x.point_shape))
                for key, x in values.items()
            }
            for name, y in outputs.items()
        }

    def jvp(self, inputs: Mapping[str, Any], tangents: Mapping[str, Any]) -> Any:
        outputs, changes = self._derivative("jvp", derivatives._typed(self, inputs), tangents)
        return outputs, {name: y.like(changes[name]) for name, y in outputs.items()}

    def param_jacobian(self, inputs: Mapping[str, Any], params: Sequence[str] | None = None) -> Any:
        return super().param_jacobian(inputs, ("*",) if params is None else params)

    def param_vjp(
        self,
        inputs: Mapping[str, Any],
        cotangents: Mapping[str, Any],
        params: Sequence[str] | None = None,
    ) -> Any:
        return super().param_vjp(inputs, cotangents, ("*",) if params is None else params)

    @property
    def parameter_base_shapes(self) -> dict[str, list[int]]:
        owners = parameter_paths(self).items()
        return {path: list(leaf.parameter(name).BASE_SHAPE) for path, (leaf, name) in owners}

    def set_parameter(self, name: str, value: Any) -> None:
        """In place if the value fits, so that an optimiser keeps hold of the parameter."""
        if name not in (paths := parameter_spellings(self)):
            raise KeyError(f"there is no parameter {name!r}. {suggest(name, paths)}")
        leaf, key = paths[name]
        typed = leaf.parameter(key)
        old = typed.data
        new = torch.as_tensor(getattr(value, "data", value), dtype=old.dtype, device=old.device)
        try:
            with torch.no_grad():
                old.copy_(new)
        except RuntimeError:
            new = type(typed)(new.detach().clone(), typed.sub_batch_ndim).data
            leaf._parameters[key] = torch.nn.Parameter(new, old.requires_grad)

    @property
    def consumed_items(self) -> frozenset[str]:
        return frozenset(self.input_spec)

    @property
    def provided_items(self) -> frozenset[str]:
        return frozenset(self.output_spec)

    def adopt(self, model: Model, name: str = "") -> None:
        """Models that a program has made, or taken from several files, can share a name."""
        name = name or model.block.name
        while self._modules.get(name, model) is not model:
            name += "_"
        super().adopt(model, name)


class UpdateFace(ModelFace, ImplicitUpdate):
    def evaluate(self, inputs: Mapping[str, TensorWrapper]) -> Values:
        log.emit("newton", log.INFO, "---- begin newton solve ----")
        try:
            outputs = super().evaluate(inputs)
            log.emit("newton", log.INFO, f"converged (iters={self.solver._iterations})")
            return outputs
        finally:
            log.emit("newton", log.INFO, "---- end newton solve ----")


def _alias(name: str) -> property:
    return property(lambda self: getattr(self, name), lambda self, x: setattr(self, name, x))


class NewtonFace(Face, Newton):
    atol, rtol, miters = _alias("abs_tol"), _alias("rel_tol"), _alias("max_its")
    _iterations = 0

    def watch(self, norms: Sequence[torch.Tensor], active: torch.Tensor) -> None:
        super().watch(norms, active)
        if log.enabled("newton", log.INFO):
            self._iterations = len(norms) - 1
            sizes = f"|R| = {norms[-1].max():e}, |R0| = {norms[0].max():e}"
            log.emit("newton", log.DEBUG, f"ITERATION {self._iterations:3}, {sizes}")


class SystemFace(Face, NonlinearSystem):
    def __getattr__(self, name: str) -> Any:
        if name in ("A", "b", "u", "g", "assemble", "initialize") or name.startswith(
            ("A_", "set_")
        ):
            raise AttributeError(
                f"a system here has no {name}(). Call system.model.jacobian(inputs) for the "
                "residuals and their blocks by name, or let an ImplicitUpdate solve it."
            )
        return object.__getattribute__(self, name)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        self.model.to(*args, **kwargs)
        return self

    def _layout(self, groups: list[list[str]], spec: Any, named_as: Sequence[str]) -> AxisLayout:
        declared = map(self.factory.settings.sub_batch_shape, named_as)
        names = [name for group in groups for name in group]
        shapes = {name: shape or () for name, shape in zip(names, declared, strict=True)}
        words = [word.lower() for word in self.structure] if names != self.givens else None
        return AxisLayout(groups, {name: spec[name] for name in names}, shapes, words)

    @property
    def ulayout(self) -> AxisLayout:
        return self._layout(self.unknown_groups, self.model.input_spec, self.unknowns)

    @property
    def glayout(self) -> AxisLayout:
        return self._layout([self.givens], self.model.input_spec, self.givens)

    @property
    def blayout(self) -> AxisLayout:
        names = iter(self.residuals)
        groups = [[next(names) for _ in group] for group in self.unknown_groups]
        return self._layout(groups, self.model.output_spec, self.unknowns)

    @property
    def unknown_names(self) -> list[str]:
        return self.unknowns

    @property
    def residual_names(self) -> list[str]:
        return self.residuals

    @property
    def given_names(self) -> list[str]:
        return self.givens


_FACES = {
    ImplicitUpdate: UpdateFace,
    Model: ModelFace,
    Newton: NewtonFace,
    NonlinearSystem: SystemFace,
}


@functools.cache
def faced(cls: Any) -> Any:
    """The subclass with NEML2's methods. A stub's model has them already."""
    if issubclass(cls, Face | AOTIModel) or not issubclass(cls, Component):
        return cls
    face = next((face for base, face in _FACES.items() if issubclass(cls, base)), Face)
    # With the same module, a built-in type still counts as built in, and a user's as theirs.
    body = {"__module__": cls.__module__, "__doc__": cls.__doc__, "_plain": cls}
    return type(cls.__name__, (face,) if issubclass(face, cls) else (face, cls), body)


def face(thing: Any) -> Any:
    """Give NEML2's methods to an object, and to the models, systems and solvers that it holds."""
    if isinstance(thing, Component) and not isinstance(thing, Face):
        plain: Any = type(thing)
        thing.__class__ = faced(plain)
        held = [vars(thing).get(name) for name in ("model", "system", "solver")]
        for part in (*held, *vars(thing).get("_modules", {}).values()):
            face(part)
    return thing


def require_system(system: Any) -> SystemFace:
    if not isinstance(system, NonlinearSystem):
        found = type(system).__name__
        raise InputError(f"expected what neml2.load_nonlinear_system returns, but got a {found}")
    return face(system)
