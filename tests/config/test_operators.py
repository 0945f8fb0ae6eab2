import pytest

from pool.config import snapshot
from pool.config.nodes import Node, Resident
from pool.config.operators import command_operator, list_operators, load_operator, parse_gpus
from pool.errors import NotFound, UsageError

FUNCTION = "def run(fragment): pass\n"
PARAMS = """
[params]
size = 3
rate = { type = "number", default = 1, min = 0, max = 2 }
mode = { default = "a", choices = ["a", "b"] }
flat = false
keep = []
model = "small"
table = { type = "object", required = false }
column = { type = "str", help = "The column to read." }

[by_output.".csv"]
flat = true
"""


@pytest.fixture
def make(workspace):
    def make(files, name="op"):
        for relative, text in files.items():
            path = workspace.operators / name / relative
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return load_operator(name, workspace.root, workspace)

    return make


@pytest.fixture
def resolve(make, workspace):
    operator = make({"run.py": FUNCTION, "operator.toml": PARAMS})

    def resolve(params=None, files=(), output=None, **texts):
        given = {**({} if files else {"column": "c"}), **(params or {})}
        return operator.resolve_params(given, texts, files=files, cwd=workspace.root, output=output)

    return resolve


@pytest.mark.parametrize(
    ("files", "kind", "gives"),
    [
        ({"run.py": FUNCTION}, "function", "values"),
        ({"run.py": "\ufeff" + FUNCTION + "# __main__\nx = '__main__'"}, "function", "values"),
        ({"run.py": FUNCTION + "if __name__ == '__main__': run(1)"}, "script", "files"),
        ({"run.py": "from subprocess import run"}, "script", "files"),
        ({"run.py": "class A:\n  def run(self): pass"}, "script", "files"),
        ({"run.py": "not python", "operator.toml": 'kind = "function"'}, "function", "values"),
        ({"operator.toml": 'command = ["cat"]'}, "command", "stdout"),
        ({"operator.toml": 'command = "ls ${outdir}"\nshell = true'}, "command", "stdout"),
        ({"operator.toml": 'command = "cp {input} {outdir}"\nshell = true'}, "command", "files"),
    ],
)
def test_kinds(make, files, kind, gives):
    operator = make(files)
    assert (operator.kind, operator.gives) == (kind, gives)


def test_a_name_is_looked_up_in_the_workspace_then_built_ins_then_paths(make, workspace, tmp_path):
    assert load_operator("wordcount", tmp_path, workspace).builtin
    assert not make({"run.py": FUNCTION}, "wordcount").builtin
    (tmp_path / "lone.py").write_text(FUNCTION)
    (tmp_path / "neighbour.py").touch()
    lone = load_operator("lone.py", tmp_path, workspace)
    assert (lone.name, lone.files) == ("lone", [("lone.py", tmp_path / "lone.py")])
    with pytest.raises(NotFound, match="Did you mean `checksum`"):
        load_operator("checksun", tmp_path, workspace)


def test_an_operator_that_lives_only_on_a_peer(workspace):
    nodes = {"m1": Node(name="m1", ssh="m1", op={"flux": Resident(cwd="/models")})}
    assert load_operator("flux", workspace.root, workspace, nodes).resident_only
    assert "flux" in [view["name"] for view in list_operators(workspace, nodes)]


def test_the_snapshot_has_code_alone_and_follows_links(make, workspace, tmp_path):
    junk = (".env", ".git/x", "__pycache__/x.pyc", "env/pyvenv.cfg", "env/lib/x.py")
    folder = make({"run.py": FUNCTION, "lib/a.py": "", **dict.fromkeys(junk, "")}).folder
    (tmp_path / "shared.py").touch()
    (folder / "b.py").symlink_to(tmp_path / "shared.py")
    (folder / "lib/loop").symlink_to(folder)
    files = dict(make({}).files)
    assert list(files) == ["b.py", "lib/a.py", "run.py"]
    assert files["b.py"] == tmp_path / "shared.py"


