"""One Slurm allocation: queued, then an ordinary node with a single link, then gone."""

import asyncio
import os
import shutil
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from pool.agent.wire import Message
from pool.config.nodes import Node
from pool.coordinator.contact import Contact
from pool.coordinator.peer import Peer, agent_settings
from pool.core.events import LinkLost, NodeRemoved
from pool.transport import slurm
from pool.transport.connect import connect
from pool.transport.link import Link, LinkError

if TYPE_CHECKING:
    from pool.coordinator.allocations import Allocations
    from pool.coordinator.driver import Driver

_DOUBT_S = 1.0


def member_of(entry: Node, name: str) -> Node:
    return replace(entry, name=name, tags=[entry.name, *entry.tags])


class Allocation(Peer):
    def __init__(self, driver: "Driver", source: "Allocations", name: str) -> None:
        super().__init__(driver, member_of(source.node, name))
        self._source = source
        # Allocations share a store, so the second to need a file finds it there.
        self.shipping = source.shipping
        self.job_name = source.job_prefix + os.urandom(3).hex()
        self.queued_because: str | None = None
        """Slurm's reason, once the request has been seen in its queue."""
        self.granted_at: float | None = None
        self.leaving = False

    @property
    def is_in_line(self) -> bool:
        """Slurm has queued the request, and will grant it in time."""
        reason = self.queued_because
        is_pending = self.granted_at is None and not self.leaving
        return is_pending and reason is not None and not slurm.is_hopeless(reason)

    def release(self) -> None:
        """Withdraw the request, or give the allocation back once it has finished its work."""
        if self.leaving:
            return
        self.leaving = True
        if self.granted_at is None:
            self.stop()
        else:
            self._driver.tell(NodeRemoved(self.node.name))

    def start(self) -> None:
        self._dialling = self._driver.spawn(self._hold())
        self._dialling.add_done_callback(lambda _: self._source.ended(self))

    def poke(self) -> None:
        """The agent ends with its link, so there is nothing to try again."""

    async def _hold(self) -> None:
        cluster = self._driver.cluster
        settings = agent_settings(self._driver, self.node, persist=False)
        launcher = slurm.launcher(self.node, self.job_name)
        try:
            link = await connect(self.node, settings, cluster.access, launcher)
        except LinkError as error:
            self._source.failed(slurm.as_refusal(self._source.node, error))
            return
        self.granted_at = self.used_at = time.monotonic()
        cluster.peers[self.node.name] = self
        self.introduce()
        self._source.accepted()
        try:
            await self.serve(link)
        finally:
            self._driver.store.drained.remove(self.node.name)
            shutil.rmtree(self.landing, ignore_errors=True)

    def _open_contact(self, link: Link) -> Contact:
        return _DoubtingContact(self._driver, self, link)

    def _lost(self, why: BaseException) -> None:
        name, words = self.node.name, str(why).removeprefix(f"{self.node.name}: ")
        ending = slurm.ending(words)
        # An agent that is killed, as for memory, may be a fragment's doing: that loss must count,
        # or such a fragment would go through allocations for ever.
        was_killed = not ending and any(sign in words for sign in ("Killed", "Out Of Memory"))
        reason = "it was given back" if self.leaving and not ending else ending or words
        self._driver.note(f"the allocation ended: {reason}", node=name)
        self._driver.tell(LinkLost(name, gone=not was_killed, reason=reason))
        self._driver.tell(NodeRemoved(name))
        self.settled.set()


class _DoubtingContact(Contact):
    """Slurm signals every process at once, and an operator may be seen to die before the agent.

    So a failure is believed only if the link outlives it for a moment.
    """

    def _handle(self, message: Message, blob: bytes) -> None:
        if message["type"] == "failed":
            self.spawn(self._believe_later(message, blob))
        else:
            super()._handle(message, blob)

    async def _believe_later(self, message: Message, blob: bytes) -> None:
        await asyncio.sleep(_DOUBT_S)
        super()._handle(message, blob)
