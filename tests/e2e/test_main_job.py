"""The main job over SSH. Nothing here assumes that a peer can see the primary's files.

With POOL_TEST_LAB set, under `scripts/lab exec`, the peers are the lab's instead of two servers.
"""

import hashlib
import json
import os
import random
import subprocess
from collections import Counter

import pytest

from tests.harness import CHECKOUT, Harness, public_data

ODD_NAMES = ["a b/it's $x.txt", "-rf", "a:b", "#1", ";x", "ü", "new\nline", "a/x", "b/x", "X", "x"]


@pytest.fixture(scope="module")
def pool(request, tmp_path_factory):
    if not os.environ.get("POOL_TEST_LAB"):
        yield request.getfixturevalue("shared_pool")
        return
    harness = Harness(tmp_path_factory.mktemp("lab"))
    del harness.env["POOL_SSH_CONFIG"]
    harness.node("local", slots=0)
    for number in (1, 2):
        harness.node(f"m{number}", ssh=f"peer{number}", slots=2)
    harness.wait_ready("m1", "m2")
    yield harness
    harness.close()


def tree(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_wordcount_prints_only_the_result(pool):
    sample = CHECKOUT / "data" / "sample.txt"
    done = pool.run("run", "wordcount", "--input", sample, "--quiet")
    assert json.loads(done.stdout) == Counter(sample.read_text().split())
    assert done.stderr == ""


def test_books_are_counted_on_both_peers_as_one_process_counts_them(pool):
    books = public_data("canterbury-text")
    job = pool.json("run", "wordcount", "--input", f"{books}/*.txt", "--output", "counts.json")
    expected = Counter(word for book in books.glob("*.txt") for word in book.read_text().split())
    assert json.loads((pool.cwd / "counts.json").read_text()) == expected
    assert set(job["nodes"]) == {"m1", "m2"}
    assert sum(job["nodes"].values()) + job["fragments"]["cached"] == job["fragments"]["total"]


def test_a_function_keeps_its_state_and_answers_in_order(pool):
    pool.operator(
        "scale",
        """
        from helper import times
        def setup(context):
            return context.params["by"]
        def run(fragment):
            return [times(n, fragment.state) for n in fragment.records]
        """,
        helper="def times(a, b): return a * b",
    )
    scaled = pool.values("run", "scale", "--range", "0:5000", "--chunk", 7, "--param", "by=3")
    assert scaled == list(range(0, 15000, 3))


def test_a_script_gets_its_input_parameters_and_shared_file(pool):
    script = pool.write(
        "stamp.py",
        "import argparse, json, pathlib\n"
        "parser = argparse.ArgumentParser()\n"
        "for flag in ('--outdir', '--params', '--input'): parser.add_argument(flag)\n"
        "args = parser.parse_args()\n"
        "size = pathlib.Path(json.loads(args.params)['weights']).stat().st_size\n"
        "source = pathlib.Path(args.input)\n"
        "pathlib.Path(args.outdir, source.name).write_text(f'{source.read_text()} {size}')\n",
    )
    pool.write("weights.bin", os.urandom(3 << 20))
    pool.write("letters/a.txt", "A")
    pool.write("letters/deep/b.txt", "B")
    pool.run("run", script, "--input", "letters", "--file", "weights=weights.bin", "--output", "st")
    assert tree(pool.cwd / "st") == {"a.txt": b"A 3145728", "deep/b.txt": b"B 3145728"}


def test_stdin_goes_through_a_command_in_order(pool):
    text = "".join(f"line {n}\n" for n in range(3000))
    options = ["--input", "-", "--split", "lines", "--chunk", 100]
    assert pool.run("exec", *options, "--", "tr", "a-z", "A-Z", input=text).stdout == text.upper()


@pytest.mark.parametrize("size", [10, (4 << 20) + 1], ids=["on the link", "by rsync"])
def test_odd_names_go_there_and_back(pool, size):
    noise = random.Random(size)
    for name in ODD_NAMES:
        pool.write(f"odd{size}/{name}", noise.randbytes(size))
    copy = "cp {input} {outdir}/{name}"
    pool.run("exec", "--input", f"odd{size}", "--output", f"back{size}", "--shell", "--", copy)
    assert tree(pool.cwd / f"back{size}") == tree(pool.cwd / f"odd{size}")


def test_checksum_satisfies_sha256sum(pool):
    for name in ODD_NAMES:
        pool.write(f"sums/{name}", name)
    lines = pool.run("run", "checksum", "--input", "sums").stdout
    check = subprocess.run(["sha256sum", "-c"], input=lines, text=True, cwd=pool.cwd)
    assert check.returncode == 0
    assert len(lines.splitlines()) == len(ODD_NAMES)


def test_a_large_fragment_and_a_large_stdout_keep_every_byte(pool):
    data = b"".join(b"%040d\n" % n for n in range(300_000))
    pool.write("long.txt", data)
    options = ["--input", "long.txt", "--split", "lines", "--chunk", 140_000]
    assert pool.run("exec", *options, "--", "cat", text=False).stdout == data


def test_a_whole_folder_arrives_intact(pool):
    for n in range(40):
        pool.write(f"project/src/{n}.bin", random.Random(n).randbytes(150_000))
    pool.write("project/empty.txt", "")
    (pool.cwd / "project/void").mkdir()
    listing = "cd {input} && ls && cat src/7.bin | sha256sum"
    out = pool.run(
        "exec", "--input", "project", "--split", "whole", "--shell", "--", listing
    ).stdout
    digest = hashlib.sha256((pool.cwd / "project/src/7.bin").read_bytes()).hexdigest()
    assert out.split() == ["empty.txt", "src", "void", digest, "-"]


def test_an_operator_that_edits_a_large_input_harms_nothing(pool):
    data = os.urandom(17 << 20)
    original = pool.write("precious.bin", data)
    vandal = "sha256sum < {input}; echo gone > {input}"
    for _ in range(2):
        out = pool.run("exec", "--input", original, "--on", "m1", "--shell", "--", vandal).stdout
        assert out.split()[0] == hashlib.sha256(data).hexdigest()
    assert original.read_bytes() == data


def test_jobs_that_edit_one_huge_input_side_by_side_each_get_it_whole(pool):
    huge = pool.write("huge", b"a" * (40 << 20))
    script = "head -c1 {input}; printf b 1<> {input}; sleep 0.3; head -c1 {input}"
    options = ("--on", "m1", "--retries", 0, "--input", huge, "--shell", "--", script)
    commands = [pool.start("exec", *options) for _ in range(3)]
    assert [command.communicate(timeout=120)[0] for command in commands] == ["ab"] * 3
    assert pool.run("exec", "--grid", "n=1,2,3", *options).stdout.count('"ab"') == 3


def test_a_failure_is_tried_again_on_another_node(pool):
    picky = 'test "$POOL_NODE" = m2 || test {start} != 0 && echo {start}'
    for _ in range(3):
        assert pool.values("exec", "--range", "0:4", "--shell", "--", picky) == [0, 1, 2, 3]


def test_a_failure_shows_the_error_its_node_and_its_input(pool):
    pool.operator("invert", "def run(fragment): return 1 / int(fragment.records[0])")
    for number in "210":
        pool.write(f"numbers/n{number}.txt", number)
    failed = pool.run("run", "invert", "--input", "numbers", "--on", "m2", "--quiet", status=1)
    assert failed.stdout == ""
    assert "numbers/n0.txt on m2" in failed.stderr
    assert failed.stderr.count("ZeroDivisionError") == 1


def test_logs_are_shown_and_kept(pool):
    done = pool.run("exec", "--shell", "--", "echo to the log >&2; echo result")
    assert done.stdout == "result\n"
    assert "to the log" in done.stderr
    assert "to the log" in pool.run("logs", "last").stdout


def test_a_forwarded_variable_arrives_and_is_stored_nowhere(pool):
    secret = {"API_KEY": "hunter2-" + os.urandom(8).hex()}
    show = ["--shell", "--", 'echo "$API_KEY" >&2; echo ${#API_KEY}']
    assert pool.values("exec", "--env", "API_KEY", "--pure", *show, env=secret) == [24]
    assert pool.values("exec", *show, env=secret) == [0]
    for path in filter(os.path.isfile, pool.root.rglob("*")):
        assert secret["API_KEY"].encode() not in path.read_bytes(), path


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["wordcount", "--input", "absent.txt"], "absent.txt"),
        (["wordcont"], "wordcount"),
        (["wordcount", "--on", "m9"], "m1, m2"),
        (["wordcount", "--param", "x=1"], "no parameter"),
        (["wordcount", "--cpus", "64"], "m2"),
        (["wordcount", "--file", "x=absent"], "x"),
    ],
)
def test_bad_requests_get_one_message_and_status_2(pool, args, words):
    refused = pool.run("run", *args, status=2)
    assert words in refused.stderr
    assert refused.stdout == ""
    assert "Traceback" not in refused.stderr
