"""Leaves that were written for NEML2."""

import itertools
import warnings
from pathlib import Path

import pytest
import torch
from support import assert_matches, command

import neml2aot
from neml2aot.compat.slopes import DerivativeWarning
from neml2aot.loading import import_extensions

HERE = Path(__file__).parent
LEAF, FILE = (HERE / "norton.py").read_text(), (HERE / "norton.i").read_text()
STRESS = torch.tensor([50.0, 100.0, 200.0], dtype=torch.float64)
_COUNT = itertools.count()


@pytest.fixture
def load(tmp_path):
    def load(leaf=LEAF, file=FILE):
        path = tmp_path / f"leaf_{next(_COUNT)}.py"
        path.write_text(leaf)
        (tmp_path / "law.i").write_text(file)
        import_extensions([path])
        return neml2aot.load_model(tmp_path / "law.i", "norton")

    return load


def test_it_compiles_to_a_kernel_with_our_derivatives(tmp_path):
    (tmp_path / "wrong.py").write_text(LEAF.replace("self.n * rate", "rate"))
    flags = ["--load", "wrong.py", "-p", "*", "-d", "--emit", "kernel"]
    said = command("compile", HERE / "norton.i", *flags, cwd=tmp_path).stderr
    assert said.count("hand-written derivative of 'rate' by 'stress' that differs") == 1
    assert "norton.i:2" in said
    model = neml2aot.aoti.Model(tmp_path / "aoti/norton")
    model.set_parameter("norton.n", 2.0)
    outputs, blocks = model.jacobian({"stress": STRESS})
    rate = (STRESS / 100) ** 2
    assert model.engine == "kernel"
    assert_matches(outputs["rate"], rate)
    assert_matches(blocks["rate"]["stress"], 2 * rate / STRESS)
    by_n = model.param_jacobian({"stress": STRESS})[1]["rate"]["norton.n"]
    assert_matches(by_n, rate * (STRESS / 100).log())


@pytest.mark.parametrize("unit", [1, 1e6])
def test_a_right_derivative_passes_in_silence(load, unit):
    model = load(file=FILE.replace("100", f"{100 * unit}\n stress = s\n rate = r"))
    with warnings.catch_warnings():
        warnings.simplefilter("error", DerivativeWarning)
        assert_matches(model.call_by_name({"s": STRESS * unit})["r"].data, (STRESS / 100) ** 3)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("self.n * rate", "1.001 * self.n * rate", "differs from ours"),
        ('{"stress": lambda seed: self.slope(stress, rate) * seed}', "{}", "is left out"),
        ("self.slope(", "self.slop(", "could not be compared"),
    ],
)
def test_a_wrong_derivative_is_reported_once(load, old, new, said):
    model = load(LEAF.replace(old, new))
    with pytest.warns(DerivativeWarning, match=said) as caught:
        model(STRESS)
        blocks = model.jacobian({"stress": STRESS})[1]
    assert sum(item.category is DerivativeWarning for item in caught) == 1
    assert_matches(blocks["rate"]["stress"], 3 * STRESS**2 / 100**3)


def test_a_parameter_is_fed_from_a_variable(load):
    model = load(file=FILE.replace("100", "strength"))
    with pytest.warns(DerivativeWarning, match="by 'strength' that is left out"):
        rate = model.call_by_name({"stress": STRESS, "strength": STRESS / 2})["rate"]
    assert rate.data.tolist() == pytest.approx([8, 8, 8])


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("drag", "darg", r"law.i:4: .*not an option.*'drag'"),
        ("exponent = 3", "", r"law.i:2: .*needs the option 'exponent'"),
        ("= 3", "= m", r"law.i:5: .*numbers or a \[Tensors\] block"),
    ],
)
def test_bad_options_are_refused_at_their_line(load, old, new, said):
    with pytest.raises(neml2aot.InputError, match=said):
        load(file=FILE.replace(old, new))


def test_an_abstract_base_gives_the_variables(neml2):
    from neml2.models.solid_mechanics.plasticity import IsotropicHardening, VoceIsotropicHardening

    @neml2.register_neml2_object("Parabola")
    class Parabola(IsotropicHardening):
        def forward(self, p):
            return p * p

    factory = neml2.load_string("[Models]\n[m]\ntype = Parabola\nisotropic_hardening = R\n[]\n[]")
    outputs = factory.get_model("m").call_by_name({"equivalent_plastic_strain": STRESS})
    assert_matches(outputs["R"].data, STRESS**2)
    with pytest.raises(TypeError, match="cannot extend a built-in type"):
        neml2.register_neml2_object("Mine")(type("Mine", (VoceIsotropicHardening,), {}))
