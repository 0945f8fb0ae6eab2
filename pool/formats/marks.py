"""Recognising a file by its content, since some editors keep a file's time."""

import hashlib
import os
import stat
import zlib
from pathlib import Path

from pool.formats.pieces import BLOCK_BYTES

HASHED_BYTES = 8 << 20
"""A larger file gets a CRC, which is far quicker."""


def mark_of(path: str | Path, status: os.stat_result) -> str:
    if not stat.S_ISREG(status.st_mode):
        return "special"
    try:
        with open(path, "rb", buffering=0) as file:
            if status.st_size <= HASHED_BYTES:
                return digest(file.read())
            crc, block = 0, memoryview(bytearray(BLOCK_BYTES))
            while got := file.readinto(block):
                crc = zlib.crc32(block[:got], crc)
            return f"{status.st_size}:{crc:08x}"
    except PermissionError:
        return "unreadable"


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
