"""An attempt's outputs as they are stored: small ones in its row, the rest as the job's parts."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pool.formats import lending
from pool.formats.model import Content, OutputFile
from pool.store.results import Payload

ROW_BYTES = 128 << 10
"""The most that one result keeps in the database."""

_ROLES = ("value", "stdout", "file")


class BadOutput(Exception):
    """A peer sent something that cannot be an honest output."""


class Output(NamedTuple):
    role: str
    name: str
    executable: bool
    size: int
    place: str | None
    """None for inline bytes. Else a SHA-256 coming from a peer, and a part's name once stored."""


def check_name(name: str) -> str:
    if "\0" in name or not {"", ".", ".."}.isdisjoint(name.removesuffix("/").split("/")):
        raise BadOutput(f"refused the output name {name!r}, which leads out of its folder")
    return name


def parse_outputs(listed: list[list[Any]]) -> list[Output]:
    outputs = list(map(Output._make, listed))
    for output in outputs:
        if output.role not in _ROLES or not isinstance(output.size, int) or output.size < 0:
            raise BadOutput(f"refused a malformed output: {output!r}")
        if output.role == "file":
            check_name(output.name)
    return outputs


def part_name(attempt: int, position: int) -> str:
    """Its name in the peer's outbox and among the parts. Attempt ids make it unique."""
    return f"{attempt:d}-{position}"


def keep(parts: Path, attempt: int, outputs: list[Output], inline: bytes) -> Payload:
    """The payload to store. Outputs that were not inline are in `parts` already."""
    spill = len(inline) > ROW_BYTES
    if spill:
        parts.mkdir(exist_ok=True)
    stored, start = [], 0
    for position, output in enumerate(outputs):
        part = part_name(attempt, position)
        if output.place is None and spill:
            (parts / part).write_bytes(inline[start : start + output.size])
            start += output.size
        stored.append((*output[:4], part if output.place or spill else None))
    return json.dumps(stored), None if spill else inline


def unpack(
    parts: Path, listed: str | None, inline: bytes | None
) -> tuple[Content | None, Content | None, tuple[OutputFile, ...]]:
    """The value, stdout and files of a stored payload."""
    if listed is None:
        return inline, None, ()
    streams: dict[str, Content] = {}
    files, start = [], 0
    for role, name, executable, size, part in json.loads(listed):
        content: Content
        if part:
            content = parts / part
        else:
            content = (inline or b"")[start : start + size]
            start += size
        if role == "file":
            files.append(OutputFile(name, content, executable))
        else:
            streams[role] = content
    return streams.get("value"), streams.get("stdout"), tuple(files)


def read(content: Content) -> bytes:
    return content if isinstance(content, bytes) else content.read_bytes()


def _parts_of(listed: str | None) -> list[Output]:
    return [output for output in map(Output._make, json.loads(listed or "[]")) if output.place]


def take_back(parts: Path, listed: str | None) -> None:
    for output in _parts_of(listed):
        lending.take_back(parts / str(output.place))


def is_intact(parts: Path, listed: str | None) -> bool:
    """A power cut can leave a part short though its row was committed."""
    try:
        return all((parts / str(o.place)).stat().st_size == o.size for o in _parts_of(listed))
    except OSError:
        return False


def share(source: Path, target: Path, listed: str | None) -> bool:
    """Give another job the same parts. False if that cannot be done."""
    for output in _parts_of(listed):
        try:
            target.mkdir(exist_ok=True)
            with suppress(FileExistsError):
                os.link(source / str(output.place), target / str(output.place))
        except OSError:
            return False
    return is_intact(target, listed)
