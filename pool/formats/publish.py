"""Putting files in place: each whole or not at all, and never over somebody else's work.

A file is written under a temporary name, entered in the ledger, then renamed. A crash between
any two steps leaves the old content or the new, and the ledger recognises both.
"""

import os
import stat
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pool.formats import lending
from pool.formats.contents import copy_content
from pool.formats.ledger import Entry, Published
from pool.formats.marks import HASHED_BYTES, digest, mark_of
from pool.formats.model import Content

Writer = Callable[[BinaryIO], None]
BATCH_FILES = 256
FOREIGN = "was not written by pool"
EDITED = "was edited after pool wrote it"


class Staged(NamedTuple):
    name: str
    temporary: str
    mark: str
    source: str
    lent: Path | None = None
    """The job's own file, if `temporary` is a second name for it."""


def objection(mark: str, entry: Entry | None) -> str | None:
    """Why a file with this mark is not pool's to replace."""
    if entry is None:
        return FOREIGN
    return None if mark in (entry.mark, entry.earlier_mark) else EDITED


def write_file(path: str | Path, content: Content | Writer, executable: bool = False) -> None:
    """A new file with the modes that the umask gives; nothing is left if writing fails."""
    flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666
    try:
        descriptor = os.open(path, flags, mode)
    except FileExistsError:
        os.unlink(path)
        descriptor = os.open(path, flags, mode)
    try:
        if isinstance(content, bytes):
            view = memoryview(content)
            while view:
                view = view[os.write(descriptor, view) :]
            return
        with open(descriptor, "wb", buffering=1 << 18, closefd=False) as file:
            if isinstance(content, Path):
                copy_content(content, file)
            else:
                content(file)
    except BaseException:
        os.unlink(path)
        raise
    finally:
        os.close(descriptor)


class Publisher:
    """Publishes files below one folder. What it may not replace goes to `spare` instead."""

    def __init__(self, folder: Path, published: Published, spare: Path, force: bool) -> None:
        self.folder = os.path.realpath(folder)
        self.kept: dict[str, str] = {}
        """The names it left alone, and why."""
        self.count = 0
        self.may_lend = False
        """Large contents are the job's own, and it is not expected to need them again."""
        self.on_replace: Callable[[Staged, Entry], None] = lambda staged, entry: None
        self._published, self._spare, self._force = published, spare, force
        self._prefix = os.path.join(self.folder, "")
        # The same for each run of one job, so that a rerun clears what a crash left behind.
        self._temporary = f".pool-{digest(os.fsencode(spare))[:12]}-"
        self._obstacles: dict[str, str | None] = {"": None}
        self._staged: list[Staged] = []
        self._markers = ThreadPoolExecutor(4)
        self._marking: dict[int, Future[str]] = {}

    def __enter__(self) -> "Publisher":
        os.makedirs(self.folder, exist_ok=True)
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        try:
            if kind is None:
                self.commit()
        finally:
            self._markers.shutdown(cancel_futures=True)
            for staged in self._staged:
                with suppress(FileNotFoundError):
                    os.unlink(staged.temporary)

    def add(
        self,
        name: str,
        content: Content | Writer,
        executable: bool = False,
        source: str = "",
        durable: bool = False,
    ) -> None:
        self.count += 1
        parent, slash, base = name.rpartition("/")
        if obstacle := self._obstacle(parent):
            self._keep(name, obstacle, content, executable)
            return
        if not base:
            return
        temporary = f"{self._prefix}{parent}{slash}{self._temporary}{len(self._staged)}"
        lent = self._write(temporary, content, executable)
        mark = ""
        if isinstance(content, bytes) and len(content) <= HASHED_BYTES:
            mark = digest(content)
        self._staged.append(Staged(name, temporary, mark, source, lent))
        if not mark:
            marking = self._markers.submit(mark_of, temporary, os.stat(temporary))
            self._marking[len(self._staged) - 1] = marking
        if durable:
            with open(temporary, "rb") as file:
                os.fsync(file.fileno())
        if len(self._staged) >= BATCH_FILES:
            self.commit()

    def _write(self, path: str, content: Content | Writer, executable: bool) -> Path | None:
        """Returns the content if it was lent, and not copied."""
        if self.may_lend and isinstance(content, Path) and content.stat().st_size > HASHED_BYTES:
            write_file(path, b"", executable)
            if lending.lend(content, path):
                return content
        write_file(path, content, executable)
        return None

    def _obstacle(self, parent: str) -> str | None:
        """Make a folder, or say what stands in its way. A link may not lead out of the output."""
        if parent not in self._obstacles:
            obstacle = self._obstacle(os.path.dirname(parent))
            path = self._prefix + parent
            if obstacle is None and not os.path.lexists(path):
                os.makedirs(path, exist_ok=True)
            elif obstacle is None and not os.path.isdir(path):
                obstacle = f"has the file {parent} in its way"
            elif obstacle is None and not (os.path.realpath(path) + "/").startswith(self._prefix):
                obstacle = f"lies behind {parent}, a link that leads out of the output folder"
            self._obstacles[parent] = obstacle
        return self._obstacles[parent]

    def commit(self) -> None:
        """Move the files added so far into place."""
        if not self._staged:
            return
        while self._marking:
            position, marking = self._marking.popitem()
            self._staged[position] = self._staged[position]._replace(mark=marking.result())
        known = self._published.entries([self._prefix + staged.name for staged in self._staged])
        moves = []
        for staged in self._staged:
            path = self._prefix + staged.name
            earlier = self._make_way(staged, path, known.get(path))
            if earlier is None:
                os.unlink(staged.temporary)
            else:
                moves.append((staged, Entry(path, staged.mark, earlier, staged.source)))
        self._published.save(entry for _, entry in moves)
        for staged, entry in moves:
            if staged.lent:
                lending.write_receipt(staged.lent, entry.path, entry.mark)
            os.replace(staged.temporary, entry.path)
            if staged.lent:
                # Now, because losing a name later would make the file look changed.
                staged.lent.unlink()
        self._staged.clear()
        # From here on, going back to the earlier content is an edit like any other.
        replaced = [entry for _, entry in moves if entry.earlier_mark not in ("", entry.mark)]
        if replaced:
            self._published.save(entry._replace(earlier_mark="") for entry in replaced)

    def _make_way(self, staged: Staged, path: str, entry: Entry | None) -> str | None:
        """The mark of pool's own file at `path`, else empty; None if what is there must stay."""
        try:
            status = os.lstat(path)
        except FileNotFoundError:
            return ""
        mark, is_folder = mark_of(path, status), stat.S_ISDIR(status.st_mode)
        reason = "is a folder" if is_folder else objection(mark, entry)
        if reason and (is_folder or not self._force):
            # An equal file needs no mention, but stays the user's: it may be an original.
            if mark != staged.mark:
                executable = os.access(staged.temporary, os.X_OK)
                self._keep(staged.name, reason, Path(staged.temporary), executable)
            return None
        if entry is not None:
            self.on_replace(staged, entry)
        if stat.S_ISREG(status.st_mode) and not status.st_mode & 0o044:
            # A file that the user made private stays so.
            os.chmod(staged.temporary, os.stat(staged.temporary).st_mode & 0o700)
        return "" if reason else mark

    def _keep(self, name: str, reason: str, content: Content | Writer, executable: bool) -> None:
        self.kept[name] = reason
        if not name.endswith("/"):
            (self._spare / name).parent.mkdir(parents=True, exist_ok=True)
            write_file(self._spare / name, content, executable)
