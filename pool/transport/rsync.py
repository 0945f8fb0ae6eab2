"""Bulk files to and from a node: by rsync, with only 2.6.9's options, or poured through ssh."""

import asyncio
import contextlib
import hashlib
import os
import re
import shlex
import shutil
import stat
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from pathlib import Path

from pool.config.nodes import Node
from pool.errors import PoolError
from pool.transport import shell
from pool.transport.channel import run_tethered
from pool.transport.diagnosis import quoted
from pool.transport.link import Access, LinkError
from pool.transport.login import new_marker
from pool.transport.master import Master

_STALL_S = 300
# In place, a partial file survives even a power cut, and is the basis of the next try.
_OPTIONS = ("--inplace", "--ignore-times", "--chmod=u+rw", "--blocking-io", f"--timeout={_STALL_S}")
_TRANSFERS_AT_ONCE = 4
_DISK_FULL = "No space left on device|quota exceeded|File too large"
# Drops whatever rc files print before the marker.
_PAST_MARKER = "while read -r line; do case $line in *{marker}) exec cat;; esac; done"
# What rsync runs in place of ssh.
_REMOTE_SHELL = f'shift; {{ssh}} "$@" | {_PAST_MARKER}'

POURED_BYTES = 32 << 20
"""From this size, a plain pipe repays its own session: it takes half of rsync's time."""
# ssh takes a failed read for the end of the file, so the length is checked.
_POUR_IN = 'cat >"$1" && test $(wc -c <"$1") -eq "$2"'
_POUR_OUT = 'test -f "$1" && test ! -h "$1" && exec cat "$1"'


class TransferError(PoolError):
    """Files could not be moved. If `lasting`, trying again at once cannot help."""

    def __init__(
        self, node: str, cause: str, fix: str | None = None, *, lasting: bool = False
    ) -> None:
        super().__init__(f"{node}: {cause}" + (f"\n    {fix}" if fix else ""))
        self.fix = fix
        self.lasting = lasting


