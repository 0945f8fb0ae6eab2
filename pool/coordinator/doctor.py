"""`pool doctor`: everything that a job needs of a node, tried afresh and apart from any job."""

import asyncio
import os
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pool.agent.wire import Message
from pool.config.nodes import Node
from pool.coordinator.contact import configuration_of
from pool.coordinator.driver import Driver
from pool.coordinator.peer import agent_settings
from pool.errors import PoolError
from pool.shapes import Check
from pool.transport import slurm
from pool.transport.connect import connect
from pool.transport.link import Access, AgentSettings, Link, LinkError
from pool.transport.rsync import Rsync, TransferError
from pool.units import show_size

_ANSWER_S = 30.0
_LOW_DISK_BYTES = 200 << 20
_PROBE_BYTES = (64 << 10, 16 << 20)


async def examine_all(
    driver: Driver, nodes: list[Node], env: dict[str, str], quick: bool
) -> AsyncIterator[Check]:
    """A node's findings come together, as soon as it has them all."""
    # Sockets of its own, so that no login that is already open can stand in for a new one.
    with tempfile.TemporaryDirectory(dir=driver.cluster.access.sockets, prefix="") as sockets:
        access = Access(Path(sockets), env)
        exams = [asyncio.create_task(_Exam(driver, node, access).run(quick)) for node in nodes]
        try:
            for exam in asyncio.as_completed(exams):
                for check in await exam:
                    yield check
        finally:
            for task in exams:
                task.cancel()


class _Exam:
    def __init__(self, driver: Driver, node: Node, access: Access) -> None:
        self._driver, self._node, self._access = driver, node, access
        self._checks: list[Check] = []

    def _found(self, check: str, detail: str, fix: str | None = None) -> None:
        node = self._node.name
        self._checks.append(
            {"node": node, "check": check, "ok": fix is None, "detail": detail, "fix": fix}
        )

    def _failed(self, check: str, error: LinkError | TransferError) -> None:
        fix = error.fix or "Try the same by hand with ssh, and mend what it reports."
        detail = str(error).removeprefix(f"{self._node.name}: ").replace(fix, "")
        self._found(check, detail.strip(), fix)

    async def run(self, quick: bool) -> list[Check]:
        usual = agent_settings(self._driver, self._node)
        settings = AgentSettings(usual.root, f"doctor{os.urandom(3).hex()}", persist=False)
        started = time.monotonic()
        try:
            link = await connect(self._node, settings, self._access)
        except LinkError as error:
            self._failed("login", error)
            return self._checks
        try:
            self._found("login", f"{link.client}, {time.monotonic() - started:.2f} s")
            await self._examine(link, quick)
        except LinkError as error:
            self._failed("agent", error)
        except (asyncio.TimeoutError, PoolError) as error:
            detail = str(error) or "it did not answer"
            self._found("agent", detail, "See whether the machine is overloaded, or its disk full.")
        finally:
            link.close()
        return self._checks

    async def _examine(self, link: Link, quick: bool) -> None:
        node = self._node
        hello = await _ask(link, "hello", type="configure", **configuration_of(node))
        probe = hello["probe"]
        self._found("python", f"{probe['python']} on {probe['platform']}")
        if node.slurm:
            await self._slurm()
        if quick:
            return
        round_trips_s = []
        for number in range(5):
            sent = time.monotonic()
            pong = await _ask(link, "pong", type="ping", id=number)
            round_trips_s.append(time.monotonic() - sent)
        self._found("round trip", f"{min(round_trips_s) * 1000:.1f} ms")
        self._found("cores", f"{probe['cores']}, with {show_size(probe['memory_bytes'])} of memory")
        self._disk(pong["disk_free_bytes"], hello["root"])
        self._gpus(probe["gpus"])
        await self._rsync(hello["incoming"])

    async def _slurm(self) -> None:
        try:
            await slurm.rehearse(self._node, self._access)
            self._found("slurm", "it would accept an allocation")
        except LinkError as error:
            self._failed("slurm", error)

    def _disk(self, free_bytes: int, root: str) -> None:
        fix = "Run `pool gc --all`, free some space, or set `root` to a larger disk."
        detail = f"{show_size(free_bytes)} free in {root}"
        self._found("disk", detail, fix if free_bytes < _LOW_DISK_BYTES else None)

    def _gpus(self, gpus: list[Message]) -> None:
        detail = ", ".join(gpu["name"] for gpu in gpus) or "none"
        fix = None
        if (wanted := self._node.gpus or 0) > len(gpus) and not self._node.slurm:
            detail += f", but nodes.toml says {wanted}"
            fix = "See that `nvidia-smi` works there, or correct `gpus`."
        self._found("gpus", detail, fix)

    async def _rsync(self, folder: str) -> None:
        rsync = Rsync(self._node, self._access)
        try:
            # The first, small round also pays for rsync's login.
            for size in _PROBE_BYTES:
                out_s, back_s = await self._there_and_back(rsync, folder, size)
            self._found("rsync", "a file went there and came back the same")
            rates = (f"{show_size(int(size / taken_s))}/s" for taken_s in (out_s, back_s))
            self._found("bandwidth", "{} out, {} back".format(*rates))
        except TransferError as error:
            self._failed("rsync", error)
        finally:
            with suppress(PoolError):
                await rsync.close()

    async def _there_and_back(self, rsync: Rsync, folder: str, size: int) -> tuple[float, float]:
        with tempfile.TemporaryDirectory(dir=self._driver.workspace.run) as scratch:
            name, data = f"probe{size}", os.urandom(size)
            original = Path(scratch, "original")
            original.write_bytes(data)
            started = time.monotonic()
            await rsync.push({name: original}, folder)
            pushed = time.monotonic()
            await rsync.pull(folder, {name: size}, Path(scratch))
            if Path(scratch, name).read_bytes() != data:
                raise PoolError("a file came back changed")
            return pushed - started, time.monotonic() - pushed


async def _ask(link: Link, answer: str, **message: Any) -> Message:
    link.send(message)
    while True:
        for reply, _ in await asyncio.wait_for(link.receive(), _ANSWER_S):
            if reply["type"] == answer:
                return reply
