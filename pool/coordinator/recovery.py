"""Picking up where the last coordinator left off, however it ended."""

import os
import shutil
import time

from pool.coordinator.caller import Caller
from pool.coordinator.driver import Driver
from pool.coordinator.job import LiveJob
from pool.coordinator.plan import Plan
from pool.coordinator.submitting import damaged_results


def clear_leftovers(driver: Driver) -> None:
    store = driver.store
    for job in store.jobs.in_state("splitting"):
        store.jobs.discard(job)
        shutil.rmtree(driver.folder_of(job), ignore_errors=True)
    names = os.listdir(driver.workspace.jobs)
    store.jobs.start_after(max(map(int, filter(str.isdecimal, names)), default=0))


def continue_jobs(driver: Driver, caller: Caller) -> None:
    """Runs before any link is up, so that each agent's hello finds its attempts expected."""
    store = driver.store
    for number in store.jobs.in_state("queued", "running"):
        plan = Plan.from_json(store.jobs.plan(number))
        if plan.standing:
            store.jobs.end(number, "done", {"exit_status": 0}, time.time())
            continue
        store.results.forget(number, damaged_results(driver, number))
        driver.note("continued by a new coordinator", job=number)
        job = LiveJob(driver, number, plan)
        job.continued = True
        # Secrets are taken only from a command that names the job, not from any that comes by.
        driver.admit(job, None if plan.env_names else caller)
