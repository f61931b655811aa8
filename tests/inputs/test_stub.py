import nmhit
import pytest

from neml2aot import InputError, emit_aoti_stub, load_input
from neml2aot.inputs import hit

SOURCE = """
scale = 2
[Settings]
  aoti_mode = old
  [example_batch_shape]
    x~1 = '(2; 3)'
  []
[]
!include tensors.i
[Models/other] type = Other []
[Models/target] type = Law []
[Solvers/newton] type = Newton []
[Drivers]
  [mine] type = TransientDriver model = target prescribed_time = times []
  [theirs] type = TransientDriver model = other prescribed_time = double []
  [check] type = TransientRegression driver = mine reference = gold.pt []
  [their_check] type = TransientRegression driver = theirs reference = gold.pt []
[]
"""
TENSORS = """
[Tensors]
  [table] type = CSVScalar csv_file = "my table.csv" variable = t []
  [times]
    type = Python
    expr = '''
      # it's "scaled"
      result = table * ${scale}
    '''
  []
  [open] type = Python expr = 'Scalar(${nbatch})' []
  [double] type = Python expr = '2 * open' []
[]
"""


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.i").write_text(SOURCE)
    (tmp_path / "tensors.i").write_text(TENSORS)
    (tmp_path / "my table.csv").write_text("t\n0\n1\n")
    return tmp_path / "in.i"


def emit(source, folder="target", **options):
    stub = source.parent / "out" / "target_aoti.i"
    emit_aoti_stub(source, "target", stub.parent / folder, stub, **options)
    return stub


def test_the_stub_has_only_the_compiled_model(source):
    stub = emit(source)
    document = hit.read_file(stub)
    assert list(document.root.children) == ["Settings", "Tensors", "Models"]
    assert list(document.section("Models")) == ["target"]
    assert list(document.section("Tensors")) == ["table", "times"]
    root = nmhit.parse_file(stub, [], [])
    assert root.param_str("Models/target/type") == "AOTIModel"
    assert root.param_str("Models/target/artifact_path") == "target"
    assert root.param_str("Settings/example_batch_shape/x~1") == "(2; 3)"
    assert not any(word in stub.read_text() for word in ("${", "!include", "aoti_mode"))
    assert list(stub.parent.iterdir()) == [stub]


def test_a_moved_stub_keeps_its_files_and_overrides(source):
    stub = emit(source, keep_drivers=True, pre=["nbatch = 4"], additional_args=["scale:=3"])
    (source.parent / "far" / "away").mkdir(parents=True)
    factory = load_input(stub.rename(source.parent / "far" / "away" / stub.name))
    assert factory.get_tensor("times").data.tolist() == [0, 3]
    assert factory.get_tensor("double").data == 8
    drivers = factory.document.section("Drivers")
    assert list(drivers) == ["mine", "check"]
    assert factory.resolve_path(drivers["check"].fields["reference"].text).parent == source.parent


def test_a_kept_driver_may_not_need_an_undefined_variable(source):
    with pytest.raises(InputError, match=r"tensors.i:\d+: .*nbatch"):
        emit(source, keep_drivers=True, additional_args=["Drivers/mine/prescribed_time:=double"])


@pytest.mark.parametrize("name", ["a b", "it's #1", "é; $x", "x' []", "a'''b", 'say "a"'])
def test_paths_stay_text(source, name):
    stub = emit(source, name)
    assert nmhit.parse_file(stub, [], []).param_str("Models/target/artifact_path") == name
    assert hit.read_file(stub).section("Models")["target"].fields["artifact_path"].text == name


@pytest.mark.parametrize("name", ["${scale}", "a\n[]", "a'''b\"\"\"c", "a "])
def test_a_path_with_no_spelling_leaves_the_old_stub(source, name):
    before = emit(source).read_text()
    with pytest.raises(InputError, match="cannot be written"):
        emit(source, name)
    assert (source.parent / "out" / "target_aoti.i").read_text() == before


def test_wrong_targets(source):
    with pytest.raises(InputError, match="Did you mean 'target'"):
        emit_aoti_stub(source, "targt", "a", source.with_name("stub.i"))
    with pytest.raises(InputError, match="overwrite"):
        emit_aoti_stub(source, "target", "a", source)
