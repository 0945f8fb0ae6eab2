"""What the scheduler is told about nodes and jobs."""

from typing import Literal

from msgspec import Struct

NodeState = Literal[
    "ready", "connecting", "suspect", "down", "draining", "drained", "quarantined", "disabled"
]

Cause = Literal["error", "crash", "timeout", "memory", "transfer", "node"]
"""Why an attempt failed.

`error`: the operator raised or exited non-zero. `crash`: a signal ended it. `memory`: it was
killed for memory. `transfer`: its data did not arrive. `node`: the machine could not run it, as
with a full disk. The last two are not the fragment's fault and use up no retry.
"""

Outcome = Literal["done", "lost", "returned", "aborted"] | Cause
"""How an attempt ended. A `returned` one is known never to have started."""


class NodeProfile(Struct, frozen=True):
    """What nodes.toml says about a node."""

    name: str
    tags: frozenset[str] = frozenset()
    operators: frozenset[str] | None = None
    slots: int | None = None
    enabled: bool = True
    lost_after_s: float = 40.0
    local: bool = False


class Capacity(Struct, frozen=True):
    """What a node's agent has to give."""

    slots: int
    memory_bytes: int
    gpus: tuple[str, ...] = ()


class JobPolicy(Struct, frozen=True):
    """Where and how a job's fragments may run."""

    operator: str
    priority: int = 0
    on: frozenset[str] = frozenset()
    cpus: int = 1
    memory_bytes: int = 0
    gpus: float = 0.0
    prefer_gpu: bool = False
    retries: int = 2
    pure: bool = False
    allow_partial: bool = False
    spreads: bool = False
    """One more node costs it no install, load or large transfer."""
    node_wait_s: float = 30.0
    """How long a job that has started nothing waits for a fitting node."""
    outage_wait_s: float = 86_400.0
    """How long a job under way waits after losing every fitting node."""
    worker_key: str = ""
    """Equal for jobs that can share warm workers. By default, the operator's name."""


class NodeStatus(Struct, frozen=True):
    state: NodeState
    reason: str
    running: int
    queued: int
    capacity: Capacity | None
    jobs: list[int]
