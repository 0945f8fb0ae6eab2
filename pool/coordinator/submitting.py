"""Taking in a job: a new one, a trial of one, or an ended one to be resumed."""

import asyncio
import getpass
import itertools
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from pool.config.operators import Operator
from pool.config.request import check_options, find_operator
from pool.coordinator import outputs, preparing
from pool.coordinator.caller import Caller
from pool.coordinator.driver import Driver
from pool.coordinator.job import LiveJob
from pool.coordinator.plan import Plan
from pool.coordinator.planning import apply_options, make_plan, shared_paths
from pool.coordinator.recipe import Keys, env_digest, recipe_of
from pool.errors import PoolError, UsageError
from pool.formats import fuse
from pool.formats.pieces import check_unchanged, describe
from pool.shapes import Amendment, DryRun, JobRequest
from pool.store.fragments import FragmentRow

_SAMPLE = 10


class Submission:
    """One request on its way to becoming a job."""

    def __init__(self, driver: Driver, request: JobRequest, caller: Caller) -> None:
        self._driver, self._request, self._caller = driver, request, caller
        self._nodes = driver.cluster.current_nodes()
        self._abandoned = threading.Event()
        self._skipped = 0
        self._operator: Operator
        self.plan: Plan

    async def submit(self, token: str | None) -> LiveJob:
        job = await self.create(token)
        folder = self._driver.folder_of(job)

        def store_fragments() -> None:
            for rows in self.prepare(folder):
                self._driver.store.fragments.add(job, rows)

        try:
            await self._in_thread(store_fragments)
            await self._driver.cluster.find_room(self.plan.policy)
            self._driver.store.jobs.queue(job, self.plan.total, self.plan.to_json())
        except BaseException:
            self.discard(job)
            raise
        self._driver.note(
            f"queued with {self.plan.total} fragment{'s' * (self.plan.total != 1)}", job=job
        )
        return self._driver.admit(LiveJob(self._driver, job, self.plan), self._caller, self.env)

    @property
    def env(self) -> dict[str, str]:
        return self._request.get("env", {})

    async def create(self, token: str | None) -> int:
        """Plan the job, and give it an id and a folder. Nobody sees it yet."""
        self._driver.store.jobs.refuse_live_name(self._request.get("name"))
        await asyncio.to_thread(self._make_plan)
        return self._driver.store.jobs.create(
            self.plan.operator,
            time.time(),
            token=token,
            name=self._request.get("name") or None,
            owner=self._request.get("owner") or getpass.getuser(),
            priority=self.plan.priority,
            pure=self.plan.pure,
        )

    def discard(self, job: int) -> None:
        self._driver.store.jobs.discard(job)
        shutil.rmtree(self._driver.folder_of(job), ignore_errors=True)

    async def dry_run(self) -> DryRun:
        await asyncio.to_thread(self._make_plan)
        report: DryRun = {
            "operator": self.plan.operator,
            "fragments": 0,
            "cached": 0,
            "skipped": 0,
            "bytes_to_send": 0,
            "nodes": {},
            "sample": [],
            "notes": self.plan.notes,
        }
        with tempfile.TemporaryDirectory(dir=self._driver.workspace.run) as scratch:
            await self._in_thread(lambda: self._tally(report, Path(scratch, "job")))
        report["nodes"] = await self._driver.cluster.survey(self.plan.policy)
        return report

    def _tally(self, report: DryRun, folder: Path) -> None:
        plan, keys = self.plan, None
        for rows in self.prepare(folder):
            if plan.recipe and not self._request.get("no_cache"):
                keys = keys or Keys(plan)
            for _, start, stop, size, content, pieces in rows:
                if len(report["sample"]) < _SAMPLE:
                    report["sample"].append(describe(preparing.fragment_from(start, stop, pieces)))
                for group in range(len(plan.groups)):
                    if keys and self._driver.store.results.cached(keys.of(group, content)):
                        report["cached"] += 1
                    else:
                        report["bytes_to_send"] += size
        report["fragments"], report["skipped"] = plan.total, self._skipped
        if report["cached"] < plan.total:
            trees = (plan.code, *plan.files.values())
            report["bytes_to_send"] += sum(piece.length for tree in trees for piece in tree.pieces)

    def _make_plan(self) -> None:
        workspace, cwd = self._driver.workspace, self._caller.cwd
        spool = self._request.get("spool")
        if spool and Path(spool).parent != workspace.spools:
            raise UsageError(f"{spool} is not one of this workspace's spool folders.")
        self._operator = find_operator(self._request, cwd, workspace, self._nodes)
        self.plan = make_plan(self._request, self._operator, self._caller, self._nodes)

    def snapshot(self, folder: Path) -> None:
        driver, plan = self._driver, self.plan
        folder.mkdir()
        preparing.snapshot_operator(plan, self._operator, folder, driver.hasher)
        paths = shared_paths(self._request, self._operator, plan)
        preparing.hash_shared_files(plan, paths, driver.hasher)

    def prepare(self, folder: Path) -> Iterator[list[FragmentRow]]:
        driver, plan = self._driver, self.plan
        self.snapshot(folder)
        plan.recipe = recipe_of(plan, self.env, self._nodes, driver.store.id)
        plan.env_digest = env_digest(plan, self.env, self._nodes, driver.store.id)
        fusing = plan.fusing(folder, self._nodes["local"].python)
        fuse.check(fusing, driver.published)
        skip = None
        if self._request.get("skip_done"):
            skip = self._counting(fuse.already_done(fusing, driver.published))
        how = preparing.splitting_of(plan, folder, driver.workspace)
        yield from preparing.fragment_rows(plan, how, driver.hasher, skip, self._abandoned)
        if self._skipped:
            plan.notes.append(f"Inputs skipped as already done: {self._skipped:,}.")

    def _counting(self, is_done: Callable[[str, str], bool]) -> Callable[[str, str], bool]:
        def skip(path: str, stamp: str) -> bool:
            done = is_done(path, stamp)
            self._skipped += done
            return done

        return skip

    async def _in_thread(self, work: Callable[[], None]) -> None:
        """If the caller goes away, the thread is stopped before its files are deleted."""
        thread = asyncio.ensure_future(asyncio.to_thread(work))
        try:
            await asyncio.shield(thread)
        except asyncio.CancelledError:
            self._abandoned.set()
            await asyncio.gather(thread, return_exceptions=True)
            raise


