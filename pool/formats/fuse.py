"""From a job's results to its output."""

import errno
import gzip
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

from pool.agent.records import GZIP_MAGIC
from pool.errors import PoolError, UsageError
from pool.formats import catalog, grid, script
from pool.formats.combine import combine, texts_of
from pool.formats.contents import copy_content, first_bytes
from pool.formats.deliver import BYTES, ROWS, blocks_of, decode, item_lines, lines_of, print_values
from pool.formats.folder import already_done, publish_files
from pool.formats.ledger import Published
from pool.formats.marks import mark_of
from pool.formats.model import Fused, Fusing, Result
from pool.formats.publish import Publisher, Writer, objection

__all__ = ["already_done", "check", "fuse"]

Results = Callable[[int], Iterator[Result]]


def check(how: Fusing, published: Published) -> None:
    """Refuse now what would otherwise fail after all the work."""
    catalog.check_fuser(how.mode)
    if how.mode == catalog.SCRIPT:
        script.find_python(how)
    if how.output is None:
        return
    _check_place(how, how.output)
    # Whether a function writes files is not known until it has run.
    if _makes_folder(how) or (how.gives == "values" and how.output.is_dir()):
        if how.output.exists() and not how.output.is_dir():
            raise UsageError(f"--output {how.output} is a file, but this job needs a folder.")
    else:
        _check_file(how, how.output, published)


def _makes_folder(how: Fusing) -> bool:
    return how.mode in catalog.LAYOUTS or (how.mode is None and how.gives == "files")


def _check_place(how: Fusing, output: Path) -> None:
    real = Path(os.path.realpath(output))
    special = os.path.exists(real) and not (real.is_file() or real.is_dir())
    if special or str(output).startswith(("/dev/std", "/dev/fd/", "/proc/self/")):
        raise UsageError(f"--output {output} is a pipe or a device. Leave it out to use stdout.")
    for typed in () if how.force else how.inputs:
        if typed != "-" and os.path.exists(real) and _same_file(how.cwd / typed, real):
            raise UsageError(
                f"{typed} is both an input and the output, so results would replace or join the "
                "input. Choose another --output, or give --force."
            )
    home = next(path for path in (real, *real.parents) if os.path.exists(path))
    home = home.parent if home == real and real.is_file() else home
    if not home.is_dir():
        raise UsageError(f"cannot write {output}: {home} is a file. Choose another --output.")
    if not os.access(home, os.W_OK | os.X_OK):
        raise UsageError(f"cannot write {output}: {home} is read-only. Choose another --output.")
    if len(os.fsencode(real.name)) > os.pathconf(home, "PC_NAME_MAX"):
        raise UsageError(f"cannot write {output}: the name is too long.")


def _same_file(path: Path, other: Path) -> bool:
    return os.path.exists(path) and path.samefile(other)


def _check_file(how: Fusing, output: Path, published: Published) -> None:
    if output.is_dir() or (how.wants_folder and how.gives == "stdout"):
        raise UsageError(
            f"--output {output} is a folder, but this job gives one stream. Name a file, or use "
            "--fuse tree to save each fragment's output under its input's name. A command that "
            "makes files must write them into {outdir}."
        )
    form = catalog.output_for(output.name)
    form.check()
    if how.gives == "values" and output.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise UsageError(f"cannot write {output.name}: use .csv, which a spreadsheet opens.")
    if form.rows_shift and (how.allow_partial or how.grid):
        cause = "--grid gives objects" if how.grid else "--allow-partial would shift its rows"
        raise UsageError(f"cannot write {output.name}: {cause}. Use .jsonl or .parquet instead.")
    real = os.path.realpath(output)
    if os.path.exists(real) and not how.force:
        entry = published.entries([real]).get(real)
        if reason := objection(mark_of(real, os.stat(real)), entry):
            raise UsageError(
                f"{output} exists and {reason}. Choose another --output, or give --force."
            )


def fuse(how: Fusing, results: Results, published: Published) -> Fused:
    try:
        how.folder.mkdir(parents=True, exist_ok=True)
        return _fuse(how, results, published)
    except RecursionError:
        raise PoolError("a result is nested too deeply to be fused.") from None
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        # A failed write names no file, and results pass through the job's folder first.
        places = " or ".join(str(path) for path in (how.output, how.folder) if path)
        place = error.filename2 or error.filename or places
        advice = "Make room, or choose" if full else "Choose"
        raise PoolError(
            f"cannot write the result ({place}): {error.strerror or error}. "
            f"Nothing incomplete was published. {advice} another --output."
        ) from None


