"""A Slurm entry of nodes.toml: a source of nodes that follows the queue of work.

While allocations can be expected, the scheduler knows the entry only as a supply. While they
cannot, it knows it as a node that is down, so that jobs wait, explain and give up as for any other.
"""

import asyncio
import itertools
import random
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from pool.config.nodes import Node
from pool.coordinator.allocation import Allocation, member_of
from pool.coordinator.peer import Peer, agent_settings, profile_of
from pool.core import events, scaling
from pool.core.facts import NodeState, NodeStatus
from pool.transport import slurm
from pool.transport.link import LinkError

if TYPE_CHECKING:
    from pool.coordinator.driver import Driver

_TICK_S = 0.25
_FIRST_PAUSE_S = 2.0
_LONGEST_PAUSE_S = 300.0
_PAUSE_AFTER_REFUSAL_S = 600.0
# Cluster administrators ask that squeue is not run in a tight loop.
_FIRST_LOOK_S = 1.0
_LONGEST_BETWEEN_LOOKS_S = 60.0
_STEADY_S = 30.0
_CLOSE_S = 5.0


class Allocations(Peer):
    is_supply = True

    def __init__(self, driver: "Driver", node: Node) -> None:
        super().__init__(driver, node)
        self.job_prefix = f"pool-{agent_settings(driver, node).instance}-"
        self._held: dict[str, Allocation] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._setback: LinkError | None = None
        """Why no allocation is to be expected just now."""
        self._reachable = False
        self._pause_s = _FIRST_PAUSE_S
        self._submit_at = 0.0
        self._look_every_s = _FIRST_LOOK_S
        self._slots_granted = 1
        self._was_short = False
        self._told: object = None

    def introduce(self) -> None:
        self._told = None
        if self.node.enabled:
            self._tell_supply()
        else:
            super().introduce()

    def start(self) -> None:
        if not self._tasks:
            self.settled.clear()
            self._tasks = [self._driver.spawn(self._follow()), self._driver.spawn(self._watch())]
        self._tell_supply()

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._tasks = []
        self._release_all()
        self._driver.tell(events.SupplyChanged(profile_of(self.node), expected=False))
        self.settled.set()

    def update(self, node: Node) -> None:
        old, self.node = self.node, node
        if self.has_moved_from(old) or slurm.request(old) != slurm.request(node):
            self._release_all()
            self._start_afresh()
            self.trouble = None
            self._look_soon()
        if not node.enabled:
            self.stop()
        for name, allocation in self._held.items():
            if allocation.leaving:
                continue
            allocation.update(member_of(node, name))
            if allocation.granted_at is not None:
                allocation.introduce()

    def poke(self) -> None:
        """Only a submission can show that a refusal is over, and only a new job calls for one."""
        if not self._tasks or not self.settled.is_set():
            return
        if not self._reachable:
            self.settled.clear()
            self._look_soon()
        elif self._setback and not self._demand():
            self._start_afresh()

    async def close(self) -> None:
        """Leave nothing behind in Slurm's queue."""
        had_some, self._held = list(self._held.values()), {}
        for allocation in had_some:
            if allocation.granted_at is None:
                allocation.release()
        await super().close()
        if had_some:
            with suppress(LinkError, asyncio.TimeoutError):
                await asyncio.wait_for(self._look(), _CLOSE_S)

    def members(self) -> list[str]:
        return [name for name, each in self._held.items() if each.granted_at is not None]

    def status(self) -> NodeStatus:
        state: NodeState
        if not self.node.enabled:
            state = "disabled"
        elif self._is_drained():
            state = "draining" if self._held else "drained"
        elif self.trouble and not (self.members() or self._has_one_in_line()):
            state = "down"
        else:
            state = "ready" if self._reachable else "connecting"
        reason = self.trouble.removeprefix(f"{self.node.name}: ") if self.trouble else None
        return NodeStatus(state, reason or self._summary(), 0, 0, None, [])

    def delay(self) -> str | None:
        return f"{self.node.name}: {self._summary()}" if self._has_one_in_line() else None

    def _has_one_in_line(self) -> bool:
        return any(each.is_in_line for each in self._held.values())

    def _summary(self) -> str:
        assert self.node.slurm
        pending = [each for each in self._held.values() if each.granted_at is None]
        summary = f"Slurm allocations: {len(self.members())} of at most {self.node.slurm.max}"
        reasons = ", ".join(sorted({each.queued_because or "None" for each in pending} - {"None"}))
        if pending:
            summary += f", and {len(pending)} pending" + (f" ({reasons})" if reasons else "")
        return summary

    def accepted(self) -> None:
        """Slurm has granted a request, or has put it in its queue."""
        self._setback, self.trouble, self.refused = None, None, False
        self._tell_supply()

    def failed(self, error: LinkError) -> None:
        if str(error) != self.trouble:
            self._driver.note(str(error), node=self.node.name)
        self._setback, self.trouble, self.refused = error, str(error), error.refused
        self._back_off()
        self._tell_supply()

    def ended(self, allocation: Allocation) -> None:
        self._held.pop(allocation.node.name, None)
        if allocation.granted_at is None and not allocation.leaving:
            return
        self._look_soon()
        if allocation.granted_at is None:
            return
        if allocation.leaving or time.monotonic() - allocation.granted_at > _STEADY_S:
            # If a limit on the number of jobs was in the way, there is room now.
            self._pause_s, self._submit_at = _FIRST_PAUSE_S, 0.0
        else:
            self._back_off()

    def _back_off(self) -> None:
        """Requests that went out together and fail together count once."""
        if (now := time.monotonic()) >= self._submit_at:
            self._submit_at = now + self._pause_s * random.uniform(0.8, 1.2)
            self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)

    def _start_afresh(self) -> None:
        self._setback, self.refused = None, False
        self._pause_s, self._submit_at = _FIRST_PAUSE_S, 0.0
        self._tell_supply()

    def _release_all(self) -> None:
        for allocation in self._held.values():
            allocation.release()

    def _is_drained(self) -> bool:
        return self.node.name in self._driver.store.drained

    def _demand(self) -> int:
        return self._driver.scheduler.demand(profile_of(self.node))

    def _tell_supply(self) -> None:
        name, profile = self.node.name, profile_of(self.node)
        setback = None if self._has_one_in_line() else self._setback
        facts = (profile, drained := self._is_drained(), setback and str(setback))
        if facts == self._told or not self._tasks:
            return
        self._told, tell = facts, self._driver.tell
        tell(events.SupplyChanged(profile, expected=not (drained or setback)))
        if not (drained or setback):
            tell(events.NodeRemoved(name))
            return
        tell(events.NodeConfigured(profile))
        tell(events.DrainRequested(name) if drained else events.UndrainRequested(name))
        if setback:
            tell(events.LinkLost(name, setback.refused, reason=str(setback)))

    async def _follow(self) -> None:
        while True:
            self._tell_supply()
            if self._is_drained():
                self._release_all()
            else:
                self._scale()
            await asyncio.sleep(_TICK_S)

    def _scale(self) -> None:
        assert self.node.slurm
        limits, now = self.node.slurm, time.monotonic()
        staying = [self._describe(each, now) for each in self._held.values() if not each.leaving]
        slots = self.node.slots or self._slots_granted
        policy = scaling.ScalingPolicy(limits.min, limits.max, slots, limits.idle_s)
        change = scaling.scale(policy, self._demand(), staying, now)
        for name in change.release:
            self._held[name].release()
        # A job that other nodes finish within a tick is not worth troubling Slurm for.
        was_short, self._was_short = self._was_short, change.submit > 0
        if was_short and self._reachable and now >= self._submit_at:
            room = limits.max - len(self._held)
            if self.trouble:
                # One at a time, until Slurm accepts again.
                unanswered = (
                    e.granted_at is None and not e.is_in_line for e in self._held.values()
                )
                room = 0 if any(unanswered) else min(room, 1)
            for _ in range(min(change.submit, room)):
                self._submit()

    def _describe(self, allocation: Allocation, now: float) -> scaling.Allocation:
        name = allocation.node.name
        if allocation.granted_at is None or not allocation.contact:
            return scaling.Allocation(name, pending=allocation.granted_at is None)
        status = allocation.status()
        if status.capacity:
            self._slots_granted = status.capacity.slots
        if status.running or status.queued:
            allocation.used_at = now
            return scaling.Allocation(name, pending=False)
        if status.state == "drained":
            allocation.release()
        return scaling.Allocation(name, pending=False, idle_since_s=allocation.used_at)

    def _submit(self) -> None:
        names = (f"{self.node.name}/{number}" for number in itertools.count(1))
        taken = self._held.keys() | self._driver.cluster.peers.keys()
        name = next(name for name in names if name not in taken)
        self._held[name] = Allocation(self._driver, self, name)
        self._held[name].start()
        self._look_soon()

    def _look_soon(self) -> None:
        self._look_every_s = _FIRST_LOOK_S
        self._poked.set()

    async def _watch(self) -> None:
        """Look at Slurm's queue at the start, after each change, and while a request waits."""
        while True:
            self._poked.clear()
            self.tried_at = time.monotonic()
            wait_s: float | None = self._look_every_s
            self._look_every_s = min(2 * self._look_every_s, _LONGEST_BETWEEN_LOOKS_S)
            try:
                await self._look()
            except LinkError as error:
                self._reachable = False
                self.failed(error)
                wait_s = _PAUSE_AFTER_REFUSAL_S if error.refused else min(25.0, self._look_every_s)
            else:
                if len(self.members()) == len(self._held):
                    wait_s = None
            self.settled.set()
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._poked.wait(), wait_s)
                if self.settled.is_set():
                    await asyncio.sleep(_FIRST_LOOK_S)

    async def _look(self) -> None:
        """Learn why requests wait, and cancel what a crash or a broken link left behind."""
        access = self._driver.cluster.access
        jobs = await slurm.queued_jobs(self.node, access, self.job_prefix)
        if not self._reachable:
            self._reachable, self.trouble = True, None
            self._start_afresh()
        for allocation in self._held.values():
            job = jobs.pop(allocation.job_name, None)
            if job and allocation.granted_at is None and not allocation.leaving:
                self._seen_waiting(allocation, job.reason)
        if strays := [job.id for job in jobs.values() if job.state != "COMPLETING"]:
            await slurm.cancel(self.node, access, strays)

    def _seen_waiting(self, allocation: Allocation, reason: str) -> None:
        was_in_line, allocation.queued_because = allocation.is_in_line, reason
        if slurm.is_hopeless(reason):
            cause = f"Slurm holds the allocation back for good: {reason}."
            self.failed(LinkError(self.node.name, cause, "Ask for less in `slots` or `slurm`."))
        elif not was_in_line:
            self.accepted()
