"""Frames on a link: two lengths, a JSON object, and raw bytes that the object describes."""

from __future__ import annotations

import json
import struct
from typing import Any, Dict

Message = Dict[str, Any]

HEADER = struct.Struct("!II")
MAX_FRAME_BYTES = 256 << 20
# An attempt's outputs up to this size ride the link, unless together they pass it. The others wait
# in the outbox for rsync, whose start alone takes about ten round trips.
INLINE_OUTPUT_BYTES = 4 << 20

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class WireError(Exception):
    """The bytes on a link are not frames."""


def encode(message: Message, blob: bytes = b"") -> bytes:
    text = _to_json(message).encode()
    return b"".join((HEADER.pack(len(text), len(blob)), text, blob))


class Decoder:
    """Turns bytes, however they were cut, back into frames."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[tuple[Message, bytes]]:
        self._buffer += data
        frames = []
        start = 0
        with memoryview(self._buffer) as view:
            while len(view) - start >= HEADER.size:
                text_size, blob_size = HEADER.unpack_from(view, start)
                if text_size + blob_size > MAX_FRAME_BYTES:
                    raise WireError(f"unexpected bytes {bytes(view[start : start + 60])!r}")
                middle = start + HEADER.size + text_size
                end = middle + blob_size
                if end > len(view):
                    break
                try:
                    message = json.loads(bytes(view[start + HEADER.size : middle]))
                except ValueError as error:
                    raise WireError(f"a frame is not JSON: {error}") from None
                frames.append((message, bytes(view[middle:end])))
                start = end
        del self._buffer[:start]
        return frames
