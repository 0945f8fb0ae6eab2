"""What splitters make and fusers take."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec import Struct, field

Kind = Literal["function", "script", "command"]
Content = bytes | Path
"""Small outputs are held in memory and large ones in a file, which fusers never alter."""
Contents = Callable[[], Iterable[Content]]
"""Outputs that can be gone through more than once."""


class Piece(NamedTuple):
    """One input file of a fragment: `head`, then `length` bytes of `source` from `offset`.

    Every field is plain JSON, because pieces are stored.
    """

    name: str
    """Relative path, unique among the job's inputs. An empty folder's ends in a slash."""
    label: str
    """The original's path as the user would type it, for messages and checksums."""
    source: str
    """Absolute path of the original, or of a converted copy that the splitter made."""
    offset: int
    length: int
    stamp: str
    """`stamp_of` the source when it was split."""
    executable: bool = False
    part: int = -1
    """Its place among the pieces of a cut file, or -1 for a whole file."""
    line: int = 1
    """The line of the original on which its first record starts."""
    head: str = ""
    """Bytes to put first, such as a repeated header, as Latin-1."""
    dialect: dict[str, Any] | None = None
    """How `pool.agent.records` reads it. None: as its name suggests."""
    last: bool = True
    """No later piece of its file follows."""
    origin: str = ""
    origin_stamp: str = ""
    """The original's absolute path and stamp, where `source` is a converted copy."""
    last_line: int = 0
    counts_rows: bool = False
    """The format has no lines, so `line` and `last_line` count its rows."""
    title: str = ""
    """What stood above a table's header, as Latin-1. Operators never see it."""


class Fragment(NamedTuple):
    start: int
    stop: int
    """The integers of `--range`, else the span of its records or files among all of the job's."""
    pieces: tuple[Piece, ...] = ()
    roots: tuple[str, ...] | None = None
    """What the operator gets as paths, where that is not each piece: folders kept intact."""


class OutputFile(NamedTuple):
    name: str
    """A relative path, already checked to stay inside its folder."""
    content: Content
    executable: bool = False


class Result(NamedTuple):
    """What one fragment gave."""

    number: int
    """The fragment's index within its grid combination."""
    fragment: Fragment
    value: Content | None
    """A function's return value, as `pool.agent.values` wrote it; None if it returned None."""
    stdout: Content | None
    files: tuple[OutputFile, ...]


class Splitting(Struct, frozen=True):
    """How to cut a job's input."""

    mode: Literal["files", "records", "lines", "whole"]
    kind: Kind
    cwd: Path
    scratch: Path
    """A folder for converted copies, kept as long as the job can be resumed."""
    inputs: tuple[str, ...] = ()
    """As typed: files, folders and globs. `-` stands for `stdin`."""
    stdin: Path | None = None
    range: tuple[int, int] | None = None
    chunk: int | None = None
    """`--chunk`: exactly this many per fragment."""
    chunk_hint: int | None = None
    """The operator's default: for pure operators, about this many, cut by content."""
    format: str | None = None
    """`--format`: overrides what the names suggest."""
    pure: bool = False
    hidden: bool = False
    exclude: tuple[Path, ...] = ()
    """Never walked into: the job's output and pool's own data."""


class Fusing(Struct, frozen=True):
    """How to join a job's results, and where to put them."""

    mode: str | None
    """A fuser's name, `fuse.py`, or None for the defaults."""
    gives: Literal["values", "stdout", "files"]
    """`values`: a function, which may write files too."""
    folder: Path
    """The job's own folder."""
    cwd: Path
    output: Path | None = None
    grid: tuple[dict[str, Any], ...] = ()
    """Each combination's parameters; empty without `--grid`."""
    script: Path | None = None
    """The snapshot of the operator's fuse.py."""
    python: str = "python3"
    path_env: str = ""
    """The interpreter for `script`, and the PATH on which to find it."""
    force: bool = False
    allow_partial: bool = False
    cached: bool = False
    """Later jobs may take these results from the cache."""
    wants_folder: bool = False
    """The output was typed with a trailing slash."""
    recipe: str = ""
    """A digest of the operator's code and parameters, for `--skip-done`."""
    skip_done: bool = False
    inputs: tuple[str, ...] = ()
    """As typed, so that the output does not replace one of them."""


class Fused(Struct):
    """Where the result went."""

    output: Path | None = None
    """The published file or folder."""
    stream: Path | None = None
    """Bytes for stdout."""
    values: Path | None = None
    """Values for stdout or Python: one line of `pool.agent.values` per item."""
    single: bool = False
    """`values` holds one merged value, not a list of items."""
    notes: list[str] = field(default_factory=list)
    """What the user should hear, such as which edited files were kept."""
