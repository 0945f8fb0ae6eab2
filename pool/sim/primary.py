"""A model coordinator: gather events, plan once, commit once, then act, as the real one does."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct, field

from pool.core import commands as do
from pool.core import events
from pool.core.scheduler import Scheduler
from pool.shapes import JobState
from pool.sim.link import Link
from pool.sim.machine import Machine

if TYPE_CHECKING:
    from pool.sim.world import World

_HEARTBEAT_S = 2.0
_HELLO_WITHIN_S = 20.0
_LONGEST_REDIAL_S = 30.0


class _Line(Struct):
    """The primary's end of things with one machine."""

    machine: Machine
    link: Link | None = None
    greeted: bool = False
    known_boots: int | None = None
    opened: set[int] = field(default_factory=set)
    unconfirmed: list[int] = field(default_factory=list)


class _Feed(Struct):
    total: int
    settled: int
    failed: bool
    cursor: int = 0


class Primary:
    """One life of the coordinator. What it has not committed dies with it."""

    def __init__(self, world: World) -> None:
        self._world, self._clock, self._store = world, world.clock, world.store
        first_attempt = self._store.attempts.next_id() if self._store else 1
        silence_s = 10.0 if world.heartbeats else math.inf
        self.scheduler = Scheduler(first_attempt, world.scenario.seed, silence_s)
        self.alive = True
        self.dies_after_commit = False
        self._lines: dict[str, _Line] = {}
        self._feeds: dict[int, _Feed] = {}
        self._reported: dict[str, _Line] = {}
        self._turn_due = False
        self._alarm_s = math.inf

    def tell(self, event: events.Event) -> None:
        if self.alive:
            self.scheduler.apply(event, self._clock.now_s)
            if not self._turn_due:
                self._turn_soon()

    def _turn_soon(self) -> None:
        self._turn_due = True
        self._clock.after(self._world.turn_s, self._turn)

    def die(self) -> None:
        self.alive = False
        for line in self._lines.values():
            _close(line)

    def configure(self, machine: Machine) -> None:
        self.tell(events.NodeConfigured(machine.spec.profile))
        if machine.name not in self._lines:
            line = self._lines[machine.name] = _Line(machine)
            self._clock.after(machine.spec.rtt_s, self._dial, line, 1.0)

    def _dial(self, line: _Line, wait_s: float) -> None:
        machine = line.machine
        if not self.alive or self._lines.get(machine.name) is not line:
            return
        if not machine.reachable:
            self.tell(events.LinkLost(machine.name))
            self._clock.after(wait_s, self._dial, line, min(_LONGEST_REDIAL_S, 2 * wait_s))
            return
        link = line.link = Link(self._clock, machine.spec.rtt_s)
        line.greeted = False
        line.opened.clear()
        machine.attach(link, self._receiver(line), line.known_boots == machine.boots)
        self._beat(line, link, self._clock.now_s)

    def _receiver(self, line: _Line) -> Callable[[events.Event], None]:
        def receive(event: events.Event) -> None:
            if isinstance(event, events.AttemptsSucceeded):
                line.unconfirmed += event.attempts
                self._reported[event.node] = line
            elif isinstance(event, events.AttemptFailed):
                line.unconfirmed.append(event.attempt)
                self._reported[event.node] = line
            elif isinstance(event, events.NodeJoined):
                line.greeted, line.known_boots = True, line.machine.boots
            self.tell(event)

        return receive

    def _beat(self, line: _Line, link: Link, dialled_s: float) -> None:
        if line.link is not link or not self._world.heartbeats:
            return
        if not line.greeted and self._clock.now_s - dialled_s > _HELLO_WITHIN_S:
            self.hang_up(line.machine.name)
            return
        if line.machine.link is link:
            line.machine.beat()
        self._clock.after(_HEARTBEAT_S, self._beat, line, link, dialled_s)

    def hang_up(self, name: str, *, gone: bool = False) -> None:
        line = self._lines.get(name)
        if line and line.link:
            _close(line)
            self._clock.after(0.5, self._dial, line, 1.0)
        elif not gone:
            return
        self.tell(events.LinkLost(name, gone=gone))

    def admit(self, job: int) -> None:
        spec = self._world.spec_of(job)
        done = failed = 0
        if self._store:
            counts = self._store.jobs.view(job)["fragments"]
            done, failed = counts["done"], counts["failed"]
        self._feeds[job] = _Feed(len(spec.work_s), done + failed, bool(failed))
        self.tell(events.JobAdded(job, spec.policy, done))
        if self._store:
            self.tell(self._store.attempts.restore(job))

    def end(self, job: int, state: JobState) -> None:
        if self._feeds.pop(job, None):
            self._world.job_ended(job, state)
            self.tell(events.JobRemoved(job))

    def _offer(self, job: int, feed: _Feed, wanted: int) -> None:
        start, size_bytes = feed.cursor, self._world.spec_of(job).size_bytes
        feed.cursor = min(feed.total, start + wanted)
        fragments = list(range(start, feed.cursor))
        if self._store:
            fragments = self._store.fragments.unfinished(job, feed.total, start, wanted).fragments
        sizes = [size_bytes] * len(fragments) if size_bytes else None
        self.tell(events.FragmentsOffered(job, fragments, sizes, feed.total - feed.cursor))

    def _feed(self) -> None:
        for job, feed in list(self._feeds.items()):
            if feed.settled == feed.total:
                self.end(job, "failed" if feed.failed else "done")
            elif feed.cursor < feed.total and (wanted := self.scheduler.wanted(job)):
                self._offer(job, feed, wanted)

    def _turn(self) -> None:
        self._turn_due = False
        if not self.alive:
            return
        commands = self.scheduler.plan(self._clock.now_s)
        self._world.commit(commands)
        if commands and self.dies_after_commit:
            self.die()
            return
        for command in commands:
            self._perform(command)
        for line in self._reported.values():
            attempts, line.unconfirmed = line.unconfirmed, []
            if line.link:
                line.link.send(line.machine.confirm, attempts)
        self._reported.clear()
        self._feed()
        at_s = self.scheduler.wake_at_s()
        if at_s is not None and at_s < self._alarm_s:
            self._alarm_s = at_s
            self._clock.at(at_s, self._ring, at_s)

    def _ring(self, at_s: float) -> None:
        if at_s == self._alarm_s:
            self._alarm_s = math.inf
            if not self._turn_due:
                self._turn_soon()

    def _perform(self, command: do.Command) -> None:
        match command:
            case do.AcceptResults(job) if job in self._feeds:
                self._feeds[job].settled += len(command.fragments)
            case do.StartAttempts() | do.PrepareJob() | do.RecallAttempts() | do.AbortAttempts():
                line = self._lines.get(command.node)
                if line and line.link and line.greeted:
                    self._send(line, line.link, command)
            case do.FailFragment(job) if job in self._feeds:
                self._feeds[job].settled += 1
                self._feeds[job].failed = True
            case do.StopJob(job):
                self.end(job, "failed")
            case do.DropLink(node):
                self.hang_up(node)
            case do.ForgetNode(node):
                _close(self._lines.pop(node))
                self._world.node_forgotten(node)

    def _send(self, line: _Line, link: Link, command: do.Command) -> None:
        machine = line.machine
        match command:
            case do.StartAttempts():
                link.send(machine.start, command)
            case do.PrepareJob(job, _, max_workers):
                spec = self._world.spec_of(job)
                link.send(machine.open, job, spec, max_workers, job not in line.opened)
                line.opened.add(job)
            case do.RecallAttempts(_, attempts):
                link.send(machine.recall, attempts)
            case do.AbortAttempts(_, attempts):
                link.send(machine.abort, attempts)


def _close(line: _Line) -> None:
    if line.link:
        line.link.closed = True
    line.link = None
