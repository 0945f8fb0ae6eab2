import contextlib
import csv
import json
import os
import sqlite3
import subprocess
from pathlib import Path

import numpy as np
import pyarrow.parquet

TICKETS = Path(__file__).with_name("tickets.csv")


def test_models_run_on_a_peer_and_rows_keep_their_order(pool):
    # What a peer needs to reach the same Hub, and the same download folder, as this test.
    prefixes = ("HF_", "SSL_CERT_", "REQUESTS_CA_", "CURL_CA_")
    env = {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
    env.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
    pool.peer("m1", slots=1, env=env)
    with TICKETS.open(newline="") as file:
        rows = list(csv.DictReader(file))

    embed = ["embed", "--input", TICKETS, "--param", "column=text"]
    job = pool.json("run", *embed, "--chunk", 5, "--output", "v.npy")
    assert job["nodes"]["m1"] > 1
    pool.run("run", *embed, "--param", "keep=id", "--output", "v.parquet")
    vectors = np.load(pool.cwd / "v.npy")
    table = pyarrow.parquet.read_table(pool.cwd / "v.parquet").to_pydict()
    assert table["id"] == [row["id"] for row in rows]
    np.testing.assert_allclose(vectors, table["embedding"], atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)

    with contextlib.closing(sqlite3.connect(pool.root / "data/pool.db")) as database:
        plans = [json.loads(plan) for (plan,) in database.execute("SELECT plan FROM plans")]
    assert list(plans[0]["versions"]) == ["sentence-transformers/all-MiniLM-L6-v2"]
    assert plans[0]["versions"] == plans[1]["versions"]
    said = pool.run("run", "embed", "--input", TICKETS, "--param", "column=txet", status=1).stderr
    assert "there is no column 'txet'" in said
    assert "Traceback" not in said

    pool.write("q.json", json.dumps({"topic": {"criteria": ["sport", "cooking"]}}))
    pool.write("in.txt", "Boil the pasta for ten minutes.\nOur team won the football match.\n")
    params = ["--param", "questions=@q.json", "--param", "model=all-MiniLM-L6-v2"]
    pool.run("run", "decide", "--input", "in.txt", *params, "--output", "answers.csv")
    with (pool.cwd / "answers.csv").open(newline="") as file:
        assert [row["topic.choice"] for row in csv.DictReader(file)] == ["cooking", "sport"]


def test_bad_parameters_are_refused_before_any_job(pool):
    keep = ["--param", "keep=id", "--output", "v.npy"]
    assert "no room" in pool.run("run", "embed", "--input", TICKETS, *keep, status=2).stderr
    bad = ["--param", 'questions={"q": {"criteria": ["a"]}}']
    assert "it has 1" in pool.run("run", "decide", "--input", TICKETS, *bad, status=2).stderr
    assert pool.json("jobs") == []


def test_sha256sum_accepts_the_checksums_from_where_pool_ran(pool):
    for name in ("photos/a b.jpg", "photos/deep/new\nline", "photos/empty"):
        pool.write(name, "" if "empty" in name else name)
    lines = pool.run("run", "checksum", "--input", "photos", text=False).stdout
    checked = subprocess.check_output(["sha256sum", "--strict", "-c"], input=lines, cwd=pool.cwd)
    assert checked.count(b": OK\n") == 3
