"""Every format and fuser, by name. A new one is entered here and nowhere else."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pool.errors import UsageError, suggest
from pool.formats import concat, npy, parquet, reduce, rows, text, writers
from pool.formats.deliver import decode_plain, print_values
from pool.formats.limits import pyarrow
from pool.formats.model import Content, Contents, Fragment, Piece, Result, Splitting
from pool.formats.sizing import Sizing

Cutter = Callable[[Piece, Splitting, Sizing], Iterator[tuple[Piece, int]]]
"""Cuts one file into at least one piece, and gives each with its number of records."""


def _text(kind: str) -> Cutter:
    return lambda whole, how, size: text.cut(whole, kind, size)


CUTTERS: dict[str, Cutter] = {
    **{kind: _text(kind) for kind in ("lines", "csv", "tsv", "jsonl")},
    "npy": npy.cut,
    "parquet": parquet.cut,
}
UNCUTTABLE = (b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh91AY", b"\xd0\xcf\x11\xe0")
"""How zip (and so .xlsx), zstd, xz, bzip2 and .xls files start."""


class Output(NamedTuple):
    write: Callable[[Path, bool, BinaryIO], list[str] | None]
    """Writes a file of values; the flag says that it holds one merged value. May give notes."""
    join: Callable[[Contents, BinaryIO], None] | None = None
    """Joins files of this format, where putting one after another would not do."""
    binary: bool = False
    check: Callable[[], object] = lambda: None
    """Raises if a library that it needs is missing."""
    rows_shift: bool = False
    """A row is known only by its position, so none may be missing."""


JSON_LINES = Output(print_values)
OUTPUTS = {
    ".json": Output(writers.write_json, writers.join_json),
    ".csv": Output(rows.write_values),
    ".tsv": Output(partial(rows.write_values, separator="\t")),
    ".txt": Output(writers.write_text),
    ".npy": Output(npy.write_values, npy.join, binary=True, rows_shift=True),
    ".parquet": Output(parquet.write_values, parquet.join, binary=True, check=pyarrow),
}


class Sequence(NamedTuple):
    """A fuser that writes results out one after another."""

    values: Callable[[Iterable[Result], BinaryIO], list[str] | None]
    texts: Callable[[Iterable[tuple[Fragment, Content]], BinaryIO], None]
    gives_text: bool = False
    """It makes a stream of values too."""


class Reduction(NamedTuple):
    """A fuser that makes one value."""

    reduce: Callable[[reduce.Values], Any]
    parse: Callable[[bytes], Any] = decode_plain


FUSERS: dict[str, Sequence | Reduction] = {
    "concat": Sequence(concat.concat_values, concat.concat_texts),
    "csv": Sequence(concat.join_value_tables, concat.join_text_tables, gives_text=True),
    "merge": Reduction(reduce.merge, json.loads),
    "mean": Reduction(reduce.mean),
    "min": Reduction(partial(reduce.extreme, min)),
    "max": Reduction(partial(reduce.extreme, max)),
}
LAYOUTS = ("tree", "folders")
SCRIPT = "fuse.py"
FUSER_NAMES = (*FUSERS, *LAYOUTS, SCRIPT)


def check_fuser(name: str | None) -> None:
    if name is not None and name not in FUSER_NAMES and not name.endswith(".py"):
        raise UsageError(f"There is no fuser `{name}`. {suggest(name, FUSER_NAMES, 'fusers')}")


def suffix_of(name: str) -> str:
    """What the content is, once any gzip is taken off."""
    return Path(name.lower().removesuffix(".gz")).suffix


def output_for(name: str) -> Output:
    return OUTPUTS.get(suffix_of(name), JSON_LINES)