def test_weights_in_the_folder_are_refused(make):
    with (make({"run.py": FUNCTION}).folder / "weights").open("wb") as file:
        file.truncate(snapshot.MAX_BYTES + 1)
    with pytest.raises(UsageError, match="--file"):
        make({})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"run.py": "\ndef run(:"}, r"run.py, line 2"),
        ({"operator.toml": ""}, "no run.py"),
        ({"operator.toml": "\nrequire = []"}, "line 2: .*`requires`"),
        ({"operator.toml": 'command = "gzip -c"'}, "as a list"),
        ({"operator.toml": "[params.a]\ndefault = 1\nmin = 2"}, "default must be at least 2"),
        ({"operator.toml": "[params.a]\ndefualt = 1"}, "line 2: .*`default`"),
        ({"operator.toml": 'setup_params = ["b"]\n[params]\na = 1'}, "line 1: `b` is not in"),
    ],
)
def test_a_broken_operator_is_explained_and_still_listed(make, workspace, files, message):
    with pytest.raises(UsageError, match=message):
        make(files)
    assert [view["name"] for view in list_operators(workspace) if "error" in view] == ["op"]


def test_parameters_are_typed_and_filled(resolve, workspace):
    (workspace.root / "t.json").write_text('\ufeff{"z": 1, "a": 2}')
    resolved = resolve(size="1e3", flat="Yes", keep="a, b", model="007", table="@t.json")
    assert resolved == {
        "size": 1000,
        "rate": 1.0,
        "mode": "a",
        "flat": True,
        "keep": ["a", "b"],
        "model": "007",
        "table": {"z": 1, "a": 2},
        "column": "c",
    }
    assert list(resolved["table"]) == ["z", "a"]
    assert resolve(output="out.CSV")["flat"] is True
    assert resolve(output="out.csv", flat="false")["flat"] is False
    assert "column" not in resolve(files=["column"])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"size": "1.5"}, "`size` must be a whole number"),
        ({"params": {"size": True}}, "`size` must be a whole number"),
        ({"params": {"table": "@t.json"}}, "must be a JSON object"),
        ({"rate": "nan"}, "must be a number"),
        ({"rate": "3"}, "at most 2"),
        ({"mode": "c"}, "one of a, b"),
        ({"table": "{"}, "not valid JSON"),
        ({"table": "@none.json"}, "Cannot read"),
        ({"sise": "1"}, "Did you mean `size`"),
        ({"files": ["model"]}, r"needs --param column=VALUE \(The column to read\)"),
        ({"files": ["column"], "column": "x"}, "both"),
    ],
)
def test_bad_parameters(resolve, given, message):
    with pytest.raises(UsageError, match=message):
        resolve(**given)


def test_models_and_paths_are_private(make):
    manifest = '[params]\nmodel = "m"\nn = 1\nw = {type = "path"}\nv = {default = "", path = true}'
    views = make({"run.py": FUNCTION, "operator.toml": manifest}).view()["params"]
    assert [view["name"] for view in views if view["private"]] == ["model", "w", "v"]


def test_undeclared_parameters_are_json_or_text(tmp_path):
    operator = command_operator(["echo"], False)
    texts = {"a": "1", "b": "NaN", "c": "[1]", "d": "007", "e": "@x", "f": "1e999"}
    assert operator.resolve_params({}, texts, cwd=tmp_path) == {**texts, "a": 1, "c": [1]}
    with pytest.raises(UsageError, match="cannot be called `input`"):
        operator.resolve_params({}, {"input": "x"}, cwd=tmp_path)


def test_only_a_built_in_runs_its_own_check(make, workspace):
    decide = load_operator("decide", workspace.root, workspace)
    with pytest.raises(UsageError, match="decide: "):
        decide.resolve_params({"questions": {"q": {"type": "?"}}}, {}, cwd=workspace.root)
    own = make({"run.py": FUNCTION, "check.py": "raise SystemExit"})
    assert own.resolve_params({}, {}, cwd=workspace.root) == {}


def test_gpus():
    assert [parse_gpus(value) for value in ("Prefer", "0.25", 2)] == ["prefer", 0.25, 2]
    for value in ("1.5", -1, "nan", "inf", "all"):
        with pytest.raises(UsageError):
            parse_gpus(value)
