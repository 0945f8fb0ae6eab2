"""Filling one node's backlogs.

Each job has a backlog of its own on the node, and the agent starts the highest priority first. So
urgent work is sent at once, however much other work is queued there.
"""

from itertools import islice

from pool.core import attempts as moves
from pool.core import blame, fit, pace, spreading
from pool.core.board import Board
from pool.core.commands import PrepareJob
from pool.core.model import Job, Lane, Node

_FIRST_LOOK_S = 0.05
_HARMLESS_S = 0.02
"""A fragment this short delays a higher priority by less than recalling it would cost."""


def serve(board: Board, node: Node, *, seats_only: bool = False) -> None:
    if node.health != "ready" or node.capacity is None:
        return
    lanes = [lane for lane in node.lanes.values() if lane.stage != "new" and lane.in_service]
    if len(lanes) > 1:
        lanes.sort(key=lambda lane: (-lane.job.policy.priority, lane.served))
    for lane in lanes:
        if not lane.attempts and lane.job.waiting and _is_crowded(lane, node.capacity.slots):
            # Those behind it drain meanwhile, so equal jobs take turns.
            return
        if lane.stage == "invited":
            lane.stage, lane.stage_s = "preparing", board.now_s
            _prepare(board, lane)
            board.stir(lane.job)
        elif lane.stage == "ready":
            _fill(board, lane, seats_only)


def _is_crowded(lane: Lane, slots: int) -> bool:
    priority = lane.job.policy.priority
    rivals = sum(other.job.policy.priority >= priority for other in lane.node.busy.values())
    return rivals > 2 * slots and not fit.seats(lane)


def _max_workers(lane: Lane) -> int | None:
    return max(1, lane.workers) if lane.workers < lane.width else None


def _prepare(board: Board, lane: Lane) -> None:
    lane.told_workers = _max_workers(lane)
    board.commands.append(PrepareJob(lane.job.id, lane.node.name, lane.told_workers))


def _fill(board: Board, lane: Lane, seats_only: bool) -> None:
    job, held = lane.job, len(lane.attempts)
    if lane.told_workers != _max_workers(lane):
        _prepare(board, lane)
    share = fit.share(lane)
    pace_s = pace.pace_s(lane, board.now_s)
    if not share:
        if held > len(lane.running) and (pace_s > _HARMLESS_S or not lane.done):
            moves.recall(board, lane, moves.unstarted(lane))
        return
    if job.waiting:
        limit = limit_of(board, lane, share, pace_s)
        if seats_only or lane.robbed:
            limit = min(limit, fit.seats(lane))
        if job.dealt:
            limit = min(limit, held + spreading.bring_forward(lane))
        # Refills wait until they are worth a message.
        if limit > held and 2 * (limit - held) >= limit - lane.workers:
            fragments = _take(board, lane, limit - held)
            if fragments:
                if not job.out:
                    # With nothing out, its last review may have set no alarm.
                    board.wake(job, board.now_s + _FIRST_LOOK_S)
                moves.start(board, lane, fragments)
    if len(lane.attempts) < share and not lane.starved and not seats_only:
        lane.starved = True
        board.stir(job)


def limit_of(board: Board, lane: Lane, share: int, pace_s: float) -> int:
    """Attempts that the lane should hold, when it takes fragments as they come."""
    job = lane.job
    if blame.in_doubt(lane):
        if lane.convicted or job.has_hope:
            return int(lane.rest_ends_s <= board.now_s)
        if not job.done and len(job.retrying) >= blame.SAMPLE:
            return 0
        return lane.squeeze or lane.workers
    limit = min(pace.depth(lane, pace_s), pace.allowance(job, share, pace_s))
    return min(limit, lane.squeeze or limit)


def _take(board: Board, lane: Lane, count: int) -> list[int]:
    job = lane.job
    count = min(count, job.waiting)
    if not job.done and len(job.queue) > 1 and blame.in_doubt(lane):
        # A sample from all over the input tells a bad stretch from a broken operator.
        job.queue.rotate(board.random.randrange(len(job.queue)))
    if job.sizes:
        count = _within_bytes(lane, count)
    fragments = list(islice(job.again, count)) if job.again else []
    for fragment in fragments:
        del job.again[fragment]
    take = job.queue.popleft
    fragments += [take() for _ in range(count - len(fragments))]
    return fragments


def _next_fragments(job: Job, count: int) -> list[int]:
    fragments = list(islice(job.again, count))
    return fragments + list(islice(job.queue, count - len(fragments)))


def _within_bytes(lane: Lane, count: int) -> int:
    """One input per worker and one being staged always go. The node's budget bounds the rest."""
    job, held, total = lane.job, len(lane.attempts), lane.bytes
    exempt = lane.workers + 1
    budget = pace.MAX_BACKLOG_BYTES / (len(lane.node.busy) + (not held))
    for taken, fragment in enumerate(_next_fragments(job, count)):
        total += job.sizes.get(fragment, 0)
        held += 1
        if total > budget and total * (held - exempt) > budget * held:
            return taken
    return count
