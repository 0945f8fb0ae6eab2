"""Joins the scheduler to the world: gather events, plan once, commit once, then act.

Nothing is sent or confirmed before it is committed. If a commit fails, memory is ahead of the
disk, so the coordinator stops and the next one starts from what was stored.
"""

import asyncio
import logging
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from pool.config.workspace import Workspace
from pool.coordinator.caller import Caller
from pool.coordinator.clock import Clock
from pool.coordinator.cluster import Cluster
from pool.coordinator.feeding import Feeder
from pool.coordinator.finishing import Finisher
from pool.coordinator.hashing import Hasher
from pool.coordinator.job import LiveJob
from pool.core import commands as do
from pool.core.events import Event, JobAdded, JobRemoved
from pool.core.scheduler import Scheduler
from pool.store import Store
from pool.store.published import PublishedTable
from pool.store.results import Payload
from pool.store.usage import Spending

logger = logging.getLogger(__name__)

# Under load a turn waits for more to gather, for up to this many times what the last one cost.
_REST_PER_WORK = 4
_LONGEST_REST_S = 0.01
# Ids that a power cut may have taken from the database while agents still hold them.
_UNSYNCED_ATTEMPTS = 10_000_000


class Arrivals(Struct):
    """What agents have reported since the last turn."""

    payloads: dict[int, Payload] = field(default_factory=dict)
    failed_after_s: dict[int, float] = field(default_factory=dict)
    spending: dict[tuple[int, str], Spending] = field(default_factory=dict)
    unconfirmed: dict[str, list[int]] = field(default_factory=dict)

    def spent(self, job: int, node: str) -> Spending:
        return self.spending.setdefault((job, node), Spending())


