"""One link to an agent, from hello to loss: requests, heartbeats, and who handles each message."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from pool.agent.wire import Message
from pool.config.nodes import Node
from pool.coordinator import versions
from pool.coordinator.collecting import Collector
from pool.coordinator.staging import Stager
from pool.core import events
from pool.core.facts import Capacity
from pool.errors import PoolError
from pool.transport.link import Link
from pool.transport.rsync import TransferError

if TYPE_CHECKING:
    from pool.coordinator.driver import Driver
    from pool.coordinator.peer import Peer

HEARTBEAT_S = 2.0
_HELLO_WITHIN_S = 60.0


class Refusal(PoolError):
    """The agent answered a request with an error."""


class ContactLost(PoolError):
    pass


def capacity_of(message: Message) -> Capacity:
    given = message["capacity"]
    return Capacity(int(given["slots"]), int(given["memory_bytes"]), tuple(given["gpus"]))


def configuration_of(node: Node) -> Message:
    names = ("slots", "memory_bytes", "gpus", "env", "env_file", "nice", "cache_bytes")
    return {"node": node.name, **{name: getattr(node, name) for name in names}}


class Contact:
    def __init__(self, driver: "Driver", peer: "Peer", link: Link) -> None:
        self.driver, self.peer, self.link = driver, peer, link
        self.node = peer.node.name
        self.hello: Message = {}
        self.pong: Message = {}
        self.started_at: dict[int, float] = {}
        """When each long-running attempt started."""
        self.stager = Stager(self)
        self.collector = Collector(self)
        self._ids = itertools.count(1)
        self._replies: dict[int, asyncio.Future[Message]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._pinged_at: dict[int, float] = {}
        self._round_trips_s: deque[float] = deque(maxlen=8)
        self._heard_at = 0.0

    @property
    def rtt_s(self) -> float:
        """The least of the latest, since a ping may queue behind data."""
        return min(self._round_trips_s, default=0.0)

    async def run(self) -> BaseException:
        """Serve the link until it is lost, and say why it was."""
        self.configure()
        self.spawn(self._listen())
        self.spawn(self._beat())
        try:
            return await asyncio.shield(self._closed)
        finally:
            self.close(ContactLost(f"{self.node}: the link was closed."))
            self.link.close()
            for task in self._tasks:
                task.cancel()
            for reply in self._replies.values():
                if not reply.done():
                    reply.set_result({"closed": True})
            self.stager.give_back()

    def close(self, why: BaseException) -> None:
        if not self._closed.done():
            self._closed.set_result(why)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Whatever goes wrong there, as with a malformed message, costs only this link."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.close(error)

    def send(self, kind: str, blob: bytes = b"", /, **fields: Any) -> None:
        if not self._closed.done():
            self.link.send({"type": kind, **fields}, blob)

    async def request(self, kind: str, blob: bytes = b"", /, **fields: Any) -> Message:
        number = next(self._ids)
        reply: Message = {"closed": True}
        if not self._closed.done():
            self._replies[number] = asyncio.get_running_loop().create_future()
            self.send(kind, blob, id=number, **fields)
            try:
                reply = await self._replies[number]
            finally:
                del self._replies[number]
        if "closed" in reply:
            raise ContactLost(f"{self.node}: the link was lost. Try again when it is back.")
        if "missing" in reply:
            raise TransferError(self.node, reply["error"])
        if "error" in reply:
            raise Refusal(reply["error"])
        return reply

    def configure(self) -> None:
        self.send("configure", **configuration_of(self.peer.node))

    def _ping(self) -> None:
        number = next(self._ids)
        self._pinged_at[number] = time.monotonic()
        self.send("ping", id=number)

    async def _beat(self) -> None:
        deadline_s = self.driver.clock.now_s() + _HELLO_WITHIN_S
        while self.hello or self.driver.clock.now_s() < deadline_s:
            await asyncio.sleep(HEARTBEAT_S)
            self._ping()
            locate = self.driver.scheduler.locate
            self.started_at = {a: at for a, at in self.started_at.items() if locate(a)}
        raise ContactLost(f"{self.node}: the agent started, but did not answer.")

    async def _listen(self) -> None:
        while True:
            for message, blob in await self.link.receive():
                self._handle(message, blob)
            if self.hello and time.monotonic() - self._heard_at > HEARTBEAT_S / 4:
                self._tell_heard()

    def _tell_heard(self) -> None:
        self._heard_at = time.monotonic()
        self.driver.tell(events.NodeHeard(self.node, self.rtt_s))

    def _handle(self, message: Message, blob: bytes) -> None:
        tell, node = self.driver.tell, self.node
        job = self.driver.jobs.get(message.get("job", -1))
        match message["type"]:
            case "finished":
                self.collector.finished(message, blob)
            case "failed":
                self.collector.failed(message)
            case "checkpoint":
                self.collector.checkpoint(message)
            case "log" if job:
                fragment = message["fragment"]
                job.write_log(node, None if fragment is None else int(fragment), blob)
            case "note" if job:
                job.activity[node] = str(message["text"])
                self.driver.note(job.activity[node], job.id, node)
            case "loaded" if job:
                tell(events.WorkerLoaded(job.id, node, float(message["load_s"])))
            case "versions" if job:
                versions.check_worker(self.driver, job, node, message["versions"])
            case "started":
                self._started(message["attempts"])
            case "returned":
                tell(events.AttemptsReturned(node, list(map(int, message["attempts"]))))
            case "reply" if (reply := self._replies.get(message["id"])) and not reply.done():
                reply.set_result(message)
            case "pong":
                self.pong = message
                self._round_trips_s.append(time.monotonic() - self._pinged_at.pop(message["id"]))
                self._tell_heard()
            case "resized":
                tell(events.NodeResized(node, capacity_of(message)))
                self.peer.settled.set()
            case "hello":
                self.hello = message
                self._ping()
                self.peer.joined(self)
                self._started(message["started"])

    def _started(self, attempts: list[int]) -> None:
        attempts = list(map(int, attempts))
        self.started_at.update(dict.fromkeys(attempts, time.time()))
        self.driver.tell(events.AttemptsStarted(self.node, attempts))
