"""What the daemon and a worker say to each other.

Orders go down a socket. Records come back through a spool file, which wakes nobody and survives
the worker's death; the worker rings the socket when it has nothing left to do. Both are in
marshal's format 4, which every supported Python reads alike.
"""

from __future__ import annotations

import marshal
from typing import Any, Sequence

# A worker starts no further attempt of a batch once the batch has taken this long.
OVERRUN_S = 0.05

READY = 0  # load_s, versions
BEGUN = 1
FINISHED = 2  # wall_s, cpu_s, outputs, blob
FAILED = 3  # wall_s, cpu_s, cause, message, whether to add the log's tail
ENDED = 4  # resident_bytes

# A worker that cannot write to its spool leaves with this status.
SPOOL_LOST = 174
_MIN_SECRET = 4
MASK = "***"


class Failure(Exception):
    """An attempt's end, with a cause from `pool.core.facts.Cause`."""

    def __init__(self, cause: str, message: str, with_log: bool = False) -> None:
        super().__init__(message)
        self.cause = cause
        self.with_log = with_log


def pack(record: Any) -> bytes:
    data = marshal.dumps(record, 4)
    return len(data).to_bytes(4, "big") + data


def unpack(data: bytes) -> tuple[list[Any], int]:
    """The whole records at the start of `data`, and the bytes that they took."""
    records = []
    start = 0
    while start + 4 <= len(data):
        end = start + 4 + int.from_bytes(data[start : start + 4], "big")
        if end > len(data):
            break
        records.append(marshal.loads(data[start + 4 : end]))
        start = end
    return records, start


def secrets_of(forwarded: dict[str, str]) -> list[str]:
    """What to mask, longest first. Masking a value such as "1" would only ruin the log."""
    lines = {line.strip() for value in forwarded.values() for line in value.splitlines()}
    return sorted((line for line in lines if len(line) >= _MIN_SECRET), key=len, reverse=True)


def mask(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text


def describe_exit(code: int) -> str:
    """`code` as subprocess gives it: negative for a signal."""
    if code >= 0:
        return f"exit status {code}"
    import signal

    names = {int(number): number.name for number in signal.Signals}
    return f"killed by signal {-code} ({names.get(-code, 'unnamed')})"
