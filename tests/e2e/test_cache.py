"""Computing only what changed, and keeping the disk bounded."""

import json
import random

import pytest

from tests.harness import wait_until

LENGTHS = """
from helper import measure
def run(fragment):
    return [measure(record) for record in fragment.records]
"""
PURE = 'pure = true\nsplit = "records"\n'


def cached(job):
    return job["fragments"]["cached"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("helper", "the file helper.py changed"),
        ("parameter", "the parameter mode changed"),
        ("requirement", "the requirement click is new"),
        ("variable", "the forwarded variable REGION changed"),
        ("shared", "--file table changed"),
        ("name", "renamed.txt"),
        ("content", "content or name changed"),
    ],
)
def test_each_change_misses_and_describe_says_why(shared_pool, change, reason):
    pool, name = shared_pool, f"lengths_{change}"
    given = {
        "helper": "measure = len",
        "parameter": "mode=a",
        "requirement": "",
        "variable": "eu",
        "shared": "1",
        "name": "words.txt",
        "content": f"{change}\n",
    }

    def run():
        pool.operator(name, LENGTHS, PURE + given["requirement"], helper=given["helper"])
        pool.write(given["name"], given["content"])
        pool.write("table", given["shared"])
        options = ["--input", given["name"], "--param", given["parameter"], "--env", "REGION"]
        env = {"REGION": given["variable"]}
        return pool.json("run", name, *options, "--file", "table=table", env=env)

    assert (cached(run()), cached(run())) == (0, 1)
    given[change] = {
        "helper": "measure = str",
        "parameter": "mode=b",
        "requirement": 'requires = ["click"]',
        "name": "renamed.txt",
    }.get(change, "other\n")
    assert cached(run()) == 0
    assert reason in " ".join(pool.json("describe", "last")["cache"])


def test_only_pure_work_is_cached(shared_pool):
    for options in ([], ["--pure", "--no-cache"]):
        command = ["exec", *options, "--", "date", "+%s%N"]
        assert shared_pool.values(*command) != shared_pool.values(*command)


def test_an_inserted_row_leaves_most_fragments_cached(shared_pool):
    pool, noise = shared_pool, random.Random(1)
    pool.operator("sizes", LENGTHS, PURE, helper="def measure(row): return len(row['text'])")
    rows = [f"{n},{'x' * noise.randrange(30)}\n" for n in range(30_000)]
    for _ in range(2):
        rows.insert(1234, "0,inserted\n")
        pool.write("rows.csv", "id,text\n" + "".join(rows))
        job = pool.json("run", "sizes", "--input", "rows.csv", "--output", "sizes.json")
        sizes = json.loads((pool.cwd / "sizes.json").read_text())
        assert sizes == [len(row.split(",")[1]) - 1 for row in rows]
    assert job["fragments"]["total"] > cached(job) >= 0.9 * job["fragments"]["total"]


def test_cached_files_survive_an_edit_of_the_published_copy(shared_pool):
    make = ["--pure", "--shell", "--", "head -c 2000000 /dev/zero > {outdir}/big"]
    shared_pool.run("exec", "--output", "first", *make)
    with (shared_pool.cwd / "first/big").open("r+b") as file:
        file.write(b"edited")
    assert cached(shared_pool.json("exec", "--output", "second", *make)) == 1
    assert (shared_pool.cwd / "second/big").read_bytes() == bytes(2_000_000)


def test_a_warning_comes_back_with_a_cached_result(shared_pool):
    command = ["exec", "--pure", "--shell", "--", "echo warning: cut short >&2; echo 1"]
    jobs = [shared_pool.json(*command) for _ in range(2)]
    assert cached(jobs[1]) == 1
    assert [job["notes"] for job in jobs] == [["warning: cut short"]] * 2


@pytest.mark.parametrize("cancel_first", [False, True])
def test_identical_fragments_of_two_jobs_are_computed_once(pool, cancel_first):
    pool.node("local", slots=8)
    script = (
        f"echo {{start}} >> {pool.cwd}/starts; "
        f"until test -e {pool.cwd}/gate; do sleep 0.05; done; echo {{start}}"
    )
    command = ["exec", "--pure", "--retries", 0, "--range", "0:3", "--detach", "--shell", "--"]
    pool.run(*command, script)
    starts = pool.cwd / "starts"
    wait_until(lambda: starts.exists() and len(starts.read_text().split()) == 3)
    pool.run(*command, script)
    assert "Job 1" in pool.json("describe", 2)["waiting"][0]
    if cancel_first:
        pool.run("cancel", 1)
    pool.write("gate", "")
    assert pool.values("wait", 2) == [0, 1, 2]
    assert len(starts.read_text().split()) == (6 if cancel_first else 3)


