"""The `jobs` and `plans` tables."""

import json
from typing import Any, NamedTuple

from typing_extensions import TypedDict

from pool.errors import NotFound, TryLater
from pool.shapes import Delivery, JobState, JobView
from pool.store.database import Database, storable

_VIEW = """
SELECT id, state, operator, name, owner, priority, total, done, failed, cached, created_at,
       finished_at, ending,
       (SELECT json_group_object(node, fragments) FROM usage WHERE job = id AND fragments)
FROM jobs WHERE state != 'splitting'
"""
_LARGEST_ID = 2**63 - 1


class Ending(TypedDict, total=False):
    error: str
    exit_status: int
    output: str | None
    notes: list[str]
    delivery: Delivery | None


class Evictable(NamedTuple):
    id: int
    state: JobState
    pure: bool
    delivered: bool
    finished_at: float
    held_bytes: int


class Jobs:
    def __init__(self, db: Database) -> None:
        self._db = db

    def create(
        self,
        operator: str,
        now: float,
        *,
        token: str | None = None,
        name: str | None = None,
        owner: str = "",
        priority: int = 0,
        pure: bool = False,
    ) -> int:
        """A job that nobody sees until `queue`."""
        with self._db.write() as sql:
            self.refuse_live_name(name)
            job = sql.execute(
                "INSERT INTO jobs (token, name, owner, operator, priority, pure, state, created_at)"
                " VALUES (?, ?, ?, ?, ?, ?, 'splitting', ?)",
                (token, name and storable(name), owner, storable(operator), priority, pure, now),
            ).lastrowid
        assert job is not None
        return job

    def start_after(self, job: int) -> None:
        """Use no id up to `job`, as when folders have outlived the database that named them."""
        with self._db.write() as sql:
            query = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'jobs'"
            if sql.execute(query).fetchone()[0] < job:
                sql.execute("DELETE FROM sqlite_sequence WHERE name = 'jobs'")
                sql.execute("INSERT INTO sqlite_sequence VALUES ('jobs', ?)", (job,))

    def refuse_live_name(self, name: str | None) -> None:
        query = "SELECT id FROM jobs WHERE name = ? AND finished_at IS NULL"
        if name and (live := self._db.read(query, (storable(name),)).fetchone()):
            raise TryLater(
                f"Job {live[0]} is still running under the name {name!r}, so nothing was started. "
                f"Wait for it with `pool wait {live[0]}`, or end it with `pool cancel {live[0]}`."
            )

    def queue(self, job: int, total: int, plan: dict[str, Any]) -> None:
        """Make a new job live, or an ended one live again."""
        with self._db.write() as sql:
            sql.execute("REPLACE INTO plans VALUES (?, ?)", (job, json.dumps(plan)))
            sql.execute("DELETE FROM failures WHERE job = ?", (job,))
            sql.execute(
                "UPDATE jobs SET state = 'queued', total = ?, failed = 0, finished_at = NULL,"
                " ending = NULL, delivered = 0, priority = coalesce(?, priority) WHERE id = ?",
                (total, plan.get("priority"), job),
            )

    def amend_plan(self, job: int, plan: dict[str, Any]) -> None:
        with self._db.write() as sql:
            sql.execute("UPDATE plans SET plan = ? WHERE job = ?", (json.dumps(plan), job))

    def grow(self, job: int) -> None:
        with self._db.write() as sql:
            sql.execute("UPDATE jobs SET total = total + 1 WHERE id = ?", (job,))

    def end(self, job: int, state: JobState, ending: Ending, now: float) -> None:
        with self._db.write() as sql:
            sql.execute("DELETE FROM dispatches WHERE job = ?", (job,))
            sql.execute(
                "UPDATE jobs SET state = ?, ending = ?, finished_at = ?, held_bytes = 0"
                " WHERE id = ?",
                (state, json.dumps(ending), now, job),
            )

    def discard(self, job: int) -> None:
        """Remove a job that was never queued."""
        with self._db.write() as sql:
            sql.execute("DELETE FROM fragments WHERE job = ?", (job,))
            sql.execute("DELETE FROM jobs WHERE id = ? AND state = 'splitting'", (job,))

    def mark_delivered(self, job: int) -> None:
        with self._db.write() as sql:
            sql.execute("UPDATE jobs SET delivered = 1 WHERE id = ?", (job,))

    def mark_evicted(self, job: int, ending: Ending) -> None:
        with self._db.write() as sql:
            sql.execute(
                "UPDATE jobs SET held_bytes = NULL, ending = ? WHERE id = ?",
                (json.dumps(ending), job),
            )

    def is_evicted(self, job: int) -> bool:
        query = "SELECT held_bytes IS NULL FROM jobs WHERE id = ?"
        return bool(self._db.read(query, (job,)).fetchone()[0])

    def is_resumable(self, job: int) -> bool:
        query = "SELECT 1 FROM jobs WHERE id = ? AND state != 'done' AND held_bytes IS NOT NULL"
        return bool(self._db.read(query, (job,)).fetchone())

    def spools(self) -> set[str]:
        """The spool folders of jobs that have not been evicted."""
        rows = self._db.read(
            "SELECT json_extract(plan, '$.request.spool') FROM jobs JOIN plans ON job = id"
            " WHERE held_bytes IS NOT NULL"
        )
        return {spool for (spool,) in rows}

    def record_size(self, job: int, held_bytes: int) -> None:
        with self._db.write() as sql:
            sql.execute("UPDATE jobs SET held_bytes = ? WHERE id = ?", (held_bytes, job))

    def evictable(self) -> list[Evictable]:
        """Ended jobs that still hold working data, oldest first."""
        rows = self._db.read(
            "SELECT id, state, pure, delivered, finished_at, held_bytes FROM jobs"
            " WHERE held_bytes IS NOT NULL AND finished_at IS NOT NULL ORDER BY finished_at"
        )
        return list(map(Evictable._make, rows))

    def in_state(self, *states: str) -> list[int]:
        query = "SELECT id FROM jobs WHERE state IN (SELECT value FROM json_each(?)) ORDER BY id"
        return [job for (job,) in self._db.read(query, (json.dumps(states),))]

    def with_token(self, token: str) -> int | None:
        row = self._db.read("SELECT id FROM jobs WHERE token = ?", (token,)).fetchone()
        return row[0] if row else None

    def previous_pure(self, job: int, operator: str) -> int | None:
        row = self._db.read(
            "SELECT id FROM jobs WHERE pure AND operator = ? AND id < ? AND state != 'splitting'"
            " ORDER BY id DESC LIMIT 1",
            (operator, job),
        ).fetchone()
        return row[0] if row else None

    def plan(self, job: int) -> dict[str, Any]:
        (text,) = self._db.read("SELECT plan FROM plans WHERE job = ?", (job,)).fetchone()
        plan: dict[str, Any] = json.loads(text)
        return plan

    def view(self, job: int | str, owner: str | None = None) -> JobView:
        """`job` is an id or "last". With an `owner`, other people's jobs do not exist."""
        if job == "last":
            if newest := self.recent(1, owner=owner):
                return newest[0]
            raise NotFound("There are no jobs yet. Start one with `pool run`.")
        if str(job).isdecimal() and int(job) <= _LARGEST_ID:
            row = self._db.read(f"{_VIEW} AND id = ?", (int(job),)).fetchone()
            if row and owner in (None, (view := _view(row))["owner"]):
                return view
        raise NotFound(f"There is no job {job}. `pool jobs` lists them.")

    def recent(
        self,
        limit: int,
        state: str | None = None,
        before: int | None = None,
        owner: str | None = None,
    ) -> list[JobView]:
        filters = {"state = ?": state, "id < ?": before, "owner = ?": owner}
        given = {test: value for test, value in filters.items() if value is not None}
        query = " AND ".join([_VIEW, *given]) + " ORDER BY id DESC LIMIT ?"
        return list(map(_view, self._db.read(query, (*given.values(), limit))))

    def count_by_state(self) -> dict[str, int]:
        query = "SELECT state, count(*) FROM jobs WHERE state != 'splitting' GROUP BY state"
        return dict(self._db.read(query))


def _view(row: Any) -> JobView:
    job, state, operator, name, owner, priority, total, done, failed, cached, *rest = row
    created_at, finished_at, ending_text, nodes = rest
    ending: Ending = json.loads(ending_text or "{}")
    return {
        "id": job,
        "state": state,
        "output": ending.get("output"),
        "nodes": json.loads(nodes),
        "fragments": {"total": total, "done": done, "failed": failed, "cached": cached},
        "operator": operator,
        "name": name,
        "owner": owner,
        "priority": priority,
        "created_at": created_at,
        "finished_at": finished_at,
        "error": ending.get("error"),
        "exit_status": ending.get("exit_status"),
        "notes": ending.get("notes", []),
        "delivery": ending.get("delivery"),
    }
