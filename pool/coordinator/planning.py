"""From a request to a plan: the operator's defaults, the user's options, and their checks."""

import itertools
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pool.config.nodes import Node
from pool.config.operators import Operator, parse_gpus
from pool.config.request import check_request
from pool.coordinator.caller import Caller
from pool.coordinator.plan import Plan
from pool.errors import UsageError
from pool.shapes import JobRequest
from pool.units import parse_duration_s, parse_size_bytes

MAX_COMBINATIONS = 100_000
FUSE_SCRIPT = "fuse.py"

T = TypeVar("T")


def make_plan(
    request: JobRequest, operator: Operator, caller: Caller, nodes: dict[str, Node]
) -> Plan:
    """All but what needs the input read: `count`, `code`, `files` and `recipe`."""
    check_request(request, operator, nodes)
    groups = _groups(request, operator, caller.cwd)
    split = request.get("split") or operator.split or "files"
    plan = Plan(
        request={**request, "env": list(request.get("env", {}))},
        cwd=str(caller.cwd),
        path_env=caller.env.get("PATH", os.defpath),
        operator=operator.name,
        operator_folder=str(operator.folder) if operator.folder else None,
        kind=operator.kind,
        entry=operator.entry,
        command=operator.command,
        shell=operator.shell,
        gives=operator.gives,
        requires=operator.requires,
        outputs=operator.outputs,
        setup_params=operator.setup_params,
        groups=groups,
        grid=[{name: group[name] for name in request["grid"]} for group in groups]
        if request.get("grid")
        else [],
        split=split,
        chunk_hint=operator.chunk,
        fuse=operator.fuse or (FUSE_SCRIPT if operator.has_fuse_script else None),
        cpus=operator.cpus or 1,
        memory_bytes=operator.memory_bytes or 0,
        gpus=operator.gpus or 0.0,
        retries=_first(operator.retries, otherwise=2),
        timeout_s=operator.timeout_s,
        pure=_first(request.get("pure"), operator.pure, otherwise=False) and split != "loop",
        env_names=list(request.get("env", {})),
        ranged="range" in request or split == "loop",
    )
    apply_options(plan, request, caller.cwd)
    return plan


def apply_options(plan: Plan, options: Mapping[str, Any], cwd: Path) -> None:
    """Checked options that override an operator's defaults, at submission or on resuming."""
    for name in ("priority", "cpus", "retries", "allow_partial", "force", "fuse"):
        if name in options:
            setattr(plan, name, options[name])
    if plan.allow_partial and plan.split == "loop":
        raise UsageError("--allow-partial cannot leave iterations out of a loop. Drop it.")
    if "on" in options:
        plan.on = options["on"]
    if "gpus" in options:
        plan.gpus = parse_gpus(options["gpus"])
    if "memory" in options:
        plan.memory_bytes = parse_size_bytes(options["memory"])
    if "timeout" in options:
        plan.timeout_s = parse_duration_s(options["timeout"]) or None
    if "node_wait" in options:
        plan.node_wait_s = parse_duration_s(options["node_wait"])
    if "output" in options:
        plan.output = absolute(options["output"], cwd)
    if plan.fuse and plan.fuse.endswith(".py"):
        plan.fuse_script, plan.fuse = _find_fuse_script(plan, plan.fuse, cwd), FUSE_SCRIPT


def absolute(path: str, cwd: Path) -> str:
    return str(cwd / os.path.expanduser(path))


def shared_paths(request: JobRequest, operator: Operator, plan: Plan) -> dict[str, str]:
    """Each `--file`, and each path parameter that names something here, such as a model folder."""
    cwd = Path(plan.cwd)
    paths = {name: absolute(path, cwd) for name, path in request.get("files", {}).items()}
    for name, param in (operator.params or {}).items():
        values = [group.get(name) for group in plan.groups]
        texts = {value for value in values if isinstance(value, str) and value}
        if not (param.path or param.type == "path") or not any(
            os.path.exists(absolute(text, cwd)) for text in texts
        ):
            continue
        if len(set(values)) > 1:
            raise UsageError(
                f"--grid cannot vary `{name}` over files on this machine, because a job sends "
                "each file to all its fragments. Run one job for each, as `pool batch` does."
            )
        paths[name] = absolute(texts.pop(), cwd)
    return paths


def _first(*choices: T | None, otherwise: T) -> T:
    return next((choice for choice in choices if choice is not None), otherwise)


def _groups(request: JobRequest, operator: Operator, cwd: Path) -> list[dict[str, Any]]:
    grid = request.get("grid", {})
    params, texts = request.get("params", {}), request.get("param_texts", {})
    for name, values in grid.items():
        if name in texts:
            raise UsageError(f"`{name}` is given with both --grid and --param. Drop one.")
        if not values or len(set(map(repr, values))) < len(values):
            raise UsageError(f"--grid {name} needs values, each one once: --grid {name}=a,b")
    if math.prod(map(len, grid.values())) > MAX_COMBINATIONS:
        raise UsageError(f"The grid has more than {MAX_COMBINATIONS:,} combinations. Narrow it.")
    groups = []
    for combination in itertools.product(*grid.values()):
        varied = dict(zip(grid, combination, strict=True))
        as_text = {name: value for name, value in varied.items() if isinstance(value, str)}
        groups.append(
            operator.resolve_params(
                {**params, **varied},
                {**texts, **as_text},
                files=request.get("files", {}),
                cwd=cwd,
                output=request.get("output"),
            )
        )
    if len(set(map(repr, groups))) < len(groups):
        raise UsageError(
            "Two values of the grid are the same once read, as 3.1 and 3.10 are. Drop one, or "
            """make them text: --grid 'v="3.1","3.10"'"""
        )
    return groups


def _find_fuse_script(plan: Plan, name: str, cwd: Path) -> str:
    places = [Path(absolute(name, cwd))]
    if name == FUSE_SCRIPT and plan.operator_folder:
        places.insert(0, Path(plan.operator_folder, name))
    if name == FUSE_SCRIPT and plan.fuse_script:
        # A fuser that was repaired since wins over the job's snapshot of it.
        snapshot = Path(plan.fuse_script)
        places.insert(0 if plan.split == "loop" else 1, snapshot)
    for place in places:
        if place.is_file():
            return str(place)
    raise UsageError(f"--fuse {name}: {places[0]} does not exist.")
