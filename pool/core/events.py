"""What happened, as told to the scheduler. Events about attempts come in batches."""

from collections.abc import Sequence

from msgspec import Struct

from pool.core.facts import Capacity, Cause, JobPolicy, NodeProfile


class NodeConfigured(Struct, frozen=True):
    """A node appeared in nodes.toml, or its entry changed."""

    profile: NodeProfile


class NodeRemoved(Struct, frozen=True):
    """A node left nodes.toml. It drains, and then the scheduler sends `ForgetNode`."""

    node: str


class NodeJoined(Struct, frozen=True):
    """An agent said hello on a new link. Every job must be prepared there afresh."""

    node: str
    capacity: Capacity
    held: frozenset[int]
    """Attempts that it has queued, running, or finished but unconfirmed."""
    same_agent: bool = False
    """It is the process that was sent this node's attempts: what it lacks never arrived."""


class NodeResized(Struct, frozen=True):
    node: str
    capacity: Capacity


class NodeHeard(Struct, frozen=True):
    """Bytes arrived from a node. Comes about every two seconds from a healthy one."""

    node: str
    rtt_s: float


class LinkLost(Struct, frozen=True):
    """A link closed, or could not be opened. The agent may well be working on."""

    node: str
    refused: bool = False
    """The login or host key was refused, or the peer lacks Python: waiting will not help."""
    gone: bool = False
    """The agent is known to be gone, as when an allocation ends: its work moves at once."""
    reason: str = ""
    """Shown with the node's state, and to a job that gives up waiting for it."""


class DrainRequested(Struct, frozen=True):
    node: str
    now: bool = False


class UndrainRequested(Struct, frozen=True):
    """Also lifts a quarantine."""

    node: str


class SupplyChanged(Struct, frozen=True):
    """A source of nodes, such as Slurm, can or cannot be expected to deliver nodes like this.

    While it can, a job that fits `profile` is neither refused nor given up for want of a node.
    """

    profile: NodeProfile
    expected: bool


class JobAdded(Struct, frozen=True):
    job: int
    policy: JobPolicy
    done: int = 0
    """Fragments that were finished before, when the job is continued."""


class AttemptsRestored(Struct, frozen=True):
    """Attempts that a former coordinator sent, awaiting their node's hello."""

    job: int
    attempts: Sequence[tuple[int, int, str]]
    """Attempt, fragment, node."""
    failures: Sequence[tuple[int, str, Cause]] = ()
    """Fragment, node and cause of each past failure of a fragment that is not finished."""


class FragmentsOffered(Struct, frozen=True):
    """The next fragments that need computing. `Scheduler.wanted` says when to offer more."""

    job: int
    fragments: Sequence[int]
    sizes_bytes: Sequence[int] | None
    """The input of each, or None when they carry none."""
    unoffered: int
    """At most this many are still to come."""


class JobRemoved(Struct, frozen=True):
    """The job ended or was cancelled. Whatever of it still runs is aborted."""

    job: int


class JobPrepared(Struct, frozen=True):
    job: int
    node: str
    warm: int = 0
    """Workers there that have this operator loaded already."""
    has_data: bool = False
    """The node held the job's large inputs already."""


class PreparationFailed(Struct, frozen=True):
    """The node cannot run this job, as when its requirements do not install."""

    job: int
    node: str
    reason: str
    transient: bool = False
    """A transfer broke: worth another try after a while."""


class WorkerLoaded(Struct, frozen=True):
    """An operator's `setup` finished, and took this long."""

    job: int
    node: str
    load_s: float


class AttemptsStarted(Struct, frozen=True):
    """Not sent for attempts so short that they finish first."""

    node: str
    attempts: Sequence[int]


class AttemptsSucceeded(Struct, frozen=True):
    """These finished, and their outputs are on the primary."""

    node: str
    attempts: Sequence[int]
    durations_s: Sequence[float]


class AttemptFailed(Struct, frozen=True):
    node: str
    attempt: int
    cause: Cause
    message: str
    unstarted: bool = False
    """The operator is known never to have begun, so even a job with 0 retries may try again."""
    final: bool = False
    """The fragment can never run, as when its input changed. It fails at once and blames nobody."""


class AttemptsReturned(Struct, frozen=True):
    """The agent gave these back without starting them."""

    node: str
    attempts: Sequence[int]


Event = (
    NodeConfigured
    | NodeRemoved
    | NodeJoined
    | NodeResized
    | NodeHeard
    | LinkLost
    | DrainRequested
    | UndrainRequested
    | SupplyChanged
    | JobAdded
    | AttemptsRestored
    | FragmentsOffered
    | JobRemoved
    | JobPrepared
    | PreparationFailed
    | WorkerLoaded
    | AttemptsStarted
    | AttemptsSucceeded
    | AttemptFailed
    | AttemptsReturned
)
