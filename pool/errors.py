"""Errors meant for people: each says what happened, where, and what to do next."""

from collections.abc import Iterable


class PoolError(Exception):
    """Something failed. Shown as its message alone, never as a traceback."""

    exit_status = 1


class UsageError(PoolError):
    """Bad usage, configuration or input."""

    exit_status = 2


class NotFound(UsageError):
    """No job, node, operator or token has that name."""


class TryLater(PoolError):
    """Nothing is wrong with the request, but it cannot be served now."""

    exit_status = 75


def suggest(word: str, valid: Iterable[str], noun: str) -> str:
    """A sentence naming the nearest valid word, or all of them."""
    import difflib

    known = {name.lower(): name for name in valid}
    if near := difflib.get_close_matches(word.lower(), known, n=1):
        return f"Did you mean `{known[near[0]]}`?"
    return f"The {noun} are {', '.join(known.values())}." if known else f"There are no {noun}."
