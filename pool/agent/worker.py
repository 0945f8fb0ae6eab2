"""A worker process: takes batches from the daemon and runs their attempts one at a time."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import io
import marshal
import os
import select
import signal
import sys
import time
from typing import Any, BinaryIO, Iterator, NoReturn, Sequence

from . import disk, processes, spool
from .scratch import Scratch, Task
from .spool import Failure

_LOG_WAIT_S = 0.2
_TRACEBACK_CHARACTERS = 7000
_PACKAGE = os.path.dirname(os.path.abspath(__file__))
_orphaned = _thread.allocate_lock()


def main(descriptors: Sequence[str]) -> None:
    control, records, log, lifeline = map(_own, descriptors)
    token = os.environ[processes.MARK]
    _thread.start_new_thread(_outlive_nobody, (lifeline, token))
    # The daemon's death also ends the orders, and then this may come first.
    atexit.register(_end_descendants, os.getpid(), token)
    os.umask(0o022)
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, errors="backslashreplace")
    with open(control, "rb", closefd=False) as orders:
        Worker(control, records, log).serve(_read_orders(orders))


def _own(text: str) -> int:
    """A low number, as select needs, that no child inherits."""
    fd = os.dup(int(text))
    os.close(int(text))
    return fd


def _outlive_nobody(lifeline: int, token: str) -> None:
    os.read(lifeline, 1)
    _end_descendants(os.getpid(), token)
    os._exit(1)


def _end_descendants(pid: int, token: str) -> None:
    if os.getpid() == pid:
        with _orphaned:
            processes.end_family(pid, token)


def _read_orders(stream: BinaryIO) -> Iterator[Any]:
    with contextlib.suppress(ConnectionError, EOFError):
        while header := stream.read(4):
            yield marshal.loads(stream.read(int.from_bytes(header, "big")))


class Worker:
    def __init__(self, control: int, records: int, log: int) -> None:
        self._control = control
        self._records = records
        self._log = (log,)
        self._pid = os.getpid()
        self._job: dict[str, Any] = {}
        self._runner: Any = None

    def serve(self, orders: Iterator[Any]) -> None:
        """The first order sets the worker up. Each later one is a batch, perhaps of a new job."""
        for job, params, tasks in orders:
            if self._runner is None:
                self._load(job)
                continue
            # Before the record, so that the daemon never reckons with an earlier deadline.
            deadline_s = time.monotonic() + spool.OVERRUN_S
            self._record((spool.BEGUN,))
            if job is not None:
                self._turn_to(job)
            self._run_batch(params, tasks, deadline_s)
            is_function = self._job["kind"] == "function"
            self._record((spool.ENDED, processes.resident_bytes() if is_function else 0))
            self._ring()

    def _load(self, job: dict[str, Any]) -> None:
        self._job = job
        started_s = time.monotonic()
        try:
            _yield_to_others(job["nice"])
            self._scratch = Scratch(job["scratch"], job["store"], job["spares"])
            if job["kind"] == "function":
                from .functions import Functions

                self._runner = Functions(self._scratch, job)
            else:
                processes.adopt_orphans()
                self._turn_to(job)
            self._scratch.settle()
        except BaseException as error:
            self._fail_to_load(error, time.monotonic() - started_s)
        self._flush_log()
        versions = self._runner.versions if job["kind"] == "function" else {}
        self._record((spool.READY, time.monotonic() - started_s, versions))
        self._ring()

    def _fail_to_load(self, error: BaseException, wall_s: float) -> NoReturn:
        self._flush_log()
        self._record((spool.FAILED, wall_s, time.process_time(), *self._explain(error)))
        self._ring()
        os._exit(1)

    def _turn_to(self, job: dict[str, Any]) -> None:
        self._job = job
        if job["kind"] == "function":
            self._runner.turn_to(job)
        else:
            from .programs import Programs

            self._runner = Programs(self._scratch, job)

    def _run_batch(
        self, params: dict[int, bytes], tasks: Sequence[Task], deadline_s: float
    ) -> None:
        runner, count = self._runner, self._job["count"]
        now_s = time.monotonic()
        used_s = time.process_time() + runner.cpu_s
        for task in tasks:
            try:
                if len(task) > 4 and task[6] is not None:
                    self._scratch.seed(f"{self._job['checkpoints']}/{task[1]}", task[6])
                kind, details = spool.FINISHED, runner.run(task, params[task[1] // count])
            except BaseException as error:
                kind, details = spool.FAILED, self._explain(error)
            if os.getpid() != self._pid:
                # The operator forked, and its child came back here.
                os._exit(0)
            self._flush_log()
            self._scratch.clean()
            before_s, now_s = now_s, time.monotonic()
            earlier_s, used_s = used_s, time.process_time() + runner.cpu_s
            self._record((kind, now_s - before_s, used_s - earlier_s, *details))
            # Read anew after the record: the daemon counts on it when it takes the rest back.
            if time.monotonic() > deadline_s or _orphaned.locked():
                return

    def _explain(self, error: BaseException) -> tuple[str, str, bool]:
        if isinstance(error, Failure):
            cause, message, with_log = error.cause, str(error), error.with_log
        elif self._is_about_the_input(error):
            cause, with_log = "error", False
            message = f"bad {'input' if self._runner else 'setting'}: {error}"
        else:
            cause, message, with_log = _cause_of(error), self._traceback(error), False
        folder = os.path.dirname(self._job["outbox"])
        is_full = isinstance(error, OSError) and error.errno in disk.FULL_ERRORS
        if cause == "error" and (is_full or disk.is_full(folder)):
            cause, message = "node", f"the disk that holds {folder} is full\n{message}"
        message = spool.mask(message, self._job["secrets"])
        return cause, message[-_TRACEBACK_CHARACTERS:], with_log

    def _is_about_the_input(self, error: BaseException) -> bool:
        """pool's own reader or operator refused it, and a traceback would only hide why."""
        if not isinstance(error, ValueError):
            return False
        import traceback

        origin = traceback.extract_tb(error.__traceback__)[-1].filename
        in_builtin = self._job["builtin"] and origin.startswith(f"{self._job['folder']}/")
        return bool(in_builtin or origin == f"{_PACKAGE}/records.py")

    def _traceback(self, error: BaseException) -> str:
        import traceback

        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [
            frame
            for frame in report.stack
            if not frame.filename.startswith((f"{_PACKAGE}/", "<frozen importlib"))
        ]
        text = "".join(report.format()).rstrip()
        return text if self._job["cwd"] else text.replace(f"{self._job['folder']}/", "")

    def _flush_log(self) -> None:
        """Wait until the daemon has read all that was printed, so that it knows whose it was."""
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        except (AttributeError, OSError, ValueError):
            pass  # The operator closed or replaced them.
        if select.select(self._log, (), (), 0)[0]:
            deadline_s = time.monotonic() + _LOG_WAIT_S
            while select.select(self._log, (), (), 0)[0] and time.monotonic() < deadline_s:
                time.sleep(0.0001)

    def _record(self, record: tuple[Any, ...]) -> None:
        try:
            disk.write_all(self._records, spool.pack(record))
        except OSError:
            os._exit(spool.SPOOL_LOST)

    def _ring(self) -> None:
        with contextlib.suppress(ConnectionError):
            os.write(self._control, b"!")


def _cause_of(error: BaseException) -> str:
    # torch's error for a full GPU is known by name, as torch is never imported here.
    is_memory = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return "memory" if is_memory else "error"


def _yield_to_others(nice: int) -> None:
    """Take less of the processor, and be killed before the daemon when memory runs out."""
    with contextlib.suppress(OSError):
        os.nice(nice)
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("500")