class _Watch:
    """Passes results on, noting what kinds of output they hold."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self.values = self.files = False

    def __call__(self, group: int) -> Iterator[Result]:
        for result in self._results(group):
            if result.value is not None:
                self.values = True
            if result.files:
                self.files = True
            yield result


def _fuse(how: Fusing, results: Results, published: Published) -> Fused:
    fused = Fused()
    if how.gives != "values" and _makes_folder(how):
        fused.output = publish_files(how, results, published, fused.notes)
        return fused
    if how.output and (join := _binary_join(how, results)):
        return _publish_file(how, how.output, join, published)
    staged, seen = how.folder / "fused", _Watch(results)
    try:
        shape = combine(how, seen if how.gives == "values" else results, staged, fused.notes)
        if how.gives == "stdout" and how.inputs and not staged.stat().st_size:
            fused.notes.append("The command printed nothing. Only files in {outdir} are kept.")
        if how.gives == "values" and _goes_to_folder(how, seen):
            fused.output = publish_files(how, results, published, fused.notes)
            if not seen.values:
                return fused
            if how.output and not seen.files:
                fused.notes.append(f"The operator wrote no files, so {how.output} got none.")
        elif how.output:
            writer = partial(_write, how, how.output.name, staged, shape, fused.notes)
            fused.output = _publish_file(how, how.output, writer, published).output
            return fused
        if shape == "stream":
            fused.stream = staged.replace(how.folder / "stdout")
        else:
            fused.values = _one_line_per_item(staged, how.folder / "values.jsonl")
            fused.single = shape == "single"
        return fused
    finally:
        staged.unlink(missing_ok=True)


def _goes_to_folder(how: Fusing, seen: _Watch) -> bool:
    """For a function. Files that a fuse.py has taken in place of values are not published."""
    if seen.files and (seen.values or how.mode != catalog.SCRIPT):
        return True
    if how.output is None:
        return False
    nothing = not seen.values and not how.output.suffix and how.mode is None
    return how.output.is_dir() or _makes_folder(how) or (nothing and not how.output.exists())


def _binary_join(how: Fusing, results: Results) -> Writer | None:
    """Arrays or Parquet files that commands printed cannot simply follow one another."""
    form = catalog.output_for(how.output.name if how.output else "")
    join = form.join
    if not (form.binary and join) or how.grid or how.gives == "values":
        return None
    if how.mode not in (None, "concat"):
        return None
    return lambda out: join(lambda: (text for _, text in texts_of(results(0), how)), out)


def _publish_file(how: Fusing, output: Path, writer: Writer, published: Published) -> Fused:
    real, spare = Path(os.path.realpath(output)), how.folder / "kept"
    with Publisher(real.parent, published, spare, how.force) as publisher:
        publisher.add(real.name, writer, durable=True)
    if publisher.kept:
        raise PoolError(
            f"{output} was kept: it {publisher.kept[real.name]}. The new version is "
            f"{spare / real.name}; --force replaces the file."
        )
    return Fused(output)


def _write(
    how: Fusing, name: str, staged: Path, shape: str, notes: list[str], out: BinaryIO
) -> None:
    raw = shape != "stream" and _holds_only_bytes(staged)
    if name.lower().endswith(".gz"):
        start = decode(next(lines_of(staged))) if raw else first_bytes(staged, 3)
        if not start.startswith(GZIP_MAGIC):
            with gzip.GzipFile("", "wb", 6, out, mtime=0) as packed:
                _write(how, name[:-3], staged, shape, notes, cast(BinaryIO, packed))
            return
    form = catalog.output_for(name)
    if shape == "stream":
        if form.binary and how.mode != catalog.SCRIPT:
            raise PoolError(f"--fuse {how.mode} gives text, which {name} cannot hold. Use .csv.")
        copy_content(staged, out)
    elif raw and form.binary and form.join:
        form.join(lambda: map(decode, lines_of(staged)), out)
    elif raw:
        print_values(staged, False, out)
    elif how.grid and catalog.suffix_of(name) in (".csv", ".tsv", ".parquet"):
        flat = staged.with_name("fused-rows")
        with open(flat, "wb") as file:
            file.writelines(grid.flat_rows(staged))
        notes += form.write(flat, False, out) or ()
        flat.unlink()
    else:
        notes += form.write(staged, shape == "single", out) or ()


def _holds_only_bytes(values: Path) -> bool:
    return values.stat().st_size > 0 and all(line.startswith(BYTES) for line in lines_of(values))


def _one_line_per_item(staged: Path, target: Path) -> Path:
    if not any(ROWS in block for block in blocks_of(staged)):
        return staged.replace(target)
    expanded = staged.with_name("fused-rows")
    with open(expanded, "wb") as file:
        file.writelines(line + b"\n" for line in item_lines(staged))
    return expanded.replace(target)
