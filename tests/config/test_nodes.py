import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pool.config.edit import add_nodes, remove_node, with_defaults
from pool.config.imports import import_nodes
from pool.config.nodes import candidate_node, load_nodes
from pool.errors import NotFound, UsageError

FILE = """\
# Our pool
[defaults]
port = 2200
env = { A = "1", B = "1" }

# The office machine
[nodes.m1]
ssh = "me@m1"  # wired
memory = "8G"
env = { B = 2 }

[nodes.m1.op.flux]
cwd = "/models"

# The cluster
[nodes.hpc]
identity = "keys/hpc"
slurm = { time = "2h", max = 8 }
"""


def load(workspace, text):
    workspace.nodes_file.write_bytes(text.encode())
    return load_nodes(workspace)


def test_without_a_file_the_pool_is_this_machine(workspace):
    (local,) = load_nodes(workspace).values()
    assert (local.is_local, local.ssh, local.slots) == (True, None, None)


def test_defaults_and_units(workspace):
    nodes = load(workspace, FILE)
    assert (nodes["m1"].port, nodes["m1"].memory_bytes) == (2200, 8 << 30)
    assert nodes["m1"].env == {"A": "1", "B": "2"}
    assert nodes["m1"].op["flux"].entry == "run.py"
    assert nodes["hpc"].slurm.time_s == 7200
    assert nodes["hpc"].identity == str(workspace.root / "keys/hpc")
    assert (nodes["local"].port, nodes["local"].env["A"]) == (None, "1")


def test_a_file_saved_on_windows_reads_the_same(workspace):
    assert load(workspace, "\ufeff" + FILE.replace("\n", "\r\n")) == load(workspace, FILE)


def test_the_example_is_valid_with_every_comment_enabled(workspace):
    example = (Path(__file__).parents[2] / "nodes.example.toml").read_text()
    assert list(load(workspace, example)) == ["local"]
    enabled = re.sub(r"(?m)^# (?=\[|\w+ = )", "", example)
    assert {"m1", "hpc"} < load(workspace, enabled).keys()


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("memory =", "memroy =", r"line 9: unknown key `memroy` in \[nodes.m1\].*`memory`"),
        ("ssh =", "SSH =", r"line 8: .*Did you mean `ssh`"),
        ("time =", "tmie =", r"line 18: .*\[nodes.hpc.slurm\].*`time`"),
        ("cwd =", "cdw =", r"line 13: .*`cwd`"),
        ("2200", "0", r"line 3: defaults.port: should be greater"),
        ('"8G"', '"lots"', r"line 9: nodes.m1.memory: 'lots' is not a size"),
        ('"me@m1"', "me@m1", r"line 8, column 7"),
        ('"me@m1"', "\u201cme@m1\u201d", "curly quotes"),
        ("me@m1", "-v", r"line 8: .*no options"),
        ("me@m1", "me@m1 -p 22", r"line 8: .*Set `port`"),
        ("me@m1", "me@m1:22", r'ssh = "me@m1", port = 22'),
        ('ssh = "me@m1"', "", r"line 7: \[nodes.m1\] needs ssh"),
        ("nodes.hpc", "nodes.local", "line 16: `local` is this machine"),
        ("nodes.hpc", 'nodes."a/b"', "cannot name a node"),
        ("nodes.hpc", "nodes.m1", "line 16"),
        ("max = 8", "min = 9, max = 8", r"min \(9\) is more than max"),
    ],
)
def test_a_mistake_is_named_with_its_line(workspace, old, new, message, line_end):
    with pytest.raises(UsageError, match=message):
        load(workspace, FILE.replace(old, new).replace("\n", line_end))


def test_a_syntax_error_does_not_quote_a_secret(workspace):
    with pytest.raises(UsageError) as error:
        load(workspace, "[defaults.env]\nTOKEN = hunter2\n")
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_editing_keeps_comments_line_ends_and_permissions(workspace, line_end):
    original = FILE.replace("\n", line_end)
    load(workspace, original)
    workspace.nodes_file.chmod(0o640)
    add_nodes(workspace, {"a.b": {"ssh": "x", "tags": ['q"uote']}})
    assert load_nodes(workspace)["a.b"].tags == ['q"uote']
    remove_node(workspace, "a.b")
    assert workspace.nodes_file.read_bytes().decode().rstrip() == original.rstrip()
    remove_node(workspace, "m1")
    assert list(load_nodes(workspace)) == ["local", "hpc"]
    assert "# The cluster\n[nodes.hpc]" in workspace.nodes_file.read_text()
    assert workspace.nodes_file.stat().st_mode & 0o777 == 0o640


