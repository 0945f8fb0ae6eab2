"""The private socket: one call per connection, as lines of JSON.

A request is {"call", "args", "caller"}. The answer is any number of {"item"}, then {"result"} or
{"error"}. A client that hangs up abandons its call, never a job.
"""

import asyncio
import inspect
import json
import logging
import sqlite3
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

from pool.coordinator.caller import Caller
from pool.coordinator.driver import Driver
from pool.coordinator.housekeeping import Housekeeper
from pool.coordinator.job_calls import Answer, JobCalls
from pool.coordinator.pool_calls import PoolCalls
from pool.coordinator.standing import StandingJobs
from pool.errors import NotFound, PoolError, TryLater, UsageError

logger = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 64 << 20


def error_reply(error: BaseException, data: Path) -> dict[str, Any]:
    kinds = (NotFound, UsageError, TryLater)
    kind = next((kind for kind in kinds if isinstance(error, kind)), PoolError)
    if isinstance(error, PoolError):
        message = str(error)
    elif isinstance(error, sqlite3.OperationalError) or getattr(error, "errno", None):
        message = (
            f"pool cannot go on with its state in {data}: {error}. If the disk is full, make room. "
            "Unfinished jobs continue with the next command."
        )
    else:
        message = f"pool hit a bug of its own: {error!r}. See {data}/run/coordinator.log."
    return {"error": {"kind": kind.__name__, "message": message}}


class Server:
    def __init__(self, driver: Driver, on_first_caller: Callable[[Caller], None]) -> None:
        self._driver = driver
        self._on_first_caller: Callable[[Caller], None] | None = on_first_caller
        self.housekeeper = Housekeeper(driver)
        self._standing = StandingJobs(driver)
        self._calls: dict[asyncio.Task[None], asyncio.StreamWriter] = {}
        self.used_at = time.monotonic()
        self.stop_asked = asyncio.Event()
        self._stoppers: list[asyncio.StreamWriter] = []

    @property
    def is_busy(self) -> bool:
        return bool(self._calls or self._driver.jobs)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, ValueError):
            request = json.loads(await reader.readline())
            if request["call"] == "stop":
                self._stop(writer, **request["args"])
                return
            if not self.stop_asked.is_set():
                call = asyncio.create_task(self._answer(request, writer))
                self._calls[call] = writer
                try:
                    await reader.read()
                finally:
                    call.cancel()
                    del self._calls[call]
                    self.used_at = time.monotonic()
        writer.close()

    def _stop(self, writer: asyncio.StreamWriter, force: bool = False) -> None:
        driver = self._driver
        for job in list(driver.jobs.values()):
            if job.plan.standing:
                driver.finisher.end(job, "done", {"exit_status": 0})
            elif force:
                driver.finisher.cancel(job)
        self._stoppers.append(writer)
        self.stop_asked.set()

    async def say_goodbye(self, why: BaseException | None) -> None:
        """Whoever asked for the stop hears last, when all else is closed."""
        await asyncio.sleep(0)
        for call, writer in self._calls.items():
            if why and call.cancel():
                _write(writer, error_reply(why, self._driver.workspace.data))
            writer.close()
        await self._driver.cluster.close()

    def answer_stop(self) -> None:
        left = self._driver.store.jobs.in_state("queued", "running")
        for writer in self._stoppers:
            _write(writer, {"result": {"jobs": left}})

    async def _answer(self, request: dict[str, Any], writer: asyncio.StreamWriter) -> None:
        try:
            outcome = self._method(request)(**request["args"])
            result = await (outcome if inspect.iscoroutine(outcome) else _stream(outcome, writer))
            reply = {"result": result}
        except ConnectionError:
            return
        except Exception as error:
            if not isinstance(error, PoolError):
                logger.exception("%s failed", request["call"])
            reply = error_reply(error, self._driver.workspace.data)
        _write(writer, reply)
        writer.close()

    def _method(self, request: dict[str, Any]) -> Callable[..., Any]:
        driver, name = self._driver, request["call"]
        caller = Caller(Path(request["caller"]["cwd"]), request["caller"]["env"])
        if config := caller.env.get("POOL_SSH_CONFIG"):
            caller.env["POOL_SSH_CONFIG"] = config if config == "none" else str(caller.cwd / config)
        driver.cluster.meet(caller)
        if first := self._on_first_caller:
            self._on_first_caller = None
            first(caller)
        for calls in (
            JobCalls(driver, self._standing, caller),
            PoolCalls(driver, self.housekeeper, caller),
        ):
            if not name.startswith("_") and (method := getattr(calls, name, None)):
                found: Callable[..., Any] = method
                return found
        raise UsageError(f"The running coordinator has no `{name}`. End it with `pool stop`.")


async def _stream(items: Any, writer: asyncio.StreamWriter) -> object:
    async with aclosing(items):
        async for item in items:
            if isinstance(item, Answer):
                return item.result
            _write(writer, {"item": item})
            await writer.drain()
    return None


def _write(writer: asyncio.StreamWriter, reply: dict[str, Any]) -> None:
    writer.write(json.dumps(reply).encode() + b"\n")
