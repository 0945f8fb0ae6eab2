"""Offering fragments to the scheduler, a window at a time, less those that need no computing."""

from collections.abc import Iterable

from msgspec import Struct, field

from pool.coordinator import outputs, versions
from pool.coordinator.job import LiveJob
from pool.core.events import FragmentsOffered
from pool.store import Store
from pool.store.results import NewResult

_LOOKUPS_PER_TURN = 2000


class _Feed(Struct):
    job: LiveJob
    sent: set[int]
    """Fragments that a former coordinator left with a node."""
    cursor: int = 0
    again: list[int] = field(default_factory=list)
    """Fragments whose twin has finished or failed."""
    following: int = 0
    """How many still wait for their twin."""
    keys: dict[int, bytes] = field(default_factory=dict)
    """The key of each fragment that the scheduler holds."""
    sources: dict[int, bool] = field(default_factory=dict)
    """Whether the cached results of each earlier job are of the versions that this one uses."""


class _Flight(Struct):
    """One computation of a key, and the identical fragments that wait for it."""

    leader: _Feed
    fragment: int
    followers: list[tuple[_Feed, int]] = field(default_factory=list)


class Feeder:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._feeds: dict[int, _Feed] = {}
        self._flights: dict[bytes, _Flight] = {}

    def add(self, job: LiveJob, sent: Iterable[int]) -> None:
        feed = self._feeds[job.id] = _Feed(job, set(sent))
        if job.keys and feed.sent:
            fragments = list(feed.sent)
            for fragment, row in zip(fragments, job.rows(fragments), strict=True):
                feed.keys[fragment] = job.key_of(fragment, row[4])

    def remove(self, job: int) -> None:
        if feed := self._feeds.get(job):
            self.settle(job, list(feed.keys))
            del self._feeds[job]

    def has_more(self, job: int) -> bool:
        feed = self._feeds.get(job)
        return bool(feed and (feed.again or feed.cursor < feed.job.plan.total))

    def leaders_of(self, job: int) -> set[int]:
        """The other jobs that are computing fragments for this one."""
        return {
            flight.leader.job.id
            for flight in self._flights.values()
            if any(feed.job.id == job for feed, _ in flight.followers)
        } - {job}

    def offer(self, job_id: int, wanted: int, now: float) -> FragmentsOffered:
        feed = self._feeds[job_id]
        job = feed.job
        if job.keys:
            wanted = min(wanted, _LOOKUPS_PER_TURN)
        if feed.again:
            fragments, feed.again = feed.again[:wanted], feed.again[wanted:]
            rows = job.rows(fragments)
            sizes, contents = [row[3] for row in rows], [row[4] for row in rows]
        else:
            fragments, sizes, contents, feed.cursor = self._store.fragments.unfinished(
                job_id, job.plan.count, feed.cursor, wanted
            )
        if feed.sent or job.keys:
            needed = self._needed(feed, fragments, contents, now)
            fragments, sizes = [fragments[i] for i in needed], [sizes[i] for i in needed]
        unoffered = job.plan.total - feed.cursor + len(feed.again) + feed.following
        return FragmentsOffered(job_id, fragments, sizes if any(sizes) else None, unoffered)

    def _needed(
        self, feed: _Feed, fragments: list[int], contents: list[bytes | None], now: float
    ) -> list[int]:
        """The positions of the fragments that must be computed. Cache hits are stored here."""
        job, needed = feed.job, []
        hits: list[NewResult] = []
        reuse = not job.plan.request.get("no_cache")
        for position, fragment in enumerate(fragments):
            if fragment in feed.sent:
                continue
            if job.keys:
                key = job.key_of(fragment, contents[position])
                if reuse and (hit := self._from_cache(feed, fragment, key)):
                    hits.append(hit)
                    continue
                flight = self._flights.setdefault(key, _Flight(feed, fragment))
                leads = flight.leader is feed and flight.fragment == fragment
                if reuse and not leads and _may_wait_for(job, flight.leader.job):
                    flight.followers.append((feed, fragment))
                    feed.following += 1
                    continue
                feed.keys[fragment] = key
            needed.append(position)
        if hits:
            self._store.results.add(job.id, None, now, hits)
            job.done += len(hits)
        return needed

    def _from_cache(self, feed: _Feed, fragment: int, key: bytes) -> NewResult | None:
        job, hit = feed.job, self._store.results.cached(key)
        if hit is None:
            return None
        if hit.job not in feed.sources:
            theirs = self._store.jobs.plan(hit.job).get("versions", {})
            feed.sources[hit.job] = not versions.clash(self._store, job, theirs)
        if not feed.sources[hit.job]:
            return None
        if hit.outputs and not outputs.share(
            job.folder.with_name(str(hit.job)) / "parts", job.parts, hit.outputs
        ):
            return None
        if hit.warning:
            self._store.results.warn(job.id, fragment, hit.warning)
        return fragment, None, 0.0, key, hit.outputs, hit.inline

    def settle(self, job: int, fragments: Iterable[int]) -> dict[int, bytes]:
        """These are finished, well or badly: their twins may look again. Returns their keys."""
        feed = self._feeds.get(job)
        if not feed or not feed.keys:
            return {}
        keys = {f: key for f in fragments if (key := feed.keys.pop(f, None))}
        for fragment, key in keys.items():
            flight = self._flights.get(key)
            if flight and flight.leader is feed and flight.fragment == fragment:
                for follower, twin in self._flights.pop(key).followers:
                    follower.again.append(twin)
                    follower.following -= 1
        return keys if feed.job.keys else {}


def _may_wait_for(job: LiveJob, leader: LiveJob) -> bool:
    """Only where the other job's turn comes no later than this one's would."""
    ours, theirs = job.plan, leader.plan
    same_needs = all(
        getattr(ours, need) == getattr(theirs, need) for need in ("on", "gpus", "memory_bytes")
    )
    return same_needs and theirs.priority >= ours.priority and leader.has_env.is_set()
