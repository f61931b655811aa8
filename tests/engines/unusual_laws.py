"""Laws as a user might write them, careless ones included."""

import torch
from torch import nn

from neml2aot import Input, Leaf, Option, Output, Parameter, register
from neml2aot.types import Scalar, Vec, atan, log, macaulay, sin, sqrt, where


@register
class Formula(Leaf):
    """A Python expression of the parameter p and the inputs a, b, c and d."""

    x = Input(Scalar, "from", many=True)
    y = Output(Scalar, "to")
    p = Parameter(Scalar, default=1.0)
    formula = Option(str)

    def forward(self, x, p):
        names = {"atan": atan, "log": log, "sin": sin, "sqrt": sqrt, "where": where, "p": p}
        names["macaulay"] = macaulay
        names["lgamma"] = lambda a: a.like(torch.lgamma(a.data))  # which kernels lack
        names["mean"] = lambda a: Scalar(a.data.mean(-1), a.sub_batch_ndim - 1)
        return eval(self.formula, names | dict(zip("abcd", x, strict=False)))


class Spread(nn.Module):
    def forward(self, x):
        return x * x.std(-1, keepdim=True) + x.var(-1, correction=0)[..., None]


@register
class Layer(Leaf):
    """One of torch.nn's modules."""

    x = Input(Vec)
    y = Output(Vec, default="{block}")
    module = Option(str)

    def setup(self):
        self.layer = eval(self.module, vars(nn) | {"tanh": "tanh", "Spread": Spread}).double()

    def forward(self, x):
        return x.like(self.layer(x.data))


@register
class Stops(Leaf):
    """x^4, with three of its factors held fixed, each in another way."""

    x = Input(Scalar)
    y = Output(Scalar, default="{block}")

    def forward(self, x):
        with torch.no_grad():
            fixed = x + 0.0
        return x * fixed * x.detach() * x.like(x.data.data)


@register
class LogGamma(Leaf):
    """Kernels have no such operation."""

    x = Input(Scalar)
    y = Output(Scalar)

    def forward(self, x):
        return x.like(torch.lgamma(x.data))
