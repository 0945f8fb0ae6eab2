"""What a settings file was found to say, kept so that an unchanged one is not checked again."""

import functools
import os
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pool import units
from pool.config.tomlfile import TomlFile
from pool.config.workspace import Workspace

T = TypeVar("T")


def understood(
    workspace: Workspace, path: Path, text: str, understand: Callable[[TomlFile], T]
) -> T:
    question = ascii((str(path), text, os.environ.get("HOME"), _code_stamp())).encode()
    memory = workspace.run / f"checked-{zlib.crc32(bytes(path)):08x}"
    with suppress(OSError, EOFError, pickle.UnpicklingError), memory.open("rb") as file:
        # A workspace that came from someone else must not get its pickles run.
        if _is_private(file.fileno()) and file.read(len(question)) == question:
            remembered: T = pickle.load(file)
            return remembered
    answer = understand(TomlFile(path, text))
    draft = memory.with_name(f"tmp{os.urandom(8).hex()}")
    with suppress(OSError):
        draft.touch(0o600)
        draft.write_bytes(question + pickle.dumps(answer))
        draft.replace(memory)
    return answer


def _is_private(descriptor: int) -> bool:
    status = os.fstat(descriptor)
    return status.st_uid == os.getuid() and not status.st_mode & 0o077


@functools.cache
def _code_stamp() -> list[int]:
    """Differs after an upgrade, and on any other machine."""
    sources = [Path(units.__file__), *sorted(Path(__file__).parent.glob("*.py"))]
    return [source.stat().st_ctime_ns for source in sources]
