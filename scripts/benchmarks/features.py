"""Each kind of operator, split, fuser and output format, by command line, Python and HTTP.

These run on the local node alone, two slots, beside what one would otherwise type on that machine:
GNU parallel with two jobs, or one Python process. Times are of the whole job, up to its result.
"""

import contextlib
import csv
import gzip
import http.client
import itertools
import json
import os
import random
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pyarrow.csv
import pyarrow.parquet
from rig import POOL, Rig, Row, emit, rig, row, seconds, text

from pool import Pool

OPERATORS = {
    "lengths": "def run(f):\n    return [len(record) for record in f.records]\n",
    "rows": "def run(f):\n    return [{'id': n, 'half': n / 2, 'tag': 'x'} for n in f.records]\n",
    "vectors": "import numpy\ndef run(f):\n    return numpy.ones((len(f.records), 384), 'f4')\n",
    "norms": "def run(f):\n    return (f.records ** 2).sum(axis=1)\n",
    "stats": "def run(f):\n    return {'a': f.records[0], 'b': {'c': len(f.records)}}\n",
    "script": (
        "import argparse, shutil\nparser = argparse.ArgumentParser()\n"
        "for flag in ('--outdir', '--params', '--input'): parser.add_argument(flag)\n"
        "args = parser.parse_args()\nshutil.copy(args.input, args.outdir)\n"
    ),
}
LOOP = """total = 0
for i in range({count}):
    total += sum(j * j % 7 for j in range(i, i + 20000))
print(total)
"""
ROWS = "({{'id': n, 'half': n / 2, 'tag': 'x'}} for n in range({count}))"
PRINT_LENGTHS = "sys.stdout.writelines(f'{{len(r)}}\\n' for r in {records})"
PYTHON, PARALLEL = "one Python process", "GNU parallel"


@dataclass
class Case:
    name: str
    request: dict[str, Any]
    baseline: str
    baseline_name: str


def python(imports: str, statement: str) -> str:
    return shlex.join([sys.executable, "-c", f"import sys, {imports}; {statement}"])


