"""What a pure result depends on: the cache key, and the words for why it missed."""

import hashlib
from collections.abc import Iterator

from pool.config.nodes import Node
from pool.coordinator.hashing import hash_json
from pool.coordinator.plan import Plan

Recipe = dict[str, dict[str, str]]


def recipe_of(plan: Plan, env: dict[str, str], nodes: dict[str, Node], salt: str) -> Recipe:
    """Empty where nothing may be cached."""
    if not plan.pure or any(plan.operator in node.op for node in nodes.values()):
        return {}
    names = (piece.name for piece in plan.code.pieces)
    how = (plan.kind, plan.entry, plan.command, plan.shell, plan.gives, plan.ranged)
    return {
        "the operator's": {"command": hash_json(how)},
        "the file": dict(zip(names, plan.code.sha256s, strict=True)),
        "--file": {name: tree.digest for name, tree in plan.files.items()},
        "the requirement": dict.fromkeys(plan.requires, ""),
        "the forwarded variable": variable_digests(env, salt),
        "in nodes.toml,": _node_settings(plan, nodes, salt),
    }


def variable_digests(env: dict[str, str], salt: str) -> dict[str, str]:
    return {name: hash_json((salt, value)) for name, value in env.items()}


def env_digest(plan: Plan, env: dict[str, str], nodes: dict[str, Node], salt: str) -> str:
    """Of the variables that were forwarded or are set in nodes.toml."""
    settings = _node_settings(plan, nodes, salt)
    settings.pop("python", None)
    return hash_json(sorted({**settings, **variable_digests(env, salt)}.items()))


def _node_settings(plan: Plan, nodes: dict[str, Node], salt: str) -> dict[str, str]:
    """The set of values that the job might meet, so that one more like node changes nothing."""
    values: dict[str, set[str]] = {}
    for node in nodes.values():
        allowed = node.operators is None or plan.operator in node.operators
        if allowed and (not plan.on or not {node.name, *node.tags}.isdisjoint(plan.on)):
            settings = {f"env.{name}": value for name, value in node.env.items()}
            for name, value in {**settings, "python": node.python}.items():
                values.setdefault(name, set()).add(value)
    return {name: hash_json((salt, sorted(seen))) for name, seen in values.items()}


class Keys:
    """The cache key of each fragment of one job."""

    def __init__(self, plan: Plan) -> None:
        recipe = {part: sorted(entries.items()) for part, entries in plan.recipe.items()}
        # Keys inside a value keep their order: to some operators, it matters.
        self._groups = [hash_json((recipe, sorted(group.items()))) for group in plan.groups]

    def of(self, group: int, content: bytes | None) -> bytes:
        assert content is not None
        return hashlib.sha256(self._groups[group].encode() + content).digest()


def differences(before: Plan, after: Plan) -> Iterator[str]:
    """Each change that makes one job's results useless to another."""
    old, new = _with_params(before), _with_params(after)
    for part, entries in new.items():
        earlier = old.get(part, {})
        for name in sorted({*entries, *earlier}):
            if name not in earlier:
                yield f"{part} {name} is new"
            elif name not in entries:
                yield f"{part} {name} is gone"
            elif earlier[name] != entries[name]:
                yield f"{part} {name} changed"


def _with_params(plan: Plan) -> Recipe:
    params = {
        name: hash_json([group.get(name) for group in plan.groups]) for name in plan.groups[0]
    }
    return {**plan.recipe, "the parameter": params}
