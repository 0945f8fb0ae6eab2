"""Getting bytes to a node: inside a frame when they are few, else by rsync into its store."""

import asyncio
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from pool.coordinator.hashing import hash_json, is_whole_file, size_of
from pool.formats.model import Piece
from pool.formats.pieces import check_unchanged, copy_piece
from pool.transport.rsync import POURED_BYTES

if TYPE_CHECKING:
    from pool.coordinator.contact import Contact

INLINE_FILE_BYTES = 1 << 20
"""A larger whole file goes to the peer's store, where the next job finds it."""
INLINE_FRAGMENT_BYTES = 4 << 20
INLINE_TREE_BYTES = 256 << 10
# Storing files this small, one by one, takes longer than sending them again.
_TINY_FILE_BYTES = 8 << 10
_TINY_FILES_BYTES = 16 << 20


def rides_the_link(pieces: tuple[Piece, ...]) -> bool:
    if any(piece.part < 0 and piece.length > INLINE_FILE_BYTES for piece in pieces):
        return False
    if_tiny = min(len(pieces) * _TINY_FILE_BYTES, _TINY_FILES_BYTES)
    return sum(map(size_of, pieces)) <= max(INLINE_FRAGMENT_BYTES, if_tiny)


class Shipper:
    def __init__(self, contact: "Contact") -> None:
        self._contact = contact

    async def send(self, pieces: list[Piece]) -> list[str]:
        """Put these in the node's store, and give their digests."""
        hasher = self._contact.driver.hasher
        hashing = asyncio.ensure_future(asyncio.to_thread(lambda: list(map(hasher.piece, pieces))))
        try:
            largest = max(pieces, key=size_of, default=None)
            if largest and largest.length >= POURED_BYTES and largest.part < 0:
                await self._push_while_hashing(largest, hashing, pieces.index(largest))
            digests = await hashing
        finally:
            hashing.cancel()
            await asyncio.gather(hashing, return_exceptions=True)
        await self.stock(dict(zip(digests, pieces, strict=True)))
        return digests

    async def _push_while_hashing(
        self, piece: Piece, hashing: "asyncio.Future[list[str]]", position: int
    ) -> None:
        """Only if the node has no file of that size, and so certainly lacks this one."""
        contact, name = self._contact, _name_in_transit(piece)
        async with contact.peer.shipping:
            held = await contact.request("holds", size=size_of(piece), name=name)
            if not held["found"]:
                await self._push([piece], afresh=not held["begun"])
                await self._admit({(await hashing)[position]: piece})

    async def stock(self, pieces: dict[str, Piece]) -> bool:
        """Put these, by digest, in the node's store. True if it had them all."""
        if not await self._missing(pieces):
            return True
        async with self._contact.peer.shipping:
            if missing := await self._missing(pieces):
                await self._push(list(missing.values()))
                await self._admit(missing)
        return False

    async def _missing(self, pieces: dict[str, Piece]) -> dict[str, Piece]:
        if not pieces:
            return {}
        reply = await self._contact.request("missing", digests=list(pieces))
        return {digest: pieces[digest] for digest in reply["digests"]}

    async def _push(self, pieces: list[Piece], afresh: bool = False) -> None:
        contact = self._contact
        rsync, incoming = contact.peer.rsync, contact.hello["incoming"]
        with tempfile.TemporaryDirectory(dir=contact.driver.workspace.run) as scratch:
            files = await asyncio.to_thread(_as_files, pieces, Path(scratch))
            try:
                if afresh:
                    for name, path in files.items():
                        await rsync.pour(path, name, incoming)
                else:
                    await rsync.push(files, incoming)
            finally:
                # The transfer vouches for the copy, and this for the original being as hashed.
                await asyncio.to_thread(_check_all, pieces)

    async def _admit(self, pieces: dict[str, Piece]) -> None:
        names = {digest: _name_in_transit(piece) for digest, piece in pieces.items()}
        await self._contact.request("admit", names=names)


def _name_in_transit(piece: Piece) -> str:
    """Known before its digest is, and the same on the next try, so that a transfer resumes."""
    return hash_json((piece.source, piece.stamp, piece.offset, piece.length, piece.head))


def _as_files(pieces: list[Piece], scratch: Path) -> dict[str, Path]:
    _check_all(pieces)
    files = {}
    for piece in pieces:
        name = _name_in_transit(piece)
        if is_whole_file(piece):
            files[name] = Path(piece.source)
        else:
            files[name] = scratch / name
            copy_piece(piece, files[name])
    return files


def _check_all(pieces: list[Piece]) -> None:
    for piece in pieces:
        check_unchanged(piece)
