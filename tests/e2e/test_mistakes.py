"""A first mistake gets a hint, and never a quietly wrong result."""

import pytest


@pytest.fixture
def pool(shared_pool, tmp_path):
    shared_pool.cwd = tmp_path
    shared_pool.write("in/a.x", "one\n")
    return shared_pool


def test_a_command_gets_numbers_as_they_were_typed(pool):
    results = pool.values("exec", "--grid", "v=3.10,3.1", "-p", "id=12e3", "--", "echo", "{v} {id}")
    assert [each["result"] for each in results] == ["3.10 12e3\n", "3.1 12e3\n"]
    script = pool.write("f.py", "def run(f): return f.params")
    assert "same once read" in pool.run("run", script, "--grid", "v=3.10,3.1", status=2).stderr


def test_a_forgotten_outdir(pool):
    command = ("--", "cp", "{input}", "{stem}.y")
    assert "{outdir}" in pool.run("exec", "-i", "in", "-o", "out/", *command, status=2).stderr
    assert not (pool.cwd / "out").exists()
    assert "printed nothing" in pool.run("exec", "-i", "in", *command).stderr
    said = pool.run("exec", "-i", "in", "-o", "out/", "--", "test", "{outdir}").stderr
    assert "No fragment wrote" in said


@pytest.mark.parametrize(
    ("words", "status", "hint"),
    [
        (("exec", "--", "sh", "code/job.py"), 1, "--file NAME=code/job.py"),
        (("exec", "-i", "in", "--", "cat", "{}"), 1, "Did you mean {input}?"),
        (("exec", "--", "/bin/echo hi"), 1, "--shell"),
        (("run", "code/job.py"), 1, "sent alone, without util"),
        (("run", "wordcount", "--column", "x"), 2, "--param column=VALUE"),
        (("run", "wordcount", "-i", "in", "-o", "counts.xlsx"), 2, "use .csv"),
        (("batch", "--dry-run", "nightly.toml"), 0, "absent does not exist yet"),
        (("batch", "--dry-run", "spaced.toml"), 2, "shell = true"),
    ],
)
def test_hints(pool, words, status, hint):
    pool.write("code/job.py", "import util\n")
    pool.write("code/util.py", "")
    pool.write("nightly.toml", '[[job]]\ncommand = "cat"\ninput = "absent"\n')
    pool.write("spaced.toml", '[[job]]\ncommand = "tr a b"\n')
    assert hint in pool.run(*words, status=status).stderr


def test_two_inputs_cannot_come_to_share_an_output(pool):
    job = ("-i", "in", "-o", "out", "--skip-done", "--", "cp", "{input}", "{outdir}/{stem}")
    pool.run("exec", *job)
    assert "already done: 1" in pool.run("exec", *job).stderr
    pool.write("in/a.y", "one\n")
    assert "would now replace" in pool.run("exec", *job, status=1).stderr


def test_a_sweep_of_a_command_makes_a_table(pool):
    script = 'echo "{\\"square\\": $(({n} * {n}))}"'
    pool.run("exec", "--grid", "n=2,3", "--fuse", "merge", "-o", "t.csv", "--shell", "--", script)
    assert (pool.cwd / "t.csv").read_text() == "n,square\n2,4\n3,9\n"


@pytest.mark.parametrize(
    ("operator", "name", "words"),
    [
        ("reader", "rows.jsonl", "line 2: not valid JSON"),
        ("wordcount", "a.txt", "UTF-8"),
    ],
)
def test_a_bad_record_is_named_without_a_traceback(pool, operator, name, words):
    pool.operator("reader", "def run(fragment):\n    return fragment.records")
    pool.write(name, b"1\n{\n" if operator == "reader" else b"fine\n\xe9t\xe9\n")
    said = pool.run("run", operator, "--input", name, status=1).stderr
    assert words in said
    assert "Traceback" not in said
