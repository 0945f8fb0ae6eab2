"""Answers the primary's messages."""

from __future__ import annotations

import os
import sys
import time
from typing import Any, Callable

from . import disk, probe, spool
from .children import Refusal
from .crew import Crew
from .eviction import Evictor, Pins
from .jobs import Job
from .layout import Layout
from .lending import Lender
from .link import Link
from .loop import Loop
from .placement import Placement
from .plans import Plan, Planner, trees_of
from .results import Results
from .store import Missing, Store, checked
from .wire import Message

_DEFAULT_CACHE_BYTES = 20 * 10**9
_VITALS_S = 2.0
_EVICT_S = 5.0
# Idle workers make way when less than this part of memory is free.
_MEMORY_RESERVE = 0.1
_JOB_SETTINGS = ("node", "env", "env_file", "nice")


class Node:
    def __init__(self, loop: Loop, layout: Layout, allocated: bool) -> None:
        self.jobs: dict[int, Job] = {}
        self.link = Link(loop, self._handle, loop.stop if allocated else lambda: None)
        self._pins = Pins()
        self.results = Results(loop, layout, self.link, self._pins)
        self.crew = Crew(loop, layout, self.link, self.results, self._pins, self._dispatch)
        self._id = os.urandom(8).hex()
        self._loop = loop
        self._layout = layout
        self._allocated = allocated
        self._store = Store(layout)
        self._evictor = Evictor(layout, self._store, self._pins)
        self._lender = Lender(self._store, self._evictor, self._pins)
        self._placement = Placement(self.crew, self._lender)
        self._planner = Planner(layout, self._store)
        self._settings: Message = {}
        self._facts: dict[str, Any] = {}
        self._vitals: dict[str, Any] = {}
        self._vitals_s = self._evicted_s = time.monotonic()
        self._cache_changed = False

    def _handle(self, message: Message, blob: bytes) -> None:
        try:
            getattr(self, f"_on_{message['type']}")(message, blob)
        except Exception as error:
            # One bad message must not cost the work that is running.
            text = self._explain(error)
            if "id" in message:
                self._reply(message, {"error": text})

    def _explain(self, error: Exception) -> str:
        if isinstance(error, Refusal):
            return str(error)
        if isinstance(error, OSError):
            is_full = error.errno in disk.FULL_ERRORS
            return f"the disk that holds {self._layout.root} is full" if is_full else str(error)
        sys.excepthook(type(error), error, error.__traceback__)
        return f"the agent failed with {error!r}; see {self._layout.home}/log"

    def _reply(self, request: Message, fields: dict[str, Any]) -> None:
        self.link.answer({"type": "reply", "id": request["id"], **fields})

    def _answer_later(
        self,
        request: Message,
        work: Callable[[], Any],
        finish: Callable[[Any], Any] = lambda result: result,
    ) -> None:
        """`finish` turns the thread's result into the reply's fields, or into an exception."""
        serial = self.link.serial

        def done(result: Any) -> None:
            fields = finish(result)
            if isinstance(fields, Exception):
                extra = {"missing": fields.digests} if isinstance(fields, Missing) else {}
                secrets = spool.secrets_of(request.get("env") or {})
                fields = {"error": spool.mask(self._explain(fields), secrets), **extra}
            if serial == self.link.serial and "id" in request:
                self._reply(request, fields or {})

        self._loop.background(work, done)

    def _dispatch(self) -> None:
        self._placement.fill(self.jobs.values())

    def _on_configure(self, settings: Message, _: bytes) -> None:
        earlier, self._settings = self._settings, settings
        serial = self.link.serial

        def survey() -> Any:
            env = self._planner.probe_variables(settings)
            return (*probe.survey(settings, env, self._allocated), probe.vitals(self._layout.root))

        def surveyed(result: Any) -> None:
            if isinstance(result, Exception):
                raise result
            if settings is not self._settings:
                return
            capacity, self._facts, self._vitals = result
            self._placement.resize(capacity)
            self._loop.soon(self._dispatch)
            if self.link.greeted:
                self.link.send({"type": "resized", "capacity": capacity})
            elif serial == self.link.serial:
                self._greet()

        self._loop.background(survey, surveyed)
        self._cache_changed |= earlier.get("cache_bytes") != settings.get("cache_bytes")
        if any(earlier.get(name) != settings.get(name) for name in _JOB_SETTINGS):
            for job in self.jobs.values():
                if job.plan is not None:
                    self._prepare(job, {k: v for k, v in job.request.items() if k != "id"})

    def _greet(self) -> None:
        self.link.greet(
            {
                "type": "hello",
                "agent": self._id,
                "capacity": self._placement.capacity,
                "probe": self._facts,
                "root": self._layout.root,
                "incoming": self._layout.incoming,
                "outbox": self._layout.outbox,
                "held": list(self.results.attempts),
                "started": self.results.running(),
                "jobs": list(self.jobs),
            }
        )
        self.results.resend(self.jobs.values())

    def _on_ping(self, message: Message, _: bytes) -> None:
        loaded = (w for w in self.crew.workers if w.is_function and w.ready and not w.ending)
        warm = sorted({worker.operator for worker in loaded})
        self.link.send({"type": "pong", "id": message["id"], **self._vitals, "warm": warm})

    def _on_missing(self, message: Message, _: bytes) -> None:
        digests = checked(message["digests"])
        self._pins.lease(digests)
        self._answer_later(message, lambda: {"digests": self._store.missing(digests)})

    def _on_admit(self, message: Message, _: bytes) -> None:
        names = message["names"]
        checked([*names, *names.values()])
        self._pins.lease(names)
        self._cache_changed = True
        self._answer_later(message, lambda: self._store.admit(names))

    def _on_holds(self, message: Message, _: bytes) -> None:
        size, partial = message["size"], f"{self._layout.incoming}/{message['name']}"
        self._answer_later(
            message, lambda: {"found": self._store.has_size(size), "begun": os.path.exists(partial)}
        )

    def _on_packages(self, message: Message, _: bytes) -> None:
        settings, python = self._settings, message.get("python")
        self._answer_later(message, lambda: {"packages": self._planner.packages(settings, python)})

    def _on_restart(self, message: Message, _: bytes) -> None:
        self._reply(message, {"workers": self.crew.restart(message["operator"])})

    def _on_gc(self, message: Message, _: bytes) -> None:
        everything = bool(message.get("everything"))
        if everything:
            for worker in self.crew.idle():
                if not worker.last_job.is_open:
                    self.crew.end(worker)
        self._pins.expire(no_jobs=not self.jobs)
        self._answer_later(message, lambda: {"freed_bytes": self._collect_garbage(everything)})

    def _collect_garbage(self, everything: bool) -> int:
        limit = 0 if everything else self._cache_bytes()
        return self._evictor.evict(limit) + self._evictor.sweep(everything, bool(self.jobs))

    def _on_quit(self, message: Message, _: bytes) -> None:
        self._reply(message, {})
        if not self.results.attempts:
            self._loop.stop()

    def _on_open(self, request: Message, blob: bytes) -> None:
        job = self.jobs.get(request["job"])
        if job is None:
            job = self.jobs[request["job"]] = Job(request, blob)
        job.amend(request, blob)
        names = [job.checkpoint_name]
        for tree in trees_of(request):
            names.append(os.path.basename(self._store.tree_path(tree)))
            names += [entry[3] for entry in tree["entries"] if entry[3]]
        self._hold(job, names)
        self._prepare(job, request)

    def _hold(self, job: Job, names: list[str]) -> None:
        if job.is_open:
            job.pins += names
            self._pins.hold(names)

    def _prepare(self, job: Job, request: Message) -> None:
        settings, blob, has_gpu = self._settings, job.blob, bool(self._placement.capacity["gpus"])

        def note(text: str) -> None:
            self._loop.post(lambda: self.link.send({"type": "note", "job": job.id, "text": text}))

        def hold(name: str) -> None:
            self._loop.post(lambda: self._hold(job, [name]))

        def finish(plan: Plan | Exception) -> Any:
            if not job.is_open:
                return Refusal("the job was closed")
            if isinstance(plan, Exception):
                if job.plan is None and job.request is request:
                    self._give_up(job, self._explain(plan))
                return plan
            job.adopt(plan)
            self._loop.soon(self._dispatch)
            keys = {(plan.key, setup) for setup in plan.setups} if plan.is_function else set()
            return {"warm": sum(w.key in keys and not w.ending for w in self.crew.workers)}

        self._answer_later(
            request,
            lambda: self._planner.plan(request, blob, settings, has_gpu, note, hold),
            finish,
        )

    def _give_up(self, job: Job, reason: str) -> None:
        self._refuse(list(job.attempts), reason)
        self._close(job, keep_checkpoints=True)

    def _refuse(self, attempts: list[int], reason: str) -> None:
        for attempt in attempts:
            fields = {"cause": "node", "message": reason, "wall_s": 0.0, "cpu_s": 0.0}
            self.link.send({"type": "failed", "attempt": attempt, **fields})

    def _on_limit(self, message: Message, _: bytes) -> None:
        if message["job"] in self.jobs:
            self.jobs[message["job"]].max_workers = message["max_workers"]
            self._loop.soon(self._dispatch)

    def _on_close(self, message: Message, _: bytes) -> None:
        if message["job"] in self.jobs:
            self._close(self.jobs[message["job"]], bool(message.get("keep_checkpoints")))

    def _close(self, job: Job, keep_checkpoints: bool) -> None:
        job.is_open = False
        del self.jobs[job.id]
        self.results.forget(list(job.attempts))
        self.crew.abandon(job, cancelled=keep_checkpoints)
        if not keep_checkpoints:
            self.results.checkpoints.discard(job)
        self._pins.release(job.pins)
        self._cache_changed = True
        self._loop.soon(self._dispatch)

    def _on_start(self, message: Message, blob: bytes) -> None:
        job = self.jobs.get(message["job"])
        if job is None:
            self._refuse([task[0] for task in message["attempts"]], "the job is not open here")
            return
        attempts = self.results.accept(job, message["attempts"], blob)
        job.enqueue(attempts)
        if stranded := self._lender.stranded(attempts):
            self._give_back(stranded)
        self._loop.soon(self._dispatch)

    def _on_recall(self, message: Message, _: bytes) -> None:
        held = filter(None, map(self.results.attempts.get, message["attempts"]))
        # An attempt that failed to load has no worker either, but has let go of its task.
        self._give_back([a.id for a in held if a.worker is None and a.task and not a.announced])

    def _give_back(self, attempts: list[int]) -> None:
        self.results.forget(attempts)
        self.link.send({"type": "returned", "attempts": attempts})

    def _on_abort(self, message: Message, _: bytes) -> None:
        self.results.forget(message["attempts"])

    _on_confirm = _on_abort

    def _on_collected(self, message: Message, _: bytes) -> None:
        self.results.checkpoints.collected(message["attempt"], message["serial"])

    def _cache_bytes(self) -> int:
        limit = self._settings.get("cache_bytes")
        return _DEFAULT_CACHE_BYTES if limit is None else max(1, int(limit))

    def tick(self) -> None:
        now_s = time.monotonic()
        self.link.tick()
        self.results.checkpoints.tick()
        self._pins.expire(no_jobs=not self.jobs)
        if self._pins.changed:
            self._pins.changed = False
            self._cache_changed = True
            listing = self._pins.listing()
            self._loop.background(lambda: self._evictor.publish(listing))
        if now_s - self._vitals_s >= _VITALS_S:
            self._vitals_s = float("inf")
            self._loop.background(lambda: probe.vitals(self._layout.root), self._measured)
        if self._cache_changed and self._settings and now_s - self._evicted_s >= _EVICT_S:
            self._cache_changed, self._evicted_s = False, float("inf")
            self._loop.background(lambda: self._collect_garbage(False), self._evicted)

    def _measured(self, vitals: Any) -> None:
        self._vitals_s = time.monotonic()
        if isinstance(vitals, dict):
            self._vitals = vitals
            reserve = _MEMORY_RESERVE * self._facts.get("memory_bytes", 0)
            self.crew.tidy(memory_is_short=vitals["memory_free_bytes"] < reserve)

    def _evicted(self, _: object) -> None:
        self._evicted_s = time.monotonic()
