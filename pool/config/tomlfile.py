"""Reading a TOML file that a person wrote, and pointing at the line that is wrong."""

import bisect
import os
import re
from pathlib import Path
from typing import Any

from pool.config.table import Invalid, Keys, T, validate
from pool.errors import UsageError

MAX_FILE_BYTES = 1 << 20


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Line ends are left as they are, so that an edit keeps them."""
    try:
        with open(path, "rb") as file:
            data = file.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise UsageError(f"{path} is larger than {max_bytes >> 20} MiB. Is it the right file?")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None


def text_if_any(path: Path) -> str:
    return read_text(path) if os.path.lexists(path) else ""


class _Spelled(float):
    """Where text is wanted, 3.10 must not become 3.1."""

    text: str

    def __str__(self) -> str:
        return self.text


def _number(text: str) -> float:
    if str(float(text)) == text:
        return float(text)
    number = _Spelled(text)
    number.text = text
    return number


class TomlFile:
    def __init__(self, path: Path, text: str | None = None) -> None:
        import tomli

        self.path = path
        self.text = read_text(path) if text is None else text
        try:
            self.data = tomli.loads(self.text, parse_float=_number)
        except tomli.TOMLDecodeError as error:
            line = self.text.split("\n")[error.lineno - 1]
            raise UsageError(
                f"{path}, line {error.lineno}, column {error.colno}: {error.msg}. "
                + _syntax_hint(line)
            ) from None
        except RecursionError:
            raise UsageError(f"{path}: values are nested too deeply.") from None

    def error(self, keys: Keys, cause: str) -> UsageError:
        line = self._line_of(keys)
        return UsageError(f"{self.path}{f', line {line}' if line else ''}: {cause}")

    def validate(self, table: type[T], data: Any, keys: Keys = ()) -> T:
        """`data` is what lies at `keys` in this file."""
        try:
            return validate(table, data, keys)
        except Invalid as error:
            raise self.error(error.place, str(error)) from None

    def _line_of(self, keys: Keys) -> int | None:
        """Parsers keep no positions, so find the shortest start of the file that has the key."""
        import tomli

        while keys and not _holds(self.data, keys):
            keys = keys[:-1]
        lines = self.text.split("\n")

        def reached(line: int) -> bool:
            for end in range(line, len(lines)):
                try:
                    return _holds(tomli.loads("\n".join(lines[:end]) + "\n"), keys)
                except tomli.TOMLDecodeError:
                    continue
            return True

        return bisect.bisect_left(range(len(lines)), True, key=reached) if keys else None


def _holds(data: Any, keys: Keys) -> bool:
    try:
        for key in keys:
            data = data[key]
    except (LookupError, TypeError):
        return False
    return True


def _syntax_hint(line: str) -> str:
    # The line itself is not shown: it may set a secret, and this text reaches logs and mail.
    if set(line) & set("\u201c\u201d\u2018\u2019"):
        return "Replace the curly quotes with straight ones."
    if "\xa0" in line:
        return "Replace the no-break spaces with ordinary ones."
    if "\r" in line.rstrip("\r"):
        return "Save the file with LF or CRLF line ends."
    if re.search(r"=\s*(True|False|TRUE|FALSE)\b", line):
        return "Write true and false in lower case."
    if "\\" in line:
        return "Put text that has backslashes in single quotes."
    return 'In TOML a setting reads key = "text", once per table, under a header like [name].'
