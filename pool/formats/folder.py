"""Publishing a job's files into a folder, and remembering which inputs are done."""

import os
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from pool.errors import PoolError
from pool.formats import catalog, grid, tree
from pool.formats.ledger import Done, Entry, Published
from pool.formats.model import Fusing, Result
from pool.formats.pieces import original
from pool.formats.publish import Publisher, Staged

NAMED_FILES = 20
DONE_BATCH = 2048


class _Unrecorded:
    """The job's own folder holds nobody else's files, and is not worth remembering."""

    def entries(self, paths: object) -> dict[str, Entry]:
        return {}

    def save(self, entries: object) -> None:
        pass

    def done(self, folder: str, source: str) -> None:
        return None

    def save_done(self, folder: str, inputs: object) -> None:
        pass


def publish_files(
    how: Fusing, results: Callable[[int], Iterator[Result]], published: Published, notes: list[str]
) -> Path:
    output = how.output or how.folder / "out"
    ledger = published if how.output else _Unrecorded()
    layout, printed = "folders" if how.mode == "folders" else "tree", how.gives == "stdout"
    prefixes = _prefixes(how)
    spare = how.folder / "kept"
    with Publisher(output, ledger, spare, how.force or not how.output) as publisher:
        publisher.may_lend = not (how.cached or how.allow_partial or printed)
        folds_case = tree.folds_case(publisher.folder)
        for group in range(len(prefixes)):
            tree.refuse_collisions(tree.place(results(group), layout, printed), folds_case)
        if how.skip_done and not how.force:
            publisher.on_replace = _protect_skipped
        for group, prefix in enumerate(prefixes):
            units = tree.place(results(group), layout, printed, how.folder)
            inputs = _add(units, publisher, prefix, _recipe(how), notes)
            while batch := list(islice(inputs, DONE_BATCH)):
                publisher.commit()
                kept = publisher.kept
                batch = [d for d in batch if not any(prefix + name in kept for name in d.names)]
                ledger.save_done(os.path.join(publisher.folder, prefix), batch)
    if how.gives == "files" and not publisher.count and next(results(0), None):
        notes.append("No fragment wrote a file into its output folder, so nothing was published.")
    elif how.mode is None and output.suffix.lower() in catalog.OUTPUTS:
        notes.append(
            f"{output.name} is a folder of the files written. For one file, add --fuse concat, "
            "or --fuse merge if they hold JSON."
        )
    notes += _kept_notes(publisher.kept, output, spare)
    return output


def _add(
    units: Iterator[tree.Unit], publisher: Publisher, prefix: str, recipe: str, notes: list[str]
) -> Iterator[Done]:
    """Hand each unit's files to the publisher, and yield the inputs that they stand for."""
    for fragment, files, complete in units:
        inputs = list(map(original, fragment.pieces)) if fragment.roots is None else []
        for name, content, executable in files:
            if complete or not catalog.output_for(name).rows_shift:
                publisher.add(prefix + name, content, executable, inputs[0][0] if inputs else "")
            else:
                notes.append(f"{prefix}{name} was not published, because its rows would shift.")
        if not complete:
            notes.append(f"The output of {fragment.pieces[0].label} has gaps.")
        names = [file.name for file in files]
        yield from (Done(path, stamp, recipe if complete else "", names) for path, stamp in inputs)


def already_done(how: Fusing, published: Published) -> Callable[[str, str], bool]:
    """Only inputs that became files in a folder: a single output needs every result."""
    if how.output is None or not how.output.is_dir():
        return lambda path, stamp: False
    folders = [os.path.join(os.path.realpath(how.output), prefix) for prefix in _prefixes(how)]
    recipe = _recipe(how)

    def is_done(folder: str, path: str, stamp: str) -> bool:
        done = published.done(folder, path)
        if done is None or (done.stamp, done.recipe) != (stamp, recipe):
            return False
        return all(os.path.lexists(folder + name) for name in done.names)

    return lambda path, stamp: all(is_done(folder, path, stamp) for folder in folders)


def _prefixes(how: Fusing) -> list[str]:
    return [f"{name}/" for name in grid.folder_names(how.grid)] or [""]


def _recipe(how: Fusing) -> str:
    return f"{how.mode or 'tree'}:{how.recipe}"


def _protect_skipped(staged: Staged, entry: Entry) -> None:
    """An input that was skipped is not there to collide with, yet its file must survive."""
    if entry.source not in ("", staged.source) and os.path.exists(entry.source):
        raise PoolError(
            f"{entry.path} was made from {entry.source}, and {staged.source} would now replace "
            "it. Name each output after its input, or use --fuse folders."
        )


def _kept_notes(kept: dict[str, str], output: Path, spare: Path) -> list[str]:
    if not kept:
        return []
    notes = [f"Kept {output / name}: it {kept[name]}." for name in islice(kept, NAMED_FILES)]
    if len(kept) > NAMED_FILES:
        notes.append(f"Kept {len(kept) - NAMED_FILES:,} more.")
    return [
        *notes,
        f"The new versions are in {spare}. --force replaces files; it deletes no folder.",
    ]
