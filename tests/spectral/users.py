"""The spectral functions as users' laws, under Normality, for any compiled engine."""

from unittest import mock

from spectral.principal import FUNCTIONS, WEIGHTS, error, slopes, tensors

import neml2aot
from neml2aot import Input, Leaf, Option, Output, register
from neml2aot import types as T
from neml2aot.schema import REGISTRY

# Of the value, the gradient and the Hessian.
TOLERANCES = {"eigenvalues": (1e-9, 1e-9, 2e-5)}
SINGLE = 1e-5, 1e-4, 1e-2


class SpectralLaw(Leaf):
    """One number from one of the functions."""

    A = Input(T.SR2)
    y = Output(T.Scalar)
    function = Option(str)

    def forward(self, A):
        y = FUNCTIONS[self.function][0](A)
        return y if isinstance(y, T.Scalar) else T.inner(y, T.SR2(WEIGHTS))


def results(folder, names, load=neml2aot.aoti.Model, **options):
    """The value, gradient and Hessian of each function at all the hard points."""
    text = "".join(
        f"[{name}]\ntype = SpectralLaw\nfunction = {name}\ny = {name}\n[]\n"
        f"[d{name}]\ntype = Normality\nmodel = {name}\nfunction = {name}\n"
        f"from = A\nto = d{name}\n[]\n"
        for name in names
    )
    members = " ".join(f"{name} d{name}" for name in names)
    text += f"[model]\ntype = ComposedModel\nmodels = '{members}'\n[]"
    (folder / "model.i").write_text(f"[Models]\n{text}\n[]")
    pairs = [f"d{name}:A" for name in names]
    with mock.patch.dict(REGISTRY):
        register(SpectralLaw)
        options = {"emit": "kernel", "derivatives": pairs} | options
        neml2aot.export_model_for_aoti(folder / "model.i", "model", folder / "model", **options)
    model = load(folder / "model")
    values, blocks = model.jacobian({"A": tensors().to(model.dtype)})
    return {n: (values[n], values[f"d{n}"], blocks[f"d{n}"]["A"]) for n in names}


def assert_right(found, name, tolerances=None):
    tolerances = tolerances or TOLERANCES.get(name, (1e-12, 1e-11, 1e-8))
    value, *others = slopes(FUNCTIONS[name][1], tensors())
    value = value @ WEIGHTS if value.ndim > 1 else value
    assert (found[0] - value).abs().max() < tolerances[0] * value.abs().max()
    for actual, expected, tolerance in zip(found[1:], others, tolerances[1:], strict=True):
        assert error(actual, expected) < tolerance
