"""One node as the coordinator sees it, across however many links it takes."""

import asyncio
import logging
import random
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from pool.agent.wire import Message
from pool.config.nodes import Node
from pool.coordinator.contact import Contact, ContactLost, capacity_of
from pool.coordinator.hashing import hash_json
from pool.core.events import DrainRequested, LinkLost, NodeConfigured, NodeJoined
from pool.core.facts import NodeProfile, NodeStatus
from pool.errors import PoolError
from pool.transport.connect import connect
from pool.transport.link import AgentSettings, Link, LinkError
from pool.transport.rsync import Rsync

if TYPE_CHECKING:
    from pool.coordinator.driver import Driver

logger = logging.getLogger(__name__)

_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 20.0
# Failed logins in quick succession get the primary locked out.
_PAUSE_AFTER_REFUSAL_S = 600.0
_STEADY_LINK_S = 10.0
_ADDRESS = ("ssh", "port", "identity", "ssh_client", "root", "python")


def agent_settings(driver: "Driver", node: Node, *, persist: bool = True) -> AgentSettings:
    """One agent per node name, workspace and database, so that a copy of any starts its own."""
    workspace = driver.workspace
    root = node.root or (str(workspace.local_root) if node.is_local else "~/.pool")
    instance = hash_json((driver.store.id, str(workspace.root), node.name))[:12]
    return AgentSettings(root, instance, persist)


def profile_of(node: Node) -> NodeProfile:
    return NodeProfile(
        name=node.name,
        tags=frozenset(node.tags),
        operators=None if node.operators is None else frozenset(node.operators),
        slots=0 if node.slurm and not node.slurm.max else node.slots,
        enabled=node.enabled,
        lost_after_s=node.lost_after_s,
        local=node.is_local,
    )


class Peer:
    is_supply = False
    """It stands for nodes that come on demand, and is none itself."""

    def __init__(self, driver: "Driver", node: Node) -> None:
        self._driver = driver
        self.node = node
        self.rsync = Rsync(node, driver.cluster.access)
        self.landing = driver.workspace.run / "landing" / agent_settings(driver, node).instance
        """Where outputs arrive. It outlasts links, so that a broken transfer resumes."""
        self.contact: Contact | None = None
        """Set from the agent's hello until the link is lost."""
        self.hello: Message = {}
        self.trouble: str | None = None
        """Why there is no link."""
        self.refused = False
        self.tried_at = 0.0
        self.used_at = 0.0
        """When it was last given an attempt."""
        self.shipping = asyncio.Lock()
        """One transfer into a store at a time, so that no file is sent twice side by side."""
        self.settled = asyncio.Event()
        """The latest try at a link has succeeded or failed, and new settings have been answered."""
        self._poked = asyncio.Event()
        self._dialling: asyncio.Task[None] | None = None

    def introduce(self) -> None:
        """Tell the scheduler of the node as it is now."""
        self._driver.tell(NodeConfigured(profile_of(self.node)))
        if self.node.name in self._driver.store.drained:
            self._driver.tell(DrainRequested(self.node.name))

    def status(self) -> NodeStatus:
        return self._driver.scheduler.node_status(self.node.name)

    def members(self) -> list[str]:
        """The nodes that this one supplies, as a Slurm entry does."""
        return []

    def delay(self) -> str | None:
        """What holds up its supply, that the scheduler cannot know."""
        return None

    def start(self) -> None:
        """Keep a link up from now on."""
        if not self._dialling:
            self._dialling = self._driver.spawn(self._keep_linked())

    def stop(self) -> None:
        if self._dialling:
            self._dialling.cancel()
        self._dialling = None
        self.settled.set()
        self._driver.spawn(self.rsync.close())

    async def close(self) -> None:
        """An agent that holds no work leaves when asked."""
        with suppress(Exception):
            if self.contact:
                await asyncio.wait_for(self.contact.request("quit"), 2)
        self.stop()
        await self.rsync.close()

    def has_moved_from(self, old: Node) -> bool:
        return any(getattr(old, key) != getattr(self.node, key) for key in _ADDRESS)

    def update(self, node: Node) -> None:
        old, self.node = self.node, node
        if self.has_moved_from(old):
            self._driver.spawn(self.rsync.close())
            self.rsync = Rsync(node, self._driver.cluster.access)
            if self._dialling:
                self._dialling.cancel()
                self._dialling = None
                self.settled.clear()
                self.start()
        elif self.contact and old != node:
            self.settled.clear()
            self.contact.configure()

    def poke(self) -> None:
        """Try again now, if there is no link and no try under way."""
        if self._dialling and not self.contact and self.settled.is_set():
            self.settled.clear()
            self._poked.set()

    def drop_link(self, why: str) -> None:
        if self.contact:
            self.contact.close(ContactLost(f"{self.node.name}: {why}"))

    async def _keep_linked(self) -> None:
        pause_s = _FIRST_PAUSE_S
        while True:
            self.tried_at = time.monotonic()
            try:
                settings = agent_settings(self._driver, self.node)
                link = await connect(self.node, settings, self._driver.cluster.access)
            except (LinkError, OSError) as error:
                self._lost(error)
            else:
                await self.serve(link)
                # Whatever broke the link has likely broken rsync's connection too, unnoticed.
                await self.rsync.close()
                if time.monotonic() - self.tried_at > _STEADY_LINK_S:
                    pause_s = _FIRST_PAUSE_S
            self._poked.clear()
            wait_s = _PAUSE_AFTER_REFUSAL_S if self.refused else pause_s * random.uniform(0.8, 1.2)
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._poked.wait(), wait_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    async def serve(self, link: Link) -> None:
        """Work with the agent on this link until the link is lost."""
        contact = self._open_contact(link)
        why: BaseException = ContactLost(f"{self.node.name}: the link was closed.")
        try:
            why = await contact.run()
        finally:
            if self.contact in (contact, None):
                self.contact = None
                self._lost(why)

    def _open_contact(self, link: Link) -> Contact:
        return Contact(self._driver, self, link)

    def _lost(self, why: BaseException) -> None:
        if not isinstance(why, PoolError):
            logger.error("lost %s", self.node.name, exc_info=why)
            why = PoolError(f"{self.node.name}: the link broke down: {why!r}")
        self.trouble = str(why)
        self.refused = isinstance(why, LinkError) and why.refused
        reason = self.trouble.removeprefix(f"{self.node.name}: ")
        self._driver.tell(LinkLost(self.node.name, self.refused, reason=reason))
        self.settled.set()

    def joined(self, contact: Contact) -> None:
        driver, hello = self._driver, contact.hello
        same_agent = hello["agent"] == self.hello.get("agent")
        first_hello = not self.hello
        self.contact, self.hello, self.trouble, self.refused = contact, hello, None, False
        held = frozenset(map(int, hello["held"]))
        for job in map(int, hello["jobs"]):
            # A job that began here, known to an agent never met, is another with the same id:
            # a power cut took that one from the database.
            live = driver.jobs.get(job)
            if live is None or (first_hello and not live.continued):
                unfinished = driver.store.jobs.is_resumable(job)
                contact.send("close", job=job, keep_checkpoints=unfinished)
        driver.tell(NodeJoined(self.node.name, capacity_of(hello), held, same_agent))
        self.settled.set()
