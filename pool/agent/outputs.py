"""Turns what an attempt made into the outputs of a `finished` message."""

from __future__ import annotations

import os
import stat
from typing import Any, NamedTuple, Sequence

from . import disk
from .spool import Failure
from .wire import INLINE_OUTPUT_BYTES


class Output(NamedTuple):
    role: str
    name: str
    executable: bool
    size: int
    content: bytes | str
    """Its bytes, or the path of a file that may be moved away."""


def files_in(outdir: str, required: Sequence[str]) -> list[Output]:
    if os.path.islink(outdir):
        raise Failure("error", "the output folder was replaced by a link. Write files into it.")
    outputs = []
    for name, status in disk.walk(outdir):
        if not stat.S_ISREG(status.st_mode):
            what = "a symbolic link" if stat.S_ISLNK(status.st_mode) else "a special file"
            raise Failure(
                "error",
                f"the output {name!r} is {what}, and only regular files can be brought back. "
                "Write a copy instead, or remove it.",
            )
        executable = bool(status.st_mode & stat.S_IXUSR)
        outputs.append(Output("file", name, executable, status.st_size, f"{outdir}/{name}"))
    for pattern in required:
        _require(outdir, pattern, outputs)
    # A program that ignores write errors would otherwise pass off half a file as its result.
    if outputs and disk.is_full(outdir):
        raise Failure("node", f"the disk that holds {outdir} is full")
    return outputs


def _require(outdir: str, pattern: str, outputs: list[Output]) -> None:
    import glob

    if not glob.glob(f"{glob.escape(outdir)}/{pattern}", recursive=True):
        written = ", ".join(output.name for output in outputs[:10]) or "nothing"
        raise Failure(
            "error",
            f"no output matches {pattern!r}, which `outputs` in operator.toml requires. "
            f"The operator wrote {written}.",
            with_log=True,
        )


def ship(
    outputs: list[Output], job: dict[str, Any], attempt: int
) -> tuple[list[Any] | None, bytes]:
    """The message's entries and blob. What is too large for the link goes to the outbox."""
    small = [output.size for output in outputs if output.size <= INLINE_OUTPUT_BYTES]
    limit = INLINE_OUTPUT_BYTES if sum(small) <= INLINE_OUTPUT_BYTES else -1
    entries: list[Any] = []
    blobs = []
    for number, (role, name, executable, size, content) in enumerate(outputs):
        if size <= limit:
            blobs.append(content if isinstance(content, bytes) else disk.read(content))
            entries.append([role, name, executable, len(blobs[-1]), None])
        else:
            path = f"{job['outbox']}/{attempt}-{number}"
            _post(content, path)
            digest = disk.digest_of(path) if job["travels"] else "stays on this machine"
            entries.append([role, name, executable, os.stat(path).st_size, digest])
    return entries or None, b"".join(blobs)


def _post(content: bytes | str, path: str) -> None:
    if isinstance(content, bytes):
        disk.write_sealed(path, content, 0o644)
    elif os.stat(content).st_nlink > 1:
        # Another name for an input or a user's file: neither may change the other.
        disk.copy_sealed(content, path, 0o644)
    else:
        os.rename(content, path)
