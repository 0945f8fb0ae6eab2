"""The `concat` and `csv` fusers: results one after another, in input order."""

from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from pool.agent.values import ITEM_GAP, encode
from pool.errors import PoolError
from pool.formats.contents import all_bytes, copy_content, first_bytes
from pool.formats.deliver import ARRAY, BYTES, ROWS, array_header, decode, decode_plain
from pool.formats.model import Content, Fragment, Piece, Result
from pool.formats.pieces import describe
from pool.formats.rows import Renderer, TableJoin


class HeaderOnce:
    """Undoes what splitting did to a table: the repeated header, and the title taken off."""

    def __init__(self) -> None:
        self._seen_in: str | None = None

    def adjust(self, piece: Piece, content: Content) -> tuple[bytes, int]:
        """What to put before this output, and how many of its bytes to leave out."""
        head = piece.head.encode("latin-1")
        if piece.counts_rows or first_bytes(content, len(head)) != head:
            return b"", 0
        if self._seen_in == piece.name:
            return b"", len(head)
        self._seen_in = piece.name
        return piece.title.encode("latin-1"), 0


def concat_texts(texts: Iterable[tuple[Fragment, Content]], out: BinaryIO) -> None:
    headers = HeaderOnce()
    for fragment, content in texts:
        if fragment.pieces and fragment.pieces[0].head:
            title, skipped = headers.adjust(fragment.pieces[0], content)
            out.write(title)
            copy_content(content, out, skipped)
        elif isinstance(content, bytes):
            out.write(content)
        else:
            copy_content(content, out)


def concat_values(results: Iterable[Result], out: BinaryIO) -> None:
    """Values are already the lines that are wanted, and are never parsed."""
    headers = HeaderOnce()
    write = out.write
    for _, fragment, value, _, _ in results:
        if value is None:
            continue
        line = value if isinstance(value, bytes) else value.read_bytes()
        if line[:1] == b"[":
            if line != b"[]":
                write(line[1:-1].replace(ITEM_GAP, b"\n") + b"\n")
            continue
        if line.startswith(ARRAY):
            line = _rows_or_vector(line, fragment)
        elif fragment.pieces and fragment.pieces[0].head and line.startswith(BYTES):
            text = decode(line)
            title, skipped = headers.adjust(fragment.pieces[0], text)
            line = encode(title + text[skipped:])
        write(line + b"\n")


def _rows_or_vector(line: bytes, fragment: Fragment) -> bytes:
    """An array gives its rows, like a list; but a vector made from one input is one item."""
    if fragment.stop - fragment.start == 1:
        shape = array_header(line)["shape"]
        if len(shape) == 1 and shape[0] > 1:
            return line
    return ROWS + line[len(ARRAY) :]


def join_text_tables(texts: Iterable[tuple[Fragment, Content]], out: BinaryIO) -> None:
    table = TableJoin(out)
    for fragment, content in texts:
        table.add(content, describe(fragment))


def join_value_tables(results: Iterable[Result], out: BinaryIO) -> list[str]:
    renderer = Renderer()
    join_text_tables(_value_tables(results, renderer), out)
    return renderer.notes


def _value_tables(
    results: Iterable[Result], renderer: Renderer
) -> Iterator[tuple[Fragment, Content]]:
    """A function's table is CSV text, an object for each row, or lists with the header first."""
    names: list[str] = []
    for result in results:
        if result.value is None:
            continue
        line = all_bytes(result.value)
        value = decode(line) if line.startswith(BYTES) else decode_plain(line)
        if isinstance(value, str | bytes):
            text = value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value
            yield result.fragment, text
        elif rows := value if isinstance(value, list) else [value]:
            if all(isinstance(row, dict) for row in rows):
                names = names or list(rows[0])
                rows = [names, *(_cells(row, names, result.fragment) for row in rows)]
            elif not all(isinstance(row, list) for row in rows):
                raise PoolError(
                    f"--fuse csv needs tables, but {describe(result.fragment)} gave neither CSV "
                    "text nor rows. Use --fuse concat."
                )
            yield result.fragment, renderer.rows(rows)


def _cells(row: dict[str, Any], names: list[str], fragment: Fragment) -> list[Any]:
    if row.keys() != set(names):
        raise PoolError(
            f"the tables cannot be joined: {describe(fragment)} gave the columns {list(row)}, "
            f"but earlier rows have {names}. --fuse concat with a .csv output takes them all."
        )
    return [row[name] for name in names]
