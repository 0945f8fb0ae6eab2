"""The way back: results, failures and checkpoints. Nothing that a peer says is taken on trust."""

import asyncio
import stat
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from msgspec import Struct

from pool.agent.wire import Message
from pool.coordinator import outputs
from pool.coordinator.hashing import hash_file
from pool.coordinator.job import LiveJob
from pool.coordinator.outputs import BadOutput, Output
from pool.core import events
from pool.core.facts import Cause
from pool.errors import PoolError
from pool.transport.rsync import TransferError

if TYPE_CHECKING:
    from pool.coordinator.contact import Contact

_PULL_BYTES = 256 << 20
_PAUSES_S = (1, 3, 10, None)
"""After each failed pull. A finished result is worth some patience before it is computed again."""


class _Pickup(Struct):
    """Files in the agent's outbox, with their sizes and digests, and what to do about them."""

    attempt: int
    files: dict[str, tuple[int, str]]
    arrived: Callable[[list[Path]], None]
    failed: Callable[[Exception], None]


class Collector:
    def __init__(self, contact: "Contact") -> None:
        self._contact, self._driver, self._node = contact, contact.driver, contact.node
        self._locate = partial(self._driver.scheduler.locate, node=self._node)
        self._pickups: deque[_Pickup] = deque()
        self._task: asyncio.Task[None] | None = None
        self._saving: set[int] = set()
        """Attempts with a checkpoint on its way."""

    def finished(self, message: Message, blob: bytes) -> None:
        driver = self._driver
        payloads, locate = driver.arrivals.payloads, driver.scheduler.locate
        attempts, walls_s = list(map(int, message["attempts"])), list(map(float, message["wall_s"]))
        complete, durations_s, settled = [], [], []
        spent: dict[int, list[float]] = {}
        start = 0
        for attempt, wall_s, cpu_s, listed in zip(
            attempts, walls_s, message["cpu_s"], message["outputs"], strict=True
        ):
            simple = not isinstance(listed, list)
            size = (listed or 0) if simple else sum(o[3] for o in listed if o[4] is None)
            inline, start = blob[start : start + size], start + size
            if (place := locate(attempt, self._node)) is None:
                settled.append(attempt)
                continue
            times = spent.setdefault(place[0], [0.0, 0.0])
            times[0] += wall_s
            times[1] += cpu_s
            if simple and size <= outputs.ROW_BYTES:
                if size:
                    payloads[attempt] = (None, inline)
            else:
                listed = [["value", "", False, size, None]] if simple else listed
                if not self._take(driver.jobs[place[0]], attempt, wall_s, listed, inline):
                    continue
            complete.append(attempt)
            durations_s.append(wall_s)
        for job, (wall_s, cpu_s) in spent.items():
            self.charge(job, wall_s, cpu_s)
        self._succeeded(complete, durations_s)
        self._settle(settled)

    def _take(
        self, job: LiveJob, attempt: int, wall_s: float, listed: list[list[object]], inline: bytes
    ) -> bool:
        """True if the result is complete now, and not left to rsync or refused."""
        try:
            found = outputs.parse_outputs(listed)
            remote = {
                outputs.part_name(attempt, position): (output.size, output.place)
                for position, output in enumerate(found)
                if output.place is not None
            }
            if not remote:
                self._keep(job, attempt, found, inline)
                return True
        except (BadOutput, OSError) as error:
            self._refuse(job, attempt, error)
            return False

        def arrived(files: list[Path]) -> None:
            job.parts.mkdir(exist_ok=True)
            for file in files:
                file.replace(job.parts / file.name)
            self._keep(job, attempt, found, inline)
            self._succeeded([attempt], [wall_s])

        self._enqueue(_Pickup(attempt, remote, arrived, lambda e: self._refuse(job, attempt, e)))
        return False

    def _keep(self, job: LiveJob, attempt: int, found: list[Output], inline: bytes) -> None:
        self._driver.arrivals.payloads[attempt] = outputs.keep(job.parts, attempt, found, inline)

    def _succeeded(self, attempts: list[int], durations_s: list[float]) -> None:
        if attempts:
            self._driver.tell(events.AttemptsSucceeded(self._node, attempts, durations_s))
            self._settle(attempts)

    def _settle(self, attempts: list[int]) -> None:
        if attempts:
            self._driver.arrivals.unconfirmed.setdefault(self._node, []).extend(attempts)
            self._driver.wake()

    def _refuse(self, job: LiveJob, attempt: int, error: Exception) -> None:
        if isinstance(error, OSError):
            self._driver.finisher.fail(
                job,
                f"Job {job.id} cannot keep its results in {job.folder}: {error.strerror}. "
                f"Make room there, as with `pool gc`, then `pool resume {job.id}`.",
            )
        else:
            self._fail(attempt, "error" if isinstance(error, BadOutput) else "transfer", str(error))

    def _fail(self, attempt: int, cause: Cause, text: str) -> None:
        self._driver.tell(events.AttemptFailed(self._node, attempt, cause, text))
        self._settle([attempt])

    def failed(self, message: Message) -> None:
        attempt, wall_s = int(message["attempt"]), float(message["wall_s"])
        cause: Cause = message["cause"]
        if cause not in get_args(Cause):
            raise BadOutput(f"an attempt failed of an unknown cause, {cause!r}")
        if place := self._locate(attempt):
            self.charge(place[0], wall_s, float(message["cpu_s"]))

        def report(_: object = None) -> None:
            self._driver.arrivals.failed_after_s[attempt] = wall_s
            self._fail(attempt, cause, str(message["message"]))

        if attempt in self._saving:
            # The retry must start from the checkpoint that is still on its way.
            self._enqueue(_Pickup(attempt, {}, report, report))
        else:
            report()

    def charge(self, job_id: int, wall_s: float, cpu_s: float) -> None:
        if not (job := self._driver.jobs.get(job_id)):
            return
        plan, capacity = job.plan, self._driver.scheduler.node_status(self._node).capacity
        spent = self._driver.arrivals.spent(job_id, self._node)
        spent.busy_s += wall_s * plan.cpus
        spent.cpu_s += cpu_s
        if capacity:
            spent.gpu_s += wall_s * (bool(capacity.gpus) if plan.gpus == "prefer" else plan.gpus)
            share = plan.cpus / max(plan.cpus, capacity.slots)
            spent.cost += self._contact.peer.node.price_per_hour * share * wall_s / 3600

    def checkpoint(self, message: Message) -> None:
        attempt, serial = int(message["attempt"]), int(message["serial"])
        entries = [(outputs.check_name(n), x, size, sha) for n, x, size, sha in message["entries"]]
        files = {f"{attempt}-c{serial}-{i}": (e[2], e[3]) for i, e in enumerate(entries)}

        def collected(_: object = None) -> None:
            self._saving.discard(attempt)
            self._contact.send("collected", attempt=attempt, serial=serial)

        def arrived(paths: list[Path]) -> None:
            if place := self._locate(attempt):
                self._driver.jobs[place[0]].checkpoints.save(place[1], entries, paths)
            collected()

        self._saving.add(attempt)
        self._enqueue(_Pickup(attempt, files, arrived, collected))

    def _enqueue(self, pickup: _Pickup) -> None:
        self._pickups.append(pickup)
        if not self._task or self._task.done():
            self._task = self._contact.spawn(self._pick_up_all())

    async def _pick_up_all(self) -> None:
        landing = self._contact.peer.landing
        while self._pickups:
            batch, room = [], _PULL_BYTES
            while self._pickups and room > 0:
                batch.append(self._pickups.popleft())
                room -= sum(size for size, _ in batch[-1].files.values())
            trouble = await self._pull(batch, landing)
            for pickup in batch:
                await self._hand_over(pickup, landing, trouble)

    async def _pull(self, batch: list[_Pickup], landing: Path) -> Exception | None:
        contact, locate = self._contact, self._locate
        for pause_s in _PAUSES_S:
            wanted = (pickup.files for pickup in batch if locate(pickup.attempt))
            sizes = {name: size for files in wanted for name, (size, _) in files.items()}
            try:
                if sizes:
                    landing.mkdir(parents=True, exist_ok=True)
                    await contact.peer.rsync.pull(contact.hello["outbox"], sizes, landing)
                break
            except OSError as error:
                return error
            except TransferError as error:
                if error.lasting or pause_s is None:
                    return error
                await asyncio.sleep(pause_s)
        return None

    async def _hand_over(self, pickup: _Pickup, landing: Path, trouble: Exception | None) -> None:
        paths = [landing / name for name in pickup.files]
        try:
            expected, travelled = list(pickup.files.values()), bool(self._contact.peer.node.ssh)
            whole = await asyncio.to_thread(_all_match, paths, expected, travelled)
            if not self._locate(pickup.attempt):
                self._settle([pickup.attempt])
            elif whole:
                pickup.arrived(paths)
            else:
                pickup.failed(trouble or PoolError("an output did not match its digest"))
        except OSError as error:
            pickup.failed(error)
        for path in paths:
            path.unlink(missing_ok=True)


def _all_match(paths: list[Path], expected: list[tuple[int, str]], travelled: bool) -> bool:
    for path, (size, sha256) in zip(paths, expected, strict=True):
        try:
            found = path.lstat()
        except FileNotFoundError:
            return False
        if not stat.S_ISREG(found.st_mode) or found.st_size != size:
            return False
        if travelled and hash_file(path) != sha256:
            return False
    return True
