"""The simulator as a planning tool: how long would this work take on those machines?"""

import math
import statistics
from collections.abc import Sequence
from random import Random

from msgspec import Struct
from msgspec.structs import replace
from typing_extensions import NotRequired, TypedDict

from pool.core.facts import Capacity, JobPolicy, NodeProfile
from pool.errors import PoolError, UsageError
from pool.shapes import NodeView, Timings
from pool.sim.autoscaling import Autoscaler, Supply
from pool.sim.scenarios import random_faults
from pool.sim.specs import FaultKind, JobSpec, MachineSpec, Scenario
from pool.sim.witness import Witness
from pool.sim.world import World

_FAULTS: tuple[FaultKind, ...] = ("death", "sleep", "partition", "slowness")
_AUTOSCALER_TURNS = 500
_MANY_MACHINES = 64
"""Beyond this the primary plans less often, which is quicker and adds a fiftieth of a fragment."""


class Forecast(TypedDict):
    makespan_s: float
    ideal_s: float
    """Total work over total speed."""
    nodes: int
    slots: int
    fragments: int
    faults: int
    seed: int
    peak_allocations: NotRequired[int]
    allocation_s: NotRequired[float]
    baseline_s: NotRequired[float]
    """The makespan before machines were added or left out."""
    measured_s: NotRequired[float]


class Work(Struct, frozen=True):
    work_s: Sequence[float]
    """What each fragment takes on a typical machine."""
    cpus: int = 1
    pure: bool = False


def machine(name: str, slots: int, slowness: float, rtt_s: float) -> MachineSpec:
    return MachineSpec(NodeProfile(name), Capacity(slots, 0), slowness, rtt_s)


def made_up_machines(
    count: int, slots: int, spread: float, rtt_s: float, seed: int
) -> list[MachineSpec]:
    """The slowest possible machine is `spread` times slower than the fastest."""
    random = Random(seed)
    return [
        machine(f"node{n + 1}", slots, spread ** random.uniform(-0.5, 0.5), rtt_s)
        for n in range(count)
    ]


def real_machine(node: NodeView, slowness: float) -> MachineSpec:
    return machine(node["name"], node["slots"] or 0, slowness, (node["rtt_ms"] or 0.0) / 1000)


def like(model: MachineSpec, name: str) -> MachineSpec:
    return replace(model, profile=NodeProfile(name))


def made_up_work(fragments: int, duration_s: float, jitter: float, seed: int) -> Work:
    random = Random(seed + 1)
    return Work([duration_s * (1 + random.uniform(-jitter, jitter)) for _ in range(fragments)])


def measured_slowness(timings: Timings) -> dict[str, float]:
    """Each node's mean duration, relative to the middle node's."""
    means = {
        node: max(1e-6, statistics.fmean(durations))
        for node, durations in timings["durations_s"].items()
        if durations
    }
    if not means:
        raise UsageError("That job computed no fragment, so it has no timings. Name another job.")
    middle_s = statistics.median(means.values())
    return {node: mean_s / middle_s for node, mean_s in means.items()}


def measured_work(timings: Timings, fragments: int, seed: int) -> list[float]:
    """The measured durations, cleared of their nodes' speeds, shuffled and repeated as needed."""
    samples = [
        duration_s / slowness
        for node, slowness in measured_slowness(timings).items()
        for duration_s in timings["durations_s"][node]
    ]
    Random(seed).shuffle(samples)
    return (samples * math.ceil(fragments / len(samples)))[:fragments]


def forecast(
    machines: Sequence[MachineSpec],
    work: Work,
    *,
    faults: int = 0,
    supply: Supply | None = None,
    seed: int = 0,
) -> Forecast:
    at_most = [*machines, *([supply.machine] * supply.policy.max if supply else [])]
    speed = sum(each.capacity.slots // work.cpus / each.slowness for each in at_most)
    if not speed:
        raise UsageError(
            "No node is left that could run this work. Add some with --add or --nodes."
        )
    ideal_s = sum(work.work_s) / speed
    names = [each.profile.name for each in machines]
    mishaps = random_faults(Random(seed), faults if names else 0, _FAULTS, names, ideal_s)
    policy = JobPolicy("work", cpus=work.cpus, pure=work.pure)
    job = JobSpec(replace(policy, node_wait_s=math.inf, outage_wait_s=math.inf), work.work_s)
    world = World(Scenario(machines, [job], mishaps, seed), Witness(), None, heartbeats=False)
    if len(at_most) > _MANY_MACHINES:
        world.turn_s = max(world.turn_s, statistics.fmean(work.work_s) / 200)
    scaler = None
    if supply:
        scaler = Autoscaler(world, supply, max(1.0, (ideal_s + supply.wait_s) / _AUTOSCALER_TURNS))
    world.clock.run(math.inf, world.is_finished)
    state, makespan_s = world.ended[1]
    if state != "done":
        raise PoolError(
            "The job would fail: some fragment lost its node too often. Lower --faults."
        )
    answer: Forecast = {
        "makespan_s": round(makespan_s, 6),
        "ideal_s": round(ideal_s, 6),
        "nodes": len(machines),
        "slots": sum(each.capacity.slots for each in machines),
        "fragments": len(work.work_s),
        "faults": len(mishaps),
        "seed": seed,
    }
    if scaler:
        answer["peak_allocations"], answer["allocation_s"] = scaler.peak, round(scaler.held_s, 3)
    return answer
