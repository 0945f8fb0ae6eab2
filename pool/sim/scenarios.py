"""One seed picks a cluster, its jobs and its faults. Every fault heals."""

import math
from collections.abc import Sequence
from random import Random
from typing import get_args

from pool.core.facts import Capacity, Cause, JobPolicy, NodeProfile
from pool.sim.specs import Fault, FaultKind, JobSpec, MachineSpec, Scenario

_GIB = 2**30
_FOREVER_S = 1e9
_CAUSES: tuple[Cause, ...] = get_args(Cause)


def random_scenario(seed: int) -> Scenario:
    random = Random(seed)
    machines = [_machine(random, f"n{n}") for n in range(random.choice([1, 2, 3, 3, 4, 6, 10]))]
    span_s = random.choice([2.0, 10.0, 60.0])
    arrivals = sorted(random.uniform(0, span_s / 2) for _ in range(random.choice([1, 1, 2, 4])))
    slots = sum(machine.capacity.slots for machine in machines)
    jobs = [_job(random, at_s, span_s, slots) for at_s in arrivals]
    # A few kinds at a time: with all at once, the rare ones would hide behind the loud ones.
    kinds = random.sample(get_args(FaultKind), random.randint(1, 5))
    names = [machine.profile.name for machine in machines]
    victims = names[1:] if len(names) > 1 and random.random() < 0.5 else names
    faults = random_faults(random, random.randint(0, 10), kinds, victims, 1.5 * span_s)
    return Scenario(machines, jobs, faults, seed)


def random_faults(
    random: Random, count: int, kinds: Sequence[FaultKind], nodes: Sequence[str], span_s: float
) -> list[Fault]:
    """Faults that last from a moment to two minutes. A machine suffers one of a kind at a time."""
    faults = []
    healed_s: dict[tuple[FaultKind, str], float] = {}
    for at_s in sorted(random.uniform(0, span_s) for _ in range(count)):
        kind, node = random.choice(kinds), random.choice(nodes)
        key = kind, "" if kind == "crash" else node
        at_s = max(at_s, healed_s.get(key, 0.0) + 0.001)
        lasts_s = random.uniform(0.05, random.choice([1.0, 20.0, 120.0]))
        healed_s[key] = at_s + lasts_s
        faults.append(Fault(kind, node, at_s, lasts_s))
    return faults


def _machine(random: Random, name: str) -> MachineSpec:
    """The first can run every job, so that all can end."""
    rtt_s = random.choice([0.0005, 0.005, 0.04, 0.3])
    slowness = random.choice([1.0, 1.0, 2.0, 4.0, 20.0])
    if name == "n0":
        capacity = Capacity(random.choice([2, 4]), 16 * _GIB, ("0",))
        return MachineSpec(NodeProfile(name, frozenset({"lab"})), capacity, min(2, slowness), rtt_s)
    profile = NodeProfile(
        name,
        tags=frozenset(random.choice([[], ["lab"]])),
        operators=random.choice([None, None, None, frozenset({"a"})]),
        lost_after_s=random.choice([40.0, 40.0, 8.0]),
    )
    gpus = random.choice([(), (), ("0",), ("0", "1")])
    capacity = Capacity(random.choice([1, 2, 4, 8]), random.choice([2, 8, 16]) * _GIB, gpus)
    return MachineSpec(profile, capacity, slowness, rtt_s)


def _job(random: Random, arrives_s: float, span_s: float, slots: int) -> JobSpec:
    def rarely(chance: float = 0.15) -> bool:
        return random.random() < chance

    count = random.choice([1, 3, 10, 30, 60, 150])
    mean_s = span_s * min(slots, count) / count * random.choice([0.002, 0.1, 0.3])
    spread = random.choice([0.0, 0.2, 1.0])
    gpus = random.choice([0.5, 1.0]) if rarely() else 0.0
    policy = JobPolicy(
        random.choice("ab"),
        priority=random.choice([0, 0, 0, 5]),
        on=frozenset({"lab"} if rarely() else ()),
        cpus=1 + rarely(),
        memory_bytes=4 * _GIB * rarely(),
        gpus=gpus,
        prefer_gpu=not gpus and rarely(0.05),
        retries=random.choice([0, 1, 2, 2, 2]),
        pure=rarely(0.4),
        allow_partial=rarely(0.3),
        spreads=count % 3 > 0,
        node_wait_s=_FOREVER_S,
        outage_wait_s=_FOREVER_S,
    )
    bad_count = random.choice([1, 2, count // 4, count]) if rarely(0.25) else 0
    cause = random.choice(_CAUSES)
    return JobSpec(
        policy,
        [mean_s * math.exp(random.gauss(0, spread)) for _ in range(count)],
        arrives_s,
        cancelled_s=arrives_s + random.uniform(0, span_s) if rarely(0.07) else None,
        size_bytes=random.choice([0, 0, 1000, 20 * 2**20]),
        prepare_s=random.choice([0.0, 0.0, 0.1, 5.0]),
        load_s=random.choice([0.0, 0.0, 0.0, 3.0]),
        bad=dict.fromkeys(random.sample(range(count), min(count, bad_count)), cause),
        flaky=frozenset(random.sample(range(count), count // 3) if rarely() else ()),
        real_memory_bytes=12 * _GIB * rarely(0.05),
    )
