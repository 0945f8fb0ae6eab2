"""`pool batch`."""

from __future__ import annotations

import queue
import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import click

from pool.cli import watch
from pool.cli.common import emit_json, json_option, open_workspace, quiet_option
from pool.cli.job_options import note_absent, parse_range
from pool.cli.output import say, show, table, tally
from pool.client import Job, Pool
from pool.client.options import request_from
from pool.config.workspace import Workspace
from pool.errors import PoolError, TryLater, UsageError
from pool.units import show_duration

if TYPE_CHECKING:
    from pool.config.batch import Batch
    from pool.shapes import JobRequest, JobView


class Outcome(TypedDict):
    name: str
    state: str
    """A job's last state, `refused` or `skipped`."""
    exit_status: int | None
    error: str | None
    job: JobView | None


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Check the file, list its jobs and run nothing.")
@quiet_option
@json_option
@click.pass_context
def batch(ctx: click.Context, file: Path, dry_run: bool, quiet: bool, as_json: bool) -> None:
    """Run a TOML list of jobs, some after others.

    \b
    [[job]]
    name = "count"
    operator = "wordcount"      # or command = ["gzip", "-c"]
    input = "texts/"            # any option of `pool run`; paths start at FILE's folder
    output = "counts.json"
    after = ["fetch"]           # skipped unless these are done
    """
    workspace = open_workspace()
    plan, requests = checked_batch(file, workspace)
    if dry_run:
        note_absent_inputs(plan)
        rows = [{"name": name, "after": step.after} for name, step in plan.steps.items()]
        listing = table(["name", "after"], [(n, ", ".join(s.after)) for n, s in plan.steps.items()])
        emit_json(rows) if as_json else show(listing)
        return
    watch.interrupt_on_signals()
    # This process starts the later jobs, so it has to outlive a closed terminal.
    signal.signal(signal.SIGHUP, lambda *_: None)
    run = _Run(Pool(workspace, cwd=file.absolute().parent), plan, requests, quiet)
    try:
        run.to_the_end()
    except KeyboardInterrupt:
        run.cancel()
        _report(run.outcomes(), quiet, as_json)
        raise
    ctx.exit(_report(run.outcomes(), quiet, as_json))


def checked_batch(file: Path, workspace: Workspace) -> tuple[Batch, dict[str, JobRequest]]:
    """All that can be checked before the first job, so that the last does not fail at dawn."""
    from pool.config.batch import Batch
    from pool.config.nodes import load_nodes
    from pool.config.request import check_request, find_operator

    plan, nodes, folder = Batch(file), load_nodes(workspace), file.absolute().parent
    requests: dict[str, JobRequest] = {}
    for name, step in plan.steps.items():
        try:
            options = step.options()
            if isinstance(step.range, str):
                options["range"] = parse_range(step.range)
            request = requests[name] = request_from(options)
            if step.operator:
                request["operator"] = step.operator
            else:
                request["command"] = step.command or []
            check_request(request, find_operator(request, folder, workspace, nodes), nodes)
        except UsageError as error:
            raise plan.error(name, str(error)) from None
    return plan, requests


def note_absent_inputs(plan: Batch) -> None:
    for step in plan.steps.values():
        if not step.after:
            note_absent(step.inputs or (), plan.file.path.parent)


class _Run:
    def __init__(
        self, pool: Pool, plan: Batch, requests: dict[str, JobRequest], quiet: bool
    ) -> None:
        self._pool, self._steps, self._quiet = pool, plan.steps, quiet
        self._unstarted = dict(requests)
        self._live: dict[str, Job] = {}
        self._ended: dict[str, Outcome] = {}
        self._news: queue.SimpleQueue[Outcome] = queue.SimpleQueue()

    def to_the_end(self) -> None:
        while True:
            while name := next(filter(self._is_ready, self._unstarted), None):
                self._start(name, self._unstarted.pop(name))
            if not self._live:
                return
            self._note(self._news.get())

    def cancel(self) -> None:
        for name, job in list(self._live.items()):
            self._note(_ended(name, job.cancel()))

    def outcomes(self) -> list[Outcome]:
        return [self._ended.get(name) or _skipped(name) for name in self._steps]

    def _is_ready(self, name: str) -> bool:
        earlier = (self._ended.get(other) for other in self._steps[name].after)
        return all(outcome and outcome["state"] == "done" for outcome in earlier)

    def _start(self, name: str, request: JobRequest) -> None:
        try:
            job = self._live[name] = self._pool.submit_request(request)
        except PoolError as error:
            self._note(_refused(name, error, None))
            return
        if not self._quiet:
            say(f"{name}: started as job {job.id}.")
        threading.Thread(target=self._wait, args=(name, job), daemon=True).start()

    def _wait(self, name: str, job: Job) -> None:
        try:
            self._news.put(_ended(name, job.wait()))
        except (PoolError, OSError) as error:
            self._news.put(_refused(name, error, job.view))

    def _note(self, outcome: Outcome) -> None:
        self._live.pop(outcome["name"], None)
        self._ended[outcome["name"]] = outcome
        if not self._quiet:
            say(f"{outcome['name']}: {outcome['state']}.")


def _ended(name: str, job: JobView) -> Outcome:
    return Outcome(
        name=name, state=job["state"], exit_status=job["exit_status"], error=job["error"], job=job
    )


def _refused(name: str, error: Exception, job: JobView | None) -> Outcome:
    state, status = job["state"] if job else "refused", getattr(error, "exit_status", 1)
    return Outcome(name=name, state=state, exit_status=status, error=str(error), job=job)


def _skipped(name: str) -> Outcome:
    return Outcome(name=name, state="skipped", exit_status=None, error=None, job=None)


def _report(outcomes: list[Outcome], quiet: bool, as_json: bool) -> int:
    """Returns the exit status: that of the failed jobs if they agree on 2 or 75, else 1."""
    states = [outcome["state"] for outcome in outcomes]
    succeeded = set(states) == {"done"}
    if not (quiet and succeeded):
        for outcome in outcomes:
            notes = outcome["job"]["notes"] if outcome["job"] else []
            for remark in filter(None, [*notes, outcome["error"]]):
                say(f"{outcome['name']}: {remark}")
    if as_json:
        emit_json({"state": "done" if succeeded else "failed", "jobs": outcomes})
    elif not (quiet and succeeded):
        headers = ["name", "job", "state", "fragments", "took", "result"]
        counts = tally({state: states.count(state) for state in states})
        (say if quiet else show)(f"{table(headers, map(_row, outcomes))}\n{counts}.")
    if succeeded:
        return 0
    statuses = {outcome["exit_status"] for outcome in outcomes} - {0, None}
    return next((s for s in (UsageError.exit_status, TryLater.exit_status) if statuses == {s}), 1)


def _row(outcome: Outcome) -> list[object]:
    if not (job := outcome["job"]):
        return [outcome["name"], None, outcome["state"], None, None, None]
    result = job["output"] or f"pool wait {job['id']}"
    return [
        outcome["name"],
        job["id"],
        outcome["state"],
        f"{job['fragments']['done']:,}/{job['fragments']['total']:,}",
        show_duration(watch.elapsed_s(job)),
        result if job["state"] == "done" else f"pool describe {job['id']}",
    ]