def test_a_dry_run_reports_and_runs_nothing(shared_pool):
    pool = shared_pool
    pool.write("dry/a", "1234")
    command = ["--pure", "--input", "dry", "--on", "m1", "--", "wc", "-c"]
    last = pool.json("exec", *command)["id"]
    pool.write("dry/b", "123456")
    report = pool.json("exec", "--dry-run", *command)
    assert (report["fragments"], report["cached"], report["bytes_to_send"]) == (2, 1, 6)
    assert [name for name, misfit in report["nodes"].items() if not misfit] == ["m1"]
    assert pool.json("describe", "last")["id"] == last


def test_a_fusion_error_loses_no_fragment(shared_pool):
    pool = shared_pool
    folder = pool.operator(
        "labelled",
        "def run(fragment): return {'label': str(fragment.index)}",
        fuse="def fuse(results): return 1 / 0",
    )
    assert "ZeroDivision" in pool.run("run", "labelled", "--range", "0:3", status=1).stderr
    attempts = pool.json("describe", "last")["attempts"]
    assert "label" in pool.run("resume", "last", "--fuse", "merge", status=1).stderr
    assert pool.values("resume", "last", "--fuse", "concat") == [{"label": n} for n in "012"]
    (folder / "fuse.py").write_text("def fuse(results): return {'n': len(list(results))}")
    assert pool.values("resume", "last", "--fuse", "fuse.py") == [{"n": 3}]
    assert pool.json("describe", "last")["attempts"] == attempts


def test_gc_spares_live_jobs_unread_results_and_the_users_files(pool):
    mine = pool.root / "data" / "mine.txt"
    mine.parent.mkdir()
    mine.write_text("mine")
    large = ["--pure", "--", "head", "-c", "3000000", "/dev/zero"]
    pool.run("exec", *large)
    pool.run("exec", "--shell", "--", "echo kept > {outdir}/result")
    pool.run("exec", "--detach", "--", "echo", "unread")
    pool.write("held.bin", bytes(2 << 20))
    gated = f"until test -e {pool.cwd}/gate; do sleep 0.05; done; wc -c"
    pool.run("exec", "--detach", "--input", "held.bin", "--grid", "n=1,2,3", "--shell", "--", gated)
    wait_until(lambda: pool.json("describe", 3)["state"] == "done")

    pool.run("gc")
    assert cached(pool.json("exec", *large)) == 1
    assert pool.json("gc", "--all")["freed_bytes"]["primary"] >= 3_000_000
    assert not (pool.root / "data/jobs/1").exists()
    assert "deleted" in pool.run("wait", 1, status=None).stderr

    pool.write("gate", "")
    assert pool.run("wait", 4).stdout.count(str(2 << 20)) == 3
    assert pool.run("wait", 3).stdout == "unread\n"
    assert (pool.root / "data/jobs/2/out/result").read_text() == "kept\n"
    assert mine.read_text() == "mine"
    assert cached(pool.json("exec", *large)) == 0


def test_a_deleted_database_never_reuses_a_jobs_folder(pool):
    pool.run("exec", "--shell", "--", "echo first > {outdir}/result")
    pool.run("stop")
    for path in pool.root.glob("data/pool.db*"):
        path.unlink()
    assert pool.json("exec", "--shell", "--", "echo second > {outdir}/result")["id"] == 2
    assert (pool.root / "data/jobs/1/out/result").read_text() == "first\n"


VERSIONED = """
import pathlib
def setup(context):
    context.versions["the model"] = version = pathlib.Path(context.params["hub"]).read_text()
    return version
def run(fragment):
    return fragment.state
"""


def test_results_of_two_versions_of_a_model_are_never_mixed(pool):
    pool.operator("model", VERSIONED, "pure = true\n")
    hub = pool.write("hub", "old")
    job = ("run", "model", "--param", f"hub={hub}", "--range")
    assert pool.values(*job, "0:2") == ["old"] * 2
    assert pool.values(*job, "0:2") == ["old"] * 2
    hub.write_text("new")
    pool.run("restart", "model")
    stopped = pool.run(*job, "0:3", status=75)
    assert "local has another version of the model" in stopped.stderr
    assert not stopped.stdout
    pool.run("resume", "last", status=75)
    assert pool.values(*job, "0:4") == ["new"] * 4
    assert cached(pool.json(*job, "0:5")) == 4
