"""Everyday jobs on four peers, beside GNU parallel on the same peers or one Python process here.

Each starts with none of its input on the peers. This script has them near; `far` has them far.
"""

import shlex
import statistics
import sys
from collections.abc import Iterator
from functools import partial

from rig import Rig, Row, emit, enter_lab, rig, row, seconds, text

SCORE = """
import difflib
def score(line):
    return [len(line), difflib.SequenceMatcher(None, line[:30], line[30:60]).ratio()]
def row(line):
    return dict(zip(("line", "length", "ratio"), (line, *score(line))))
def run(fragment):
    return list(map(score if fragment.params["bare"] else row, fragment.records))
"""
SCRIPT = """
import argparse, collections, json, os
parser = argparse.ArgumentParser()
for flag in ("--outdir", "--params", "--input"):
    parser.add_argument(flag)
args = parser.parse_args()
with open(f"{args.outdir}/{os.path.basename(args.input)}.json", "w") as out:
    json.dump(collections.Counter(open(args.input).read().split()), out)
"""
WRITERS = {
    ".csv": "import csv; w = csv.DictWriter(open('out', 'w'), ['line', 'length', 'ratio']); "
    "w.writeheader(); w.writerows(map(row, lines))",
    ".parquet": "import pyarrow.parquet; "
    "pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(map(row, lines))), 'out')",
    ".npy": "import numpy; numpy.save('out', list(map(score, lines)))",
}


def with_parallel(on: Rig, mb: int) -> Iterator[tuple[str, str, str]]:
    """A name, pool's arguments and parallel's."""
    (on.root / "text.txt").write_bytes(text(mb * 10**6))
    (on.root / "table.csv").write_bytes(b"a,b\n" + text(mb * 10**6).replace(b" ", b","))
    for number in range(8):
        (on.root / f"large{number}").write_bytes(text(mb * 10**6 // 8 + number))
    for number in range(100):
        (on.root / f"page{number}").write_bytes(text(20_000 + number))
    on.text_files("tree", 2000, 4000)
    (on.root / "count.py").write_text(SCRIPT)
    yield (
        f"Compress 8 files, {mb} MB in all",
        "exec --input 'large?' --fuse tree --output out -- gzip -1",
        "--trc {}.gz 'gzip -1 <{} >{}.gz' ::: large?",
    )
    yield (
        "Archive a folder of 2,000 files",
        "exec --input tree --split whole -- tar czf - {input}",
        "--transferfile {} 'tar czf - {}; rm -r {}' ::: tree",
    )
    noise = f"head -c {mb * 2500000} /dev/urandom >"
    yield (
        f"Make 4 files, {mb * 10:,} MB in all",
        f"exec --range 0:4 --output out --shell -- '{noise} {{outdir}}/{{start}}'",
        f"--return out{{}} --cleanup '{noise} out{{}}' ::: 0 1 2 3",
    )
    yield (
        f"Filter {mb} MB of lines",
        "exec --input text.txt --split lines -- sed s/e/3/g",
        "-k --pipe sed s/e/3/g <text.txt",
    )
    yield (
        f"Cut columns from {mb} MB of CSV",
        "exec --input table.csv --split records --fuse csv -- cut -d, -f1,2",
        "-k --pipe --header : cut -d, -f1,2 <table.csv",
    )
    yield (
        "A Python script on each of 100 files",
        "run count.py --input 'page?' --input 'page??' --output out",
        "--bf count.py --trc {}.json python3 count.py --outdir . --input {} ::: page? page??",
    )
    yield (
        "A sweep of 24 commands of 1 s",
        "exec --grid a=1,2,3,4 --grid b=1,2,3,4,5,6 --shell -- 'sleep 1; echo {a} {b}'",
        "'sleep 1; echo {1} {2}' ::: 1 2 3 4 ::: 1 2 3 4 5 6",
    )


def jobs(on: Rig, mb: int, times: int) -> Iterator[Row]:
    def forget() -> None:
        on.call("sh", "-c", "rm -rf out out.* out? large?.gz page*.json")
        on.pool("gc", "--all")

    def compared(name: str, ours: str, theirs: str, baseline: str) -> Row:
        ways = [partial(on.call, "sh", "-c", f"{line} >/dev/null") for line in (ours, theirs)]
        turns = [[seconds(way, before=forget) for way in ways] for _ in range(times)]
        ours_s, theirs_s = map(statistics.median, zip(*turns, strict=True))
        return row(name, ours_s, "s", theirs_s, baseline, "at most 1x")

    python = shlex.quote(sys.executable)
    pool, parallel = f"{python} -m pool", shlex.join(on.parallel_command)
    for name, ours, theirs in with_parallel(on, mb):
        yield compared(name, f"{pool} {ours}", f"{parallel} {theirs}", "GNU parallel")
    (on.root / "score.py").write_text(SCORE)
    (on.root / "lines.txt").write_bytes(text(3_000_000))
    for suffix, writer in WRITERS.items():
        options = f"--split lines --param bare={int(suffix == '.npy')} --output out{suffix}"
        alone = f"from score import *; lines = open('lines.txt').read().splitlines(); {writer}"
        yield compared(
            f"Score 3 MB of lines in Python, to `{suffix}`",
            f"{pool} run score.py --input lines.txt {options}",
            f"{python} -c {shlex.quote(alone)}",
            "one Python process",
        )


if __name__ == "__main__":
    enter_lab(4)
    with rig(4) as near:
        emit(jobs(near, mb=100, times=3))
