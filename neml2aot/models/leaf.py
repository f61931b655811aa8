"""A leaf is a law: declarations of its variables and parameters, and its equation."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch

from neml2aot.errors import ConvergenceError, InputError, suggest
from neml2aot.inputs.document import Block, Field, parse_number
from neml2aot.models.model import Model, Values
from neml2aot.models.watch import is_built_in, watched
from neml2aot.schema import REQUIRED, Declaration
from neml2aot.types import TensorWrapper

Kind = type[TensorWrapper]

_VARIABLE = re.compile(r"(?!(?i:nan|inf|infinity)$)[^\W\d][\w/-]*(~\d+)?")


class _Variable(Declaration):
    """A variable, named by an option. Its default name is the option's own, or `default`, in
    which `{x}` stands for the value of an earlier option x and `{block}` for the block's name.

    `optional`: absent unless the file names it. `many`: a list of names, which the file must give.
    `initial`: a number or a tensor, where the variable is state that does not start at zero.
    """

    def __init__(
        self,
        kind: Kind,
        option: str | None = "",
        doc: str = "",
        *,
        default: str = "",
        optional: bool = False,
        many: bool = False,
        initial: Any = None,
    ) -> None:
        super().__init__(kind, option, doc, None if optional else REQUIRED if many else default)
        self.many, self.initial = many, initial

    def names(self, leaf: Leaf) -> list[str]:
        field = self.field(leaf)
        if field is None:
            names = [] if self.default is None else [self._default_name(leaf)]
        else:
            names = field.words()
            if len(names) > 1 and not self.many:
                raise field.error(f"takes one variable name, but got {len(names)}")
            if not names and self.many and self.default is not None:
                raise field.error("needs a variable name")
            if not names and self.default is not None:
                names = [self._default_name(leaf)]
        leaf.settled[self.option or self.attribute] = names[0] if len(names) == 1 else names
        return names

    def _default_name(self, leaf: Leaf) -> str:
        return str(self.default.format_map(leaf.settled) or self.option or self.attribute)


class Input(_Variable):
    """Reaches `forward` under the attribute's name: a list if `many`, None if absent."""

    role = "INPUT"

    def bind(self, leaf: Leaf) -> None:
        keys = [leaf.add_input(name, self.kind) for name in self.names(leaf)]
        leaf.arguments[self.attribute] = keys if self.many else keys[0] if keys else None


class Output(_Variable):
    """`forward` returns the outputs in the order they are declared."""

    role = "OUTPUT"

    def bind(self, leaf: Leaf) -> None:
        for name in self.names(leaf):
            leaf.add_output(name, self.kind)


class InputName(_Variable):
    """An input of a model that is no leaf. The attribute holds the variable's name."""

    role = "INPUT"

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: type | None = None) -> str: ...

    def bind(self, leaf: Any) -> None:
        setattr(leaf, self.attribute, *self.names(leaf))


class OutputName(InputName):
    role = "OUTPUT"


class Parameter(Declaration):
    """Numbers, a [Tensors] block, another model's output, or a new input variable.

    The attribute's name is the parameter's name, as in `-p block.name`. With `many` the option is
    a list, the parameters are `<name>_0`, `<name>_1`, ..., and `forward` gets a list.
    """

    role = "PARAMETER"

    def __init__(
        self,
        kind: Kind,
        option: str = "",
        doc: str = "",
        *,
        default: float | None = REQUIRED,
        many: bool = False,
    ) -> None:
        super().__init__(kind, option, doc, default)
        self.many = many

    def bind(self, leaf: Leaf) -> None:
        field = self.field(leaf)
        if field is None and self.default is None:
            leaf.arguments[self.attribute] = None
            return
        text = str(self.default) if field is None else field.text
        if not self.many:
            key = leaf.add_parameter(self.attribute, self.kind, text, self.option)
            leaf.arguments[self.attribute] = key
            return
        leaf.arguments[self.attribute] = [
            leaf.add_parameter(f"{self.attribute}_{i}", self.kind, word, self.option)
            for i, word in enumerate(text.split())
        ]


# Where an argument of `forward` comes from: ("input", variable) or ("parameter", its name).
Key = tuple[str, str]


