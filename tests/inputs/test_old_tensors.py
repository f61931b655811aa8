"""A tensor in the form of NEML2 2.x is refused with the form that works."""

import re

import pytest

import neml2aot
from neml2aot import InputError


def tensor(body):
    return neml2aot.load_string(f"[Tensors]\n[x]\n{body}\n[]\n[]").get_tensor("x")


@pytest.mark.parametrize(
    "name",
    ["Scalar", "SR2", "LinspaceScalar", "LogspaceScalar", "FillSR2", "FillRot", "Orientation"],
)
def test_old_type_points_to_python(name):
    with pytest.raises(InputError, match=r":3.*2\.x\. Write `type = Python`"):
        tensor(f"type = {name}")


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [("Scalar", "1200", 1200), ("FillSR2", "1 2 3", [1, 2, 3, 0, 0, 0])],
)
def test_suggested_code_gives_the_tensor(name, values, expected):
    with pytest.raises(InputError) as caught:
        tensor(f"type = {name}\nvalues = '{values}'")
    assert tensor("\n".join(re.findall("`(.*?)`", str(caught.value)))).data.tolist() == expected


def test_misspelt_type_keeps_its_suggestion():
    with pytest.raises(InputError, match="Did you mean 'CSVScalar'"):
        tensor("type = CSVScaler")