def make_inputs(on: Rig, folder: str, scale: int) -> None:
    """At scale 1, each input is some kilobytes."""
    root, noise = on.root / folder, random.Random(scale)
    on.text_files(f"{folder}/files", 4 + scale // 5, 4000)
    on.text_files(f"{folder}/few", 4 + scale // 50, 4000)
    (root / "text.txt").write_bytes(text(10_000 * scale))
    (root / "text.txt.gz").write_bytes(gzip.compress((root / "text.txt").read_bytes(), 1))
    for name, columns in (("narrow", 4), ("wide", 200)):
        with (root / f"{name}.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(f"c{n}" for n in range(columns))
            cells = ["7", "3.25", "a remark, short", "word"]
            writer.writerows(noise.choices(cells, k=columns) for _ in range(800 * scale // columns))
    lines = (json.dumps({"id": n, "text": "word " * (n % 9)}) + "\n" for n in range(100 * scale))
    (root / "rows.jsonl").write_text("".join(lines))
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(root / "narrow.csv"), root / "rows.parquet")
    np.save(root / "rows.npy", np.ones((20 * scale, 128), "f4"))
    (root / "loop.py").write_text(LOOP.format(count=10 + scale // 2))


def splits(at: str) -> Iterator[Case]:
    def records(name: str, file: str, imports: str, reader: str) -> Case:
        request = {"operator": "lengths", "inputs": [f"{at}/{file}"], "split": "records"}
        statement = PRINT_LENGTHS.format(records=reader.format(repr(f"{at}/{file}")))
        return Case(f"Records of {name}", request, python(imports, statement), PYTHON)

    count = f"print(json.dumps(collections.Counter(open('{at}/text.txt').read().split())))"
    words = {"operator": "wordcount", "inputs": [f"{at}/text.txt"], "no_cache": True}
    yield Case("`wordcount` (lines, merge)", words, python("json, collections", count), PYTHON)
    cached = words | {"no_cache": False}
    yield Case("`wordcount` from the cache", cached, python("json, collections", count), PYTHON)
    yield records("narrow CSV", "narrow.csv", "csv", "csv.DictReader(open({}))")
    yield records("wide CSV", "wide.csv", "csv", "csv.DictReader(open({}))")
    yield records("JSON Lines", "rows.jsonl", "json", "map(json.loads, open({}))")
    yield records("gzipped text", "text.txt.gz", "gzip", "gzip.open({}, 'rt')")
    parquet = "pyarrow.parquet.read_table({}).to_pylist()"
    yield records("Parquet", "rows.parquet", "pyarrow.parquet", parquet)
    norms = f"print(*(numpy.load('{at}/rows.npy') ** 2).sum(axis=1).tolist(), sep='\\n')"
    request = {"operator": "norms", "inputs": [f"{at}/rows.npy"], "split": "records"}
    yield Case("Records of `.npy`", request, python("numpy", norms), PYTHON)
    loop = {"operator": f"{at}/loop.py", "split": "loop"}
    yield Case("A script's loop", loop, f"{sys.executable} {at}/loop.py", PYTHON)


def commands(at: str, scale: int) -> Iterator[Case]:
    def each(folder: str, command: str) -> str:
        return f"mkdir $OUT; find {at}/{folder} -type f | parallel --will-cite -j2 {command}"

    def piped(file: str, command: str) -> str:
        return f"parallel --will-cite -j2 -k --pipe {command} < {at}/{file}"

    files, lines = {"inputs": [f"{at}/files"]}, {"inputs": [f"{at}/text.txt"], "split": "lines"}
    copy = {"command": ["cp", "{input}", "{outdir}"], "output": "", **files}
    yield Case("A command per file (tree)", copy, each("files", "cp {} $OUT"), PARALLEL)
    folders = each("files", "'mkdir $OUT/{#}; cp {} $OUT/{#}'")
    yield Case("A command per file (folders)", copy | {"fuse": "folders"}, folders, PARALLEL)
    script = f"{sys.executable} operators/script.py --outdir $OUT --input {{}}"
    request = {"operator": "script", "inputs": [f"{at}/few"], "output": ""}
    yield Case("A script per file", request, each("few", script), PARALLEL)
    yield Case(
        "`checksum`", {"operator": "checksum", **files}, each("files", "sha256sum"), PARALLEL
    )
    upper = {"command": ["tr", "a-z", "A-Z"], **lines}
    yield Case("A filter over lines (concat)", upper, piped("text.txt", "tr a-z A-Z"), PARALLEL)
    table = {"command": ["cat"], "inputs": [f"{at}/narrow.csv"], "split": "records", "fuse": "csv"}
    yield Case("A filter over CSV (csv)", table, piped("narrow.csv", "--header : cat"), PARALLEL)
    whole = {"command": ["du", "-s", "{input}"], "split": "whole", **files}
    yield Case("A whole folder", whole, f"parallel --will-cite du -s ::: {at}/files", PARALLEL)
    fill = f"head -c {25_000 * scale} /dev/zero >"
    huge = {"command": [f"{fill} {{outdir}}/{{start}}"], "shell": True, "range": [0, 4]}
    by_parallel = f"mkdir $OUT; parallel --will-cite -j2 '{fill} $OUT/{{}}' ::: 0 1 2 3"
    yield Case("Four large outputs", huge | {"output": ""}, by_parallel, PARALLEL)


def values(scale: int) -> Iterator[Case]:
    count = 100 * scale
    rows = ROWS.format(count=count)
    table = (
        f"w = csv.DictWriter(open(sys.argv[1], 'w'), ['id', 'half', 'tag']); w.writerows({rows})"
    )
    lines = f"open(sys.argv[1], 'w').writelines(json.dumps(r) + '\\n' for r in {rows})"
    arrow = f"pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list({rows})), sys.argv[1])"
    for suffix, imports, statement in (
        (".jsonl", "json", lines),
        (".txt", "json", lines),
        (".json", "json", f"open(sys.argv[1], 'w').write(json.dumps(list({rows})))"),
        (".csv", "csv", table),
        (".tsv", "csv", table),
        (".parquet", "pyarrow.parquet", arrow),
    ):
        request = {"operator": "rows", "range": [0, count], "output": suffix}
        yield Case(f"Rows to `{suffix}`", request, python(imports, statement) + " $OUT", PYTHON)
    save = f"numpy.save(sys.argv[1], numpy.ones(({count // 10}, 384), 'f4'))"
    request = {"operator": "vectors", "range": [0, count // 10], "output": ".npy"}
    yield Case("Vectors to `.npy`", request, python("numpy", save) + " $OUT", PYTHON)
    for fuser, function in (("mean", "statistics.fmean"), ("min", "min"), ("max", "max")):
        request = {"operator": "stats", "range": [0, count], "fuse": fuser}
        baseline = python("statistics", f"print({function}(range({count})))")
        yield Case(f"Values by `{fuser}`", request, baseline, PYTHON)


def words_of(request: dict[str, Any]) -> list[str]:
    words = ["exec"] if "command" in request else ["run", request["operator"]]
    for key, value in request.items():
        flag = "--" + key.replace("_", "-")
        if key == "inputs":
            words += ["--input", *value]
        elif key == "range":
            words += [flag, "{}:{}".format(*value)]
        elif isinstance(value, bool):
            words += [flag] * value
        elif key not in ("operator", "command"):
            words += [flag, value]
    return [*words, "--quiet", *(["--", *request["command"]] if "command" in request else [])]


class Interfaces:
    def __init__(self, on: Rig, port: int) -> None:
        self._on, self._port = on, port
        self._pool = Pool(on.root, cwd=on.root)
        self._token = self._pool.add_token("bench", admin=True)
        self._outputs = (str(on.root / f"out{number}") for number in itertools.count())

    def _fresh(self, request: dict[str, Any]) -> Any:
        """A case's `output` is only an extension, and each run publishes to a new place."""
        if "output" in request:
            return request | {"output": next(self._outputs) + request["output"]}
        return request

    def shell(self, command: str) -> None:
        self._on.call("env", f"OUT={next(self._outputs)}", "sh", "-c", command)

    def cli(self, request: dict[str, Any]) -> None:
        self._on.pool(*words_of(self._fresh(request)))

    def python(self, request: dict[str, Any]) -> None:
        self._pool.submit_request(self._fresh(request)).result()

    def http(self, request: dict[str, Any]) -> None:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as server:
            headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
            server.request("POST", "/v1/jobs", json.dumps(self._fresh(request)), headers)
            job = json.load(server.getresponse())
            server.request("GET", f"/v1/jobs/{job['id']}/result?wait=600", headers=headers)
            reply = server.getresponse()
            assert reply.status == 200, reply.read()
            while reply.read(1 << 20):
                pass

    def clear(self) -> None:
        """pool's own copies too: memory that was just freed is much quicker to fill on a VM."""
        self._on.call("sh", "-c", "rm -rf out[0-9]*")
        self._pool.gc()


def measure(on: Rig, ways: Interfaces) -> Iterator[Row]:
    for name, source in OPERATORS.items():
        on.operator(name, source)
    for size, scale, times in (("small", 1, 5), ("large", 10_000, 1)):
        make_inputs(on, size, scale)
        at = str(on.root / size)
        for case in (*splits(at), *commands(at, scale), *values(scale)):
            workload = f"{case.name}, {size}"
            if not re.search(os.environ.get("ONLY", ""), workload):
                continue
            ways.cli(case.request)
            cli_s, python_s, http_s = (
                seconds(partial(way, case.request), times, ways.clear)
                for way in (ways.cli, ways.python, ways.http)
            )
            theirs_s = seconds(partial(ways.shell, case.baseline), times, ways.clear)
            timed = row(workload, cli_s, "s", theirs_s, case.baseline_name)
            yield timed | {"python": python_s, "http": http_s}


def main() -> None:
    with rig(0) as on:
        serve = [POOL, "serve", "--port", "0"]
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(serve, env=on.env, text=True, **pipes) as server:
            try:
                assert server.stdout
                emit(measure(on, Interfaces(on, urlsplit(server.stdout.readline()).port or 0)))
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
