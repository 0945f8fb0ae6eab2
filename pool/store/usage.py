"""The `usage` table: time and money, by job and node."""

from msgspec import Struct

from pool.errors import UsageError
from pool.shapes import UsageRow
from pool.store.database import Database

GROUPINGS = ("job", "operator", "node", "owner")
_ADD = """
DO UPDATE SET fragments = fragments + excluded.fragments,
    busy_s = busy_s + excluded.busy_s, cpu_s = cpu_s + excluded.cpu_s,
    gpu_s = gpu_s + excluded.gpu_s, cost = cost + excluded.cost
"""


class Spending(Struct):
    fragments: int = 0
    busy_s: float = 0.0
    cpu_s: float = 0.0
    gpu_s: float = 0.0
    cost: float = 0.0


class Usage:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, job: int, node: str, spent: Spending) -> None:
        with self._db.write() as sql:
            for table, values, key in (
                ("usage", "id, ?, operator, owner, created_at", "job, node"),
                ("usage_totals", "operator, ?, owner", "operator, node, owner"),
            ):
                sql.execute(
                    f"INSERT INTO {table} SELECT {values}, ?, ?, ?, ?, ? FROM jobs WHERE id = ?"
                    f" ON CONFLICT ({key}) {_ADD}",
                    (
                        node,
                        spent.fragments,
                        spent.busy_s,
                        spent.cpu_s,
                        spent.gpu_s,
                        spent.cost,
                        job,
                    ),
                )
            sql.execute(
                "UPDATE tokens SET spent = spent + ?, spent_s = spent_s + ?"
                " WHERE owner = (SELECT owner FROM jobs WHERE id = ?)",
                (spent.cost, spent.busy_s, job),
            )

    def report(
        self,
        by: str,
        since: float | None = None,
        owner: str | None = None,
        limit: int | None = None,
        job: int | None = None,
    ) -> list[UsageRow]:
        """Jobs come newest first; other groups, busiest first."""
        if by not in GROUPINGS:
            raise UsageError(f"Usage cannot be grouped by {by!r}. Use {', '.join(GROUPINGS)}.")
        filters = {"at >= ?": since, "owner = ?": owner, "job = ?": job}
        given = {test: value for test, value in filters.items() if value is not None}
        table = "usage_totals" if by != "job" and since is None and job is None else "usage"
        rows = self._db.read(
            f"SELECT {by}, sum(fragments), sum(busy_s), sum(cpu_s), sum(gpu_s), sum(cost)"
            f" FROM {table} WHERE {' AND '.join(given) or 'true'} GROUP BY 1"
            f" ORDER BY {1 if by == 'job' else 3} DESC LIMIT ?",
            (*given.values(), -1 if limit is None else limit),
        )
        return [
            {
                "key": str(key),
                "fragments": fragments,
                "busy_s": busy_s,
                "cpu_s": cpu_s,
                "gpu_s": gpu_s,
                "cost": cost,
            }
            for key, fragments, busy_s, cpu_s, gpu_s, cost in rows
        ]
