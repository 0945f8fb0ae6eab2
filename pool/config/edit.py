"""Changing nodes.toml: comments are kept, and readers see the old file or the new, never half."""

import contextlib
import difflib
import fcntl
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import tomlkit

from pool.config.nodes import LOCAL, candidate_node, nodes_in, read_nodes_file
from pool.config.tomlfile import TomlFile
from pool.config.workspace import Workspace
from pool.errors import NotFound, UsageError, suggest

Tables = dict[str, dict[str, Any]]
"""Each node's keys, by its name."""


def with_defaults(workspace: Workspace, name: str, keys: dict[str, Any]) -> dict[str, Any]:
    """The node as it would be once added, for checking it. Raises what adding it would."""
    added = _with(read_nodes_file(workspace), {name: keys})
    return asdict(nodes_in(added)[name])


def add_nodes(workspace: Workspace, tables: Tables) -> None:
    with _locked(workspace):
        _save(_with(read_nodes_file(workspace), tables))


def remove_node(workspace: Workspace, name: str) -> None:
    if name == LOCAL:
        raise UsageError("This machine is always a node. Set slots = 0 under [nodes.local].")
    with _locked(workspace):
        file = read_nodes_file(workspace)
        names = file.data.get("nodes", {})
        if name not in names:
            raise NotFound(f"There is no node `{name}`. {suggest(name, [LOCAL, *names], 'nodes')}")
        _save(_without(file, name))


def _with(file: TomlFile, tables: Tables) -> TomlFile:
    nodes_in(file)
    for name, keys in tables.items():
        if name in file.data.get("nodes", {}):
            raise UsageError(f"There is already a node `{name}`. Edit {file.path} to change it.")
        candidate_node({**keys, "name": name})
    line_end = "\r\n" if "\r\n" in file.text else "\n"
    before = file.text.rstrip("\r\n") + 2 * line_end if file.text.strip() else ""
    return TomlFile(file.path, before + tomlkit.dumps({"nodes": tables}).replace("\n", line_end))


def _without(file: TomlFile, name: str) -> TomlFile:
    """tomlkit counts the comments above the next table as this one's, so they are put back."""
    document: Any = tomlkit.parse(file.text)
    del document["nodes"][name]
    old, new = file.text.splitlines(keepends=True), document.as_string().splitlines(keepends=True)
    lines: list[str] = []
    for change, start, stop, *kept in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        lines += new[slice(*kept)]
        if change != "equal":
            notes = itertools.takewhile(_is_comment_or_blank, reversed(old[start:stop]))
            lines += itertools.dropwhile(str.isspace, reversed(list(notes)))
    return TomlFile(file.path, "".join(lines))


def _is_comment_or_blank(line: str) -> bool:
    return line.lstrip()[:1] in ("#", "")


@contextlib.contextmanager
def _locked(workspace: Workspace) -> Iterator[None]:
    workspace.make_private_folders()
    with open(workspace.run / "edit.lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _save(file: TomlFile) -> None:
    target = file.path.resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".nodes-") as folder:
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
                draft.write(file.text.encode())
                draft.flush()
                os.fsync(draft.fileno())
            if target.exists():
                shutil.copymode(target, draft.name)
            os.replace(draft.name, target)
    except OSError as error:
        raise UsageError(f"Cannot change {file.path}: {error.strerror}.") from None
