"""`pool cron`."""

from __future__ import annotations

import os
import re
import sys
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pool.cli import crontab
from pool.cli.common import emit_json, json_option, open_workspace
from pool.cli.job_options import note_absent, request_of
from pool.cli.nodes import broken_nodes, check_text
from pool.cli.output import say
from pool.client import Pool
from pool.config.workspace import Workspace
from pool.errors import PoolError, UsageError

if TYPE_CHECKING:
    from pool.shapes import Check

_NIGHTLY = "02:00"
_CRON_PATH = ("/usr/bin", "/bin")


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="[WHEN] COMMAND...", nargs=-1)
@click.option("--at", "--schedule", "when", metavar="WHEN", help="The same as a first word WHEN.")
@click.option("--no-check", is_flag=True, help="Do not try the nodes.")
@json_option
@click.pass_context
def cron(
    ctx: click.Context, words: tuple[str, ...], when: str | None, no_check: bool, as_json: bool
) -> None:
    """Print a crontab line, and check that cron can reach the nodes.

    WHEN is a time of day (02:00 by default), @hourly, @weekly and so on, or cron's five fields in
    quotes. COMMAND is any command of pool. The line is printed, never installed.

    \b
      pool cron 02:30 batch nightly.toml
      pool cron '*/15 * * * *' run embed --input new.csv --output vectors.npy
    """
    rest = list(words)
    if rest and when is None and re.match(r"[\d@*]", rest[0]) and not rest[0].endswith(".toml"):
        when = rest.pop(0)
    schedule = crontab.schedule_of(when or _NIGHTLY)
    command, forwarded = _unattended(ctx, rest)
    workspace, carried = open_workspace(), _carried_variables()
    argv = [*_program(), "--workspace", str(workspace.root), *command]
    line = crontab.cron_line(schedule, os.getcwd(), carried, argv)
    checks = [] if no_check else _check_nodes(workspace, carried)
    if as_json:
        emit_json({"line": line, "checks": checks})
    else:
        print(line, flush=True)
    if forwarded:
        say(f"cron does not read your shell's settings. Set {', '.join(forwarded)} in the crontab.")
    if broken := broken_nodes(checks):
        say("\n".join(check_text(check) for check in checks if not check["ok"]))
        raise PoolError(f"Tried as cron would, {', '.join(broken)} did not work; see above.")
    reached = "" if no_check else "Every node can be reached as cron would. "
    say(f"{reached}Add the line with `crontab -e`.")


def _unattended(ctx: click.Context, words: list[str]) -> tuple[list[str], list[str]]:
    """The command, checked, quiet and named against overlap; and the variables it forwards."""
    while words[:1] in (["--"], ["pool"]):
        words = words[1:]
    if not words:
        example = open_workspace().root / "batch.toml"
        say(f"No command was given, so this line runs the batch file {example}.")
        return ["batch", "--quiet", str(example)], []
    verb, *args = ["batch", *words] if words[0].endswith(".toml") else words
    options = _parsed(ctx, [verb, *args])
    added = ["--quiet"] if options.get("quiet") is False else []
    forwarded: list[str] = []
    if verb == "batch":
        from pool.cli.batch import checked_batch, note_absent_inputs

        plan, requests = checked_batch(options["file"], open_workspace())
        note_absent_inputs(plan)
        forwarded = [name for request in requests.values() for name in request.get("env", ())]
    elif verb in ("run", "exec"):
        forwarded = _check_job(options)
        if not options["name"]:
            added += ["--name", f"cron-{zlib.crc32(repr([os.getcwd(), args]).encode()):08x}"]
    return [verb, *added, *args], list(dict.fromkeys(forwarded))


def _parsed(ctx: click.Context, words: list[str]) -> dict[str, Any]:
    root = ctx.find_root()
    assert isinstance(root.command, click.Group)
    name, command, args = root.command.resolve_command(root, words)
    assert command
    return command.make_context(name, args, root).params


def _check_job(options: dict[str, Any]) -> list[str]:
    from pool.config.nodes import load_nodes
    from pool.config.request import check_request, find_operator

    request, workspace = request_of(options), open_workspace()
    nodes = load_nodes(workspace)
    if "command" in options:
        request["command"] = options["command"]
    else:
        request["operator"] = options["operator"] or ""
    check_request(request, find_operator(request, Path.cwd(), workspace, nodes), nodes)
    if "-" in request.get("inputs", ()):
        raise UsageError("A job under cron has no stdin. Name a file with --input.")
    note_absent(request.get("inputs", ()), Path.cwd())
    return list(request.get("env", ()))


def _program() -> list[str]:
    # `python -m` would import from the job's folder, where a stray json.py could break it.
    script = Path(sys.executable).with_name("pool")
    return [str(script)] if script.is_file() else [sys.executable, "-m", "pool"]


def _carried_variables() -> dict[str, str]:
    """So that the same programs and the same hosts are found at night as now."""
    folders = dict.fromkeys([*os.get_exec_path(), *_CRON_PATH])
    carried = {"PATH": os.pathsep.join(f for f in folders if os.path.isabs(f) and os.path.isdir(f))}
    if ssh_config := os.environ.get("POOL_SSH_CONFIG"):
        carried["POOL_SSH_CONFIG"] = os.path.abspath(ssh_config)
    return carried


def _check_nodes(workspace: Workspace, carried: dict[str, str]) -> list[Check]:
    import pwd

    user = pwd.getpwuid(os.getuid())
    env = {"HOME": user.pw_dir, "LOGNAME": user.pw_name, "SHELL": "/bin/sh", **carried}
    return list(Pool(workspace, env=env).doctor(quick=True))
