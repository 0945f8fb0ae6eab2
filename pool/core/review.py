"""Looking at one job across all its nodes.

A review costs time for every lane, so it happens only when enough has changed or on an alarm. It
leaves behind the few numbers by which single nodes are served in between.
"""

import math
import statistics

from pool.core import blame, fit, jobs, pace, retrying, spreading, waiting
from pool.core.board import Board
from pool.core.commands import StopJob
from pool.core.model import PATIENCE_S, Job, Lane

_EXPECTED_FOR_S = 10.0
"""How long a node that is still connecting counts as an alternative to failing ones."""
_CHEAP_LOAD_S = 0.5
_ALL = 1 << 30


def review(board: Board, job: Job) -> list[Lane] | None:
    """Give the lanes in service, best first, or None if nothing is left to do for the job."""
    job.changes, job.alarm_s = 0, math.inf
    if not job.unfinished:
        return None
    lanes = _in_service(job)
    expected = _expects_node(board, job)
    job.has_hope = expected or any(not lane.streak for lane in lanes)
    if job.parked:
        blame.judge_parked(board, job)
    broken = blame.why_broken(job)
    stop = StopJob(job.id, "broken", broken) if broken else None
    if stop := stop or (waiting.give_up(board, job, lanes) if job.unfinished else None):
        jobs.remove(board, job)
        board.commands.append(stop)
        return None
    if measured := [lane.mean_s for lane in lanes if lane.done]:
        job.typical_s = statistics.median(measured)
    _grant_workers(board, job, lanes)
    if job.unfinished <= 4 * sum(lane.width for lane in lanes):
        lanes.sort(key=_rank)
    spreading.deal(board, job, lanes)
    _invite(board, job, lanes)
    _forecast(board, job, lanes)
    if job.retrying:
        retrying.place_retries(board, job, lanes, expected)
    return lanes


def _in_service(job: Job) -> list[Lane]:
    job.last_resort = False
    lanes = [lane for lane in job.lanes.values() if lane.in_service]
    if not lanes:
        job.last_resort = True
        lanes = [lane for lane in job.lanes.values() if lane.in_service]
    return lanes


def _expects_node(board: Board, job: Job) -> bool:
    if job.last_failure is None:
        return False
    deadlines = [
        lane.node.heard_s + _EXPECTED_FOR_S
        for lane in job.lanes.values()
        if lane.node.health == "connecting" and lane.misfit is None and not lane.node.leaving
    ]
    until_s = max(deadlines, default=-math.inf)
    if until_s > board.now_s:
        board.wake(job, until_s)
    return until_s > board.now_s


def _rank(lane: Lane) -> tuple[float, ...]:
    job, node = lane.job, lane.node
    return (
        fit.seats(lane) <= len(lane.attempts),
        job.policy.prefer_gpu and not (node.capacity and node.capacity.gpus),
        not lane.warm,
        not lane.has_data,
        pace.slowness_class(lane),
        # Where the operator last ran, its code and files are likely to be still.
        job.worker_key not in node.experience,
        node.rtt_s,
    )


def _grant_workers(board: Board, job: Job, lanes: list[Lane]) -> None:
    """Beside workers that are there, load only as many as will each work longer than they load."""
    load_s = board.load_s.get(job.worker_key, 0.0)
    cold = [lane for lane in lanes if lane.workers < lane.width]
    if not cold:
        return
    have = sum(fit.share(lane) for lane in lanes)
    if load_s < _CHEAP_LOAD_S or not have or job.last_failure:
        spare = _ALL
    else:
        paces_s = [pace.pace_s(lane, board.now_s) for lane in lanes if lane.workers]
        spare = int(job.unfinished * statistics.fmean(paces_s) / load_s) - have
    for lane in sorted(cold, key=lambda lane: (bool(lane.node.busy), not lane.workers)):
        if spare <= 0:
            return
        granted = min(spare, lane.width - lane.workers)
        lane.loads = _ALL if lane.workers + granted == lane.width else lane.loads + granted
        spare -= granted
        board.to_serve[lane.node] = None


def _invite(board: Board, job: Job, lanes: list[Lane]) -> None:
    """Prepare the job on as many nodes as it can use: that may mean gigabytes, or an install."""
    now_s, seats = board.now_s, 0
    for lane in lanes:
        if lane.stage == "preparing" and not lane.is_late(now_s):
            board.wake(job, lane.stage_s + PATIENCE_S)
        elif lane.stage not in ("ready", "invited") or lane.streak:
            continue
        # A node that is far behind the job's pace is one that others should be ready to relieve.
        if not job.done or pace.pace_s(lane, now_s) < 2 * job.typical_s + PATIENCE_S:
            seats += fit.seats(lane)
    for lane in lanes:
        if lane.stage != "new" or not lane.workers:
            continue
        is_needed = lane in job.dealt if job.dealt else seats < job.unfinished
        if lane.setbacks and now_s < lane.stage_s:
            board.wake(job, lane.stage_s)
        elif is_needed or job.retrying or lane.attempts:
            lane.stage = "invited"
            seats += fit.seats(lane)
            board.to_serve[lane.node] = None


def _forecast(board: Board, job: Job, lanes: list[Lane]) -> None:
    unfinished = job.unfinished
    job.coverage = sum(lane.workers for lane in lanes)
    job.review_at_unfinished = unfinished - max(1, unfinished // 12, len(lanes) // 4)
    working = [
        (min(fit.share(lane), lane.squeeze or _ALL), pace.pace_s(lane, board.now_s))
        for lane in lanes
        if lane.stage == "ready" and not blame.in_doubt(lane)
    ]
    job.horizon_s = pace.forecast_s(unfinished, working) if job.done else math.inf


def set_alarm(board: Board, job: Job, lanes: list[Lane]) -> None:
    """Come back when time alone may have changed the picture, ever less often while it does not."""
    now_s = board.now_s
    if job.retrying:
        due_s = job.retry_order[0][0]
        board.wake(job, due_s if due_s > now_s else now_s + 1.0)
    for lane in lanes:
        if lane.rest_ends_s > now_s:
            board.wake(job, lane.rest_ends_s)
    if job.out or (job.waiting and job.horizon_s < math.inf):
        quiet_s = now_s - max(lane.progress_s for lane in job.lanes.values())
        ahead_s = job.horizon_s if job.horizon_s < math.inf else 0.0
        board.wake(job, now_s + max(0.05, ahead_s / 16, quiet_s / 8))
