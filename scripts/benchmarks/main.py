"""The main job on four near peers, beside Ray, Dask, GNU parallel and rsync."""

import gzip
import itertools
import json
import os
import shutil
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from rig import Rig, Row, emit, enter_lab, lab, rig, row, seconds

from pool import Pool

COMMANDS, FUNCTIONS, FILES = 10_000, 100_000, 4000
GZIP = ("gzip", "-c", "{input}")


def rival(on: Rig, *words: object) -> bytes:
    script = Path(__file__).with_name("rivals.py")
    return on.call(Path(os.environ["RIVALS"], "bin/python"), script, *words)


def files_per_s(on: Rig, names: list[str], command: tuple[str, ...] = GZIP) -> float:
    """Out, through gzip, back, and published as files, into a new folder each time."""
    stem = f"gzipped-{len(command)}-"
    outputs = (f"{stem}{number}" for number in itertools.count())
    folder = names[0].partition("/")[0]
    options = ("--input", folder, "--fuse", "tree", "--output")
    taken_s = seconds(lambda: on.job("exec", *options, next(outputs), "--", *command), 3)
    for name in names[::97]:
        packed = on.root / f"{stem}2" / name.partition("/")[2]
        assert gzip.decompress(packed.read_bytes()) == (on.root / name).read_bytes()
    return len(names) / taken_s


def parallel_files_per_s(on: Rig, names: list[str]) -> float:
    """In no folder, because one job's clean-up would remove it under another's transfer."""
    flat = [Path(shutil.copy(on.root / name, on.root)).name for name in names]
    taken_s = seconds(lambda: on.parallel("--trc", "{}.gz", "gzip -c {} > {}.gz", ":::", *flat))
    return len(names) / taken_s


def rates(on: Rig) -> Iterator[Row]:
    names = on.text_files("texts", FILES, 16_000)
    on.operator("same", "def run(fragment):\n    return fragment.records[0]\n")

    def commands(count: int) -> None:
        on.job("exec", "--range", f"0:{count}", "--", "/bin/true")

    def functions(count: int) -> None:
        out = on.pool("run", "same", "--range", f"0:{count}", "--chunk", 1, "--quiet")
        assert out.count(b"\n") == count

    def mapped() -> None:
        assert Pool(on.root).map("same", range(FUNCTIONS), chunk=1)[-1] == FUNCTIONS - 1

    commands(500)
    functions(500)
    ours = {
        "commands": COMMANDS / seconds(lambda: commands(COMMANDS), 3),
        "functions": FUNCTIONS / seconds(lambda: functions(FUNCTIONS), 3),
        "files": files_per_s(on, names),
    }
    piped = files_per_s(on, names, GZIP[:-1])
    by_map = FUNCTIONS / seconds(mapped, 3)
    theirs = {
        name: json.loads(rival(on, name.lower(), "rates", 3000, 5000, "texts").splitlines()[-1])
        for name in ("Ray", "Dask")
    }
    theirs["GNU parallel"] = {
        "commands": 300 / seconds(lambda: on.parallel("-N0", "/bin/true", ":::", *range(300))),
        "files": parallel_files_per_s(on, names[:100]),
    }
    for key, workload, target in (
        ("commands", "`/bin/true` fragments", "2x"),
        ("functions", "No-op Python fragments", "10x"),
        ("files", "16 KB files out, gzip, back", "1.4x"),
    ):
        for name, found in theirs.items():
            if key in found:
                goal = target if name == "Ray" else None
                yield row(workload, ours[key], "/s", found[key], name, goal)
    yield row("The same on stdin, as Ray's are", piped, "/s", theirs["Ray"]["files"], "Ray", "1.4x")
    yield row("No-op fragments by `Pool.map`", by_map, "/s", ours["functions"], "`pool run`", "1x")


def latency(on: Rig) -> Iterator[Row]:
    def trivial() -> None:
        on.pool("exec", "--quiet", "--", "/bin/true")

    def by_parallel() -> None:
        on.parallel("-N0", "/bin/true", ":::", 1)

    def stop_everything() -> None:
        on.pool("stop")
        while any("python" in lab("ps", peer) for peer in on.peers):
            time.sleep(0.1)

    warm_s = seconds(trivial, 15)
    # In turn, so that a drift in the machine's speed touches both.
    turns = [
        [seconds(way, before=stop_everything) for way in (trivial, by_parallel)] for _ in range(21)
    ]
    cold_s, parallel_s = map(statistics.median, zip(*turns, strict=True))
    stop_everything()
    yield row("One trivial job, warm", warm_s, "s", parallel_s, "GNU parallel", "at most 0.33x")
    cold = "One trivial job, nothing running"
    yield row(cold, cold_s, "s", parallel_s, "GNU parallel", "at most 1.5x")
    for name in ("Ray", "Dask"):
        taken_s = seconds(partial(rival, on, name.lower(), "once"))
        yield row(cold, cold_s, "s", taken_s, name)


def idle_memory(on: Rig) -> Iterator[Row]:
    on.pool("stop")
    time.sleep(1)
    on.pool("exec", "--on", "peer1", "--", "/bin/true")
    rows = [line.split(None, 2) for line in lab("ps", "peer1").splitlines()]
    ours = sum(int(rss) for _, rss, name in rows if "sshd" not in name) / 1000
    yield row("An idle agent, with one warm worker", ours, "MB", target="under 30")


def bulk(on: Rig) -> Iterator[Row]:
    large = on.random_file("large.bin", 1024)
    time.sleep(2)

    def send() -> None:
        out = on.pool("exec", "--on", "peer1", "--input", large, "--", "wc", "-c", "{input}")
        assert int(out.split()[0]) == 1 << 30

    def forget() -> None:
        """The digest and both copies. pool remembers a digest only of a file 2 s old."""
        large.touch()
        time.sleep(2.1)
        on.call("ssh", "peer1", "rm", "-f", "large.bin")
        on.pool("gc", "--all")

    def rsync() -> None:
        on.call("rsync", "-a", large, "peer1:")

    # In turn, so that a drift in the machine's speed touches both.
    turns = [(seconds(rsync, before=forget), seconds(send, before=forget)) for _ in range(5)]
    rsync_s, first_s = map(statistics.median, zip(*turns, strict=True))
    yield row("1 GiB to a peer", first_s, "s", rsync_s, "`rsync -a`", "at most 0.8x")
    yield row("The same again", seconds(send, 3), "s", rsync_s, "`rsync -a`", "at most 0.1x")


if __name__ == "__main__":
    enter_lab(4)
    with rig(4) as near:
        chosen = os.environ.get("ONLY", "rates latency idle_memory bulk").split()
        emit(each for name in chosen for each in globals()[name](near))
