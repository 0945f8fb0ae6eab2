"""The `merge`, `mean`, `min` and `max` fusers: many values become one, key by key."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec import Struct

from pool.agent.values import TAG
from pool.errors import PoolError
from pool.formats.contents import all_bytes
from pool.formats.model import Content, Fragment
from pool.formats.pieces import describe

Values = Iterable[tuple[Fragment, Any]]
_NUMBERS = (int, float)
_NOTHING: Any = object()
_NOT_SPACE = re.compile(r"\S")


class _Conflict(Exception):
    def __init__(self, old: Any, new: Any) -> None:
        super().__init__(f"{_shown(new)} cannot be combined with the earlier {_shown(old)}")
        self.keys: list[str] = []


class _Sum(Struct):
    total: float
    weight: int


def parse_texts(texts: Iterable[tuple[Fragment, Content]]) -> Iterator[tuple[Fragment, Any]]:
    """Every JSON value in what a command printed or wrote."""
    parse = json.JSONDecoder().raw_decode
    for fragment, content in texts:
        try:
            text, at = all_bytes(content).decode("utf-8-sig"), 0
            while start := _NOT_SPACE.search(text, at):
                value, at = parse(text, start.start())
                yield fragment, value
        except ValueError as error:
            raise PoolError(
                f"this fuser needs JSON, but the output for {describe(fragment)} is not ({error}). "
                "Use --fuse concat."
            ) from None


def merge(values: Values) -> Any:
    merged = _fold(values, lambda old, new, _: _merge(old, new))
    return {} if merged is _NOTHING else merged


def _merge(old: Any, new: Any) -> Any:
    if old is _NOTHING:
        return new
    if type(old) in _NUMBERS and type(new) in _NUMBERS:
        return old + new
    if type(old) is list and type(new) is list:
        old += new
        return old
    if type(old) is not dict or type(new) is not dict or TAG in old or TAG in new:
        return _same(old, new)
    get = old.get
    try:
        for key, value in new.items():
            held = get(key, _NOTHING)
            # Counting is what this is mostly used for, and a call per key would halve its speed.
            counted = type(held) is int and type(value) is int
            old[key] = held + value if counted else _merge(held, value)
    except _Conflict as conflict:
        conflict.keys.append(key)
        raise
    return old


def mean(values: Values) -> Any:
    def add(old: Any, new: float, weight: int) -> Any:
        if old is _NOTHING:
            return _Sum(new * weight, weight)
        if type(old) is not _Sum:
            raise _Conflict(old, new)
        return _Sum(old.total + new * weight, old.weight + weight)

    return _divided(_summarise(values, add))


def _divided(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _divided(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_divided, value))
    return value.total / value.weight if isinstance(value, _Sum) else value


def extreme(choose: Callable[[Any, Any], Any], values: Values) -> Any:
    def add(old: Any, new: float, weight: int) -> Any:
        if old is not _NOTHING and type(old) not in _NUMBERS:
            raise _Conflict(old, new)
        # Left to `min`, NaN would win or lose by its position.
        unordered = isinstance(new, float) and math.isnan(new)
        return new if old is _NOTHING or unordered else choose(old, new)

    return _summarise(values, add)


def _summarise(values: Values, add: Callable[[Any, float, int], Any]) -> Any:
    """A returned list gives its items, each of which counts once."""

    def step(old: Any, new: Any, fragment: Fragment) -> Any:
        if not isinstance(new, list):
            records = fragment.stop - fragment.start
            return _by_key(old, new, records, add) if records else old
        for item in new:
            old = _by_key(old, item, 1, add)
        return old

    summary = _fold(values, step)
    return None if summary is _NOTHING else summary


def _by_key(old: Any, new: Any, weight: int, add: Callable[[Any, float, int], Any]) -> Any:
    if type(new) in _NUMBERS:
        return add(old, new, weight)
    if type(new) not in (dict, list):
        return new if old is _NOTHING else _same(old, new)
    keyed = type(new) is dict
    if old is _NOTHING:
        old = {} if keyed else [_NOTHING] * len(new)
    if type(old) is not type(new) or (not keyed and len(old) != len(new)):
        raise _Conflict(old, new)
    for key, item in new.items() if keyed else enumerate(new):
        try:
            old[key] = _by_key(old.get(key, _NOTHING) if keyed else old[key], item, weight, add)
        except _Conflict as conflict:
            conflict.keys.append(str(key))
            raise
    return old


def _same(old: Any, new: Any) -> Any:
    if type(old) is type(new) and old == new and not isinstance(old, dict):
        return old
    raise _Conflict(old, new)


def _fold(values: Values, step: Callable[[Any, Any, Fragment], Any]) -> Any:
    folded = _NOTHING
    for fragment, value in values:
        try:
            folded = step(folded, value, fragment)
        except _Conflict as conflict:
            key = f"key {'.'.join(reversed(conflict.keys))!r}" if conflict.keys else "the result"
            raise PoolError(
                f"{key} of {describe(fragment)}: {conflict}. "
                "Use --fuse concat to keep every value, or give the operator a fuse.py."
            ) from None
    return folded


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return str(value.get(TAG, "object"))
    if isinstance(value, list):
        return f"list of {len(value)}"
    return "number" if isinstance(value, _Sum) else json.dumps(value, ensure_ascii=False)[:60]
