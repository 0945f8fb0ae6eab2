"""The tables of a settings file: plain dataclasses, which pydantic checks.

pydantic is imported only when there is something to check: it is a sixth of a cold start.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import Field, dataclass, field, fields
from typing import Annotated, Any, ClassVar, TypeVar, get_args, get_origin

from pool.errors import UsageError, suggest
from pool.units import parse_duration_s, parse_size_bytes

Keys = Sequence[str | int]
V = TypeVar("V")


class Rule:
    """An annotation: `convert` gets a value as written, or with `typed`, once it has its type."""

    def __init__(self, convert: Callable[[Any], Any], *, typed: bool = False) -> None:
        self._convert, self._typed = convert, typed

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        if self._typed:
            return core_schema.no_info_after_validator_function(self._apply, handler(source))
        return core_schema.no_info_before_validator_function(self._apply, handler(source))

    def _apply(self, value: Any) -> Any:
        try:
            return self._convert(value)
        except UsageError as error:
            raise ValueError(str(error)) from None


def _memory(written: Any) -> int:
    if 0 < (size := parse_size_bytes(written)) < 1 << 20 and str(written).strip().isdecimal():
        raise ValueError(f'{written} means bytes. Add a unit, as in "{written}G" or "{written}M".')
    return size


def _names(written: Any) -> Any:
    return [name.strip() for name in written.split(",")] if isinstance(written, str) else written


Memory = Annotated[int, Rule(_memory)]
Names = Annotated[list[str], Rule(_names)]
Seconds = Annotated[float, Rule(parse_duration_s)]
Bytes = Annotated[int, Rule(parse_size_bytes)]
Words = Annotated[list[str], Rule(lambda value: [value] if isinstance(value, str) else value)]


def key(default: V, written: str | None = None, **limits: int) -> V:
    """A field that the file calls `written`, or that has limits such as `ge` and `min_length`."""
    return field(default=default, metadata={"validation_alias": written, **limits})


def written_as(each: Field[Any]) -> str:
    return each.metadata.get("validation_alias") or each.name


@dataclass(frozen=True, kw_only=True)
class Table:
    __pydantic_config__: ClassVar[dict[str, Any]] = {
        "extra": "forbid",
        "populate_by_name": True,
        "coerce_numbers_to_str": True,
        "allow_inf_nan": False,
    }

    @classmethod
    def spelled_out(cls, written: Any) -> Any:
        """For other spellings or a short form. A field of this type names it as its `Rule`."""
        return written

    def given_in(self, written: Any) -> dict[str, Any]:
        """The fields that the table it was made from sets."""
        keys = self.spelled_out(written).keys()
        given = (each.name for each in fields(self) if keys & {each.name, written_as(each)})
        return {name: getattr(self, name) for name in given}


T = TypeVar("T", bound=Table)


class Invalid(UsageError):
    def __init__(self, place: Keys, cause: str) -> None:
        super().__init__(cause)
        self.place = place


def validate(table: type[T], written: Any, keys: Keys = ()) -> T:
    """`written` is what lies at `keys` in its file."""
    from pydantic import ValidationError

    kind: type = table
    try:
        checked: T = _adapter(kind).validate_python(written)
    except ValidationError as error:
        raise _explain(table, error.errors(), keys) from None
    return checked


@functools.cache
def _adapter(table: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(Annotated[table, Rule(table.spelled_out)])


def _explain(table: type[Table], problems: Sequence[Any], keys: Keys) -> Invalid:
    """One problem. An unknown key goes first: it explains a missing one."""
    unknown = [each for each in problems if each["type"] == "unexpected_keyword_argument"]
    problem = (unknown or problems)[0]
    # For a choice of types, pydantic adds the one that it tried.
    tried = problem["loc"][-1:] == ("int",) and problem["type"].startswith("int_")
    place = (*keys, *problem["loc"][: -1 if tried else None])
    *outer, name = [part for part in place if isinstance(part, str)] or [""]
    where = f"[{'.'.join(outer)}]" if outer else "the file"
    if unknown:
        valid = _valid_keys(table, problem["loc"][:-1])
        is_login = name in ("host", "hostname", "user") and "ssh" in valid
        hint = 'Write ssh = "user@host".' if is_login else suggest(name, valid, "keys")
        return Invalid(place, f"unknown key `{name}` in {where}. {hint}")
    if problem["type"] == "missing":
        return Invalid(place, f"{where} needs `{name}`.")
    if problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"])
    elif problem["type"] in ("dataclass_type", "dict_type"):
        cause = "should be a table: keys under a [header] of its own, or { key = value }."
    elif problem["type"] == "list_type" and isinstance(problem["input"], dict) and not outer:
        cause = f"should be a list of tables. Start each with [[{name}]]."
    elif problem["type"] == "list_type":
        cause = 'should be a list, like ["a", "b"].'
    elif problem["type"] in ("too_short", "string_too_short"):
        cause = "should not be empty."
    else:
        cause = f"{problem['msg'].removeprefix('Input ')}."
    return Invalid(place, f"{'.'.join([*outer, name])}: {cause}".removeprefix(": "))


def _valid_keys(table: type[Table], inner: Keys) -> list[str]:
    for name in inner:
        annotation = next((each.type for each in fields(table) if each.name == name), None)
        table = next(_tables_in(annotation), table)
    return list(map(written_as, fields(table)))


def _tables_in(annotation: Any) -> Iterator[type[Table]]:
    if get_origin(annotation) is None and hasattr(annotation, "given_in"):
        yield annotation
    for inner in get_args(annotation):
        yield from _tables_in(inner)
