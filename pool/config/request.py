"""The checks of a job's request that read no input, and so can be made long before it runs."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_args

from pool.config.manifest import Split
from pool.config.nodes import Node
from pool.config.operators import Operator, command_operator, load_operator, parse_gpus
from pool.config.workspace import Workspace
from pool.errors import UsageError
from pool.formats.catalog import check_fuser
from pool.shapes import JobRequest
from pool.units import parse_duration_s, parse_size_bytes

SPLITS = get_args(Split)
_BOUNDS = {
    "chunk": (1, 2**53),
    "cpus": (1, 65_536),
    "retries": (0, 1000),
    "priority": (-1_000_000, 1_000_000),
}
_PARSERS: dict[str, Callable[[Any], object]] = {
    "gpus": parse_gpus,
    "memory": parse_size_bytes,
    "timeout": parse_duration_s,
    "node_wait": parse_duration_s,
}


def find_operator(
    request: JobRequest, cwd: Path, workspace: Workspace, nodes: dict[str, Node]
) -> Operator:
    if "command" in request:
        return command_operator(request["command"], request.get("shell", False))
    return load_operator(request.get("operator", ""), cwd, workspace, nodes)


def check_request(request: JobRequest, operator: Operator, nodes: dict[str, Node]) -> None:
    if (split := request.get("split") or "files") not in SPLITS:
        raise UsageError(f"There is no split `{split}`. Use one of {', '.join(SPLITS)}.")
    _check_input(request, operator)
    check_options(request, nodes)
    names = [*request.get("params", ()), *request.get("param_texts", ()), *request.get("grid", ())]
    operator.check_names(names, request.get("files", ()))


def check_options(options: Mapping[str, Any], nodes: dict[str, Node]) -> None:
    """Those that a resumed job may change too."""
    for name, (least, most) in _BOUNDS.items():
        if not least <= options.get(name, least) <= most:
            raise UsageError(
                f"--{name} takes a number from {least} to {most}, not {options[name]}."
            )
    for name in _PARSERS.keys() & options.keys():
        _PARSERS[name](options[name])
    _check_places(options.get("on", []), nodes)
    if "fuse" in options:
        check_fuser(options["fuse"])


def _check_input(request: JobRequest, operator: Operator) -> None:
    if "range" in request:
        if request.get("inputs"):
            raise UsageError("Give --range or --input, not both.")
        if len(request["range"]) != 2 or not all(abs(end) < 2**62 for end in request["range"]):
            raise UsageError("--range takes A:B, two integers below 2^62.")
    if request.get("split") == "loop":
        extras = [name for name in ("inputs", "range", "grid", "fuse") if request.get(name)]
        extras += [name for name in ("params", "param_texts", "files") if request.get(name)]
        if extras or operator.command or len(operator.files) != 1:
            raise UsageError(
                "--split loop takes one .py file and runs it as `python FILE` would, with no "
                "input, parameters, grid or fuser: pool run script.py --split loop"
            )
    for name, value in request.get("env", {}).items():
        if not name or "=" in name or "\0" in name + value:
            raise UsageError(f"{name!r} cannot be an environment variable. Use --env NAME.")


def _check_places(places: list[str], nodes: dict[str, Node]) -> None:
    known = {*nodes, *(tag for node in nodes.values() for tag in node.tags)}
    if unknown := [place for place in places if place not in known]:
        raise UsageError(
            f"--on {unknown[0]}: no node has that name or tag. "
            f"There are: {', '.join(sorted(known))}."
        )