async def resume(driver: Driver, job: int, changes: Amendment, caller: Caller) -> LiveJob:
    store, folder = driver.store, driver.folder_of(job)
    plan = Plan.from_json(store.jobs.plan(job))
    if store.jobs.is_evicted(job) or plan.standing:
        raise UsageError(f"Job {job} no longer has its fragments. Run it again.")
    if missing := [name for name in plan.env_names if name not in caller.env]:
        raise UsageError(f"Job {job} forwards {', '.join(missing)}. Set that, and resume again.")
    nodes = driver.cluster.current_nodes()
    check_options(changes, nodes)
    apply_options(plan, changes, caller.cwd)
    plan.request.update(changes)

    def check() -> None:
        fuse.check(plan.fusing(folder, nodes["local"].python), driver.published)
        damaged = damaged_results(driver, job)
        if damaged or store.jobs.view(job)["fragments"]["done"] < plan.total:
            _check_inputs(driver, job, plan)
        store.results.forget(job, damaged)

    await asyncio.to_thread(check)
    await driver.cluster.find_room(plan.policy)
    if live := driver.jobs.get(job):
        return live
    if store.jobs.is_evicted(job):
        raise UsageError(f"Job {job} no longer has its fragments. Run it again.")
    store.jobs.refuse_live_name(store.jobs.view(job)["name"])
    store.jobs.queue(job, plan.total, plan.to_json())
    driver.note("resumed", job=job)
    return driver.admit(LiveJob(driver, job, plan), caller)


def damaged_results(driver: Driver, job: int) -> list[int]:
    """The fragments whose files are short, or were published and have since changed or gone."""
    parts, damaged = driver.folder_of(job) / "parts", []
    for fragment, listed in driver.store.results.with_files(job):
        outputs.take_back(parts, listed)
        if not outputs.is_intact(parts, listed):
            damaged.append(fragment)
    return damaged


def _check_inputs(driver: Driver, job: int, plan: Plan) -> None:
    fragments = (
        preparing.fragment_from(start, stop, pieces).pieces
        for _, start, stop, _, _, pieces in driver.store.fragments.each(job)
    )
    shared = (tree.pieces for tree in plan.files.values())
    try:
        for piece in itertools.chain.from_iterable(itertools.chain(shared, fragments)):
            if not piece.name.endswith("/"):
                check_unchanged(piece)
    except PoolError as changed:
        raise UsageError(f"Job {job} cannot be resumed. {changed}") from None