class Rsync:
    def __init__(self, node: Node, access: Access) -> None:
        self._node = node
        self._access = access
        self._master = Master(node, access)
        self._sessions = 0
        self._max_sessions = _TRANSFERS_AT_ONCE
        self._session_ended = asyncio.Event()
        self._pulls: Counter[Path] = Counter()

    async def push(self, files: dict[str, Path], folder: str) -> None:
        """Copy each local file to its name in `folder`, which exists on the node."""
        if not files:
            return
        with self._explaining():
            if not self._node.ssh:
                await asyncio.to_thread(_copy_in, files, Path(folder))
                return
            arguments = ["--recursive", "--copy-links", "files/", "peer:."]
            await self._run(arguments, folder, lambda here: _link(files, here / "files"))

    async def pour(self, source: Path, name: str, folder: str) -> None:
        """Like `push` for one file of which the node has nothing.

        What arrives before a break is the basis of a later `push`.
        """
        if not self._node.ssh:
            await self.push({name: source}, folder)
            return
        with self._explaining():
            size = str(source.stat().st_size)
            remote = ["/bin/sh", "-c", _POUR_IN, "pool", f"{folder}/{name}", size]
            status, said = await self._pipe('exec "$@" <"$0"', source, remote)
        if status is None:
            await self.push({name: source}, folder)
        elif status:
            raise self._failure(said, f"{source.name} did not arrive whole (status {status}).")

    async def pull(self, folder: str, sizes: Mapping[str, int], into: Path) -> None:
        """Copy these regular files from `folder` on the node. Each appears whole or not at all."""
        if not (names := list(sizes)):
            return
        for name in names:
            if name in ("", ".", "..") or "/" in name or "\0" in name:
                raise TransferError(self._node.name, f"refused to fetch the name {name!r}.")
        with self._explaining(), self._landing(into) as landing:
            if self._node.ssh:
                await self._fetch(folder, sizes, landing)
            else:
                await asyncio.to_thread(_copy_out, Path(folder), names, landing)
            if missing := await asyncio.to_thread(_accept, names, landing, into):
                cause = f"refused {missing!r} in {folder}: it is not a regular file."
                raise TransferError(self._node.name, cause)

    async def _fetch(self, folder: str, sizes: Mapping[str, int], landing: Path) -> None:
        left = [
            name
            for name, size in sizes.items()
            if not await self._poured_back(f"{folder}/{name}", size, landing / name)
        ]
        if left:
            # Without ./ in front, rsync takes names that start with # or ; for comments.
            listing = b"".join(b"./" + os.fsencode(name) + b"\0" for name in left)
            arguments = ["--from0", "--files-from=names", "peer:.", f"{landing}/"]
            await self._run(arguments, folder, lambda here: (here / "names").write_bytes(listing))

    async def _poured_back(self, source: str, size: int, target: Path) -> bool:
        """If not, rsync goes on from whatever came, and can say what is wrong."""
        if size < POURED_BYTES or os.path.lexists(target):
            return False
        marker = new_marker()
        remote = shell.marked(marker, ["/bin/sh", "-c", _POUR_OUT, "pool", source])
        await self._pipe(f'"$@" | {_PAST_MARKER.format(marker=marker)} >"$0"', target, remote)
        if not (arrived := target.stat().st_size):
            target.unlink()
        return arrived == size

    async def close(self) -> None:
        await self._master.close()

    async def _run(
        self, arguments: list[str], folder: str, prepare: Callable[[Path], object]
    ) -> None:
        # The peer changes folder itself, because versions of rsync quote remote paths differently.
        marker = new_marker()
        remote = shell.join(shell.marked(marker, shell.searching(["rsync"]), folder))
        command = ["rsync", *_OPTIONS, "--rsh=/bin/sh shell", f"--rsync-path={remote}", *arguments]
        here = Path(tempfile.mkdtemp(dir=self._access.sockets))
        try:
            await asyncio.to_thread(prepare, here)
            async with self._session():
                route, ssh = await self._master.ssh()
                if not shutil.which("rsync", path=route.env["PATH"]):
                    cause, fix = "this machine has no rsync.", "Install rsync on the primary."
                    raise TransferError(self._node.name, cause, fix, lasting=True)
                script = _REMOTE_SHELL.format(ssh=shlex.join(ssh), marker=marker)
                (here / "shell").write_bytes(os.fsencode(script))
                status, said = await self._call(command, route.env, here)
        finally:
            await asyncio.to_thread(shutil.rmtree, here, ignore_errors=True)
        if status:
            raise self._failure(said, f"rsync failed with status {status}.")

    async def _pipe(self, script: str, file: Path, remote: list[str]) -> tuple[int | None, str]:
        """Run `script` with `file` as its $0, and as its arguments an ssh that runs `remote`.

        A pipe cannot tell slow from stuck, so in time it gives up, with no status, for rsync.
        """
        async with self._session():
            route, ssh = await self._master.ssh()
            command = ["/bin/sh", "-c", script, str(file), *ssh, shell.join(remote)]
            try:
                return await asyncio.wait_for(self._call(command, route.env), _STALL_S)
            except asyncio.TimeoutError:
                return None, ""

    async def _call(
        self, command: list[str], env: Mapping[str, str], cwd: Path | None = None
    ) -> tuple[int, str]:
        status, said = await run_tethered(command, env, cwd)
        if "Session open refused" in said:
            # Past MaxSessions ssh makes a login of its own: fine once, but not every time.
            self._max_sessions = max(1, self._max_sessions // 2)
        return status, said

    @contextlib.asynccontextmanager
    async def _session(self) -> AsyncIterator[None]:
        while self._sessions >= self._max_sessions:
            self._session_ended.clear()
            await self._session_ended.wait()
        self._sessions += 1
        try:
            yield
        finally:
            self._sessions -= 1
            self._session_ended.set()

    @contextlib.contextmanager
    def _landing(self, into: Path) -> Iterator[Path]:
        """Where partial files wait, and where anything else that a peer sends does no harm."""
        tag = hashlib.sha256(self._node.name.encode()).hexdigest()[:8]
        landing = into.absolute() / f".partial-{tag}"
        landing.mkdir(parents=True, exist_ok=True)
        self._pulls[landing] += 1
        try:
            yield landing
        finally:
            self._pulls -= Counter([landing])
            if landing not in self._pulls:
                with contextlib.suppress(OSError):
                    landing.rmdir()

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except LinkError as error:
            name = self._node.name
            raise TransferError(name, error.cause, error.fix, lasting=error.refused) from None
        except OSError as error:
            raise self._failure(str(error), "files could not be copied.") from None

    def _failure(self, said: str, otherwise: str) -> TransferError:
        name = self._node.name
        if re.search(f"{shell.NOT_FOUND} rsync|rsync: (command )?not found", said):
            cause = "rsync was not found there, and large files need it."
            return TransferError(name, cause, "Install rsync on that peer.", lasting=True)
        if line := re.search(f".*({_DISK_FULL}).*", said):
            fix = "Make room on that disk; `pool gc` frees what pool no longer needs."
            return TransferError(name, f"a disk is full: {line[0]}", fix, lasting=True)
        return TransferError(name, otherwise + quoted(said))


def _link(files: dict[str, Path], folder: Path) -> None:
    """rsync cannot rename, so it is shown links that bear the remote names."""
    folder.mkdir()
    for name, path in files.items():
        os.symlink(path.absolute(), folder / name)


def _copy_in(files: dict[str, Path], folder: Path) -> None:
    for name, path in files.items():
        shutil.copyfile(path, folder / name)


def _copy_out(folder: Path, names: list[str], landing: Path) -> None:
    for name in names:
        if stat.S_ISREG((folder / name).lstat().st_mode):
            (landing / name).unlink(missing_ok=True)
            try:
                os.link(folder / name, landing / name)
            except OSError:
                shutil.copyfile(folder / name, landing / name)


def _accept(names: list[str], landing: Path, into: Path) -> str | None:
    """Move what was asked for into place. Gives the first name that did not come as a file."""
    for name in names:
        if (landing / name).is_symlink() or not (landing / name).is_file():
            return name
        os.replace(landing / name, into / name)
    return None
