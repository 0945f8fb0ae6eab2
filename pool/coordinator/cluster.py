"""The nodes: kept in step with nodes.toml, and handed the scheduler's commands."""

import asyncio
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pool.config.nodes import LOCAL, Node, load_nodes
from pool.config.tomlfile import read_text, text_if_any
from pool.coordinator.caller import Caller
from pool.coordinator.job import LiveJob
from pool.coordinator.peer import Peer
from pool.core import commands as do
from pool.core import events
from pool.core.facts import JobPolicy
from pool.errors import NotFound, UsageError
from pool.formats.pieces import stamp_of
from pool.transport.link import Access

if TYPE_CHECKING:
    from pool.coordinator.driver import Driver

_WATCH_S = 0.4
_SURVEY_S = 5.0
_LOGIN_S = 60.0
_BETWEEN_REFUSALS_S = 60.0


class Cluster:
    def __init__(self, driver: "Driver", sockets: Path) -> None:
        self._driver = driver
        self.access = Access(sockets, dict(os.environ))
        self.nodes: dict[str, Node] = {LOCAL: Node(name=LOCAL)}
        """The last nodes file that was good."""
        self.error: UsageError | None = None
        """What is wrong with the file as it is now."""
        self.peers: dict[str, Peer] = {}
        self._stamp: str | None = None
        self._started = False

    def meet(self, caller: Caller) -> None:
        """Log in as the latest caller would. The first one sets the links going."""
        env = self.access.env
        agent = env.get("SSH_AUTH_SOCK", "")
        # A command from cron must not take the SSH agent away from jobs that need it.
        kept = {"SSH_AUTH_SOCK": agent} if os.path.exists(agent) else {}
        config = {name: env[name] for name in ("POOL_SSH_CONFIG",) if name in env}
        env.clear()
        env.update({**kept, **config, **caller.env})
        if not self._started:
            self._started = True
            self._reload()
            self._driver.spawn(self._watch())

    def current_nodes(self) -> dict[str, Node]:
        """The nodes for a new job, which a broken file refuses."""
        self._reload()
        if self.error:
            raise UsageError(str(self.error))
        return self.nodes

    def _stamp_now(self) -> str:
        try:
            return stamp_of(self._driver.workspace.nodes_file.stat())
        except OSError:
            return ""

    async def _watch(self) -> None:
        seen = self._stamp
        while True:
            await asyncio.sleep(_WATCH_S)
            self._driver.clock.now_s()
            previous, seen = seen, self._stamp_now()
            if seen == previous:
                self._reload()

    def _reload(self) -> None:
        if (stamp := self._stamp_now()) == self._stamp:
            return
        self._stamp = stamp
        nodes = self._read_nodes()
        gone, self.nodes = self.nodes.keys() - nodes.keys(), nodes
        for name in gone:
            self._driver.tell(events.NodeRemoved(name))
            if self._is_supply(name):
                self.peers.pop(name).stop()
        for node in nodes.values():
            peer = self.add(node)
            if node.enabled:
                peer.start()

    def _read_nodes(self) -> dict[str, Node]:
        """A copy of the last good file is kept, for jobs that a new coordinator continues."""
        workspace = self._driver.workspace
        copy = workspace.run / "last-good-nodes.toml"
        try:
            text = text_if_any(workspace.nodes_file)
            nodes, self.error = load_nodes(workspace, text), None
        except UsageError as error:
            self.error = error
            self._driver.note(f"nodes.toml is not used as it is: {error}")
            with suppress(UsageError):
                return load_nodes(workspace, read_text(copy))
            return self.nodes
        with suppress(OSError):
            copy.with_suffix(".new").write_bytes(text.encode())
            copy.with_suffix(".new").replace(copy)
        return nodes

    def add(self, node: Node) -> Peer:
        """Make a node known, or bring it up to date. This opens no link."""
        kind = Peer
        if node.slurm:
            from pool.coordinator.allocations import Allocations

            kind = Allocations
        peer = self.peers.get(node.name)
        if peer and type(peer) is kind:
            peer.update(node)
        else:
            if peer:
                peer.stop()
            peer = self.peers[node.name] = kind(self._driver, node)
        peer.introduce()
        return peer

    def _is_supply(self, name: str) -> bool:
        return name in self.peers and self.peers[name].is_supply

    def peer(self, name: str) -> Peer:
        self._reload()
        if name not in self.peers:
            raise NotFound(f"There is no node {name}. There are: {', '.join(self.peers)}.")
        return self.peers[name]

    def _fitting(self, policy: JobPolicy) -> list[Peer]:
        misfits = self._driver.scheduler.misfits(policy)
        return [peer for name, peer in self.peers.items() if not misfits.get(name)]

    async def find_room(self, policy: JobPolicy) -> None:
        """A new job is a reason to try unreachable nodes again, and must not fail on old news."""
        if not self._fitting(policy):
            await settle((peer for peer in self.peers.values() if peer.contact), _SURVEY_S)
        peers = self._fitting(policy)
        hopeless = all(peer.refused for peer in peers)
        for peer in peers:
            rested = time.monotonic() - peer.tried_at > _BETWEEN_REFUSALS_S
            if hopeless or rested or not peer.refused:
                peer.poke()
        if hopeless:
            await settle(peers, _LOGIN_S)

    async def survey(self, policy: JobPolicy) -> dict[str, str | None]:
        """None for each node that could run such a job now, else why it could not."""
        await settle(self._fitting(policy), _SURVEY_S)
        misfits = self._driver.scheduler.misfits(policy)
        return {name: misfit or self._trouble(name) for name, misfit in misfits.items()}

    def _trouble(self, name: str) -> str | None:
        trouble = self.peers[name].trouble if name in self.peers else None
        return trouble and " ".join(trouble.removeprefix(f"{name}: ").split())

    def delays(self, policy: JobPolicy) -> list[str]:
        return [delay for peer in self._fitting(policy) if (delay := peer.delay())]

    def note_state(self, node: str, state: str, reason: str) -> None:
        if not self._is_supply(node):
            self._driver.note(f"{state}: {reason}" if reason else state, node=node)

    def perform(self, command: do.Command, job: LiveJob | None) -> None:
        peer = self.peers.get(getattr(command, "node", ""))
        contact = peer.contact if peer else None
        match command:
            case do.StartAttempts() if contact and job:
                contact.peer.used_at = time.monotonic()
                contact.stager.start(job, command)
            case do.PrepareJob() if contact and job:
                contact.stager.prepare(job, command.max_workers)
            case do.RecallAttempts() if contact:
                contact.stager.recall(command.attempts)
            case do.AbortAttempts() if contact:
                contact.stager.abort(command.attempts)
            case do.DropLink() if peer:
                peer.drop_link("it stopped answering. It may be asleep or off the network.")
            case do.RecordNodeState(state="disabled") if peer:
                peer.stop()
            case do.ForgetNode() if peer and command.node not in self.nodes:
                self._driver.spawn(self.peers.pop(command.node).close())

    def confirm(self, node: str, attempts: list[int]) -> None:
        if (peer := self.peers.get(node)) and peer.contact:
            peer.contact.send("confirm", attempts=attempts)

    def close_job(self, job: int, keep_checkpoints: bool) -> None:
        locate = self._driver.scheduler.locate
        for peer in self.peers.values():
            if contact := peer.contact:
                for attempt, since in contact.started_at.items():
                    if (place := locate(attempt)) and place[0] == job:
                        contact.collector.charge(job, time.time() - since, 0.0)
                contact.stager.close_job(job, keep_checkpoints)

    async def close(self) -> None:
        await asyncio.gather(*(peer.close() for peer in list(self.peers.values())))


async def settle(peers: Iterable[Peer], within_s: float) -> None:
    """Wait, for a while at most, until it is known whether each of these can be reached."""
    waits = [peer.settled.wait() for peer in peers if peer.node.enabled]
    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(asyncio.gather(*waits), within_s)
