"""Values as the rows of a table, and tables as CSV or TSV."""

import base64
import csv
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, BinaryIO

from pool.agent import tables
from pool.agent.values import encode
from pool.errors import PoolError
from pool.formats.contents import copy_content, first_bytes
from pool.formats.deliver import blocks_of, decode_plain, items_of
from pool.formats.model import Content

_FORMULA = re.compile(r"\s*[-=+@]|[\t\r]")
_MAY_HOLD_FORMULA = re.compile(f"\0(?:{_FORMULA.pattern})")
_HEADER_BYTES = 1 << 20
_BATCH_BYTES = 1 << 16


def _batches(values: Path, single: bool) -> Iterator[list[Any]]:
    if single:
        yield rows_of_merged(decode_plain(values.read_bytes()))
        return
    for block in blocks_of(values, _BATCH_BYTES):
        if rows := items_of(block, decode_plain):
            yield rows


def rows_of_merged(value: Any) -> list[Any]:
    """An object gives a row for each key."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    if all(isinstance(item, dict) and "key" not in item for item in value.values()):
        return [{"key": key, **item} for key, item in value.items()]
    return [{"key": key, "value": item} for key, item in value.items()]


def write_values(values: Path, single: bool, out: BinaryIO, separator: str = ",") -> list[str]:
    """Objects give named columns, lists give bare rows, and other items a column `value`."""
    names: dict[str, None] = {}
    renderer = Renderer(separator)
    with tempfile.TemporaryFile(dir=values.parent) as body:
        while not _write_body(values, single, names, body, renderer):
            body.truncate(body.seek(0))
        if names:
            out.write(renderer.rows([list(names)]))
        body.seek(0)
        shutil.copyfileobj(body, out, _BATCH_BYTES)
    return renderer.notes


def _write_body(
    values: Path, single: bool, names: dict[str, None], body: IO[bytes], renderer: "Renderer"
) -> bool:
    """Adds to `names`. False if a column turned up late, so that earlier rows lack its cell."""
    complete = True
    for number, batch in enumerate(_batches(values, single)):
        kinds, known = set(map(type, batch)), len(names)
        if kinds != {dict}:
            batch = [row if isinstance(row, dict | list) else {"value": row} for row in batch]
        named = [row for row in batch if isinstance(row, dict)] if list in kinds else batch
        names.update(dict.fromkeys(chain.from_iterable(named)))
        complete = complete and (not number or len(names) == known)
        if complete and (list in kinds or not names):
            rows = [row if isinstance(row, list) else list(map(row.get, names)) for row in batch]
            body.write(renderer.rows(rows))
        elif complete:
            body.write(renderer.columns(column_of(name, batch) for name in names))
    return complete


def column_of(name: str, rows: list[dict[str, Any]]) -> list[Any]:
    return list(map(dict.get, rows, repeat(name)))


class Renderer:
    """Rows as text. A leading apostrophe keeps a spreadsheet from running a cell as a formula."""

    def __init__(self, separator: str = ",") -> None:
        self._separator = separator
        self.notes: list[str] = []

    def rows(self, rows: list[list[Any]]) -> bytes:
        return self._lines(map(self._cell, row) for row in rows)

    def columns(self, columns: Iterable[list[Any]]) -> bytes:
        return self._lines(zip(*map(self._column, columns), strict=True))

    def _lines(self, rows: Iterable[Iterable[Any]]) -> bytes:
        lines: list[str] = []
        # With CRLF as its line end the writer quotes both characters; rows then get a plain LF.
        sink = SimpleNamespace(write=lines.append)
        csv.writer(sink, delimiter=self._separator, lineterminator="\r\n").writerows(rows)
        bare = map(str.removesuffix, lines, repeat("\r\n"))
        return "\n".join([*bare, ""]).encode("utf-8", "backslashreplace")

    def _column(self, values: list[Any]) -> list[Any]:
        """The cells. Most columns are shown in one pass to need no change."""
        kinds = set(map(type, values)) - {type(None)}
        if kinds == {str} and not _MAY_HOLD_FORMULA.search("\0".join(["", *filter(None, values)])):
            return values
        return values if kinds <= {int, float} else list(map(self._cell, values))

    def _cell(self, value: Any) -> Any:
        if isinstance(value, str):
            risky = _FORMULA.match(value) and not tables.NUMBER.fullmatch(value.strip(" "))
            return self._guarded(value) if risky and value not in ("-", "+") else value
        if isinstance(value, bytes):
            return self._cell(base64.b64encode(value).decode())
        return encode(value).decode() if isinstance(value, bool | list | dict) else value

    def _guarded(self, text: str) -> str:
        if not self.notes:
            shown = repr(text[:30])[1:-1]
            self.notes.append(
                "In the table, text that a spreadsheet would run as a formula has a leading "
                f"apostrophe, as in '{shown}. A .jsonl or .parquet output keeps it exact."
            )
        return f"'{text}"


def header_of(content: Content) -> bytes:
    """A text table's first row, with its line end."""
    start = first_bytes(content, _HEADER_BYTES)
    end = tables.line_end(start[: 1 << 16].decode("latin-1")).encode()
    length = start.find(end) + 1 or len(start)
    # A quoted name may hold a line end.
    while re.search(rb'(?:^|\xef\xbb\xbf|[,;\t|])"[^"]*$', start[:length].replace(b'""', b"")):
        if not (more := start.find(end, length) + 1):
            break
        length = more
    return start[:length]


def column_names(header: bytes) -> bytes:
    """What must be equal in equal headers: not the BOM, the quoting or the line end."""
    return header.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n").replace(b'"', b"")


class TableJoin:
    """Writes tables one below the other, with their common header once."""

    def __init__(self, out: BinaryIO) -> None:
        self._out = out
        self._header = b""
        self._first = ""
        self._open_line = False

    def add(self, content: Content, place: str) -> None:
        header = header_of(content)
        if not header.strip() and len(first_bytes(content, len(header) + 1)) == len(header):
            return
        skipped = len(header) if self._header else 0
        if not self._header:
            self._header, self._first = header, place
        elif column_names(header) != column_names(self._header):
            raise PoolError(
                f"the tables cannot be joined: {place} gave the header {_shown(header)}, but "
                f"{self._first} gave {_shown(self._header)}. If they have no header, use "
                "--fuse concat; to keep them apart, --fuse folders."
            )
        if len(first_bytes(content, skipped + 1)) > skipped:
            if self._open_line:
                self._out.write(b"\r\n" if self._header.endswith(b"\r\n") else b"\n")
            self._open_line = copy_content(content, self._out, skipped) not in b"\r\n"


def _shown(header: bytes) -> str:
    return repr(column_names(header)[:100].decode(errors="replace"))
