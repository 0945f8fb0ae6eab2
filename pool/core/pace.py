"""Measured speed, and what follows from it: the depth of a backlog and the forecast of the end."""

import math
from collections.abc import Sequence

from pool.core.model import Job, Lane

MAX_BACKLOG = 8192
MAX_BACKLOG_BYTES = 32 * 2**20
_GROWTH = 32
"""Backlog earned by each finished fragment, so that a few quick ones commit little."""
_SHORTEST_S = 50e-6
"""Below this a duration says nothing: moving the fragment costs more than running it."""
_SHORTEST_HORIZON_S = 0.005


def measure(lane: Lane, durations_s: Sequence[float]) -> None:
    job, count = lane.job, len(durations_s)
    mean_s = max(_SHORTEST_S, sum(durations_s) / count)
    if lane.done:
        job.noise += (math.log(mean_s / lane.mean_s) ** 2 - job.noise) / min(16, job.done + 1)
    remembered = min(lane.done, max(8, 2 * lane.width))
    lane.mean_s += (mean_s - lane.mean_s) * count / (remembered + count)
    lane.done += count
    job.done += count
    job.typical_s = job.typical_s or mean_s


def usual_s(lane: Lane) -> float:
    """How long a fragment takes here. Where fragments vary, a few of them prove little."""
    job = lane.job
    if not lane.done:
        return job.typical_s or _SHORTEST_S
    trust = lane.done / (lane.done + 2 * job.noise)
    return job.typical_s * math.pow(lane.mean_s / job.typical_s, trust)


def slowness_class(lane: Lane) -> int:
    """From this job or else earlier ones. Speeds within a half of each other count as one."""
    experience = lane.node.experience.get(lane.job.worker_key)
    slowness = experience.slowness if experience else 1.0
    return round(math.log(usual_s(lane) / lane.job.typical_s if lane.done else slowness, 1.5))


def pace_s(lane: Lane, now_s: float) -> float:
    """The usual time, or longer if the lane has been at its work for longer than that."""
    if lane.attempts:
        return max(usual_s(lane), now_s - lane.progress_s - 2 * lane.node.rtt_s)
    return usual_s(lane)


def depth(lane: Lane, pace_s: float) -> int:
    """Attempts to keep on the node, such that half the backlog outlasts a refill."""
    workers = lane.workers
    if not lane.done:
        return workers + (lane.job.unfinished > 2 * lane.job.coverage)
    covered_s = 0.4 + 4 * lane.node.rtt_s
    return workers + min(math.ceil(workers * covered_s / pace_s), _GROWTH * lane.done, MAX_BACKLOG)


def allowance(job: Job, share: int, pace_s: float) -> int:
    """Attempts that a lane can finish before the job could end without them."""
    return share * int(min(job.horizon_s / pace_s, 2 * MAX_BACKLOG))


def forecast_s(unfinished: int, lanes: Sequence[tuple[int, float]]) -> float:
    """The least time in which lanes, each a share and a pace, finish that many whole fragments."""
    rate = sum(share / pace for share, pace in lanes)
    if not rate:
        return math.inf
    low = unfinished / rate
    high = low + sum(share for share, _ in lanes) / rate
    while high - low > 0.01 * high:
        middle = (low + high) / 2
        if sum([share * (middle // pace) for share, pace in lanes]) >= unfinished:
            high = middle
        else:
            low = middle
    return max(_SHORTEST_HORIZON_S, high * 1.001)
