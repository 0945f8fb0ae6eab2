"""The daemon's record of open jobs and their attempts."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any, Sequence

from .plans import Plan, checkpoint_name
from .scratch import Task
from .wire import Message

if TYPE_CHECKING:
    from .workers import Worker

_BATCH_S = 0.045
_BATCH_ATTEMPTS = 500
_BATCH_BYTES = 4 << 20


class Attempt:
    """Queued, then in a worker's batch, then holding its result until the primary confirms it."""

    # Defaults of the class, as most attempts never change them and there are very many.
    worker: Worker | None = None
    result: Sequence[Any] | None = None
    announced = False
    dropped = False
    inline_bytes = 0
    digests: Sequence[str] = ()
    files: Sequence[str] = ()
    """What it has in the outbox."""

    def __init__(self, job: Job, task: Task) -> None:
        self.id: int = task[0]
        self.fragment: int = task[1]
        self.job = job
        self.task = task


class Job:
    def __init__(self, request: Message, blob: bytes) -> None:
        self.id: int = request["job"]
        self.plan: Plan | None = None
        self.attempts: dict[int, Attempt] = {}
        # Queued attempts by what `setup` must be given, so that a batch needs only one worker.
        self.lanes: dict[bytes, deque[Attempt]] = {}
        self.workers: list[Worker] = []
        self.versions: list[dict[str, str]] = []
        """What its workers say that they loaded."""
        self.pins: list[str] = []
        self.is_open = True
        self.mean_s: float | None = None
        self.checkpoint_name = checkpoint_name(request)
        self.amend(request, blob)

    def amend(self, request: Message, blob: bytes) -> None:
        self.request = request
        self.blob = blob
        self.operator: str = request["operator"]
        self.count: int = request["count"]
        self.priority: int = request.get("priority") or 0
        self.cpus: int = request["cpus"]
        self.memory_bytes: int = request.get("memory_bytes") or 0
        self.timeout_s: float | None = request.get("timeout_s")
        self.max_workers: int | None = request.get("max_workers")

    def adopt(self, plan: Plan) -> None:
        self.plan = plan
        queued = [attempt for lane in self.lanes.values() for attempt in lane]
        self.lanes = {}
        self.enqueue(queued)

    @property
    def secrets(self) -> Sequence[str]:
        return self.plan.order["secrets"] if self.plan else ()

    def gpus_wanted(self, node_has_gpus: bool) -> float:
        if self.request.get("prefer_gpu"):
            return float(node_has_gpus)
        return float(self.request.get("gpus") or 0)

    def _lane(self, attempt: Attempt) -> deque[Attempt]:
        setup = self.plan.setups[attempt.fragment // self.count] if self.plan else b""
        if setup not in self.lanes:
            self.lanes[setup] = deque()
        return self.lanes[setup]

    def enqueue(self, attempts: Sequence[Attempt]) -> None:
        if attempts and len(self.request["groups"]) == 1:
            self._lane(attempts[0]).extend(attempts)
        else:
            for attempt in attempts:
                self._lane(attempt).append(attempt)

    def requeue(self, attempts: Sequence[Attempt]) -> None:
        for attempt in reversed(attempts):
            attempt.worker = None
            if not attempt.dropped:
                self._lane(attempt).appendleft(attempt)

    def purge(self) -> None:
        """Take dropped attempts off the queue."""
        kept = {s: deque(a for a in lane if not a.dropped) for s, lane in self.lanes.items()}
        self.lanes = {setup: lane for setup, lane in kept.items() if lane}

    def next_setup(self) -> bytes | None:
        """The first lane that has more attempts than workers are loading for it."""
        loading = [worker.setup for worker in self.workers if not worker.ready]
        for setup, lane in self.lanes.items():
            if len(lane) > loading.count(setup):
                return setup
        return None

    def take(self, setup: bytes, shares: int) -> list[Attempt]:
        """A batch of some milliseconds' work, leaving a share for each other slot."""
        lane = self.lanes[setup]
        size = 1 if self.mean_s is None else int(_BATCH_S / max(self.mean_s, 1e-6))
        size = max(1, min(size, _BATCH_ATTEMPTS, -(-len(lane) // shares)))
        batch: list[Attempt] = []
        weight = 0
        while len(batch) < size and weight < _BATCH_BYTES:
            batch.append(lane.popleft())
            weight += batch[-1].inline_bytes
        if not lane:
            del self.lanes[setup]
        return batch

    def queued_s(self) -> float:
        """How long its workers have enough to do."""
        return sum(map(len, self.lanes.values())) * (self.mean_s or 0) / max(1, len(self.workers))

    def measure(self, wall_s: float) -> None:
        self.mean_s = wall_s if self.mean_s is None else 0.7 * self.mean_s + 0.3 * wall_s
