import pytest
import torch

from neml2aot import Input, InputError, Leaf, Option, Output, load_input
from neml2aot.drivers import CheckFailed
from neml2aot.loading import load_string
from neml2aot.schema import REGISTRY
from neml2aot.types import Scalar


def check(path, options, *post):
    block = f"[Drivers/check] driver = driver {options} []"
    return load_input(path, post=[block, *post]).get_driver("check").run()


REGRESSION = "type = TransientRegression reference = gold.pt"
VERIFICATION = "type = Verification Scalar_names = output.y Scalar_values = exact"


@pytest.mark.parametrize(
    ("gold", "message"),
    [
        ({"output.3.y": [14.0, 23.1]}, "output.3.y holds 23, not 23.1"),
        ({"output.3.y": [14.0, torch.nan]}, "not nan"),
        ({"output.3.y": [14.0, torch.inf]}, "not inf"),
        ({"output.3.y": [1.0, 2.0, 3.0]}, r"shape \(2,\), not \(3,\)"),
        ({"output.4.y": 0.0}, "not among the results"),
    ],
)
def test_regression_failures(integral, gold, message):
    torch.save({key: torch.tensor(value) for key, value in gold.items()}, "gold.pt")
    with pytest.raises(CheckFailed, match=message):
        check(integral, REGRESSION, "Drivers/driver/save_as := new.pt")


def test_regression_passes_within_tolerance(integral):
    torch.save({"output.3.y": torch.tensor([14.0, 23.1])}, "gold.pt")
    assert check(integral, f"{REGRESSION} rtol = 0.01")


def test_bad_references(integral):
    with pytest.raises(InputError, match=r"cannot read .*gold.pt"):
        check(integral, REGRESSION)
    integral.with_name("gold.pt").write_text("not an archive")
    with pytest.raises(InputError, match="not a file of results"):
        check(integral, REGRESSION)
    torch.save({}, "gold.pt")
    with pytest.raises(InputError, match="nothing to compare"):
        check(integral, REGRESSION)


def test_verification(integral):
    assert check(integral, VERIFICATION)
    assert check(
        integral, f"{VERIFICATION} time_steps = 2", "Tensors/exact/expr := 'Scalar([11, 17])'"
    )
    assert check(integral, f"{VERIFICATION} time_steps = '0 1'")
    with pytest.raises(CheckFailed, match=r"output.2.y holds 17, not 11"):
        check(integral, f"{VERIFICATION} time_steps = '0 2'")
    with pytest.raises(InputError, match="last step is 3"):
        check(integral, f"{VERIFICATION} time_steps = 4")
    with pytest.raises(InputError, match="no variable"):
        check(integral, "type = Verification")


class Square(Leaf):
    """x |x| + |x|, which has a kink at 0."""

    x = Input(Scalar)
    y = Output(Scalar)
    wrong_slope = Option(bool, default=False)

    def forward(self, x):
        size = x.data.abs()
        return Scalar(x.data * (size.detach() if self.wrong_slope else size) + size)


@pytest.mark.parametrize(
    ("x", "y", "wrong_slope", "message"),
    [
        (3, 12, False, None),
        (0, 0, False, None),
        (1e9, 1e18, False, None),
        (3, 13, False, "y holds 12, not 13"),
        (3, 12, True, r"d\(y\)/d\(x\) holds"),
        (1e-3, 1.001e-3, True, r"d\(y\)/d\(x\) holds"),
    ],
)
def test_model_unit_test(monkeypatch, x, y, wrong_slope, message):
    monkeypatch.setitem(REGISTRY, "Square", Square)
    unit = load_string(f"""
        [Models/law] type = Square wrong_slope = {wrong_slope} []
        [Drivers/unit]
          type = ModelUnitTest model = law
          input_Scalar_names = x input_Scalar_values = {x}
          output_Scalar_names = y output_Scalar_values = {y}
        []""").get_driver("unit")
    with torch.no_grad():
        if message is None:
            assert unit.run()
        else:
            with pytest.raises(CheckFailed, match=message):
                unit.run()
