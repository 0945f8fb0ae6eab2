"""Dealing a small job out over like peers, so that each link and disk carries a part of it."""

import itertools

from pool.core import fit, pace
from pool.core.board import Board
from pool.core.model import Job, Lane

_DEAL_S = 0.25
"""With four round trips, how long a node has to take its part before any other may."""
_SAME_NETWORK_S = 0.005


def deal(board: Board, job: Job, lanes: list[Lane]) -> None:
    """Once, when the job first has nodes. They come best first."""
    if job.dealt_until_s is None and lanes:
        job.quotas = _quotas(job, lanes) if job.policy.spreads else {}
        farthest_s = max((lane.node.rtt_s for lane in job.quotas), default=0.0)
        job.dealt_until_s = board.now_s + _DEAL_S + 4 * farthest_s
    if job.quotas and job.dealt_until_s is not None:
        if board.now_s < job.dealt_until_s and not job.done:
            board.wake(job, job.dealt_until_s)
        else:
            job.quotas = {}


def _quotas(job: Job, lanes: list[Lane]) -> dict[Lane, int]:
    """Empty unless the like peers have seats to spare."""
    free = [lane for lane in lanes if fit.seats(lane)]
    quotas, left = {}, job.unfinished
    if free and free[0].node.profile.local:
        quotas[free[0]] = min(left, fit.seats(free[0]))
        left -= quotas[free.pop(0)]
    like = [lane for lane in free if _is_as_good(lane, free[0])]
    if len(like) < 2 or not 1 < left < sum(map(fit.seats, like)):
        return {}
    turns = itertools.cycle(like)
    for _ in range(left):
        lane = next(lane for lane in turns if quotas.get(lane, 0) < fit.seats(lane))
        quotas[lane] = quotas.get(lane, 0) + 1
    return quotas


def _is_as_good(lane: Lane, best: Lane) -> bool:
    return (
        pace.slowness_class(lane) <= pace.slowness_class(best)
        and lane.node.rtt_s <= 2 * best.node.rtt_s + _SAME_NETWORK_S
    )
