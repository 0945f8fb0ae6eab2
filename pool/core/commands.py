"""What the scheduler wants done. The driver commits a burst of these, then performs them."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from pool.core.facts import NodeState, Outcome


class PrepareJob(Struct, frozen=True):
    """Ship the operator and its files. Ends in `JobPrepared`, `PreparationFailed` or `LinkLost`."""

    job: int
    node: str
    max_workers: int | None = None
    """No more loads than the job can repay. Sent again, unanswered, when the number changes."""


class StartAttempts(Struct, frozen=True):
    """Queue these on the node. Attempt ids run up from `first_attempt`, one per fragment."""

    job: int
    node: str
    first_attempt: int
    fragments: Sequence[int]


class RecallAttempts(Struct, frozen=True):
    """Ask for these back. Those not yet started come back as `AttemptsReturned`."""

    node: str
    attempts: Sequence[int]


class AbortAttempts(Struct, frozen=True):
    """Have the agent kill and forget these. Nothing answers."""

    node: str
    attempts: Sequence[int]


class AcceptResults(Struct, frozen=True):
    """Each of these attempts gave its fragment's one result."""

    job: int
    node: str
    attempts: Sequence[int]
    fragments: Sequence[int]
    durations_s: Sequence[float]


class EndAttempts(Struct, frozen=True):
    """Record that these attempts ended without giving an accepted result."""

    job: int
    node: str
    attempts: Sequence[int]
    fragments: Sequence[int]
    outcome: Outcome
    message: str = ""


class FailFragment(Struct, frozen=True):
    """The fragment has no try left."""

    job: int
    fragment: int
    node: str
    message: str


class StopJob(Struct, frozen=True):
    """The job cannot go on. The scheduler has already forgotten it."""

    job: int
    why: Literal["broken", "unfit", "no_node"]
    """`broken`: it fails everywhere. `unfit`: no node can ever run it. `no_node`: none came up."""
    message: str


class RecordNodeState(Struct, frozen=True):
    node: str
    state: NodeState
    reason: str


class DropLink(Struct, frozen=True):
    """The link has been silent for too long: close it and connect again."""

    node: str


class ForgetNode(Struct, frozen=True):
    """A removed node has drained."""

    node: str


Command = (
    PrepareJob
    | StartAttempts
    | RecallAttempts
    | AbortAttempts
    | AcceptResults
    | EndAttempts
    | FailFragment
    | StopJob
    | RecordNodeState
    | DropLink
    | ForgetNode
)
