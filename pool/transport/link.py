"""A link: frames to and from one agent, whatever carries the bytes."""

import asyncio
import contextlib
from pathlib import Path

from msgspec import Struct, field

from pool.agent import wire
from pool.errors import PoolError
from pool.transport.channel import Channel

# asyncssh drops a connection that has too much unsent, so the backlog waits here instead.
_WRITE_BYTES = 1 << 20


class AgentSettings(Struct, frozen=True):
    root: str
    instance: str
    persist: bool = True


class Access(Struct):
    """What logging in takes besides the node's own settings."""

    sockets: Path  # A private folder with a short path.
    env: dict[str, str]  # The latest caller's: SSH_AUTH_SOCK, PATH, HOME, POOL_SSH_CONFIG ...
    ssh_defaults: dict[str, list[str]] = field(default_factory=dict)  # Asked for once.
    asking_defaults: asyncio.Lock = field(default_factory=asyncio.Lock)


class LinkError(PoolError):
    """A node cannot be reached. If `refused`, trying again cannot help and may lock us out."""

    def __init__(
        self, node: str, cause: str, fix: str | None = None, *, refused: bool = False
    ) -> None:
        super().__init__(f"{node}: {cause}" + (f"\n    {fix}" if fix else ""))
        self.cause = cause
        self.fix = fix
        self.refused = refused


class Link:
    def __init__(self, node: str, channel: Channel) -> None:
        self.client = channel.client
        self._node = node
        self._channel = channel
        self._decoder = wire.Decoder()
        self._unsent = bytearray()
        self._has_unsent = asyncio.Event()
        self._has_room = asyncio.Event()
        self._has_room.set()
        self._writing = asyncio.create_task(self._write())
        self._writing.add_done_callback(lambda _: self._has_room.set())

    def send(self, message: wire.Message, blob: bytes = b"") -> None:
        """Queue a frame. If the link has ended, it is `receive` that says so."""
        if self._writing.done():
            return
        self._unsent += wire.encode(message, blob)
        self._has_unsent.set()
        if len(self._unsent) > _WRITE_BYTES:
            self._has_room.clear()

    async def drain(self) -> None:
        """Wait until little is left unsent, or the link has ended."""
        await self._has_room.wait()

    async def receive(self) -> list[tuple[wire.Message, bytes]]:
        """The frames completed by the next bytes to arrive: maybe none."""
        if data := await self._channel.read():
            try:
                return self._decoder.feed(data)
            except wire.WireError as error:
                cause = f"the link carried {error}."
        else:
            said = await self._channel.last_words()
            cause = f"the link closed: {said}" if said else "the link closed."
        self.close()
        raise LinkError(self._node, cause)

    def close(self) -> None:
        self._writing.cancel()
        self._channel.close()

    async def _write(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                await self._has_unsent.wait()
                self._channel.write(bytes(self._unsent[:_WRITE_BYTES]))
                del self._unsent[:_WRITE_BYTES]
                if not self._unsent:
                    self._has_unsent.clear()
                await self._channel.drain()
                if len(self._unsent) <= _WRITE_BYTES:
                    self._has_room.set()
