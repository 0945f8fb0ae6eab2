"""How many allocations to hold. Slurm nodes and the simulator follow this one rule."""

import math
from collections.abc import Sequence

from msgspec import Struct


class ScalingPolicy(Struct, frozen=True):
    min: int
    max: int
    slots: int
    """Of one allocation."""
    idle_s: float


class Allocation(Struct, frozen=True):
    name: str
    pending: bool
    """Asked for and not yet granted."""
    idle_since_s: float | None = None
    """When a granted allocation last held an attempt; None while it holds one."""


class Scaling(Struct, frozen=True):
    submit: int
    release: tuple[str, ...]
    """Pending allocations to withdraw and idle ones to give back. Never one that is busy."""


def scale(
    policy: ScalingPolicy, demand_slots: int, allocations: Sequence[Allocation], now_s: float
) -> Scaling:
    """Follow `Scheduler.demand` between the limits. `allocations` are oldest first."""
    wanted = min(policy.max, max(policy.min, math.ceil(demand_slots / max(1, policy.slots))))
    surplus = len(allocations) - wanted
    if surplus <= 0:
        return Scaling(-surplus, ())
    # The newest pending one is furthest back in the queue; the oldest idle one expires first.
    pending = [each.name for each in reversed(allocations) if each.pending]
    idle = [
        each.name
        for each in allocations
        if not each.pending
        and each.idle_since_s is not None
        and now_s - each.idle_since_s >= policy.idle_s
    ]
    return Scaling(0, tuple((pending + idle)[:surplus]))
