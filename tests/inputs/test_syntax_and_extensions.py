import io
import json
import sys

import pytest
from support import ROOT, command

from neml2aot import InputError
from neml2aot.cli import syntax
from neml2aot.loading import import_extensions
from neml2aot.schema import REGISTRY

LAW = '''
from neml2aot import Input, Leaf, Output, Parameter, register
from neml2aot.types import Scalar

@register
class UsersSpring(Leaf):
    """f = k * x"""

    x = Input(Scalar, "stretch")
    k = Parameter(Scalar, "stiffness", "Force | length.")
    f = Output(Scalar, "force", default="{stretch}_force")
'''


@pytest.fixture(autouse=True)
def forget_imports(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield
    REGISTRY.pop("UsersSpring", None)
    for name in set(sys.modules) - before:
        if str(tmp_path) in str(vars(sys.modules[name]).get("__file__")):
            del sys.modules[name]


def test_a_file_and_its_neighbours(tmp_path):
    (tmp_path / "users_law.py").write_text(LAW)
    (tmp_path / "random.py").write_text("import users_law")
    files = [tmp_path / "random.py", tmp_path / "users_law.py"]
    assert sorted(import_extensions(files[:1])) == files
    assert sorted(import_extensions(files)) == files
    assert "UsersSpring" in REGISTRY
    assert hasattr(sys.modules["random"], "seed")


@pytest.mark.parametrize("dotted", [False, True])
def test_a_package(tmp_path, dotted):
    package = tmp_path / "users_package"
    package.mkdir()
    (package / "__init__.py").write_text("from . import law\nimport users_package.law")
    (package / "law.py").write_text(LAW)
    sys.path += [str(tmp_path)] * dotted
    found = import_extensions(["users_package.law" if dotted else package])
    assert found == [package / "__init__.py", package / "law.py"]
    assert "UsersSpring" in REGISTRY


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("\ndef f(:", r"bad.py:2: SyntaxError"),
        ("import json\n\njson.loads('')", r"bad.py:3: JSONDecodeError"),
        ("import not_installed_anywhere", r"bad.py:1: ModuleNotFoundError"),
        (None, r"bad.py: there is no such file"),
    ],
)
def test_faults_in_a_users_file(tmp_path, code, message):
    if code:
        (tmp_path / "bad.py").write_text(code)
    with pytest.raises(InputError, match=message):
        import_extensions([tmp_path / "bad.py"])


def test_json_and_markdown_describe_a_users_type(tmp_path, capsys):
    (tmp_path / "users_law.py").write_text(LAW)
    flags = ["--load", str(tmp_path / "users_law.py"), "--type", "UsersSpring"]
    assert syntax.main([*flags, "--json", "-"]) == 0
    (record,) = json.loads(capsys.readouterr().out)
    assert (record["section"], record["doc"]) == ("Models", "f = k * x")
    assert [(x["name"], x["ftype"], x["required"], x["value"]) for x in record["options"]] == [
        ("stretch", "INPUT", False, "stretch"),
        ("stiffness", "PARAMETER", True, ""),
        ("force", "OUTPUT", False, "{stretch}_force"),
    ]
    assert syntax.main([*flags, "--markdown"]) == 0
    row = "| `stiffness` | Scalar parameter | required | Force \\| length. |"
    assert row in capsys.readouterr().out


def test_every_type_is_listed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert syntax.main([]) == 0
    records = json.loads((tmp_path / "syntax.json").read_text())
    assert [record["type"] for record in records] == sorted(REGISTRY)


def test_unknown_type(capsys):
    assert syntax.main(["--type", "Pyton"]) == 1
    assert "Did you mean 'Python'" in capsys.readouterr().err


def test_server(monkeypatch, capsys):
    requests = '{"id": 1, "method": "get_options", "type": "Python"}\n[]\n{"id": 2}\n'
    monkeypatch.setattr(sys, "stdin", io.StringIO(requests))
    assert syntax.main(["--server"]) == 0
    first, second, third = map(json.loads, capsys.readouterr().out.splitlines())
    assert first["result"]["options"][0]["name"] == "expr"
    assert (second["error"], third) == ("parse error", {"id": 2, "error": "unknown method"})


def test_the_page_of_types_is_current(tmp_path):
    # In a process of its own, since other tests register types.
    command("syntax", "--markdown", tmp_path / "types.md")
    assert (tmp_path / "types.md").read_text() == (ROOT / "docs/types.md").read_text()
