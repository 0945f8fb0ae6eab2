"""The `pool` command."""

import gc
import io
import os
import sys
from contextlib import suppress

from pool import launch
from pool.config.workspace import Workspace
from pool.errors import PoolError


def main() -> None:
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    _give_head_start(sys.argv[1:])
    from pool.cli.app import exit_status

    status = exit_status()
    # Spares the interpreter a last search for cycles, a tenth of a small job's time.
    gc.freeze()
    sys.exit(status)


def _give_head_start(words: list[str]) -> None:
    """The coordinator that a job will need loads while the command line does."""
    if words[:1] not in (["run"], ["exec"]):
        return
    if any(word.partition("=")[0] in ("--workspace", "--help", "-h") for word in words):
        return
    # Whatever fails here fails again, and is reported, when the coordinator is asked for.
    with suppress(PoolError, OSError):
        workspace = Workspace.find()
        if not launch.is_running(workspace):
            launch.early[workspace.root] = launch.launch(workspace)
