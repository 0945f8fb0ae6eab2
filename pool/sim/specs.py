"""What a simulation is given: machines, jobs and faults."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct, field

from pool.core.facts import Capacity, Cause, JobPolicy, NodeProfile


class MachineSpec(Struct, frozen=True):
    profile: NodeProfile
    capacity: Capacity
    slowness: float = 1.0
    rtt_s: float = 0.001


class JobSpec(Struct, frozen=True):
    policy: JobPolicy
    work_s: Sequence[float]
    """What each fragment takes at slowness 1."""
    arrives_s: float = 0.0
    cancelled_s: float | None = None
    size_bytes: int = 0
    prepare_s: float = 0.0
    load_s: float = 0.0
    bad: Mapping[int, Cause] = field(default_factory=dict)
    """Fragments that fail everywhere, at once."""
    flaky: frozenset[int] = frozenset()
    """Fragments that fail the first time they run."""
    real_memory_bytes: int = 0
    """A machine with less kills its fragments."""


FaultKind = Literal[
    "death",
    "sleep",
    "partition",
    "reset",
    "slowness",
    "bad",
    "drain",
    "eviction",
    "removal",
    "crash",
]
"""A `crash` is the primary's, and a `reset` closes a link. An `eviction` is `drain --now`."""


class Fault(Struct, frozen=True):
    kind: FaultKind
    node: str
    at_s: float
    lasts_s: float


class Scenario(Struct, frozen=True):
    machines: Sequence[MachineSpec]
    jobs: Sequence[JobSpec]
    faults: Sequence[Fault] = ()
    seed: int = 0
