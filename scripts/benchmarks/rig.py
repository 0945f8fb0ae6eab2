"""What the benchmarks and the drill share: a lab, a workspace on it, and a stopwatch."""

import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

POOL = str(Path(sys.executable).with_name("pool"))
LAB = str(Path(__file__).resolve().parents[1] / "lab")
Row = dict[str, Any]


def enter_lab(*options: object) -> None:
    """Run this script again as the primary of a new lab, in a network that has only loopback."""
    if "INSIDE_LAB" in os.environ:
        return
    script = (
        'ip link set lo up && "$0" up $INSIDE_LAB && "$0" exec "$@"; '
        'status=$?; "$0" down; exit $status'
    )
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="pool-lab-") as folder:
        os.chmod(folder, 0o755)
        env = {**os.environ, "INSIDE_LAB": " ".join(map(str, options)), "LAB_DIR": f"{folder}/lab"}
        command = ["unshare", "--net", "sh", "-c", script, LAB, sys.executable, *sys.argv]
        status = subprocess.run(command, env=env).returncode
    sys.exit(status)


def lab(*words: str) -> str:
    return subprocess.check_output([LAB, *words], text=True)


class Rig:
    """A workspace that is also the working folder, with two slots on each of `peers`."""

    def __init__(self, root: Path, peers: int) -> None:
        self.root = root
        self.peers = [f"peer{number + 1}" for number in range(peers)]
        self.env = {**os.environ, "POOL_WORKSPACE": str(root)}
        (root / "operators").mkdir()
        self.write_nodes()

    def write_nodes(self, defaults: str = "") -> None:
        local = "slots = 0" if self.peers else f"python = {json.dumps(sys.executable)}"
        tables = "".join(f'[nodes.{peer}]\nssh = "{peer}"\n' for peer in self.peers)
        text = f"[defaults]\nslots = 2\n{defaults}\n[nodes.local]\n{local}\n{tables}"
        (self.root / "nodes.toml").write_text(text)

    def operator(self, name: str, source: str) -> None:
        (self.root / "operators" / f"{name}.py").write_text(source)

    def call(self, *command: object) -> bytes:
        words = list(map(str, command))
        done = subprocess.run(
            words, cwd=self.root, env=self.env, stdin=subprocess.DEVNULL, capture_output=True
        )
        if done.returncode:
            sys.exit(f"{' '.join(words)[:300]} failed:\n{done.stderr.decode()[-3000:]}")
        return done.stdout

    def pool(self, *words: object) -> bytes:
        return self.call(POOL, *words)

    def job(self, verb: str, *words: object) -> Any:
        """Runs a job, and makes sure that the database has every fragment of it."""
        job = json.loads(self.pool(verb, "--json", *words))
        counts = job["fragments"]
        assert counts["total"] == sum(job["nodes"].values()) + counts["cached"], job
        return job

    @property
    def parallel_command(self) -> list[str]:
        logins = ",".join(f"2/{peer}" for peer in self.peers)
        where = ["-M", "-S", logins] if self.peers else ["-j2"]
        return ["parallel", "--will-cite", *where]

    def parallel(self, *words: object) -> bytes:
        return self.call(*self.parallel_command, *words)

    def peak_mb(self) -> float:
        """The most memory that the coordinator has held."""
        pid = json.loads(self.pool("status", "--json"))["pid"]
        return memory_mb(pid, "VmHWM")

    def text_files(self, name: str, count: int, size: int) -> list[str]:
        words = text(max(4 * size, 1 << 20))
        names = [f"{name}/{number // 1000}/{number}.txt" for number in range(count)]
        for number, file in enumerate(names):
            (self.root / file).parent.mkdir(parents=True, exist_ok=True)
            start = number * 997 % (len(words) - size)
            (self.root / file).write_bytes(words[start : start + size])
        return names

    def random_file(self, name: str, mib: int) -> Path:
        with (self.root / name).open("wb") as file:
            for _ in range(mib):
                file.write(os.urandom(1 << 20))
        return self.root / name


@contextlib.contextmanager
def rig(peers: int) -> Iterator[Rig]:
    # Each lab peer has a /tmp of its own, so it cannot see this.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        made = Rig(Path(folder), peers)
        try:
            made.pool("nodes")
            yield made
        finally:
            made.pool("stop", "--force")


def memory_mb(pid: int, field: str) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1000


def text(size: int) -> bytes:
    """Lines of made-up words, a few of them common and most rare, as in prose."""
    noise = random.Random(size)
    vocabulary = ["".join(noise.choices("etaoinshrdlu", k=2 + n % 8)) for n in range(8000)]
    weights = [1 / (rank + 1) for rank in range(len(vocabulary))]
    words = noise.choices(vocabulary, weights, k=min(size, 4 << 20) // 4 + 12)
    block = "".join(" ".join(words[i : i + 12]) + "\n" for i in range(0, len(words), 12)).encode()
    return (block * (size // len(block) + 1))[: size - 1] + b"\n"


def seconds(
    action: Callable[[], object], times: int = 1, before: Callable[[], object] = lambda: None
) -> float:
    """The median. What earlier steps left for the disk to write is written first."""
    taken_s = []
    for _ in range(times):
        before()
        os.sync()
        started = time.perf_counter()
        action()
        taken_s.append(time.perf_counter() - started)
    return statistics.median(taken_s)


def row(
    workload: str,
    pool: float,
    unit: str,
    baseline: float | None = None,
    baseline_name: str | None = None,
    target: str | None = None,
) -> Row:
    return {
        "workload": workload,
        "pool": pool,
        "baseline": baseline,
        "baseline_name": baseline_name,
        "unit": unit,
        "target": target,
    }


def emit(rows: Iterable[Row]) -> None:
    """Each row goes to stderr as it comes, and all of them to stdout at the end."""
    done = []
    for each in rows:
        print(json.dumps(each), file=sys.stderr, flush=True)
        done.append(each)
    print(json.dumps(done))
