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
        job.dealt = _hands(job, lanes) if job.policy.spreads else {}
        farthest_s = max((lane.node.rtt_s for lane in job.dealt), default=0.0)
        job.dealt_until_s = board.now_s + _DEAL_S + 4 * farthest_s
    if job.dealt and job.dealt_until_s is not None:
        if board.now_s < job.dealt_until_s and not job.done:
            board.wake(job, job.dealt_until_s)
        else:
            job.dealt = {}


def bring_forward(lane: Lane) -> int:
    """Put what is left of the lane's part at the head of the queue, and count it."""
    job = lane.job
    own = [fragment for fragment in job.dealt.get(lane, ()) if fragment in job.queue]
    for fragment in reversed(own):
        job.queue.remove(fragment)
        job.queue.appendleft(fragment)
    return len(own)


def _hands(job: Job, lanes: list[Lane]) -> dict[Lane, list[int]]:
    """Empty unless the like peers have seats to spare."""
    free = [lane for lane in lanes if fit.seats(lane)]
    if job.unfinished != len(job.queue) or job.unfinished >= sum(map(fit.seats, free)):
        return {}
    hands, left = {}, list(job.queue)
    if free[0].node.profile.local:
        local = free.pop(0)
        hands[local], left = left[: fit.seats(local)], left[fit.seats(local) :]
    like = [lane for lane in free if _is_as_good(lane, free[0])]
    if len(like) < 2 or not 1 < len(left) < sum(map(fit.seats, like)):
        return {}
    # By name, so that in a repeated job each input tends to go where it is stored already.
    turns = itertools.cycle(sorted(like[: len(left)], key=lambda lane: lane.node.name))
    for fragment in left:
        lane = next(lane for lane in turns if len(hands.get(lane, ())) < fit.seats(lane))
        hands.setdefault(lane, []).append(fragment)
    return hands


def _is_as_good(lane: Lane, best: Lane) -> bool:
    return (
        pace.slowness_class(lane) <= pace.slowness_class(best)
        and lane.node.rtt_s <= 2 * best.node.rtt_s + _SAME_NETWORK_S
    )
