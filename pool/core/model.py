"""What the scheduler knows: nodes, jobs, and a lane for each job on each node.

Most fragments succeed at the first attempt and cost two dictionary entries while they are out.
Only a fragment that failed, was lost or runs twice gets a `History`.
"""

from __future__ import annotations

import heapq
import math
from collections import deque
from typing import Literal, NamedTuple

from msgspec import Struct, field

from pool.core.facts import Capacity, Cause, JobPolicy, NodeProfile, NodeState
from pool.core.states import Health

PATIENCE_S = 2.0
"""How long a job counts on a node that is still preparing, before it turns to others too."""


class Experience(Struct):
    """What earlier jobs of one operator left behind on a node."""

    used_s: float
    warm: int = 0
    slowness: float = 1.0


class Node(Struct, eq=False):
    name: str
    profile: NodeProfile
    heard_s: float
    capacity: Capacity | None = None
    health: Health = "connecting"
    trouble: str = ""
    """Why its health is not `ready`."""
    linked: bool = False
    refused: bool = False
    suspected_s: float = 0.0
    rtt_s: float = 0.0
    draining: bool = False
    removed: bool = False
    quarantine: str = ""
    """Why it is quarantined, while it is."""
    quarantine_ends_s: float = math.inf
    quarantines: int = 0
    """Since its last success."""
    succeeded_s: float = -math.inf
    shown: tuple[NodeState, str] | None = None
    alarm_s: float = math.inf
    lanes: dict[int, Lane] = field(default_factory=dict)
    busy: dict[int, Lane] = field(default_factory=dict)
    """The lanes that hold attempts."""
    lost: dict[int, tuple[Job, int]] = field(default_factory=dict)
    """Job and fragment of each lost attempt whose result would still be welcome."""
    experience: dict[str, Experience] = field(default_factory=dict)

    @property
    def leaving(self) -> bool:
        return self.draining or self.removed or not self.profile.enabled


class Lane(Struct, eq=False):
    """One job on one node."""

    job: Job
    node: Node
    misfit: str | None = None
    width: int = 0
    """Attempts that the node could run at once if it ran nothing else."""

    stage: Literal["new", "invited", "preparing", "ready", "failed"] = "new"
    stage_s: float = 0.0
    setbacks: int = 0
    reason: str = ""
    """Why preparation failed, or why the lane is barred."""
    has_data: bool = False
    warm: int = 0
    loads: int = 0
    """Workers that it may load beyond the warm ones."""
    told_workers: int | None = None

    attempts: dict[int, int] = field(default_factory=dict)
    """The fragment of each attempt that is out, oldest first."""
    running: dict[int, float] = field(default_factory=dict)
    """Since when, for those known to have started."""
    recalled: set[int] = field(default_factory=set)
    bytes: int = 0
    served: int = 0
    """The last attempt it was given, which orders the turns of equal jobs."""
    starved: bool = False
    robbed: bool = False
    """Work was taken from it, and it has finished nothing since."""
    squeeze: int | None = None
    """After a memory kill, how many attempts it may hold."""

    done: int = 0
    mean_s: float = 0.0
    progress_s: float = 0.0
    """When it last ended an attempt, or was given one while empty."""

    streak: set[int] = field(default_factory=set)
    """Fragments that failed here since the last success."""
    streak_s: float = 0.0
    strikes: int = 0
    """How many of those then succeeded elsewhere."""
    convicted: bool = False
    rests: int = 0
    rest_ends_s: float = 0.0

    @property
    def workers(self) -> int:
        granted = self.warm + self.loads
        return granted if granted < self.width else self.width

    def is_late(self, now_s: float) -> bool:
        """Its preparation may take hours, so nothing should count on it."""
        if self.stage == "preparing":
            return now_s >= self.stage_s + PATIENCE_S
        return self.stage != "ready" and self.setbacks > 0

    @property
    def in_service(self) -> bool:
        node = self.node
        return (
            node.health == "ready"
            and self.misfit is None
            and self.stage != "failed"
            and not node.leaving
            and (not node.quarantine or self.job.last_resort)
        )


class Failure(NamedTuple):
    node: str
    cause: Cause
    message: str


class History(Struct):
    attempts: dict[int, Node] = field(default_factory=dict)
    """Those that could still give the result: out, or lost."""
    failures: list[Failure] = field(default_factory=list)
    """Those that count against it."""
    losses: set[int] = field(default_factory=set)
    """Attempts that were running when their node vanished."""


class Job(Struct, eq=False):
    """An unsettled fragment is in one of `queue`, `again`, `retrying` and `parked`, or is out."""

    id: int
    policy: JobPolicy
    done_before: int
    lanes: dict[str, Lane] = field(default_factory=dict)

    queue: deque[int] = field(default_factory=deque)
    again: dict[int, None] = field(default_factory=dict)
    """Fragments with a history that any node may take."""
    retrying: dict[int, float] = field(default_factory=dict)
    """Fragments whose node is chosen with care, and when each is due."""
    retry_order: list[tuple[float, int]] = field(default_factory=list)
    parked: dict[int, None] = field(default_factory=dict)
    """Fragments out of tries, while a node that failed them may yet take the blame."""
    histories: dict[int, History] = field(default_factory=dict)
    sizes: dict[int, int] = field(default_factory=dict)
    restored: set[int] = field(default_factory=set)
    unsettled: int = 0
    unoffered: int = 0
    offered: bool = False
    out: int = 0
    begun: bool = False
    dealt: dict[Lane, list[int]] = field(default_factory=dict)
    """While a small job is being dealt out, the only fragments that each lane may take."""
    dealt_until_s: float | None = None

    done: int = 0
    given_up: int = 0
    """Fragments failed for good since the last success."""
    forgiven: int = 0
    """Failures on nodes that went on to succeed."""
    last_failure: Failure | None = None
    spoiled_tags: set[str] = field(default_factory=set)
    """Tags of nodes that proved too small or could not prepare it: their like would not help."""

    typical_s: float = 0.0
    noise: float = 0.25
    """The variance of log durations on one node: how little one measurement says."""
    horizon_s: float = math.inf
    """The forecast time to the end."""
    coverage: int = 0
    """Attempts that all its nodes could run at once."""
    has_hope: bool = False
    """Some node that has not been failing it is there, or about to be."""
    last_resort: bool = False
    """Only quarantined nodes can run it, so they do."""
    stranded_s: float | None = None

    changes: int = 0
    review_at_unfinished: int = 0
    alarm_s: float = math.inf

    @property
    def unfinished(self) -> int:
        return self.unsettled + self.unoffered

    @property
    def waiting(self) -> int:
        """Fragments that any lane may take now."""
        return len(self.queue) + len(self.again)

    @property
    def worker_key(self) -> str:
        return self.policy.worker_key or self.policy.operator

    def history(self, fragment: int) -> History:
        if fragment not in self.histories:
            self.histories[fragment] = History()
        return self.histories[fragment]

    def retry_at(self, fragment: int, due_s: float) -> None:
        self.retrying[fragment] = due_s
        heapq.heappush(self.retry_order, (due_s, fragment))

    def unqueue(self, fragment: int) -> None:
        """Only for a fragment that has been out, which is therefore not in `queue`."""
        self.again.pop(fragment, None)
        self.retrying.pop(fragment, None)
        self.parked.pop(fragment, None)
