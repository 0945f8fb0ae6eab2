"""Keeping one job's results from mixing two versions of something that pool does not ship.

An operator's `setup` names what it loaded, such as a model from a hub. A job's plan keeps the
versions behind its results, whether they were computed or came from the cache.
"""

from typing import TYPE_CHECKING

from pool.coordinator.hashing import hash_json
from pool.coordinator.job import LiveJob
from pool.errors import TryLater
from pool.store import Store

if TYPE_CHECKING:
    from pool.coordinator.driver import Driver


def clash(store: Store, job: LiveJob, versions: dict[str, str]) -> str | None:
    """A name of which the job has used another version. With none, these become the job's."""
    used = job.plan.versions
    name = next((name for name, each in versions.items() if used.get(name, each) != each), None)
    if name is None and versions.keys() - used.keys():
        used.update(versions)
        store.jobs.amend_plan(job.id, job.plan.to_json())
    return name


def check_worker(driver: "Driver", job: LiveJob, node: str, loaded: dict[str, str]) -> None:
    """Before any result of that worker. The job's version goes, as it is likely the older."""
    store, operator = driver.store, job.plan.operator
    if job.fusing or job.plan.standing:
        return
    name = clash(store, job, {name: hash_json((name, text)) for name, text in loaded.items()})
    if name is None:
        return
    driver.flush()
    store.results.uncache_where_plan_has(job.plan.versions[name])
    if job.is_computed:
        return
    driver.finisher.fail(
        job,
        f"Job {job.id} was stopped: {node} has another version of {name} than earlier results were "
        f"made with. Those were dropped from the cache, and {operator} will load it afresh. Run "
        "the job again. If this repeats, the nodes disagree: send one copy to all with --file.",
        TryLater.exit_status,
    )
    for peer in driver.cluster.peers.values():
        if peer.contact:
            peer.contact.send("restart", id=0, operator=operator)
