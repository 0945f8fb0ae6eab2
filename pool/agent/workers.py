"""The daemon's hold on one worker process."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from typing import TYPE_CHECKING, Any, Hashable, Sequence

from . import disk, processes, spool, variables
from .booking import Booking
from .jobs import Attempt, Job
from .logs import LogCutter
from .loop import Stream
from .plans import Plan

if TYPE_CHECKING:
    from .crew import Crew

_PARENT = os.path.abspath(__file__).rsplit(os.sep, __name__.count(".") + 1)[0]
_BOOT = (
    "import sys; sys.path[:] = [sys.argv[1], *filter(None, sys.path)]; "
    f"from {__package__}.worker import main; del sys.path[0]; main(sys.argv[2:])"
)
_SPOOL_BYTES = 1 << 18
_LEAK_BYTES = 256 << 20
_LEAK_STEPS = 3
_EXIT_WAIT_S = 1.0


class Worker:
    """Loading, then ready. It is engaged, with a job and a booking, while it loads or runs."""

    def __init__(
        self, crew: Crew, job: Job, plan: Plan, key: Hashable, setup: bytes, booking: Booking
    ) -> None:
        self.key = key
        self.setup = setup
        self.operator = job.operator
        self.is_function = plan.is_function
        self.pins = plan.pins if plan.is_function else ()
        self.gpu_shares = booking.gpu_shares if plan.is_function else ()
        self.job: Job | None = None
        self.booking: Booking | None = None
        self.batch: deque[Attempt] = deque()
        self.ready = False
        self.retiring = False
        self.ending = False
        self.load_s = 0.0
        self._versions: dict[str, str] = {}
        self.attempts_run = 0
        self.resident_bytes = 0
        # When the daemon saw the batch begin, the present attempt begin, and the worker go idle.
        self.begun_s: float | None = None
        self.current_s = self.idle_s = time.monotonic()
        self.condemned_s: float | None = None
        self.last_job = job
        self.token = os.urandom(8).hex()
        self._crew = crew
        self._folder = f"{crew.layout.work}/{self.token}"
        self._cutter = LogCutter()
        self._cutter.hide(job.secrets)
        self._offset = 0
        self._baseline_bytes = self._peak_bytes = self._rises = 0
        self._told = plan, [gpu for gpu, _ in booking.gpu_shares]
        order = {**plan.order_for(self._told[1]), "scratch": self._folder, "setup": setup}
        self._spawn(order)
        self._control.send(spool.pack((order, None, None)))

    def _spawn(self, order: dict[str, Any]) -> None:
        if self.is_function:
            argv, env = [order["python"]], order["env"]
        else:
            argv, env = [sys.executable, "-I", "-S"], variables.inherited()
            # The agent's own Python may not start without it.
            if "LD_LIBRARY_PATH" in os.environ:
                env["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
        loop = self._crew.loop
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            near, far = socket.socketpair()
            ours.enter_context(near)
            theirs.enter_context(far)
            self._spool = disk.nameless_file(self._crew.layout.temporary)
            ours.callback(os.close, self._spool)
            self._log, printer = os.pipe()
            ours.callback(os.close, self._log)
            theirs.callback(os.close, printer)
            passed = (far.fileno(), self._spool, self._log, self._crew.lifeline)
            self.process = subprocess.Popen(
                [*argv, "-c", _BOOT, _PARENT, *map(str, passed)],
                env={**env, processes.MARK: self.token},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=printer,
                stderr=printer,
                pass_fds=passed,
                start_new_session=True,
            )
            ours.pop_all()
        fcntl.fcntl(self._spool, fcntl.F_SETFL, os.O_APPEND)
        os.set_blocking(self._log, False)
        loop.watch(self._log, self._read_log)
        control = near.detach()
        self._control = Stream(loop, control, os.dup(control), self._rung, self._hung_up)

    def run(self, job: Job, plan: Plan, batch: list[Attempt], gpus: list[str]) -> None:
        if self._versions and self._versions not in job.versions:
            job.versions.append(self._versions)
            self._crew.results.declare_versions(job)
        order = None
        if self._told[0] is not plan or self._told[1] != gpus:
            self._told = plan, gpus
            order = plan.order_for(gpus)
            self._cutter.hide(job.secrets)
        if self._offset > _SPOOL_BYTES:
            os.ftruncate(self._spool, 0)
            self._offset = 0
        self.batch.extend(batch)
        for attempt in batch:
            attempt.worker = self
        groups = {a.fragment // job.count for a in batch} if len(plan.params) > 1 else {0}
        params = {group: plan.params[group] for group in groups}
        self._control.send(spool.pack((order, params, [attempt.task for attempt in batch])))

    def _rung(self, _: bytes) -> None:
        self.read_spool()

    def _hung_up(self) -> None:
        self._crew.end(self)

    def read_spool(self) -> None:
        size = os.fstat(self._spool).st_size
        if size == self._offset:
            return
        records, used = spool.unpack(os.pread(self._spool, size - self._offset, self._offset))
        self._offset += used
        finished: list[Attempt] = []
        wall_s = 0.0
        for record in records:
            if record[0] == spool.FINISHED:
                if not self._cutter.is_blank:
                    self.finish_log()
                attempt = self.batch.popleft()
                attempt.result = record
                wall_s += record[1]
                finished.append(attempt)
            else:
                self._report(finished, wall_s)
                finished, wall_s = [], 0.0
                self._follow(record)
        self._report(finished, wall_s)
        if records:
            self.current_s = time.monotonic()

    def _report(self, finished: list[Attempt], wall_s: float) -> None:
        if finished:
            self.attempts_run += len(finished)
            self.condemned_s = None
            self.last_job.measure(wall_s / len(finished))
            self._crew.results.finished(finished)

    def _follow(self, record: Sequence[Any]) -> None:
        if record[0] == spool.BEGUN:
            self.begun_s = time.monotonic()
        elif record[0] == spool.ENDED:
            self.begun_s = self.condemned_s = None
            self._weigh(record[1])
            self._crew.rest(self)
        elif record[0] == spool.READY:
            self.finish_log()
            self.ready, self.load_s, self._versions = True, record[1], record[2]
            self._crew.loaded(self)
        else:
            _, wall_s, cpu_s, cause, message, with_log = record
            tail = self.finish_log()
            self._crew.blame(self, cause, message, tail if with_log else "", wall_s, cpu_s)
            if not self.ready:
                self._crew.end(self)

    def _weigh(self, resident_bytes: int) -> None:
        """A leak keeps growing, where a model that is loaded late grows once."""
        self.resident_bytes = resident_bytes
        if not self._baseline_bytes:
            self._baseline_bytes = self._peak_bytes = resident_bytes
        elif resident_bytes > self._peak_bytes + _LEAK_BYTES // 64:
            self._peak_bytes = resident_bytes
            self._rises += 1
            allowed = self._baseline_bytes + max(self._baseline_bytes, _LEAK_BYTES)
            if self._rises >= _LEAK_STEPS and resident_bytes > allowed:
                self.retiring = True
                text = f"pool: replacing a worker that has grown to {resident_bytes >> 20} MiB\n"
                self._crew.link.log(self.last_job.id, None, text.encode())

    def _read_log(self) -> bool:
        # The spool first: a worker moves on only once the pipe is empty.
        self.read_spool()
        try:
            data = os.read(self._log, 1 << 16)
        except BlockingIOError:
            return False
        if data:
            self._send_log(self._cutter.feed(data))
        else:
            self._crew.loop.unwatch(self._log)
        return bool(data)

    def _send_log(self, lines: bytes) -> None:
        if lines and self.last_job.is_open:
            fragment = self.batch[0].fragment if self.batch else None
            self._crew.link.log(self.last_job.id, fragment, lines)

    def finish_log(self) -> str:
        rest, tail = self._cutter.finish()
        self._send_log(rest)
        return tail

    def cut_off(self, at_once: bool) -> None:
        """Let an idle worker leave by itself. Freeze any other, so that it starts nothing more."""
        self._control.close()
        if at_once and self.process.returncode is None:
            processes.send((self.process.pid,), signal.SIGSTOP)

    def destroy(self, wait: bool, grace_s: float) -> None:
        """Blocks until the worker and all that it started are gone."""
        if wait:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(_EXIT_WAIT_S)
        processes.end_family(self.process.pid, self.token, grace_s)
        self.process.kill()
        self.process.wait()
        disk.remove(self._folder)

    def drain(self) -> None:
        """Read what a dead worker left. Something that escaped could go on printing for ever."""
        for _ in range(64):
            if not self._read_log():
                break

    def close(self) -> None:
        self._crew.loop.unwatch(self._log)
        os.close(self._log)
        os.close(self._spool)
