"""Fusing values and printed text into one file in the job's folder."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pool.agent.values import encode
from pool.formats import catalog, grid, script
from pool.formats.contents import all_bytes
from pool.formats.model import Content, Fragment, Fusing, Result
from pool.formats.reduce import parse_texts


def texts_of(results: Iterable[Result], how: Fusing) -> Iterator[tuple[Fragment, Content]]:
    """What commands printed or, for operators that give only files, what is in those."""
    if how.gives == "stdout":
        return ((result.fragment, result.stdout) for result in results if result.stdout)
    return (
        (result.fragment, file.content)
        for result in results
        for file in sorted(result.files, key=lambda file: file.name)
    )


def combine(
    how: Fusing, results: Callable[[int], Iterable[Result]], target: Path, notes: list[str]
) -> str:
    """Returns the shape of what it wrote: items, single or stream."""
    if not how.grid:
        return _combine_group(how, results(0), target, notes)
    part = target.with_name("fused-group")
    with open(target, "wb") as out:
        for group, params in enumerate(how.grid):
            shape = _combine_group(how, results(group), part, notes)
            grid.write_entry(params, part, shape, out)
    part.unlink()
    return "items"


def _combine_group(how: Fusing, results: Iterable[Result], target: Path, notes: list[str]) -> str:
    if how.mode == catalog.SCRIPT:
        return script.run(how, results, target, notes)
    fuser = catalog.FUSERS.get(how.mode or "", catalog.FUSERS["concat"])
    with open(target, "wb", buffering=1 << 18) as out:
        if isinstance(fuser, catalog.Reduction):
            values = (
                ((r.fragment, fuser.parse(all_bytes(r.value))) for r in results if r.value)
                if how.gives == "values"
                else parse_texts(texts_of(results, how))
            )
            out.write(encode(fuser.reduce(values)) + b"\n")
            return "single"
        if how.gives == "values":
            notes += [note for note in fuser.values(results, out) or () if note not in notes]
            return "stream" if fuser.gives_text else "items"
        fuser.texts(texts_of(results, how), out)
        return "stream"
