"""Nodes from other tools' files: GNU parallel's sshloginfile, and a JSON list."""

import getopt
import itertools
import json
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from pool.config.edit import Tables, add_nodes
from pool.config.nodes import LOCAL, Settings, candidate_node, nodes_in, read_nodes_file
from pool.config.table import written_as
from pool.config.tomlfile import read_text
from pool.config.workspace import Workspace
from pool.errors import UsageError

_LOGIN = re.compile(r"(?:@(?P<groups>[^/\s]+)/)?(?:(?P<slots>\d+)\s*/\s*)?(?P<command>.+)")
_WITH_PORT = re.compile(r"(?P<user>.*@)?(?:\[(?P<six>.+)\]|(?P<host>[^:@]+)):(?P<port>\d+)")
_NODE_KEYS = set(map(written_as, fields(Settings)))


def import_nodes(workspace: Workspace, path: Path) -> tuple[list[str], list[str]]:
    """The names added, and notes. Nothing is added unless the whole file is good."""
    text = read_text(path)
    file = read_nodes_file(workspace)
    present = {
        name: node for name, node in nodes_in(file).items() if name in file.data.get("nodes", {})
    }
    logins = {(node.ssh, node.port): name for name, node in present.items()}
    notes: list[str] = []
    is_json = path.suffix.lower() == ".json" or re.match(r"\s*(\{|\[\s*[]{])", text)
    tables: Tables = {}
    for place, name, keys in _json_nodes(text, path, notes) if is_json else _logins(text, path):
        try:
            node = candidate_node({**keys, "name": name})
        except UsageError as error:
            raise UsageError(f"{path}, {place}: {error}") from None
        if is_json and name in tables:
            raise UsageError(f"{path}, {place}: there are two nodes named `{name}`.")
        known = (
            (name if name in present else None) if is_json else logins.get((node.ssh, node.port))
        )
        if known:
            notes.append(f"Left out {place}: `{known}` is already a node.")
            continue
        choices = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        name = next(choice for choice in choices if choice not in present and choice not in tables)
        tables[name], logins[node.ssh, node.port] = keys, name
    if not tables and not notes:
        raise UsageError(f"{path} lists no nodes.")
    if tables:
        add_nodes(workspace, tables)
    return list(tables), notes


def _logins(text: str, path: Path) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for number, line in enumerate(text.splitlines(), 1):
        for login in filter(None, map(str.strip, re.sub(r"(^|\s)#.*", "", line).split(","))):
            try:
                yield f"line {number}", *_login(login)
            except (ValueError, getopt.GetoptError) as error:
                raise UsageError(
                    f"{path}, line {number}: {error}. A line reads 4/user@host, or "
                    "4/ssh -p PORT -i KEY user@host. Put other settings in ~/.ssh/config."
                ) from None


def _login(text: str) -> tuple[str, dict[str, Any]]:
    parts = _LOGIN.fullmatch(text)
    assert parts
    keys = {} if parts["command"] == ":" else _ssh_keys(shlex.split(parts["command"]))
    host = keys.get("ssh", "").rpartition("@")[2]
    if parts["slots"]:
        keys["slots"] = int(parts["slots"])
    if parts["groups"]:
        keys["tags"] = parts["groups"].split("+")
    if not host:
        return LOCAL, keys
    label = host if re.fullmatch(r"[\d.]+", host) else host.partition(".")[0]
    name = re.sub(r"\W+", "-", label).strip("-")
    return name if name not in ("", LOCAL) else "peer", keys


def _ssh_keys(words: list[str]) -> dict[str, Any]:
    if len(words) > 1 and os.path.basename(words[0]) != "ssh":
        raise ValueError("pool logs in only with ssh")
    found, hosts = getopt.gnu_getopt(words[1:], "p:i:l:") if len(words) > 1 else ([], words)
    if len(hosts) != 1 or not re.fullmatch(r"([^/]*@)?[\w\[:][^/@]*", hosts[0]):
        raise ValueError("it does not name one host")
    options, ssh = dict(found), hosts[0]
    if ":" in ssh.rpartition("@")[0]:
        raise ValueError("it holds a password, and pool logs in with keys")
    if address := _WITH_PORT.fullmatch(ssh):
        ssh = (address["user"] or "") + (address["six"] or address["host"])
        options["-p"] = address["port"]
    keys: dict[str, Any] = {"ssh": f"{options['-l']}@{ssh}" if "-l" in options else ssh}
    if "-p" in options:
        keys["port"] = int(options["-p"])
    if key := options.get("-i"):
        keys["identity"] = key if key.startswith("~") else os.path.abspath(key)
    return keys


def _json_nodes(
    text: str, path: Path, notes: list[str]
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from None
    entries = document.get("nodes", [document]) if isinstance(document, dict) else document
    for number, entry in enumerate(entries if isinstance(entries, list) else [None], 1):
        if not isinstance(entry, dict):
            entry = {}
        given = {key.strip().lower(): value for key, value in entry.items() if value is not None}
        name = given.pop("name", None)
        if not isinstance(name, str) or not ("ssh" in given or name == LOCAL):
            raise UsageError(f'{path}, entry {number}: each needs a "name" and an "ssh".')
        if ignored := sorted(given.keys() - _NODE_KEYS):
            notes.append(f"{name}: ignored {', '.join(ignored)}.")
        keys = {key: value for key, value in given.items() if key in _NODE_KEYS}
        yield f"entry {number}", name, _with_residents(name, keys, notes)


def _with_residents(name: str, keys: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    """Here `root` is a checkout. As a node's `root` it would fill with pool's own files."""
    checkout, operators = keys.pop("root", None), keys.get("operators") or []
    if checkout and not operators:
        notes.append(f"{name}: it lists no operators, so nothing in {checkout} is used.")
    elif checkout and isinstance(operators, list | str):
        listed = operators if isinstance(operators, list) else [operators]
        names = keys["operators"] = [str(op).strip() for op in listed]
        keys["op"] = {op: {"cwd": checkout, "entry": f"operators/{op}/run.py"} for op in names}
    return keys
