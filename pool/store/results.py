"""The `results` table, which is also the cache: a hit copies the newest row with that key."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pool.store.database import Database

Payload = tuple[str | None, bytes | None]
"""What an attempt gave: a JSON list of outputs, and the bytes of those that are small."""

NewResult = tuple[int, int | None, float, bytes | None, str | None, bytes | None]
"""Fragment, attempt, duration, cache key, and the two parts of the payload."""

ResultRow = tuple[int, int, int, str | None, str | None, bytes | None]
"""Number, start, stop, pieces, and the two parts of the payload."""

_PAGE = 500


class Hit(NamedTuple):
    job: int
    outputs: str | None
    inline: bytes | None
    warning: str | None


class Results:
    def __init__(self, db: Database) -> None:
        self._db = db
        # SQLite would reuse the ids of evicted rows, and a reader of `since` would miss results.
        (newest,) = db.read("SELECT coalesce(max(id), 0) FROM results").fetchone()
        self._ids = itertools.count(newest + 1)

    def add(self, job: int, node: str | None, now: float, results: Sequence[NewResult]) -> None:
        """With no `node`, they came from the cache."""
        shared = (job, node, now)
        with self._db.write() as sql:
            sql.executemany(
                "INSERT INTO results (fragment, attempt, duration_s, key, outputs, inline, id,"
                " job, node, finished_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [(*result, n, *shared) for result, n in zip(results, self._ids, strict=False)],
            )
            sql.execute(
                "UPDATE jobs SET done = done + ?, cached = cached + ? WHERE id = ?",
                (len(results), 0 if node else len(results), job),
            )

    def forget(self, job: int, fragments: Sequence[int]) -> None:
        """Drop results whose files are damaged, so that they are computed again."""
        if not fragments:
            return
        with self._db.write() as sql:
            sql.executemany(
                "DELETE FROM results WHERE job = ? AND fragment = ?", [(job, f) for f in fragments]
            )
            sql.execute(
                "UPDATE jobs SET (done, cached) = (SELECT count(*), count(*) - count(node)"
                " FROM results WHERE job = ?1) WHERE id = ?1",
                (job,),
            )

    def cached(self, key: bytes) -> Hit | None:
        row = self._db.read(
            "SELECT job, outputs, inline, text FROM results"
            " LEFT JOIN warnings USING (job, fragment) WHERE key = ? ORDER BY id DESC LIMIT 1",
            (key,),
        ).fetchone()
        return Hit._make(row) if row else None

    def uncache_where_plan_has(self, digest: str) -> None:
        with self._db.write() as sql:
            sql.execute(
                "UPDATE results SET key = NULL"
                " WHERE job IN (SELECT job FROM plans WHERE instr(plan, ?))",
                (digest,),
            )

    def warn(self, job: int, fragment: int, text: str) -> None:
        """A fragment keeps its first warning."""
        with self._db.write() as sql:
            sql.execute("INSERT OR IGNORE INTO warnings VALUES (?, ?, ?)", (job, fragment, text))

    def warnings(self, job: int, limit: int) -> list[tuple[str, int]]:
        """The commonest warnings, each with the number of fragments that gave it."""
        query = (
            "SELECT text, count(*) FROM warnings WHERE job = ? GROUP BY 1 ORDER BY 2 DESC LIMIT ?"
        )
        return self._db.read(query, (job, limit)).fetchall()

    def payload(self, job: int, fragment: int) -> Payload:
        query = "SELECT outputs, inline FROM results WHERE job = ? AND fragment = ?"
        listed, inline = self._db.read(query, (job, fragment)).fetchone()
        return listed, inline

    def in_order(self, job: int, base: int, count: int) -> Iterator[ResultRow]:
        """The results of fragments `base` to `base + count`, read in pages."""
        for start in range(0, count, _PAGE):
            yield from self._db.read(
                "SELECT number, start, stop, pieces, outputs, inline FROM fragments f"
                " CROSS JOIN results r ON r.job = f.job AND r.fragment = f.number + ?"
                " WHERE f.job = ? AND number >= ? AND number < ? ORDER BY number",
                (base, job, start, start + _PAGE),
            ).fetchall()

    def with_files(self, job: int) -> Iterator[tuple[int, str]]:
        query = "SELECT fragment, outputs FROM results WHERE job = ? AND outputs IS NOT NULL"
        return self._db.read(query, (job,))

    def since(self, job: int, after: int) -> list[tuple[int, int, str | None, bytes | None]]:
        """Id, fragment and payload of the next results to have arrived."""
        if not after:
            (first,) = self._db.read("SELECT min(id) FROM results WHERE job = ?", (job,)).fetchone()
            if first is None:
                return []
            after = first - 1
        return self._db.read(
            "SELECT id, fragment, outputs, inline FROM results WHERE id > ? AND +job = ?"
            f" ORDER BY id LIMIT {_PAGE}",
            (after, job),
        ).fetchall()

    def computed(self, job: int, limit: int) -> list[int]:
        """The first fragments that did not come from the cache."""
        query = "SELECT fragment FROM results WHERE job = ? AND node IS NOT NULL LIMIT ?"
        return [fragment for (fragment,) in self._db.read(query, (job, limit))]