class Driver:
    def __init__(self, workspace: Workspace, store: Store, sockets: Path) -> None:
        self.workspace, self.store = workspace, store
        self.published = PublishedTable(store.db)
        self.hasher = Hasher(store.digests)
        self.clock = Clock()
        interrupted = bool(store.jobs.in_state("queued", "running"))
        self.scheduler = Scheduler(store.attempts.next_id(_UNSYNCED_ATTEMPTS * interrupted))
        self.jobs: dict[int, LiveJob] = {}
        self.arrivals = Arrivals()
        self.feeder = Feeder(store)
        self.finisher = Finisher(self)
        self.cluster = Cluster(self, sockets)
        self._loop = asyncio.get_running_loop()
        self.broke: asyncio.Future[BaseException] = self._loop.create_future()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._next_turn: asyncio.Handle | None = None
        self._alarm: asyncio.Handle | None = None
        self._rested_at = 0.0
        self._halted = False

    def folder_of(self, job: int) -> Path:
        return self.workspace.jobs / str(job)

    def tell(self, event: Event) -> None:
        try:
            self.scheduler.apply(event, self.clock.now_s())
        except Exception as error:
            self.give_up(error)
        self.wake()

    def wake(self) -> None:
        if self._next_turn is None:
            rest_s = self._rested_at - self._loop.time()
            self._next_turn = self._loop.call_later(max(0.0, rest_s), self._turn)

    def note(self, text: str, job: int | None = None, node: str | None = None) -> None:
        self.store.events.add(time.time(), text, job, node)

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.give_up(error)

    def give_up(self, error: BaseException) -> None:
        logger.error("stopping after an error", exc_info=error)
        if not self.broke.done():
            self.broke.set_result(error)

    def admit(
        self, job: LiveJob, caller: Caller | None, env: dict[str, str] | None = None
    ) -> LiveJob:
        """Start, or with no caller continue, a job that the store holds as live."""
        if caller:
            job.supply_env(caller, env)
        self.jobs[job.id] = job
        restored = self.store.attempts.restore(job.id)
        self.tell(JobAdded(job.id, job.plan.policy, job.proven))
        if restored.attempts or restored.failures:
            self.tell(restored)
        if not job.plan.standing:
            self.feeder.add(job, (fragment for _, fragment, _ in restored.attempts))
        return job

    def withdraw(self, job: LiveJob, *, keep_checkpoints: bool) -> None:
        """Nothing more of the job is to be computed."""
        self.cluster.close_job(job.id, keep_checkpoints)
        self.tell(JobRemoved(job.id))
        self.feeder.remove(job.id)

    def flush(self) -> None:
        """Take a turn now, so that all that has arrived is stored."""
        if self._next_turn:
            self._next_turn.cancel()
        self._turn()

    def halt(self) -> None:
        """Store what has arrived and decide nothing more: closing links must move no work."""
        self.flush()
        self._halted = True

    def _turn(self) -> None:
        self._next_turn = None
        if self._halted or self.broke.done():
            return
        started = self._loop.time()
        arrivals, self.arrivals = self.arrivals, Arrivals()
        try:
            with self.store.db.write():
                commands = self._decide()
                self._record(commands, arrivals)
            self._perform(commands, arrivals)
        except Exception as error:
            self.give_up(error)
        ended = self._loop.time()
        busy = sum(map(len, arrivals.unconfirmed.values())) > 1
        self._rested_at = ended + busy * min(_LONGEST_REST_S, (ended - started) * _REST_PER_WORK)
        self._set_alarm()

    def _decide(self) -> list[do.Command]:
        for job in self._hungry_jobs():
            offer = self.feeder.offer(job, self.scheduler.wanted(job), time.time())
            self.scheduler.apply(offer, self.clock.now_s())
        return self.scheduler.plan(self.clock.now_s())

    def _hungry_jobs(self) -> list[int]:
        return [
            job for job in self.jobs if self.feeder.has_more(job) and self.scheduler.wanted(job)
        ]

    def _record(self, commands: list[do.Command], arrivals: Arrivals) -> None:
        keys: dict[int, bytes] = {}
        for command in commands:
            match command:
                case do.AcceptResults(job, node, attempts, fragments):
                    arrivals.spent(job, node).fragments += len(fragments)
                    if found := self.feeder.settle(job, fragments):
                        pairs = zip(attempts, fragments, strict=True)
                        keys.update((attempt, found[f]) for attempt, f in pairs if f in found)
                case do.FailFragment(job, fragment):
                    self.feeder.settle(job, [fragment])
                case do.EndAttempts(job, node, _, fragments, outcome, message):
                    self._note_setback(job, node, len(fragments), outcome, message)
                case do.RecordNodeState(node, state, reason):
                    self.cluster.note_state(node, state, reason)
        self.store.attempts.record(
            commands, time.time(), arrivals.payloads, keys, arrivals.failed_after_s
        )
        for (job, node), spent in arrivals.spending.items():
            self.store.usage.add(job, node, spent)

    def _note_setback(self, job: int, node: str, count: int, outcome: str, message: str) -> None:
        if outcome == "lost":
            self.note(f"{count} attempts were lost with the node", job, node)
        elif outcome not in ("returned", "aborted", "done"):
            last_line = message.strip().rpartition("\n")[2][:200]
            self.note(f"an attempt failed ({outcome}): {last_line}", job, node)

    def _perform(self, commands: list[do.Command], arrivals: Arrivals) -> None:
        for command in commands:
            job = self.jobs.get(getattr(command, "job", -1))
            match command:
                case do.AcceptResults() if job:
                    job.accepted(command.fragments)
                    if job.checkpoints:
                        job.checkpoints.drop(list(command.fragments))
                case do.FailFragment() if job:
                    job.gave_up(command.fragment, command.message)
                case do.StopJob() if job:
                    self.finisher.stop(job, command)
                case do.StartAttempts() if job and not job.plan.retries:
                    # "At most once" must hold across a power cut too.
                    self.store.db.sync()
                    self.cluster.perform(command, job)
                case _:
                    self.cluster.perform(command, job)
        for node, attempts in arrivals.unconfirmed.items():
            self.cluster.confirm(node, attempts)
        for job in list(self.jobs.values()):
            if job.is_computed and not job.fusing:
                self.finisher.fuse(job)
        if self._hungry_jobs():
            self.wake()

    def _set_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        if (at_s := self.scheduler.wake_at_s()) is not None:
            self._alarm = self._loop.call_later(max(0.001, at_s - self.clock.now_s()), self.wake)
