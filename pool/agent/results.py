"""Holds each attempt from its arrival until the primary has confirmed its result."""

from __future__ import annotations

from typing import Any, Iterable, Sequence

from . import disk, spool
from .checkpoints import Checkpoints
from .eviction import Pins
from .jobs import Attempt, Job
from .layout import Layout
from .link import Link
from .loop import Loop

# While more work is queued, results wait for company: a quarter of that work's time, at most this.
_COALESCE_S = 0.05
_FRAME_BYTES = 8 << 20
_FRAME_ATTEMPTS = 5000
_MESSAGE_BYTES = 8000


class Results:
    def __init__(self, loop: Loop, layout: Layout, link: Link, pins: Pins) -> None:
        self.attempts: dict[int, Attempt] = {}
        self.checkpoints = Checkpoints(loop, layout, link)
        self._loop = loop
        self._layout = layout
        self._link = link
        self._pins = pins
        self._unsent: list[Attempt] = []
        self._announcements: list[int] = []

    def accept(self, job: Job, tasks: Sequence[Any], blob: bytes) -> list[Attempt]:
        """Attempts for these tasks, with inline inputs cut from the blob. A repeat is ignored."""
        attempts = []
        at = 0
        for task in tasks:
            attempt = Attempt(job, task)
            if len(task) > 4:
                at = _attach_inputs(attempt, task, blob, at)
            if attempt.id not in self.attempts:
                self.attempts[attempt.id] = job.attempts[attempt.id] = attempt
                if attempt.digests:
                    self._pins.hold(attempt.digests)
                attempts.append(attempt)
        return attempts

    def started(self, attempt: Attempt) -> None:
        if not attempt.announced and not attempt.dropped:
            attempt.announced = True
            self.checkpoints.follow(attempt)
            self._announcements.append(attempt.id)
            self._loop.soon(self.flush)

    def finished(self, attempts: list[Attempt]) -> None:
        """Each has its record from the spool as its result, and all are of one job."""
        job = attempts[0].job
        self.checkpoints.retire(job, attempts)
        for attempt in attempts:
            if len(attempt.task) > 4:
                self._unload(attempt)
            outputs = attempt.result[3]  # type: ignore[index]
            if type(outputs) is list:
                numbers = (number for number, output in enumerate(outputs) if output[4])
                attempt.files = [f"{self._layout.outbox}/{attempt.id}-{n}" for n in numbers]
                if attempt.dropped:
                    self._delete(attempt.files)
        if not job.lanes:
            self._loop.soon(self.flush)
        elif not self._unsent:
            self._loop.later(min(_COALESCE_S, job.queued_s() / 4), self.flush)
        self._unsent += attempts

    def failed(
        self, attempt: Attempt, cause: str, message: str, wall_s: float, cpu_s: float
    ) -> None:
        self._unload(attempt)
        if attempt.worker is not None:
            self._loop.background(lambda: self._clear_outbox(attempt))
        text = spool.mask(message, attempt.job.secrets).encode(errors="backslashreplace")
        if len(text) > _MESSAGE_BYTES:
            text = text[:1000] + b"\n...\n" + text[1010 - _MESSAGE_BYTES :]

        def report() -> None:
            attempt.result = (spool.FAILED, wall_s, cpu_s, cause, text.decode(errors="ignore"))
            self._unsent.append(attempt)
            self._loop.soon(self.flush)

        if not attempt.dropped:
            self.checkpoints.save_last(attempt, report)

    def _clear_outbox(self, attempt: Attempt) -> None:
        """It may have been stopped halfway through posting its outputs."""
        outbox, prefix = self._layout.outbox, f"{attempt.id}-"
        names = (name for name in disk.names_in(outbox) if name.startswith(prefix))
        disk.remove(*(f"{outbox}/{name}" for name in names if name[len(prefix) :].isdigit()))

    def _unload(self, attempt: Attempt) -> None:
        self._pins.release(attempt.digests)
        attempt.digests = attempt.task = ()

    def forget(self, ids: Iterable[int]) -> None:
        """Queued attempts never start, running ones are killed, and results are deleted."""
        files: list[str] = []
        jobs = set()
        for id_ in ids:
            attempt = self.attempts.pop(id_, None)
            if attempt is None:
                continue
            attempt.dropped = True
            del attempt.job.attempts[id_]
            files += attempt.files
            if attempt.result is None:
                jobs.add(attempt.job)
                self._pins.release(attempt.digests)
                attempt.digests = ()
        for job in jobs:
            job.purge()
        self._delete(files + self.checkpoints.forget_dropped())

    def _delete(self, files: Sequence[str]) -> None:
        if files:
            self._loop.background(lambda: disk.remove(*files))

    def running(self) -> list[int]:
        return [a.id for a in self.attempts.values() if a.announced and a.result is None]

    def declare_versions(self, job: Job) -> None:
        """Ahead of the results that were made with them."""
        for versions in job.versions:
            self._link.send({"type": "versions", "job": job.id, "versions": versions})

    def resend(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self.declare_versions(job)
        self.checkpoints.resend()
        self._unsent = [a for a in self.attempts.values() if a.result is not None]
        self.flush()

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        announcements, self._announcements = self._announcements, []
        if not self._link.greeted:
            return
        self._link.admit_gaps()
        if announcements:
            self._link.send({"type": "started", "attempts": announcements})
        rows = []
        size = 0
        for attempt in unsent:
            result = attempt.result
            if attempt.dropped or result is None:
                continue
            if result[0] == spool.FAILED:
                fields = dict(zip(("wall_s", "cpu_s", "cause", "message"), result[1:]))
                self._link.send({"type": "failed", "attempt": attempt.id, **fields})
                continue
            rows.append((attempt.id, *result))
            size += len(result[4])
            if size > _FRAME_BYTES or len(rows) >= _FRAME_ATTEMPTS:
                self._send_finished(rows)
                rows, size = [], 0
        if rows:
            self._send_finished(rows)

    def _send_finished(self, rows: list[Any]) -> None:
        ids, _, wall_s, cpu_s, outputs, blobs = zip(*rows)
        message = {"attempts": ids, "wall_s": wall_s, "cpu_s": cpu_s, "outputs": outputs}
        self._link.send({"type": "finished", **message}, b"".join(blobs))


def _attach_inputs(attempt: Attempt, task: Any, blob: bytes, at: int) -> int:
    task += [None] * (7 - len(task))
    task[4] = task[4] or []
    digests = [entry[3] for entry in task[6] or ()]
    start = at
    for item in task[4]:
        if item[4] is None:
            item[4] = blob[at : at + item[3]]
            at += item[3]
        else:
            digests.append(item[4])
    attempt.digests, attempt.inline_bytes = digests, at - start
    return at
