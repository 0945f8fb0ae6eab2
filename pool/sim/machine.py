"""A model machine and its agent, which books work through the real agent's ledger."""

from collections import Counter
from collections.abc import Callable, Iterable

from msgspec import Struct, field

from pool.agent.booking import Booking, Ledger
from pool.core import events
from pool.core.commands import StartAttempts
from pool.core.facts import Cause
from pool.sim.clock import Clock
from pool.sim.link import Link
from pool.sim.specs import JobSpec, MachineSpec
from pool.sim.witness import Witness

_REPORTED_AFTER_S = 0.05
_GATHER_S = 0.002
_FAILING_S = 0.005


class _OpenJob(Struct):
    id: int
    spec: JobSpec
    gpus: float
    max_workers: int | None = None
    queue: dict[int, int] = field(default_factory=dict)
    busy: int = 0


class _Run(Struct):
    job: _OpenJob
    fragment: int
    booking: Booking
    ends_s: float
    wall_s: float
    cause: Cause | None
    load_s: float


def _turn(job: _OpenJob) -> tuple[int, int, int]:
    return -job.spec.policy.priority, job.busy, next(iter(job.queue), 0)


class Machine:
    def __init__(self, spec: MachineSpec, clock: Clock, witness: Witness) -> None:
        self.spec, self.name = spec, spec.profile.name
        self.slowness = spec.slowness
        self.bad = False
        self.alive = True
        self.boots = 0
        self.link: Link | None = None
        self._clock, self._witness = clock, witness
        self._tell: Callable[[events.Event], None] = lambda event: None
        self._asleep_since_s: float | None = None
        self._partitioned = False
        self._start_agent()

    def _start_agent(self) -> None:
        capacity = self.spec.capacity
        self._ledger = Ledger(capacity.slots, capacity.memory_bytes, capacity.gpus)
        self._jobs: dict[int, _OpenJob] = {}
        self._runs: dict[int, _Run] = {}
        self._ended: dict[int, _Run] = {}
        self._unsent: list[int] = []
        self._idle_workers: Counter[str] = Counter()

    @property
    def reachable(self) -> bool:
        return self.alive and self._asleep_since_s is None and not self._partitioned

    def held(self) -> frozenset[int]:
        queued = [attempt for job in self._jobs.values() for attempt in job.queue]
        return frozenset([*queued, *self._runs, *self._ended])

    def send(self, event: events.Event) -> None:
        if self.link:
            self.link.send(self._tell, event)

    def attach(self, link: Link, tell: Callable[[events.Event], None], known: bool) -> None:
        self.link, self._tell = link, tell
        self.send(events.NodeJoined(self.name, self.spec.capacity, self.held(), known))
        self.beat()
        self.send(events.AttemptsStarted(self.name, list(self._runs)))
        self._unsent = list(self._ended)
        self._report()

    def beat(self) -> None:
        if self.reachable:
            self.send(events.NodeHeard(self.name, self.spec.rtt_s))

    def open(self, job: int, spec: JobSpec, max_workers: int | None, answer: bool) -> None:
        policy = spec.policy
        gpus = float(bool(self.spec.capacity.gpus)) if policy.prefer_gpu else policy.gpus
        opened = self._jobs.setdefault(job, _OpenJob(job, spec, gpus))
        opened.max_workers = max_workers
        if answer:
            self._clock.after(spec.prepare_s, self._answer_open, opened, self.link)
        self._dispatch()

    def _answer_open(self, job: _OpenJob, link: Link | None) -> None:
        if link is self.link:
            warm = self._idle_workers[job.spec.policy.operator] + job.busy
            self.send(events.JobPrepared(job.id, self.name, warm if job.spec.load_s else 0))

    def start(self, start: StartAttempts) -> None:
        self._jobs[start.job].queue.update(enumerate(start.fragments, start.first_attempt))
        self._dispatch()

    def recall(self, attempts: Iterable[int]) -> None:
        if returned := self._unqueue(attempts):
            self.send(events.AttemptsReturned(self.name, returned))

    def _unqueue(self, attempts: Iterable[int]) -> list[int]:
        queues = [job.queue for job in self._jobs.values()]
        return [each for each in attempts for q in queues if q.pop(each, None) is not None]

    def abort(self, attempts: Iterable[int]) -> None:
        self._unqueue(attempts)
        self.confirm(attempts)
        for attempt in attempts:
            if attempt in self._runs:
                self._stop(attempt)
        self._dispatch()

    def confirm(self, attempts: Iterable[int]) -> None:
        for attempt in attempts:
            self._ended.pop(attempt, None)

    def _dispatch(self) -> None:
        started = []
        while self._ledger.free_slots > 0 and (attempt := self._start_next()) is not None:
            if self._runs[attempt].ends_s - self._clock.now_s > _REPORTED_AFTER_S:
                started.append(attempt)
        if started:
            self.send(events.AttemptsStarted(self.name, started))

    def _start_next(self) -> int | None:
        jobs = self._jobs.values()
        for job in sorted(jobs, key=_turn) if len(jobs) > 1 else jobs:
            if not job.queue or job.busy == job.max_workers:
                continue
            policy = job.spec.policy
            if booking := self._ledger.book(policy.cpus, policy.memory_bytes, job.gpus):
                attempt = next(iter(job.queue))
                self._run(attempt, job, job.queue.pop(attempt), booking)
                return attempt
        return None

    def _run(self, attempt: int, job: _OpenJob, fragment: int, booking: Booking) -> None:
        spec = job.spec
        load_s = spec.load_s
        if load_s and self._idle_workers[spec.policy.operator]:
            self._idle_workers[spec.policy.operator] -= 1
            load_s = 0.0
        self._witness.started(self.spec, attempt, job.id, fragment, loads=bool(load_s))
        cause = self._fate(job, fragment)
        wall_s = _FAILING_S if cause else spec.work_s[fragment] * self.slowness
        ends_s = self._clock.now_s + load_s + wall_s
        self._runs[attempt] = _Run(job, fragment, booking, ends_s, wall_s, cause, load_s)
        job.busy += 1
        self._clock.at(ends_s, self._finish, attempt, ends_s)

    def _fate(self, job: _OpenJob, fragment: int) -> Cause | None:
        spec = job.spec
        if self.bad:
            return "node" if job.id % 2 == 0 else "error"
        if spec.real_memory_bytes > self.spec.capacity.memory_bytes:
            return "memory"
        if fragment in spec.flaky and self._witness.starts[job.id, fragment] == 1:
            return "error"
        return spec.bad.get(fragment)

    def _finish(self, attempt: int, ends_s: float) -> None:
        run = self._runs.get(attempt)
        if run is None or run.ends_s != ends_s or self._asleep_since_s is not None:
            return
        self._stop(attempt)
        if run.job.spec.load_s:
            self._idle_workers[run.job.spec.policy.operator] += 1
        if run.load_s:
            self.send(events.WorkerLoaded(run.job.id, self.name, run.load_s))
        if run.cause is None:
            self._witness.finished(self.name, attempt, run.job.id, run.fragment)
        self._ended[attempt] = run
        self._unsent.append(attempt)
        self._dispatch()
        if run.wall_s > _GATHER_S:
            self._report()
        elif len(self._unsent) == 1:
            self._clock.after(_GATHER_S, self._report)

    def _stop(self, attempt: int) -> None:
        run = self._runs.pop(attempt)
        run.job.busy -= 1
        self._ledger.release(run.booking)
        self._witness.stopped(self.name, attempt)

    def _report(self) -> None:
        unsent, self._unsent = self._unsent, []
        good = {}
        for attempt in unsent:
            if ending := self._ended.get(attempt):
                if ending.cause:
                    self.send(events.AttemptFailed(self.name, attempt, ending.cause, "it failed"))
                else:
                    good[attempt] = ending.wall_s
        if good:
            self.send(events.AttemptsSucceeded(self.name, list(good), list(good.values())))

    def die(self) -> None:
        """The link just goes silent: nothing is left to close it."""
        for attempt in list(self._runs):
            self._stop(attempt)
        self._start_agent()
        if self.link:
            self.link.closed = True
        self.alive, self.link = False, None
        self.boots += 1

    def boot(self) -> None:
        self.alive = True

    def sleep(self) -> None:
        self._asleep_since_s = self._clock.now_s
        self._settle_link()

    def wake(self) -> None:
        slept_s = self._clock.now_s - (self._asleep_since_s or 0.0)
        self._asleep_since_s = None
        for attempt, run in self._runs.items():
            run.ends_s += slept_s
            self._clock.at(run.ends_s, self._finish, attempt, run.ends_s)
        self._settle_link()

    def partition(self, cut: bool) -> None:
        self._partitioned = cut
        self._settle_link()

    def _settle_link(self) -> None:
        if self.link:
            self.link.resume() if self.reachable else self.link.stall()
