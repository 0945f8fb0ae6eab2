"""NumPy's .npy: cutting an array between rows, and writing one from rows."""

import io
import math
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO

from pool.errors import PoolError, UsageError
from pool.formats import sizing
from pool.formats.deliver import ROWS, array_header, blocks_of, decode, items_of
from pool.formats.limits import MAX_RECORD_BYTES, refuse_count
from pool.formats.model import Contents, Piece, Splitting
from pool.formats.pieces import BLOCK_BYTES
from pool.formats.scratch import Copy

MAGIC = b"\x93NUMPY"


def _numpy() -> Any:
    """Not imported before it is needed, because every coordinator's start would wait for it."""
    return import_module("numpy")


def cut(whole: Piece, how: Splitting, size: sizing.Sizing) -> Iterator[tuple[Piece, int]]:
    array = _open(whole)
    count, shape, dtype = len(array), array.shape[1:], array.dtype
    row_bytes = math.prod(shape) * dtype.itemsize
    if row_bytes > MAX_RECORD_BYTES:
        raise UsageError(
            f"{whole.label}: a row is longer than {MAX_RECORD_BYTES >> 20} MiB, which is the "
            "limit. Use --split files."
        )
    offset = array.offset
    if not array.flags.c_contiguous:
        copy = Copy(whole, how.scratch, "rows")
        with copy.writing() as file:
            file.writelines(block.tobytes() for block in _blocks(array))
        whole, offset = copy.piece(), 0
    rows = size.records or max(1, size.target_bytes(whole.length) // max(row_bytes, 1))
    refuse_count(-(-count // rows))
    start = 0
    # Read rather than mapped, so that the process does not grow with the file.
    with open(whole.source, "rb") as file:
        while start < count or not start:
            file.seek(offset + start * row_bytes)
            taken = _next_count(file, row_bytes, rows, count - start, size.by_content)
            piece = whole._replace(
                offset=offset + start * row_bytes,
                length=taken * row_bytes,
                head=_header(dtype, (taken, *shape)).decode("latin-1"),
                dialect={"format": "npy"},
                line=start + 1,
                last_line=start + taken,
                counts_rows=True,
            )
            yield piece, taken
            start += taken or 1


def _next_count(file: BinaryIO, row_bytes: int, rows: int, left: int, by_content: bool) -> int:
    if not by_content or not row_bytes:
        return min(rows, left)
    fewest, most = (max(1, edge // row_bytes) for edge in sizing.window(rows * row_bytes))
    if left <= most:
        return left
    file.seek((fewest - 1) * row_bytes, io.SEEK_CUR)
    return fewest + sizing.winner(file.read(row_bytes) for _ in range(most - fewest + 1))


def _open(whole: Piece) -> Any:
    try:
        array = _numpy().lib.format.open_memmap(whole.source, mode="r")
    except (ValueError, EOFError) as error:
        raise UsageError(
            f"{whole.label} is not a complete .npy file of plain values ({error}). "
            "Save it again with numpy.save, without Python objects."
        ) from None
    if not array.shape:
        raise UsageError(f"{whole.label} holds one value and has no rows. Use --split files.")
    return array


def _blocks(array: Any) -> Iterator[Any]:
    step = max(1, BLOCK_BYTES * len(array) // max(array.nbytes, 1))
    return (array[at : at + step] for at in range(0, len(array), step))


def _header(dtype: Any, shape: tuple[int, ...]) -> bytes:
    npy = _numpy().lib.format
    fields = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    header = io.BytesIO()
    npy.write_array_header_1_0(header, fields)
    return header.getvalue()


def write_values(values: Path, single: bool, out: BinaryIO) -> None:
    if single:
        _numpy().save(out, _as_array(decode(values.read_bytes())), allow_pickle=False)
    else:
        _write(_value_blocks(values, _hollow), _value_blocks(values, decode), out)


def join(contents: Contents, out: BinaryIO) -> None:
    def arrays() -> Iterator[Any]:
        for content in contents():
            mapped = None if isinstance(content, bytes) else "r"
            source = io.BytesIO(content) if isinstance(content, bytes) else content
            try:
                array = _numpy().load(source, mmap_mode=mapped, allow_pickle=False)
                yield from _blocks(array) if len(array) else [array]
            except (ValueError, EOFError, TypeError):
                raise PoolError("a fragment's output is not a .npy array with rows.") from None

    _write(arrays(), arrays(), out)


def _value_blocks(values: Path, read_rows: Callable[[bytes], Any]) -> Iterator[Any]:
    for block in blocks_of(values, BLOCK_BYTES):
        lines = io.BytesIO(block).readlines() if ROWS in block else [block]
        for whole_rows, same in groupby(lines, lambda line: line.startswith(ROWS)):
            if whole_rows:
                yield from map(read_rows, same)
            else:
                yield _as_array(items_of(b"".join(same)))


def _hollow(line: bytes) -> Any:
    """An array of the same type and shape, that costs nothing."""
    numpy, header = _numpy(), array_header(line)
    return numpy.broadcast_to(numpy.zeros((), header["dtype"]), header["shape"])


def _as_array(items: Any) -> Any:
    numpy = _numpy()
    try:
        array = numpy.asarray(items)
    except ValueError:
        array = None
    if array is not None and array.dtype.kind == "U":
        # NumPy would quietly turn numbers among text into text.
        cells = numpy.asarray(items, dtype=object).flat
        array = array if all(isinstance(cell, str) for cell in cells) else None
    if array is None or array.dtype.kind not in "biufU":
        raise PoolError(
            "these values do not form one array: .npy needs numbers, or lists or arrays of one "
            "shape. Use .jsonl or .parquet instead."
        )
    return array


def _write(preview: Iterable[Any], blocks: Iterable[Any], out: BinaryIO) -> None:
    """Two passes: the header needs the number of rows, and a type that fits all of them."""
    dtype, shape = _survey(preview)
    out.write(_header(dtype, shape))
    for block in blocks:
        out.write(block.astype(dtype, copy=False).tobytes())


def _survey(blocks: Iterable[Any]) -> tuple[Any, tuple[int, ...]]:
    numpy = _numpy()
    dtype, shape, count = numpy.dtype(float), (), 0
    for block in blocks:
        if not count:
            dtype, shape = block.dtype, block.shape[1:]
        elif not len(block):
            continue
        elif block.shape[1:] != shape or (block.dtype.kind in "biuf") != (dtype.kind in "biuf"):
            raise PoolError(
                f"row {count + 1} is {block.dtype} of shape {block.shape[1:]}, but earlier rows "
                f"are {dtype} of shape {shape}. A .npy needs equal rows; use .jsonl instead."
            )
        elif block.dtype != dtype:
            dtype = numpy.promote_types(dtype, block.dtype)
        count += len(block)
    return dtype, (count, *shape)
