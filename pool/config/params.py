"""An operator's parameters: how they are declared, and typing and checking what a user gives."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pool.config.table import Table
from pool.config.tomlfile import read_text
from pool.errors import UsageError
from pool.shapes import ParamView

MAX_JSON_FILE_BYTES = 8 << 20

ParamType = Literal["string", "path", "int", "float", "bool", "list", "object", "json"]

_SYNONYMS = {
    "str": "string",
    "text": "string",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "array": "list",
    "dict": "object",
    "table": "object",
    "file": "path",
    "folder": "path",
    "any": "json",
}
_INFERRED = {str: "string", bool: "bool", int: "int", float: "float", list: "list", dict: "object"}
_EXPECTED = {
    "string": "text",
    "path": "a path",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "list": "a list, as a,b or JSON",
    "object": "a JSON object, or @FILE",
}
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


@dataclass(frozen=True, kw_only=True)
class Param(Table):
    """Its methods raise ValueError with the rest of a sentence that starts with its name."""

    type: ParamType = "json"
    default: Any = None
    help: str = ""
    min: int | float | None = None
    max: int | float | None = None
    choices: list[Any] | None = None
    required: bool = False
    private: bool | None = None
    path: bool = False
    """A value that names a file or folder on the primary is sent along, as with `--file`."""

    @classmethod
    def spelled_out(cls, written: Any) -> dict[str, Any]:
        keys = dict(written) if isinstance(written, dict) else {"default": written}
        if "type" in keys:
            named = str(keys["type"]).lower()
            keys["type"] = _SYNONYMS.get(named, named)
        elif "default" in keys:
            keys["type"] = _type_of(keys["default"]) or "json"
        return {"required": "default" not in keys, "path": keys.get("type") == "path", **keys}

    def __post_init__(self) -> None:
        if self.default is not None:
            try:
                self.check(self.default)
            except ValueError as error:
                raise ValueError(f"the default {error}") from None

    def parse(self, text: str, cwd: Path) -> Any:
        """The value that `--param NAME=text` stands for, still to be checked."""
        if self.type in ("string", "path"):
            return text
        if self.type == "bool":
            return _BOOLEANS.get(text.strip().lower(), text)
        if self.type in ("int", "float"):
            return _number_or_text(text)
        if self.type == "list" and not text.lstrip().startswith("["):
            items = [item.strip() for item in text.split(",") if item.strip()]
            of_numbers = self.default and not isinstance(self.default[0], str)
            return [json_or_text(item) for item in items] if of_numbers else items
        if text.startswith("@"):
            path = cwd / Path(text[1:]).expanduser()
            return _strict_json(read_text(path, MAX_JSON_FILE_BYTES), f"in {path} ")
        return json_or_text(text) if self.type == "json" else _strict_json(text, "")

    def check(self, value: Any) -> Any:
        if value is None and self.default is None and not self.required:
            return None
        if self.type == "float" and type(value) is int:
            value = float(value)
        if self.type == "int" and isinstance(value, float) and value.is_integer():
            value = int(value)
        found = _type_of(value)
        if self.type != "json" and found != self.type.replace("path", "string"):
            raise ValueError(f"must be {_EXPECTED[self.type]}, not {value!r:.80}.")
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            raise ValueError(f"must be a value that JSON can hold, not {value!r:.80}.") from None
        for item in value if self.type == "list" else [value]:
            self._check_limits(item)
        return value

    def _check_limits(self, value: Any) -> None:
        if self.choices is not None and value not in self.choices:
            choices = ", ".join(map(str, self.choices))
            raise ValueError(f"must be one of {choices}, not {value!r:.80}.")
        if isinstance(value, int | float):
            if self.min is not None and value < self.min:
                raise ValueError(f"must be at least {self.min}, not {value}.")
            if self.max is not None and value > self.max:
                raise ValueError(f"must be at most {self.max}, not {value}.")

    def view(self, name: str) -> ParamView:
        by_nature = name == "model" or self.path
        view = ParamView(
            name=name,
            type=self.type,
            help=self.help,
            required=self.required,
            private=by_nature if self.private is None else self.private,
        )
        for key in ("default", "choices", "min", "max"):
            if (value := getattr(self, key)) is not None:
                view[key] = value
        return view


def _type_of(value: Any) -> str | None:
    return next((name for kind, name in _INFERRED.items() if isinstance(value, kind)), None)


def json_or_text(text: str) -> Any:
    try:
        return _strict_json(text, "")
    except ValueError:
        return text


def typed(name: str, param: Param, value: Any, cwd: Path | None) -> Any:
    """With `cwd`, `value` is text as typed."""
    try:
        return param.check(value if cwd is None else param.parse(value, cwd))
    except (ValueError, OverflowError) as error:
        raise UsageError(f"The parameter `{name}` {error}") from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a JSON number")
    return number


def _strict_json(text: str, place: str) -> Any:
    try:
        return json.loads(text, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{place}is not valid JSON: {error}.") from None


def _number_or_text(text: str) -> Any:
    for parse in (int, _finite):
        try:
            return parse(text)
        except ValueError:
            continue
    return text