class Leaf(Model):
    """Subclass this, declare the names, and write `forward` with no derivative."""

    def __init__(self, block: Block, factory: Any) -> None:
        self.arguments: dict[str, Key | list[Key] | None] = {}
        # Each parameter's type and sub-batch rank, and the variable that feeds it if it is wired.
        self.parameter_layouts: dict[str, tuple[Kind, int]] = {}
        self.wired: dict[str, str] = {}
        self.baked: set[str] = set()
        # What a parameter passes through if it is wired, and so cannot be checked beforehand.
        self._guards: dict[str, Callable[[Any], Any]] = {}
        super().__init__(block, factory)

    def add_input(self, variable: str, kind: Kind) -> Key:
        earlier = self.input_spec.setdefault(variable, kind)
        if earlier is not kind:
            raise self.error(f"reads {variable!r} as both {earlier.__name__} and {kind.__name__}")
        return ("input", variable)

    def add_output(self, variable: str, kind: Kind) -> None:
        if variable in self.output_spec:
            raise self.error(f"writes {variable!r} twice")
        self.output_spec[variable] = kind

    def add_parameter(self, name: str, kind: Kind, text: str, option: str | None) -> Key:
        """Create the parameter `name` from the text that `option` gave for it."""
        field = self.block.fields.get(option or "") or Field(
            option or name, text, self.block.location, self.block.path
        )
        value = self._parameter_value(kind, text.split(), field)
        if isinstance(value, str):
            self.wire(name, value, kind)
        else:
            self.parameter_layouts[name] = (kind, value.sub_batch_ndim)
            data = value.data.detach().to(torch.float64, copy=True)
            # Not register_parameter: a law may call a parameter `to` or `train`.
            self._parameters[name] = torch.nn.Parameter(data)
        return ("parameter", name)

    def wire(self, name: str, variable: str, kind: Kind) -> None:
        """Feed a parameter from an input variable."""
        self.add_input(variable, kind)
        self.wired[name] = variable
        self.parameter_layouts.pop(name, None)
        self._parameters.pop(name, None)
        self._buffers.pop(name, None)

    def bake(self, name: str) -> None:
        """Make a parameter a fixed part of the law, which cannot be promoted or fitted."""
        self.baked.add(name)
        self._buffers[name] = self.parameter(name).data.detach()
        del self._parameters[name]

    def parameter(self, name: str) -> TensorWrapper:
        """The value of a parameter that is not wired."""
        kind, sub_batch_ndim = self.parameter_layouts[name]
        data: Any = self._parameters[name] if name in self._parameters else self._buffers[name]
        return kind.wrap(data, sub_batch_ndim)

    def _parameter_value(self, kind: Kind, words: list[str], field: Field) -> TensorWrapper | str:
        if len(words) != 1 or parse_number(words[0]) is not None:
            numbers = torch.tensor([field.number(word) for word in words], dtype=torch.float64)
            count = torch.Size(kind.BASE_SHAPE).numel()
            if len(numbers) != count:
                raise field.error(
                    f"a {kind.__name__} takes {count} number(s), but got {len(numbers)}. "
                    "For one value per point, name a [Tensors] block."
                )
            return kind(numbers.reshape(kind.BASE_SHAPE))
        (word,) = words
        if self.factory.has("Tensors", word):
            return self.factory.get_typed_tensor(word, kind, field)
        name, _, output = (
            (word, "", "") if self.factory.has("Models", word) else word.rpartition(".")
        )
        # A block may share its name with the variable that it reads.
        if self.factory.has("Models", name) and name != self.block.name:
            return self._provided(self.factory.get("Models", name), output, field)
        if not _VARIABLE.fullmatch(word):
            raise field.error(f"{word!r} is not a finite number, a tensor, a model or a variable")
        return word

    def _provided(self, provider: Model, output: str, field: Field) -> str:
        name, outputs = provider.block.name, list(provider.output_spec)
        if not output and len(outputs) != 1:
            raise field.error(f"{name!r} has the outputs {outputs}. Write {name}.<output>.")
        if output and output not in outputs:
            raise field.error(f"{name!r} has no output {output!r}. {suggest(output, outputs)}")
        self.providers.append(provider)
        return output or outputs[0]

    def fetch(self, key: Key | list[Key] | None, inputs: Mapping[str, TensorWrapper]) -> Any:
        if key is None:
            return None
        if isinstance(key, list):
            return [self.fetch(item, inputs) for item in key]
        source, name = key
        if source == "parameter":
            if name not in self.wired:
                return self.parameter(name)
            value = self.fetch(("input", self.wired[name]), inputs)
            return self._guards[name](value) if name in self._guards else value
        value, kind = inputs[name], self.input_spec[name]
        return value if type(value) is kind else kind(value)

    def evaluate(self, inputs: Mapping[str, TensorWrapper]) -> Values:
        if torch.compiler.is_compiling() or is_built_in(self):
            return self._outputs(inputs)
        keys = [("input", name) for name in self.input_spec]
        keys += [("parameter", name) for name in self.parameter_layouts]
        arguments = {key: self.fetch(key, inputs) for key in keys}
        return watched(self, arguments, lambda: self._outputs(inputs))

    def _outputs(self, inputs: Mapping[str, TensorWrapper]) -> Values:
        arguments = {name: self.fetch(key, inputs) for name, key in self.arguments.items()}
        try:
            result = self.forward(**arguments)
        except ConvergenceError:
            raise
        except (RuntimeError, IndexError, InputError) as error:
            raise self.error(f"failed on {self._shapes(inputs)}: {error}") from error
        results = result if isinstance(result, tuple | list) else (result,)
        kinds = list(self.output_spec.values())
        if [getattr(x, "BASE_SHAPE", None) for x in results] != [k.BASE_SHAPE for k in kinds]:
            raise self.error(
                f"must return {[kind.__name__ for kind in kinds]}, "
                f"but returned {[type(x).__name__ for x in results]}"
            )
        return {
            name: kind.wrap(value.data, value.sub_batch_ndim)
            for (name, kind), value in zip(self.output_spec.items(), results, strict=True)
        }

    def _shapes(self, inputs: Mapping[str, TensorWrapper]) -> str:
        values = {name: inputs[name] for name in self.input_spec}
        values |= {name: self.parameter(name) for name in self.parameter_layouts}
        return "these (batch; sub-batch) shapes, " + ", ".join(
            f"{name} {tuple(x.dynamic_batch_shape)}; {tuple(x.sub_batch_shape)}"
            for name, x in values.items()
        )

    def _returned(self, outputs: tuple[TensorWrapper, ...]) -> Any:
        return outputs[0] if len(outputs) == 1 else outputs
