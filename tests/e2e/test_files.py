"""Files and results, through the real command and real SSH peers."""

import gzip
import json
import os
import sys

import numpy as np
import pytest

ODD_NAMES = ["a b/it's $x.txt", "-rf", "a:b", "#1", ";x", "ü", "new\nline", "$(touch pwned)"]
UPPER = ("--fuse", "tree", "--", "tr", "a-z", "A-Z")
RECORDS = "def run(fragment):\n    return fragment.records\n"


@pytest.fixture
def pool(shared_pool, tmp_path):
    """The module's warm pool, working in an empty folder."""
    shared_pool.cwd = tmp_path
    shared_pool.operator("records", RECORDS)
    return shared_pool


def listing(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.mark.parametrize(
    "command",
    [("--", "cp", "{input}", "{outdir}/{name}"), ("--shell", "--", "cp {input} {outdir}/{name}")],
)
def test_odd_names_come_back_exactly(pool, command):
    for name in [*ODD_NAMES, "a/x.txt", "b/x.txt", "FILE", "file", os.fsdecode(b"\xff")]:
        pool.write(f"in/{name}", os.fsencode(name))
    pool.write("in/big $x", os.urandom(5 << 20))
    pool.run("exec", "--input", "in", "--output", "out", *command)
    assert listing(pool.cwd / "out") == listing(pool.cwd / "in")


def test_inputs_of_the_same_name_are_both_kept(pool):
    pool.write("a/x.txt", "a")
    pool.write("b/x.txt", "b")
    pool.run("exec", "--input", "a/x.txt", "--input", "b/*.txt", "--output", "out", *UPPER)
    assert listing(pool.cwd / "out") == {"a/x.txt": b"A", "b/x.txt": b"B"}


def test_a_nightly_rerun_keeps_old_outputs_and_corrections(pool):
    nightly = ("--input", "in", "--output", "in/out", *UPPER)
    for name in ("archived", "corrected", "changed"):
        pool.write(f"in/{name}", "old")
    pool.run("exec", *nightly)
    (pool.cwd / "in/archived").unlink()
    pool.write("in/out/corrected", "fix")
    pool.write("in/changed", "new")
    pool.write("in/added", "new")
    assert "in/out/corrected" in pool.run("exec", *nightly).stderr
    expected = {"archived": b"OLD", "corrected": b"fix", "changed": b"NEW", "added": b"NEW"}
    assert listing(pool.cwd / "in/out") == expected
    pool.write("in/latest", "last")
    assert pool.json("exec", "--skip-done", *nightly)["fragments"]["total"] == 1
    assert pool.json("exec", "--skip-done", *nightly)["fragments"]["total"] == 0
    changed = pool.json("exec", "--skip-done", "--env", "MODE", *nightly, env={"MODE": "new"})
    assert changed["fragments"]["total"] > 0
    pool.run("exec", "--skip-done", *nightly)
    pool.node("local", env={"MODE": "newer"})
    assert pool.json("exec", "--skip-done", *nightly)["fragments"]["total"] > 0
    assert listing(pool.cwd / "in/out") == {**expected, "latest": b"LAST"}


def test_a_single_output_is_complete_and_never_replaces_an_edit(pool):
    job = ("--skip-done", "--input", "in", "--output", "all.txt", "--", "cat")
    for name in "ab":
        pool.write(f"in/{name}", name)
        pool.run("exec", *job)
    assert (pool.cwd / "all.txt").read_text() == "ab"
    pool.write("all.txt", "mine")
    assert "--force" in pool.run("exec", *job, status=2).stderr
    assert (pool.cwd / "all.txt").read_text() == "mine"


@pytest.mark.parametrize("node", ["m1", "local"])
def test_editing_an_input_harms_neither_the_original_nor_the_next_job(pool, node):
    sizes = {"large": 3 << 20, "small": 5}
    for name, size in sizes.items():
        pool.write(f"in/{name}", b"x" * size)
    pool.node("local", slots=1)
    try:
        script = "wc -c < {input}; echo damage >> {input}"
        for _ in range(2):
            counts = pool.values("exec", "--on", node, "--input", "in", "--shell", "--", script)
            assert counts == list(sizes.values())
    finally:
        pool.node("local", slots=0)
    assert listing(pool.cwd / "in") == {name: b"x" * size for name, size in sizes.items()}


def test_each_grid_combination_runs_with_its_own_model(pool):
    source = """
        def setup(context):
            return context.params["model"]

        def run(fragment):
            (fragment.outdir / "used").write_text(fragment.state)
            return fragment.state
    """
    pool.operator("model", source)
    pool.node("m2", slots=1)
    values = pool.values("run", "model", "--grid", "model=a,b", "--on", "m2", "--output", "out")
    assert values == [{"params": {"model": name}, "result": [name]} for name in "ab"]
    assert listing(pool.cwd / "out") == {"model=a/used": b"a", "model=b/used": b"b"}


def test_empty_and_unfinished_inputs(pool):
    (pool.cwd / "nothing").mkdir()
    assert pool.values("run", "wordcount", "--input", "nothing") == [{}]
    texts = {"empty.txt": "", "header.csv": "a,b\n", "open.txt": "one\ntwo"}
    for name, text in texts.items():
        pool.write(f"in/{name}", text)
    cut = ("--input", "in", "--split", "records", "--chunk", "1")
    assert pool.values("run", "records", *cut) == ["one", "two"]
    pool.run("exec", *cut, "--fuse", "tree", "--output", "out", "--", "cat")
    assert listing(pool.cwd / "out") == listing(pool.cwd / "in")


def test_a_returned_link_is_refused(pool):
    secret = pool.write("secret", "private")
    job = ("--retries", "0", "--output", "out", "--", "ln", "-s", secret, "{outdir}/link")
    assert "link" in pool.run("exec", *job, status=1).stderr
    assert not os.path.lexists(pool.cwd / "out/link")


def test_a_messy_csv_gives_whole_records_and_comes_back_unchanged(pool):
    big = "x;\n" * 350_000
    text = f'\ufeffStock\r\n\r\nid;note\r\n1;"two\nlines"\r\n;\r\n2;5" pipe\r\n3;"{big}"\r\n'
    path = pool.write("stock.csv", text)
    cut = ("--input", path, "--split", "records", "--chunk", "1")
    assert pool.values("run", "records", *cut) == [
        {"id": "1", "note": "two\nlines"},
        {"id": "2", "note": '5" pipe'},
        {"id": "3", "note": big},
    ]
    assert pool.run("exec", *cut, "--", "cat", text=False).stdout == path.read_bytes()


def test_a_malformed_record_names_its_line_in_the_original(pool):
    pool.write("x.jsonl.gz", gzip.compress(b"1\n" * 30 + b"oops\n"))
    job = ("--input", "x.jsonl.gz", "--split", "records", "--chunk", "20", "--retries", "0")
    assert "x.jsonl.gz, line 31" in pool.run("run", "records", *job, status=1).stderr


def test_stdin_to_parquet_and_back(pool):
    cut = ("run", "records", "--split", "records", "--chunk", "1")
    pool.run(*cut, "--input", "-", "--output", "x.parquet", input="name,n\n=cmd,-1\nBo,2\n")
    pool.run(*cut, "--input", "x.parquet", "--output", "x.csv")
    assert (pool.cwd / "x.csv").read_text() == "name,n\n'=cmd,-1\nBo,2\n"


def test_array_rows_go_out_and_back(pool):
    array = np.arange(3000, dtype="f4").reshape(-1, 3)
    np.save(pool.cwd / "x.npy", array)
    pool.run("run", "records", "--input", "x.npy", "--split", "records", "--output", "y.npy")
    assert (pool.cwd / "y.npy").read_bytes() == (pool.cwd / "x.npy").read_bytes()


def test_scores_are_added_only_on_request_and_a_fusion_error_loses_nothing(pool):
    source = "def run(fragment):\n    return {'accuracy': 0.9, 'by': str(fragment.index)}\n"
    script = "def fuse(results):\n    return {'best': max(r['accuracy'] for r in results)}\n"
    pool.operator("score", source, fuse=script)
    job = ("run", "score", "--range", "0:2", "--chunk", "1")
    assert [v["accuracy"] for v in pool.values(*job, "--fuse", "concat")] == [0.9, 0.9]
    assert "'by'" in pool.run(*job, "--fuse", "merge", status=1).stderr
    assert json.loads(pool.run("resume", "last", "--fuse", "fuse.py").stdout) == {"best": 0.9}
    assert len(pool.json("describe", "last")["attempts"]) == 2


def test_nodes_toml_saved_on_windows(pool):
    path = pool.root / "nodes.toml"
    text = path.read_text().replace("[nodes.m1]", '[nodes.m1]\ntags = ["windows"]')
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert pool.json("exec", "--on", "windows", "--", "true")["nodes"] == {"m1": 1}


def test_editing_a_large_output_does_not_change_what_the_job_gives(pool):
    fill = f"echo ran >>{pool.cwd}/runs; head -c {9 << 20} /dev/zero >{{outdir}}/{{start}}"
    pool.run("exec", "--range", "0:2", "--output", "out", "--shell", "--", fill)
    with (pool.cwd / "out/0").open("r+b") as edited:
        edited.write(b"mine")
    pool.run("resume", "last", "--output", "again")
    assert listing(pool.cwd / "again") == dict.fromkeys("01", bytes(9 << 20))
    assert (pool.cwd / "out/0").read_bytes().startswith(b"mine")
    assert (pool.cwd / "runs").read_text().count("ran") == 2 + (sys.platform == "linux")
    changed_at = (pool.cwd / "again/1").stat().st_ctime_ns
    pool.run("resume", "last", "--output", "third")
    pool.run("gc", "--all")
    assert (pool.cwd / "again/1").stat().st_ctime_ns == changed_at
    assert listing(pool.cwd / "third") == listing(pool.cwd / "again")
