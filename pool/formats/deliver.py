"""Files of values, one line of `pool.agent.values` each: for stdout, and for Python.

The command line imports this, so it prints arrays without waiting for NumPy to load.
"""

import base64
import json
import math
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from pool.agent.values import TAG, encode, encode_each, untag

TAGGED = encode(TAG) + b":"
BYTES = b'{%s"bytes"' % TAGGED
ARRAY = b'{%s"array"' % TAGGED
ROWS = b'{%s"rows"' % TAGGED
"""An array that stands for as many items as it has rows."""

_BULK_BYTES = 1 << 15
_STRUCT_CODES = {
    "b": {1: "?"},
    "f": {2: "e", 4: "f", 8: "d"},
    "i": {1: "b", 2: "h", 4: "i", 8: "q"},
}


def decode(data: bytes) -> Any:
    """Arrays and tensors come back as NumPy arrays."""
    return json.loads(data, object_hook=_restore) if TAGGED in data else _parse(data)


def decode_plain(data: bytes) -> Any:
    """Only JSON types: arrays become lists, and bytes Base64."""
    return json.loads(data, object_hook=_flatten) if TAGGED in data else _parse(data)


def _parse(data: bytes) -> Any:
    if len(data) >= _BULK_BYTES:
        import msgspec

        # Three times as fast, but values may hold NaN or half a surrogate pair, which it refuses.
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(data)
    return json.loads(data)


def array_header(line: bytes) -> Any:
    """The `dtype` and `shape` of an `ARRAY` or `ROWS`, without reading its data."""
    return json.loads(line[: line.index(b',"data"')] + b"}")


def load_values(path: Path | str, single: bool) -> Any:
    if single:
        return decode(Path(path).read_bytes())
    return [item for block in blocks_of(path) for item in items_of(block)]


def print_values(path: Path | str, single: bool, out: BinaryIO) -> None:
    """JSON Lines, which for one merged value is JSON. Bytes are written as they are."""
    for block in blocks_of(path):
        if TAGGED not in block:
            out.write(block)
            continue
        for line in block.splitlines():
            out.write(decode(line) if line.startswith(BYTES) else plain_lines(line + b"\n"))


def blocks_of(path: Path | str, size: int = 1 << 16) -> Iterator[bytes]:
    """Whole lines, of about `size` bytes together."""
    with open(path, "rb") as file:
        while block := file.read(size) + file.readline():
            yield block


def items_of(block: bytes, parse: Callable[[bytes], Any] = decode) -> list[Any]:
    """Parsed in one call where that can be, which is several times quicker."""
    if ROWS not in block:
        return list(parse(b"[%s]" % block[:-1].replace(b"\n", b",")))
    return [
        item
        for line in block.splitlines()
        for item in (parse(line) if line.startswith(ROWS) else [parse(line)])
    ]


def lines_of(path: Path | str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        for line in file:
            yield line.rstrip(b"\n")


def item_lines(path: Path | str) -> Iterator[bytes]:
    """A line for each item, so one for each row of `ROWS`."""
    for line in lines_of(path):
        if line.startswith(ROWS):
            yield from map(encode, decode(line))
        else:
            yield line


def plain_lines(block: bytes) -> bytes:
    """A line for each item, as JSON without tags."""
    if TAGGED not in block:
        return block
    items = items_of(block, decode_plain)
    return encode_each(items, b"\n") + b"\n" if items else b""


def _restore(fields: dict[str, Any]) -> Any:
    if fields.get(TAG) not in ("array", "rows"):
        return untag(fields)
    import numpy

    data = bytearray(base64.b64decode(fields["data"]))
    return numpy.frombuffer(data, fields["dtype"]).reshape(fields["shape"])


def _flatten(fields: dict[str, Any]) -> Any:
    if TAG not in fields:
        return fields
    return fields["data"] if fields[TAG] == "bytes" else _nested_lists(fields)


def _nested_lists(fields: dict[str, Any]) -> list[Any]:
    dtype, shape = fields["dtype"], fields["shape"]
    order, kind, size = dtype
    code = _STRUCT_CODES["i"][int(size)].upper() if kind == "u" else _STRUCT_CODES[kind][int(size)]
    layout = f"{'>' if order == '>' else '<'}{math.prod(shape)}{code}"
    cells = list(struct.unpack(layout, base64.b64decode(fields["data"])))
    for axis in range(len(shape) - 1, 0, -1):
        width = shape[axis]
        cells = [cells[at * width : (at + 1) * width] for at in range(math.prod(shape[:axis]))]
    return cells