def test_a_refused_edit_changes_nothing(workspace):
    load(workspace, FILE)
    with pytest.raises(UsageError, match="already a node `m1`"):
        add_nodes(workspace, {"m2": {"ssh": "x"}, "m1": {"ssh": "y"}})
    with pytest.raises(NotFound, match="Did you mean `hpc`"):
        remove_node(workspace, "hcp")
    assert workspace.nodes_file.read_text() == FILE


def test_a_candidate_is_checked_with_the_files_defaults(workspace):
    load(workspace, FILE)
    node = candidate_node(with_defaults(workspace, "m2", {"ssh": "x"}))
    assert (node.name, node.ssh, node.port) == ("m2", "x", 2200)


def imported(workspace, text):
    path = workspace.root / "list"
    path.write_bytes(text.encode())
    return import_nodes(workspace, path)


def test_importing_an_sshloginfile(workspace):
    text = (
        "\ufeff# lab\r\n4/me@a.example.org\r\n\r\n2/:\r\nyou@a.example.com:2222 # second\r\n"
        "@gpu+big/8/ssh -p 23 -i ~/.ssh/k -l me 10.0.0.7\r\n[::1]:24\r\n"
    )
    assert imported(workspace, text) == (["a", "local", "a-2", "10-0-0-7", "1"], [])
    found = [(n.ssh, n.port, n.slots, n.tags) for n in load_nodes(workspace).values()]
    assert found == [
        (None, None, 2, []),
        ("me@a.example.org", None, 4, []),
        ("you@a.example.com", 2222, None, []),
        ("me@10.0.0.7", 23, 8, ["gpu", "big"]),
        ("::1", 24, None, []),
    ]
    added, notes = imported(workspace, text)
    assert (added, len(notes)) == ([], 5)


@pytest.mark.parametrize("line", ["ssh -J jump host", "rsh host", "me:secret@host", "4/", ".."])
def test_a_login_that_pool_cannot_express_imports_nothing(workspace, line):
    with pytest.raises(UsageError, match="line 2") as error:
        imported(workspace, f"good\n{line}\n")
    assert "secret" not in str(error.value).partition("line 2")[2]
    assert not workspace.nodes_file.exists()


def test_importing_json_runs_a_checkouts_operators_in_place(workspace):
    entry = {"name": "m1", "ssh": "me@m1", "root": "/src/models", "operators": ["flux"], "x": 1}
    assert imported(workspace, json.dumps([entry])) == (["m1"], ["m1: ignored x."])
    node = load_nodes(workspace)["m1"]
    assert (node.root, node.operators) == (None, ["flux"])
    assert (node.op["flux"].cwd, node.op["flux"].entry) == ("/src/models", "operators/flux/run.py")
    with pytest.raises(UsageError, match="entry 1"):
        imported(workspace, '[{"name": "m2"}]')


def test_an_unchanged_file_is_not_checked_again_and_a_changed_one_is(workspace):
    workspace.make_private_folders()
    program = (
        "import pathlib, sys; from pool.config import nodes, workspace\n"
        "found = nodes.load_nodes(workspace.Workspace(pathlib.Path(sys.argv[1])))\n"
        "print(found['local'].slots, 'pydantic' in sys.modules)"
    )

    def load():
        return subprocess.check_output([sys.executable, "-c", program, workspace.root], text=True)

    workspace.nodes_file.write_text("[defaults]\nslots = 3\n")
    assert [load(), load()] == ["3 True\n", "3 False\n"]
    workspace.nodes_file.write_text("[defaults]\nslots = 4\n")
    assert load() == "4 True\n"
    (memory,) = workspace.run.glob("checked-*")
    memory.write_bytes(memory.read_bytes()[:-40])
    assert load() == "4 True\n"
    memory.chmod(0o666)
    assert [load(), load()] == ["4 True\n", "4 False\n"]


def test_values_are_read_as_they_were_meant(workspace):
    workspace.make_private_folders()
    text = '[nodes.local]\nenv = { V = 3.10 }\ntags = "a, b"\nprice_per_hour = 0.50\n'
    for _ in ("checked", "remembered"):
        local = load_nodes(workspace, text)["local"]
        assert (local.env, local.tags, local.price_per_hour) == ({"V": "3.10"}, ["a", "b"], 0.5)
