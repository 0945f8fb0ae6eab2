"""A worker's folders: inputs are staged in them, outputs gathered, and all is left empty."""

from __future__ import annotations

import contextlib
import os
import stat
from typing import Any, Sequence

from . import disk
from .spool import Failure

# Copying an input this large costs more than keeping a second copy of it.
SPARE_BYTES = 16 << 20
_READ_WHOLE_BYTES = 256 << 10

# A task is [attempt, fragment, start, stop], then perhaps [inputs, roots, checkpoint].
# An input is [name, label, executable, size, its bytes or its digest, line, dialect].
Task = Sequence[Any]


def inputs_of(task: Task) -> Sequence[Any]:
    return task[4] if len(task) > 4 else ()


def integers_of(task: Task) -> bytes:
    numbers = range(task[2], task[3])
    return b"%d\n" * len(numbers) % tuple(numbers)


def _identity(path: str) -> tuple[int, ...]:
    status = os.lstat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_nlink


class Scratch:
    def __init__(self, folder: str, store: str, spares: str) -> None:
        self.folder = folder
        self.cwd = f"{folder}/cwd"
        self.inputs = f"{folder}/in"
        self.outdir = f"{folder}/out"
        self.outdir_used = False
        self._store = store
        self._spares = spares
        self._staged = self._clashed = False
        # The last input's folder is left standing, since the next one often lies there too.
        self._parent = ""
        self._stdin = disk.nameless_file(os.path.dirname(folder))
        self._lent: list[tuple[str, str, tuple[int, ...]]] = []
        self._kept: set[str] = set()
        for path in (self.cwd, self.inputs, self.outdir):
            os.makedirs(path)
        self._cwd_fd = self._home_fd = os.open(self.cwd, os.O_RDONLY)
        os.fchdir(self._cwd_fd)

    def settle(self) -> None:
        """Keep what `setup` left in the working folder, and start attempts where it ended."""
        self._kept = set(os.listdir(self.cwd))
        self._home_fd = os.open(".", os.O_RDONLY)
        os.utime(self.cwd, ns=disk.SEALED)

    def rename_inputs(self, attempt: int) -> None:
        """A function may remember files by path, so no two of its attempts share one."""
        path = f"{self.folder}/in{attempt}"
        os.rename(self.inputs, path)
        self.inputs = path

    def blob(self, digest: str, label: str) -> str:
        path = f"{self._store}/{digest}"
        if not disk.is_sealed(path):
            raise Failure("transfer", f"{label} is no longer in this node's store")
        return path

    def content(self, item: Sequence[Any]) -> bytes:
        source = item[4]
        return source if isinstance(source, bytes) else disk.read(self.blob(source, item[1]))

    def stage(self, task: Task) -> list[str]:
        """Private copies of the inputs. Gives the paths that the operator gets."""
        self._staged = True
        inputs = inputs_of(task)
        parent = os.path.dirname(inputs[0][0]) if len(inputs) == 1 else ""
        if parent != self._parent:
            _reset(self.inputs)
            disk.inside(self.inputs, f"{parent}/" if parent else "")
            self._parent = parent
        paths = [self._place(item, number) for number, item in enumerate(inputs)]
        if paths and task[5] is not None:
            if any(not path.startswith(f"{self.inputs}/") for path in paths):
                raise Failure(
                    "node", "two inputs have names that this file system cannot tell apart"
                )
            paths = [f"{self.inputs}/{root}" for root in task[5]]
        return [path.rstrip("/") for path in paths]

    def stage_bytes(self, name: str, data: bytes) -> str:
        self._staged = True
        path = f"{self.inputs}/{name}"
        disk.write_sealed(path, data, 0o644)
        return path

    def as_stdin(self, data: bytes) -> int:
        """A descriptor, which stays ours, that reads these bytes and touches no disk."""
        os.ftruncate(self._stdin, len(data))
        os.lseek(self._stdin, 0, os.SEEK_SET)
        disk.write_all(self._stdin, data)
        os.lseek(self._stdin, 0, os.SEEK_SET)
        os.utime(self._stdin, ns=disk.SEALED)
        return self._stdin

    def _place(self, item: Sequence[Any], number: int) -> str:
        name, label, executable, size, source = item[:5]
        path = f"{self.inputs}/{name}" if self._parent else disk.inside(self.inputs, name)
        if name.endswith("/"):
            return path
        if number and os.path.lexists(path):
            # FILE and file, on a file system that ignores case.
            self._clashed = True
            path = disk.inside(self.folder, f"clash/{number}/{name}")
        mode = 0o755 if executable else 0o644
        if isinstance(source, bytes) or size < _READ_WHOLE_BYTES:
            disk.write_sealed(path, self.content(item), mode)
        elif size < SPARE_BYTES:
            disk.copy_sealed(self.blob(source, label), path, mode)
        else:
            self._borrow(source, label, path, mode)
        return path

    def _borrow(self, digest: str, label: str, path: str, mode: int) -> None:
        spare = f"{self._spares}/{digest}"
        with contextlib.suppress(FileNotFoundError):
            os.rename(spare, path)
            os.chmod(path, mode)
        if not disk.is_sealed(path):
            disk.copy_sealed(self.blob(digest, label), path, mode)
        self._lent.append((path, spare, _identity(path)))

    def seed(self, folder: str, entries: Sequence[Any]) -> None:
        """Replace a checkpoint folder by the primary's copy."""
        sources = [self.blob(entry[3], f"the checkpoint's {entry[0]}") for entry in entries]
        fresh = f"{self.folder}/seed"
        disk.remove(fresh)
        os.mkdir(fresh)
        for number, ((name, executable, _, _), source) in enumerate(zip(entries, sources)):
            path = disk.inside(fresh, name)
            disk.copy_sealed(source, path, 0o755 if executable else 0o644)
            # Entries come oldest first, and programs often resume from the newest file.
            os.utime(path, ns=(disk.SEALED_NS, disk.SEALED_NS + number * 10**9))
        disk.remove(folder)
        os.renames(fresh, folder)

    def clean(self) -> None:
        if self._staged:
            self._clear_inputs()
        if self.outdir_used:
            self.outdir_used = False
            _reset(self.outdir)
        status = os.fstat(self._cwd_fd)
        if status.st_mtime_ns != disk.SEALED_NS or not status.st_nlink:
            self._clear_cwd()
        os.fchdir(self._home_fd)

    def _clear_inputs(self) -> None:
        self._staged = False
        while self._lent:
            path, spare, identity = self._lent.pop()
            with contextlib.suppress(OSError):
                if _identity(path) == identity:
                    os.rename(path, spare)
        if not _prune(self.inputs, self._parent):
            self._parent = ""
            _reset(self.inputs)
        if self._clashed:
            self._clashed = False
            disk.remove(f"{self.folder}/clash")

    def _clear_cwd(self) -> None:
        if not os.path.isdir(self.cwd):
            os.mkdir(self.cwd)
            fresh = os.open(self.cwd, os.O_RDONLY)
            if os.path.sameopenfile(self._home_fd, self._cwd_fd):
                os.dup2(fresh, self._home_fd, inheritable=False)
            os.dup2(fresh, self._cwd_fd, inheritable=False)
            os.close(fresh)
        disk.remove(*(f"{self.cwd}/{name}" for name in set(os.listdir(self.cwd)) - self._kept))
        os.utime(self.cwd, ns=disk.SEALED)


def _prune(folder: str, kept: str) -> bool:
    """Remove the files in `folder`, leaving the path `kept`. False if that does not empty it."""
    step, _, rest = kept.partition("/")
    try:
        if os.lstat(folder).st_mode & 0o170700 != stat.S_IFDIR | 0o700:
            return False
        for name in os.listdir(folder):
            if name != step:
                os.unlink(f"{folder}/{name}")
    except OSError:
        return False
    return not step or _prune(f"{folder}/{step}", rest)


def _reset(folder: str) -> None:
    """Leave an empty folder, whatever the operator did to it."""
    if not _prune(folder, ""):
        disk.remove(folder)
        os.mkdir(folder)
