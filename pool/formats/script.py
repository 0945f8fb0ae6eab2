"""Running an operator's own fuse.py, in a process of its own."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from pool.agent.values import encode
from pool.errors import PoolError, UsageError
from pool.formats.contents import all_bytes
from pool.formats.model import Fusing, Result
from pool.formats.publish import write_file

_HOST = Path(__file__).with_name("script_host.py")
_SHOWN_BYTES = 8 << 10


def find_python(how: Fusing) -> str:
    if how.script is None:
        raise UsageError(
            "--fuse fuse.py needs a fuse.py that defines fuse(results) in the operator's folder."
        )
    named = os.path.join(how.cwd, os.path.expanduser(how.python)) if "/" in how.python else None
    python = shutil.which(named or how.python, path=how.path_env or os.defpath)
    if python is None:
        raise UsageError(
            f"fuse.py needs {how.python}, which is not on the PATH. "
            "Set `python` under [nodes.local] in nodes.toml."
        )
    return python


def run(how: Fusing, results: Iterable[Result], target: Path, notes: list[str]) -> str:
    """Write what it returns to `target`, and return its shape: items, single or stream."""
    work = how.folder / "fuse-input"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    try:
        with open(work / "results", "wb") as file:
            file.writelines(_line(result, how, work) for result in results)
        with open(work / "log", "w+b") as log:
            status = subprocess.call(
                [find_python(how), "-u", "-B", _HOST, str(how.script), work, target],
                cwd=how.cwd,
                env={**os.environ, "PATH": how.path_env or os.defpath},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            log.seek(max(0, log.seek(0, os.SEEK_END) - _SHOWN_BYTES))
            printed = log.read().decode(errors="replace").rstrip()
        if status or not (work / "shape").exists():
            raise PoolError(f"fuse.py failed (exit status {status}):\n{printed}".rstrip())
        notes += [f"fuse.py: {line}" for line in printed.splitlines()]
        return (work / "shape").read_text()
    finally:
        shutil.rmtree(work, ignore_errors=True)


def _line(result: Result, how: Fusing, work: Path) -> bytes:
    """`v` and a value, or `f` and the name of a folder."""
    if how.gives == "stdout":
        return b"v%s\n" % encode(all_bytes(result.stdout or b""))
    if result.value is not None:
        return b"v%s\n" % all_bytes(result.value)
    if how.gives == "values" and not result.files:
        return b"vnull\n"
    # Copies, because the script may move or edit them and the cache must not notice.
    folder = work / str(result.number)
    folder.mkdir()
    for name, content, executable in result.files:
        (folder / os.path.dirname(name)).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            write_file(folder / name, content, executable)
    return b"f%d\n" % result.number
