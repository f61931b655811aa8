"""Refuses a user's law whose trace would not be the law.

A trace records one run at a stand-in. The watch names the usual ways in which that goes wrong, and
a comparison with eager at other points catches the rest.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from neml2aot.errors import InputError
from neml2aot.export.shapes import stand_in
from neml2aot.export.tracing import trace
from neml2aot.models import Model
from neml2aot.models.model import Values
from neml2aot.models.watch import BRANCH, IN_TORCH, RECORDS, STATE, is_built_in

Function = Callable[..., tuple[Tensor, ...]]

_RANDOM = "Draw random numbers in setup(), or take them as an Input."
_SLOPE = (
    "A compile does not follow a hook or the backward of an autograd.Function. "
    "straight_through(a, b) has the value of b and the slope of a."
)


def check_laws(model: Model, inputs: Values) -> None:
    """Check the users' laws in a model that has just run on these stand-ins."""
    for part in model.modules():
        if not isinstance(part, Model) or is_built_in(part):
            continue
        if part is model:
            _check(part, inputs)
        elif part in RECORDS:
            shapes = RECORDS[part].sub_batch_shapes
            _check(part, {n: stand_in(kind, shapes[n]) for n, kind in part.input_spec.items()})


def _refusal(law: Model, deed: str, advice: str) -> InputError:
    return law.error(f"cannot be compiled, because it {deed}. {advice}")


def _refuse_faults(law: Model) -> None:
    for fault in RECORDS[law].faults if law in RECORDS else ():
        # A parameter that is not an input by now is a constant.
        if any(kind == "input" for kind, _ in fault.sources):
            raise _refusal(law, fault.deed, fault.advice)


def _check(law: Model, examples: Values) -> None:
    def eager(*tensors: Tensor) -> tuple[Tensor, ...]:
        inputs = {n: like.like(x) for (n, like), x in zip(examples.items(), tensors, strict=True)}
        return tuple(y.data for y in law.evaluate(inputs).values())

    stand_ins = [x.data.detach() for x in examples.values()]
    points = list(_points(stand_ins))
    expected = [_sample(eager, point) for point in points]
    _refuse_faults(law)
    try:
        # Torch's decompositions are left out, so that sound laws agree to round-off and at kinks.
        graph = trace(eager, *(x.clone() for x in stand_ins), decompose=False)
    except InputError as error:
        if "out of a tracing tensor" not in str(error):
            raise
        raise _refusal(law, "needs a tensor as a Python number, as for an index", BRANCH) from error
    _refuse_operations(law, graph)
    values = (node.meta.get("val") for node in graph.graph.nodes)
    is_single = any(getattr(x, "dtype", None) is torch.float32 for x in values)
    tolerance = 1e-4 if is_single else 1e-9

    for point, wanted in zip(points, expected, strict=True):
        found = _sample(graph, point)
        if _differ(found[0], wanted[0], tolerance):
            if _differ(_sample(eager, point)[0], wanted[0], tolerance):
                raise _refusal(law, "gives other values each time", f"{STATE} {_RANDOM}")
            deed = "has values that its trace lacks, as when one passes through Python or NumPy"
            raise _refusal(law, deed, IN_TORCH)
        if _differ(found[1], wanted[1], 100 * tolerance):
            raise _refusal(law, "has other slopes than its trace", _SLOPE)


def _refuse_operations(law: Model, graph: torch.fx.GraphModule) -> None:
    varying: set[torch.fx.Node] = set()
    for node in graph.graph.nodes:
        if node.op == "placeholder" or varying.intersection(node.all_input_nodes):
            varying.add(node)
        tags = getattr(node.target, "tags", ())
        if torch.Tag.nondeterministic_seeded in tags and "attention" not in str(node.target):
            raise _refusal(law, "draws random numbers", _RANDOM)
        if torch.Tag.dynamic_output_shape in tags:
            is_index = node.target is torch.ops.aten.index.Tensor
            deciding = varying.intersection(node.args[1] if is_index else node.all_input_nodes)
            if any(not is_index or x.meta["val"].dtype is torch.bool for x in deciding):
                raise _refusal(law, "makes a tensor whose size depends on values", BRANCH)


def _points(stand_ins: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """Units are unknown, so sizes range widely. Many laws take only positive numbers."""
    random = torch.Generator().manual_seed(0)

    def draw(like: Tensor, low: float, high: float) -> Tensor:
        return torch.empty_like(like).uniform_(low, high, generator=random)

    for size in (1, 1e-3, 30, 1e3, 1e-9, 1e9):
        for low in (0.1, -1):
            yield [size * draw(x, low, 1) for x in stand_ins]
    for _ in range(4):
        yield [10 ** draw(x.new_empty(()), -6, 9) * draw(x, 0.1, 1) for x in stand_ins]


def _sample(function: Function, point: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """The values, and each one's slopes along a fixed direction. Either may be empty: a point
    can lie outside a law's domain."""
    values: list[Tensor] = []
    slopes: list[Tensor] = []
    random = torch.Generator().manual_seed(0)
    with torch.enable_grad(), contextlib.suppress(Exception):
        free = [x.clone().requires_grad_() for x in point]
        results = function(*(x.clone() for x in free))
        values = [y.detach().double() for y in results]
        found: list[Tensor] = []
        for y in results:
            weights = 1 + torch.rand(y.shape, generator=random, dtype=torch.float64)
            total = (weights * y).sum() + torch.zeros((), requires_grad=True)
            found += torch.autograd.grad(total, free, retain_graph=True, materialize_grads=True)
        slopes = found
    return values, slopes


def _differ(found: Sequence[Tensor], wanted: Sequence[Tensor], tolerance: float) -> bool:
    """Each is judged by its own size. What is not finite is reported when the model runs."""
    for a, b in zip(found, wanted, strict=False):
        if a.shape != b.shape:
            return True
        finite = a.isfinite() & b.isfinite()
        if finite.any() and (a - b)[finite].abs().max() > tolerance * b[finite].abs().max():
            return True
    return False
