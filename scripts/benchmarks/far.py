"""Four peers 40 ms away, each on 100 Mbit/s."""

import os
from collections.abc import Iterator
from functools import partial

from everyday import jobs
from main import files_per_s, parallel_files_per_s
from rig import Rig, Row, emit, enter_lab, rig, row, seconds

MBIT = 100
BULK_MIB = 200


def measure(on: Rig) -> Iterator[Row]:
    names = on.text_files("texts", 4000, 16_000)
    on.pool("exec", "--range", "0:100", "--", "true")
    ours, theirs = files_per_s(on, names), parallel_files_per_s(on, names[:40])
    yield row("16 KB files out, gzip, back", ours, "/s", theirs, "GNU parallel", "100x")
    here_s = seconds(lambda: on.call("sh", "-c", "find texts -type f | xargs -P2 -n1 gzip -c"))
    yield row("The same", ours, "/s", len(names) / here_s, "`xargs` here, with no network")

    trivial_s = seconds(lambda: on.pool("exec", "--", "true"), 9)
    parallel_s = seconds(lambda: on.parallel("-N0", "true", ":::", 1), 3)
    yield row("One trivial job, warm", trivial_s, "s", parallel_s, "GNU parallel")

    large = on.random_file("bulk.bin", BULK_MIB)
    (on.root / "pieces").mkdir()
    for number in range(BULK_MIB * 2):
        (on.root / f"pieces/{number}").write_bytes(os.urandom(1 << 19))
    make = ("--output", "back", "--shell", "--", f"head -c {BULK_MIB}M /dev/zero > {{outdir}}/x")
    for workload, words in (
        ("One file out", ("--input", large, "--", "wc", "-c", "{input}")),
        ("Files of 512 KiB out", ("--input", "pieces", "--", "wc", "-c")),
        ("One file back", make),
    ):
        taken_s = seconds(partial(on.pool, "exec", "--on", "peer1", *words))
        mbit = BULK_MIB * 2**23 / 1e6 / taken_s
        yield row(f"{workload}, {BULK_MIB} MiB", mbit, "Mbit/s", MBIT, "the link", "0.9x")
    yield from jobs(on, mb=20, times=3)


if __name__ == "__main__":
    enter_lab(4, "--rtt", 40, "--mbit", MBIT)
    with rig(4) as far:
        emit(measure(far))
