"""The fault drill. Every job must give the bytes it gives with no faults, and leave no process."""

import argparse
import contextlib
import hashlib
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator

from rig import POOL, Rig, enter_lab, lab, rig, text

REMEDIES = {"kill": "boot", "freeze": "thaw", "cut": "heal"}
SQUARES = """
import time
def run(fragment):
    time.sleep(0.01)
    return [n * n for n in fragment.records]
"""
SLOW_COPY = "sleep 0.5; rev {input} > {outdir}/{name}; sha256sum < {input} > {outdir}/{stem}.sum"
JOBS = {
    "values": ("run", "squares", "--range", "0:16000", "--chunk", "2"),
    "stream": ("exec", "--input", "book.txt", "--split", "lines", "--chunk", "100"),
    "files": ("exec", "--input", "texts", "--input", "large", "--output", "out"),
}
COMMANDS = {"stream": "sleep 0.1; tr a-z A-Z", "files": SLOW_COPY}
LONGEST_JOB_S = 600


class Faults:
    """Up to three peers are out at once, some for less than `lost_after` and some for more."""

    def __init__(self, on: Rig, seed: int) -> None:
        self._on, self._noise = on, random.Random(seed)
        self._due: dict[str, tuple[float, str]] = {}
        self.dealt: Counter[str] = Counter()

    def deal(self) -> None:
        kind = self._noise.choice([*REMEDIES, "coordinator"])
        well = [peer for peer in self._on.peers if peer not in self._due]
        if kind == "coordinator":
            with contextlib.suppress(ProcessLookupError):
                os.kill(json.loads(self._on.pool("status", "--json"))["pid"], signal.SIGKILL)
        elif len(well) > 1:
            peer = self._noise.choice(well)
            lab(kind, peer)
            self._due[peer] = (time.monotonic() + self._noise.uniform(0.5, 9), REMEDIES[kind])
        else:
            return
        self.dealt[kind] += 1

    def heal(self, everything: bool = False) -> None:
        for peer, (due, remedy) in list(self._due.items()):
            if everything or time.monotonic() > due:
                lab(remedy, peer)
                del self._due[peer]

    def pause_s(self) -> float:
        return self._noise.uniform(0.3, 3)


def run_job(on: Rig, name: str, faults: Faults | None, wanted: int) -> str:
    """A digest of all that the job gave."""
    shutil.rmtree(on.root / "out", ignore_errors=True)
    command = ("--shell", "--", COMMANDS[name]) if name in COMMANDS else ()
    with (on.root / "stdout").open("wb") as out:
        words = [POOL, *JOBS[name], "--quiet", *command]
        job = subprocess.Popen(words, cwd=on.root, env=on.env, stdout=out)
    deadline = time.monotonic() + LONGEST_JOB_S
    while job.poll() is None:
        if time.monotonic() > deadline:
            job.kill()
            sys.exit(f"The {name} job is stuck:\n{on.pool('describe', 'last').decode()}")
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(faults.pause_s() if faults else LONGEST_JOB_S)
        if faults:
            faults.heal()
            if job.poll() is None and faults.dealt.total() < wanted:
                faults.deal()
    if job.returncode:
        log = (on.root / "data/run/coordinator.log").read_text()
        sys.exit(f"The {name} job exited with {job.returncode}.\n{log}")
    digest = hashlib.sha256((on.root / "stdout").read_bytes())
    for path in sorted((on.root / "out").rglob("*")):
        digest.update(bytes(path) + (path.read_bytes() if path.is_file() else b""))
    return digest.hexdigest()


def leftovers(on: Rig) -> Iterator[str]:
    for peer in on.peers:
        yield from (f"{peer}: {p}" for p in lab("ps", peer).splitlines() if "/sbin/sshd" not in p)
    network = os.readlink("/proc/self/ns/net")
    listing = subprocess.check_output(["ps", "-A", "-o", "netns=,stat=,args="], text=True)
    for namespace, state, command in (line.split(None, 2) for line in listing.splitlines()):
        ours = str(on.root) in command or command.startswith(("ssh ", "ssh:", "rsync"))
        if ours and f"[{namespace}]" in network and not state.startswith("Z"):
            yield f"primary: {command}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    args = parser.parse_args()
    enter_lab(4, "--rtt", 2)
    print(f"seed {args.seed}")
    with rig(4) as on:
        on.write_nodes('lost_after = "5s"')
        on.operator("squares", SQUARES)
        (on.root / "book.txt").write_bytes(text(4_000_000))
        on.text_files("texts", 100, 20_000)
        on.text_files("large", 12, 5_000_000)
        on.text_files("large/largest", 2, 40_000_000)
        expected = {name: run_job(on, name, None, 0) for name in JOBS}
        faults = Faults(on, args.seed)
        for name in itertools.cycle(JOBS):
            if run_job(on, name, faults, args.faults) != expected[name]:
                sys.exit(f"The {name} job gave other bytes than it does without faults.")
            print(f"{name}: the same bytes; {faults.dealt.total()} faults so far", flush=True)
            if faults.dealt.total() >= args.faults:
                break
        faults.heal(everything=True)
        while any(node["state"] != "ready" for node in json.loads(on.pool("nodes", "--json"))):
            time.sleep(1)
        on.pool("stop")
        # A shared SSH connection whose coordinator was killed lingers for a short while.
        deadline = time.monotonic() + 90
        while (left := list(leftovers(on))) and time.monotonic() < deadline:
            time.sleep(1)
        if left:
            sys.exit("Left behind:\n" + "\n".join(left))
        log = (on.root / "data/run/coordinator.log").read_text()
        if "Traceback" in log:
            sys.exit(log)
        print(f"Faults dealt: {dict(faults.dealt)}. No process is left.")


if __name__ == "__main__":
    main()
