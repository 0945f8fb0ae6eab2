"""Runs suites, each a script beside this one that prints JSON rows, and prints their tables."""

import json
import os
import subprocess
import sys
from pathlib import Path

from rig import Row

SUITES = ("main", "everyday", "far", "features", "scale", "crowd", "scheduling", "web", "models")


def figure(value: float | None) -> str:
    if value is None:
        return ""
    if 0.999 < value < 1:
        return f"{value:.7f}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(rows: list[Row]) -> str:
    columns = {
        "Workload": [row["workload"] for row in rows],
        "Unit": [row["unit"] for row in rows],
        "pool": [figure(row["pool"]) for row in rows],
        "By Python": [figure(row.get("python")) for row in rows],
        "By HTTP": [figure(row.get("http")) for row in rows],
        "Baseline": [row["baseline_name"] or "" for row in rows],
        "Its figure": [figure(row["baseline"]) for row in rows],
        "pool ÷ it": [figure(row["baseline"] and row["pool"] / row["baseline"]) for row in rows],
        "Target": [str(row["target"] or "") for row in rows],
    }
    columns = {title: cells for title, cells in columns.items() if any(cells)}
    lines = [columns, ["---"] * len(columns), *zip(*columns.values(), strict=True)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    sample = os.environ.get("BENCH_CSV")
    suites = sys.argv[1:] or [suite for suite in SUITES if sample or suite != "models"]
    if unknown := set(suites) - set(SUITES):
        sys.exit(f"There is no suite {min(unknown)}. The suites are {', '.join(SUITES)}.")
    if "models" in suites and not sample:
        sys.exit("Set BENCH_CSV to a CSV file with a `text` column.")
    for suite in suites:
        command = [sys.executable, str(Path(__file__).with_name(f"{suite}.py"))]
        rows = subprocess.check_output([*command, sample or ""] if suite == "models" else command)
        print(f"## {suite}\n\n{table(json.loads(rows))}\n", flush=True)


if __name__ == "__main__":
    main()
