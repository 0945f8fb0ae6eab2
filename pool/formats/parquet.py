"""Parquet: cutting a table between rows, and writing one from values."""

import datetime
import decimal
import io
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from pool.agent.values import encode, encode_each
from pool.errors import PoolError, UsageError
from pool.formats import sizing, text
from pool.formats.deliver import blocks_of, decode, items_of
from pool.formats.limits import pyarrow, refuse_count
from pool.formats.model import Contents, Piece, Splitting
from pool.formats.rows import column_of, rows_of_merged
from pool.formats.scratch import Copy

MAGIC = b"PAR1"
READ_BYTES = 1 << 20
MOST_READ_ROWS = 4096
ROW_GROUP_BYTES = 16 << 20
_UNESCAPED = bytes(range(32, 256)).translate(None, b'"\\')


def cut(whole: Piece, how: Splitting, size: sizing.Sizing) -> Iterator[tuple[Piece, int]]:
    """Functions get JSON Lines, which a peer reads without pyarrow; others get Parquet files."""
    arrow = pyarrow()
    try:
        with pyarrow("parquet").ParquetFile(whole.source, buffer_size=1 << 20) as table:
            if size.records:
                refuse_count(-(-table.metadata.num_rows // size.records))
            if how.kind == "function":
                yield from _as_json_lines(table, whole, how, size)
            elif size.by_content:
                counts = (count for _, count in _as_json_lines(table, whole, how, size))
                yield from _as_parquet(table, whole, how, counts)
            else:
                yield from _as_parquet(table, whole, how, _even_counts(table.metadata, size))
    except (arrow.ArrowException, OSError) as error:
        raise UsageError(f"{whole.label} is not a readable Parquet file: {error}") from None


def _as_json_lines(
    table: Any, whole: Piece, how: Splitting, size: sizing.Sizing
) -> Iterator[tuple[Piece, int]]:
    copy = Copy(whole, how.scratch, "jsonl")
    with copy.writing() as file:
        for batch in table.iter_batches(_rows_to_read(table.metadata)):
            file.write(_json_lines(batch))
    lines = copy.piece()._replace(
        name=whole.name + ".jsonl", dialect={"tagged": True}, counts_rows=True
    )
    return text.cut(lines, "jsonl", size)


def _json_lines(batch: Any) -> Any:
    """Put together by Arrow, a column at a time, which is five times quicker than row by row."""
    arrow, compute = pyarrow(), pyarrow("compute")
    if not batch.num_columns:
        return b"{}\n" * batch.num_rows
    parts: list[Any] = []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        parts += [b"%s%s:" % (b"," if parts else b"{", encode(name)), _json_column(column)]
    lines = compute.binary_join_element_wise(*parts, b"}\n", b"")
    return compute.binary_join(arrow.ListArray.from_arrays([0, len(lines)], lines), b"")[0].as_py()


def _json_column(column: Any) -> Any:
    """Each cell's JSON."""
    arrow, compute = pyarrow(), pyarrow("compute")
    types = arrow.types
    if getattr(column.type, "unit", None) == "ns":
        # Python's own times stop at microseconds.
        column = column.cast("string")
    if types.is_integer(column.type) or types.is_boolean(column.type):
        return column.cast("string").cast("binary").fill_null(b"null")
    is_text = types.is_string(column.type) or types.is_large_string(column.type)
    if is_text and not bytes(column.buffers()[2] or b"").translate(None, _UNESCAPED):
        quoted = compute.binary_join_element_wise(b'"', column.cast("binary"), b'"', b"")
        return quoted.fill_null(b"null")
    cells = column.to_pylist()
    if not is_text and not types.is_floating(column.type):
        cells = list(map(_json_cell, cells))
    return arrow.array(encode_each(cells, b"\n").splitlines(), "binary")


def _json_cell(cell: Any) -> Any:
    if isinstance(cell, dict):
        return {key: _json_cell(value) for key, value in cell.items()}
    if isinstance(cell, list | tuple):
        return list(map(_json_cell, cell))
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    return str(cell) if isinstance(cell, decimal.Decimal | uuid.UUID) else cell


def _table_bytes(metadata: Any) -> int:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return max(1, sum(group.total_byte_size for group in groups))


def _rows_to_read(metadata: Any) -> int:
    rows: int = READ_BYTES * metadata.num_rows // _table_bytes(metadata)
    return max(1, min(rows, MOST_READ_ROWS))


def _even_counts(metadata: Any, size: sizing.Sizing) -> list[int]:
    total, table_bytes = metadata.num_rows, _table_bytes(metadata)
    rows = size.records or max(1, size.target_bytes(table_bytes) * total // table_bytes)
    return [min(rows, total - start) for start in range(0, total, rows)] or [0]


def _as_parquet(
    table: Any, whole: Piece, how: Splitting, counts: Iterable[int]
) -> Iterator[tuple[Piece, int]]:
    """Small Parquet files, one after another in a single copy."""
    arrow, parquet = pyarrow(), pyarrow("parquet")
    batches = table.iter_batches(_rows_to_read(table.metadata))
    held = table.schema_arrow.empty_table()
    sizes = []
    copy = Copy(whole, how.scratch, "parts")
    with copy.writing() as file:
        for count in counts:
            while held.num_rows < count:
                held = arrow.concat_tables([held, arrow.Table.from_batches([next(batches)])])
            part = io.BytesIO()
            parquet.write_table(held.slice(0, count).combine_chunks(), part)
            sizes.append((file.write(part.getvalue()), count))
            held = held.slice(count)
    parts = copy.piece()._replace(dialect={"format": "parquet"}, counts_rows=True)
    offset = row = 0
    for length, count in sizes:
        piece = parts._replace(offset=offset, length=length, line=row + 1, last_line=row + count)
        yield piece, count
        offset, row = offset + length, row + count


def write_values(values: Path, single: bool, out: BinaryIO) -> None:
    arrow = pyarrow()
    with tempfile.TemporaryFile(dir=values.parent) as parsed:
        count = 0
        for table in _tables(values, single):
            with arrow.ipc.new_stream(parsed, table.schema) as stream:
                stream.write_table(table)
            count += 1

        def tables() -> Iterator[Any]:
            parsed.seek(0)
            return (arrow.ipc.open_stream(parsed).read_all() for _ in range(count))

        _write(tables, out)


def _tables(values: Path, single: bool) -> Iterator[Any]:
    if single:
        yield _table(rows_of_merged(decode(values.read_bytes())))
        return
    table = None
    for block in blocks_of(values, ROW_GROUP_BYTES // 16):
        if table and (alike := _read_as(table.schema, block)):
            yield alike
        elif items := items_of(block):
            yield (table := _table(items))


def _table(items: list[Any]) -> Any:
    rows = [item if isinstance(item, dict) else {"value": item} for item in items]
    names = dict.fromkeys(chain.from_iterable(rows))
    return pyarrow().table({name: _column(name, rows) for name in names})


def _read_as(schema: Any, block: bytes) -> Any:
    """Arrow parses plain objects that fit a known schema in a fifth of the time. Else None."""
    types, reader = pyarrow().types, pyarrow("json")
    kinds = (types.is_int64, types.is_float64, types.is_string, types.is_boolean)
    flat = all(any(kind(column) for kind in kinds) for column in schema.types)
    # An escape may be a tag, or half a surrogate pair.
    if flat and (b"\n" + block).count(b"\n{") == block.count(b"\n") and b"\\u" not in block:
        options = reader.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
        with suppress(pyarrow().ArrowInvalid):
            table = reader.read_json(io.BytesIO(block), parse_options=options)
            floats = (column for column in table.columns if types.is_float64(column.type))
            # Past 2**53, it would round an integer in a column of floats without a word.
            if not any((abs(column.to_numpy()) >= 2**53).any() for column in floats):
                return table
    return None


def _column(name: str, rows: list[dict[str, Any]]) -> Any:
    cells = column_of(name, rows)
    if any(hasattr(kind, "ndim") for kind in set(map(type, cells))):
        cells = list(map(_without_matrices, cells))
    with _explained(f"column {name!r}"):
        return pyarrow().array(cells)


def _without_matrices(cell: Any) -> Any:
    """Arrow takes vectors, but not arrays of more dimensions."""
    return list(map(_without_matrices, cell)) if getattr(cell, "ndim", 0) > 1 else cell


def join(contents: Contents, out: BinaryIO) -> None:
    def tables() -> Iterator[Any]:
        for content in contents():
            source = io.BytesIO(content) if isinstance(content, bytes) else content
            with pyarrow("parquet").ParquetFile(source) as file:
                yield file.schema_arrow.empty_table()
                yield from map(file.read_row_group, range(file.num_row_groups))

    _write(tables, out)


def _write(tables: Callable[[], Iterator[Any]], out: BinaryIO) -> None:
    """Two passes, because a column may first appear, or turn from integer to float, late."""
    arrow = pyarrow()
    with _explained("the results"):
        schema = None
        for table in tables():
            schemas = [schema or table.schema, table.schema]
            schema = arrow.unify_schemas(schemas, promote_options="permissive")
        schema = schema or arrow.schema([])
        with pyarrow("parquet").ParquetWriter(out, schema) as writer:
            held, held_bytes = [schema.empty_table()], 0
            for table in tables():
                held.append(table)
                held_bytes += table.nbytes
                if held_bytes > ROW_GROUP_BYTES:
                    writer.write_table(arrow.concat_tables(held, promote_options="permissive"))
                    held, held_bytes = held[:1], 0
            if len(held) > 1:
                writer.write_table(arrow.concat_tables(held, promote_options="permissive"))


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except (pyarrow().ArrowException, OverflowError, UnicodeError) as error:
        raise PoolError(
            f"{what} cannot be stored as Parquet, where each column has one type: {error}. "
            "Use .jsonl instead."
        ) from None
