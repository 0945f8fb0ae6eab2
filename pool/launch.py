"""Starting a workspace's coordinator. Imports little, so that a command can do this first."""

import fcntl
import os
import sys

from pool.config.workspace import Workspace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from subprocess import Popen

_INHERITED = ("HOME", "USER", "LOGNAME", "SHELL", "LANG", "TZ")
_INHERITED_PREFIXES = ("LC_", "PYTHON", "XDG_")

early: "dict[os.PathLike[str], Popen[bytes]]" = {}
"""By workspace root, coordinators that were launched ahead of need and have yet to be heard."""


def is_running(workspace: Workspace) -> bool:
    """The lock decides, not the address: a copied workspace has the original's address."""
    try:
        with open(workspace.lock_file, "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        pass
    return False


def launch(workspace: Workspace) -> "Popen[bytes]":
    """Its stdout will say, in one line, whether it is ready."""
    import subprocess
    import threading

    workspace.make_private_folders()
    with open(workspace.log_file, "ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "pool.coordinator", str(workspace.root)],
            cwd="/",
            env=_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
    # A notebook outlives its coordinators, and must not collect them as zombies.
    threading.Thread(target=process.wait, daemon=True).start()
    return process


def _environment() -> dict[str, str]:
    env = {
        name: value
        for name, value in os.environ.items()
        if name in _INHERITED or name.startswith(_INHERITED_PREFIXES)
    }
    if path := env.get("PYTHONPATH"):
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, path.split(os.pathsep)))
    # Programs are found on each caller's PATH. With one of its own, loading asyncssh would run gcc.
    return {**env, "PATH": ""}
