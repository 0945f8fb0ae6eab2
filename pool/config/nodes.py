"""nodes.toml: which machines make up the pool."""

import os
import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pool.config.remembered import understood
from pool.config.table import Bytes, Memory, Names, Rule, Seconds, Table, Words, key, validate
from pool.config.tomlfile import TomlFile, text_if_any
from pool.config.workspace import Workspace
from pool.errors import UsageError

LOCAL = "local"
_WAYS_TO_A_PEER = ("ssh", "port", "identity", "ssh_client", "slurm")


def _one_line(text: str) -> str:
    if not text.strip() or re.search(r"[\0\r\n]", text):
        raise ValueError("should be one line of text, and not empty.")
    return text


def _destination(ssh: str) -> str:
    ssh = _one_line(ssh).strip()
    if re.search(r"(^|@|//)-|\s", ssh):
        raise ValueError(
            "should be a destination alone, such as me@host, with no options. "
            "Set `port` and `identity` here, and anything else in ~/.ssh/config."
        )
    if address := re.fullmatch(r"([^:]+):(\d+)", ssh):
        raise ValueError(f'write the port apart: ssh = "{address[1]}", port = {address[2]}.')
    return ssh


def _variables(env: dict[str, str]) -> dict[str, str]:
    for name, value in env.items():
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"{name!r} cannot be an environment variable.")
    return env


Line = Annotated[str, Rule(_one_line, typed=True)]


@dataclass(frozen=True, kw_only=True)
class Resident(Table):
    """An operator that already lives on the node."""

    cwd: Line
    python: Line | None = None
    entry: Line = "run.py"
    kind: Literal["function", "script"] | None = None


@dataclass(frozen=True, kw_only=True)
class Slurm(Table):
    partition: Line | None = None
    time_s: Seconds | None = key(None, "time", ge=60)
    min: int = key(0, ge=0)
    max: int = key(1, ge=0)
    idle_s: Seconds = key(300.0, "idle")
    args: Words = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) is more than max ({self.max}).")


@dataclass(frozen=True, kw_only=True)
class Settings(Table):
    """The keys of [defaults] and of [nodes.NAME]."""

    ssh: Annotated[str, Rule(_destination, typed=True)] | None = None
    port: int | None = key(None, ge=1, le=65535)
    identity: Line | None = None
    ssh_client: Literal["auto", "asyncssh", "openssh"] = "auto"
    slots: int | None = key(None, ge=0, le=65536)
    root: Line | None = None
    python: Line = "python3"
    operators: Names | None = None
    tags: Names = field(default_factory=list)
    env: Annotated[dict[str, str], Rule(_variables, typed=True)] = field(default_factory=dict)
    env_file: Line | None = None
    gpus: int | None = key(None, ge=0, le=1024)
    memory_bytes: Memory | None = key(None, "memory")
    nice: int = key(0, ge=0, le=19)
    cache_bytes: Bytes = key(20 << 30, "cache_size")
    price_per_hour: float = key(0.0, ge=0)
    enabled: bool = True
    lost_after_s: Seconds = key(40.0, "lost_after", gt=0)
    op: dict[str, Resident] = field(default_factory=dict)
    slurm: Slurm | None = None


@dataclass(frozen=True, kw_only=True)
class Node(Settings):
    name: str

    @property
    def is_local(self) -> bool:
        return self.name == LOCAL


@dataclass(frozen=True, kw_only=True)
class _Layout(Table):
    defaults: dict[str, Any] = field(default_factory=dict)
    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)


def load_nodes(workspace: Workspace, text: str | None = None) -> dict[str, Node]:
    """Every node by name, this machine first. `text` stands in for the file's."""
    path = workspace.nodes_file
    return understood(workspace, path, text_if_any(path) if text is None else text, nodes_in)


def read_nodes_file(workspace: Workspace) -> TomlFile:
    return TomlFile(workspace.nodes_file, text_if_any(workspace.nodes_file))


def nodes_in(file: TomlFile) -> dict[str, Node]:
    layout = file.validate(_Layout, file.data)
    defaults = file.validate(Settings, layout.defaults, ["defaults"]).given_in(layout.defaults)
    nodes = {}
    for name, table in {LOCAL: {}, **layout.nodes}.items():
        own = file.validate(Settings, table, ["nodes", name]).given_in(table)
        settings = _merge(name, defaults, own)
        if identity := settings.get("identity"):
            settings["identity"] = str(file.path.parent / os.path.expanduser(identity))
        nodes[name] = Node(name=name, **settings)
        if cause := _contradiction(nodes[name]):
            raise file.error(["nodes", name], cause)
    return nodes


def candidate_node(keys: dict[str, Any]) -> Node:
    """A node that is not in the file, from its keys and `name`."""
    node = validate(Node, keys)
    if cause := _contradiction(node):
        raise UsageError(cause)
    return node


def _merge(name: str, defaults: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    if name == LOCAL:
        defaults = {k: value for k, value in defaults.items() if k not in _WAYS_TO_A_PEER}
    tables = {k: {**defaults.get(k, {}), **own.get(k, {})} for k in ("env", "op")}
    return {**defaults, **own, **tables}


def _contradiction(node: Node) -> str | None:
    if not re.fullmatch(r"\w[\w.-]*", node.name):
        return f"{node.name!r} cannot name a node. Use letters, digits, dots, dashes and _."
    if node.is_local and (node.ssh or node.slurm):
        return "`local` is this machine, so it takes no `ssh` or `slurm`. Choose another name."
    if not (node.is_local or node.ssh or node.slurm):
        return f'[nodes.{node.name}] needs ssh = "user@host". This machine is [nodes.local].'
    return None
