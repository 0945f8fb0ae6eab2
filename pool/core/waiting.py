"""Why a job waits, and when it should stop waiting."""

from collections.abc import Iterable

from pool.core import fit
from pool.core.board import Board
from pool.core.commands import StopJob
from pool.core.facts import NodeProfile
from pool.core.model import Job, Lane
from pool.units import show_duration

_MAX_NAMED = 6


def could_run(job: Job, source: NodeProfile) -> bool:
    """Whether more nodes from this source would be of use."""
    return source.name not in job.spoiled_tags and fit.misfit(job.policy, source, None) is None


def _supplied(board: Board, job: Job) -> list[str]:
    return [name for name, profile in board.supplies.items() if could_run(job, profile)]


def give_up(board: Board, job: Job, serving: list[Lane]) -> StopJob | None:
    """Stop a job that has no node and no hope of one; else set the alarm for when it will be."""
    if job.out or any(not lane.convicted for lane in serving) or _supplied(board, job):
        job.stranded_s = None
        return None
    fitting = [lane for lane in job.lanes.values() if lane.misfit is None]
    hopeful = [lane for lane in fitting if lane.stage != "failed"]
    if fitting and not hopeful:
        return _stop(job, StopJob(job.id, "broken", "No node could prepare this job."))
    if not job.begun and not fitting:
        return _stop(job, StopJob(job.id, "unfit", "No node can run this job."))
    if not job.begun and all(lane.node.refused for lane in hopeful):
        return _stop(job, StopJob(job.id, "no_node", "No node that fits this job lets pool in."))
    if job.stranded_s is None:
        job.stranded_s = board.now_s
    policy = job.policy
    wait_s = policy.outage_wait_s if job.begun or job.done_before else policy.node_wait_s
    if board.now_s < job.stranded_s + wait_s:
        board.wake(job, job.stranded_s + wait_s)
        return None
    summary = f"No node that fits this job came up in {show_duration(wait_s)}."
    return _stop(job, StopJob(job.id, "no_node", summary))


def _stop(job: Job, stop: StopJob) -> StopJob:
    lines = [stop.message, *(f"  {line}" for line in _obstacles(job.lanes.values()))]
    return StopJob(stop.job, stop.why, "\n".join(lines))


def explain(board: Board, job: Job) -> list[str]:
    """Nothing, while any of it runs."""
    if not job.unfinished or any(load(lane)[0] and lane.in_service for lane in job.lanes.values()):
        return []
    fitting = [lane for lane in job.lanes.values() if lane.misfit is None]
    lines = _obstacles(fitting or job.lanes.values())
    lines += [f"{name}: waiting for an allocation" for name in _supplied(board, job)]
    if job.retrying:
        lines.append(f"fragments waiting to be retried: {len(job.retrying)}")
    return lines


def load(lane: Lane) -> tuple[int, int]:
    """Attempts running and queued. Short ones end before their start is reported."""
    held = len(lane.attempts)
    running = max(len(lane.running), min(held, fit.seats(lane)))
    if held and lane.done and lane.mean_s < 0.1:
        running = max(running, min(held, fit.share(lane)))
    return running, held - running


def _obstacles(lanes: Iterable[Lane]) -> list[str]:
    """One line for each reason, with the nodes that share it."""
    nodes: dict[str, list[str]] = {}
    for lane in lanes:
        if reason := _obstacle(lane):
            name = lane.node.name
            nodes.setdefault(reason.removeprefix(f"{name}: "), []).append(name)
    return [f"{_some(names)}: {reason}" for reason, names in nodes.items()]


def _some(names: list[str]) -> str:
    more = len(names) - _MAX_NAMED
    return ", ".join(names[:_MAX_NAMED]) + (f" and {more} more" if more > 0 else "")


def _obstacle(lane: Lane) -> str | None:
    node = lane.node
    if lane.misfit:
        return lane.misfit
    if lane.stage == "failed" or lane.convicted:
        return lane.reason
    if node.leaving:
        return "it is drained"
    if node.health != "ready":
        return node.trouble or "connecting"
    if not lane.in_service:
        return f"quarantined: {node.quarantine}"
    if lane.stage == "preparing":
        return "preparing the operator and its files"
    if lane.stage == "new" and lane.setbacks:
        return lane.reason
    others = [str(job) for job in node.busy if job != lane.job.id]
    return f"busy with job {_some(others)}" if others else None
