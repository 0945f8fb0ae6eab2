"""A job with every default settled. It is stored, so that any coordinator can continue the job."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pool.coordinator.hashing import hash_json
from pool.core.facts import JobPolicy
from pool.formats.model import Fusing, Kind, Piece

_LIGHT_BYTES = 1 << 20


class Tree(NamedTuple):
    """Files that every fragment needs: the operator's code, or a `--file`."""

    digest: str
    pieces: list[Piece]
    sha256s: list[str]


@dataclass
class Plan:
    request: dict[str, Any]
    """As submitted, with the names of forwarded variables in place of their values."""
    cwd: str
    path_env: str
    operator: str
    operator_folder: str | None
    kind: Kind
    entry: str
    command: list[str] | None
    shell: bool
    gives: Literal["values", "stdout", "files"]
    requires: list[str]
    outputs: list[str]
    setup_params: list[str] | None
    groups: list[dict[str, Any]]
    """All parameters, for each grid combination."""
    grid: list[dict[str, Any]]
    """Only those that the grid varies; empty without one."""
    split: str
    chunk_hint: int | None
    fuse: str | None
    cpus: int
    memory_bytes: int
    gpus: float | Literal["prefer"]
    retries: int
    timeout_s: float | None
    pure: bool
    env_names: list[str]
    ranged: bool
    fuse_script: str | None = None
    output: str | None = None
    priority: int = 0
    on: list[str] = field(default_factory=list)
    node_wait_s: float | None = None
    allow_partial: bool = False
    force: bool = False
    standing: bool = False
    """It answers single records as they come, and ends when none has come for a while."""
    count: int = 0
    """Fragments per grid combination."""
    code: Tree = field(default_factory=lambda: Tree("", [], []))
    files: dict[str, Tree] = field(default_factory=dict)
    recipe: dict[str, dict[str, str]] = field(default_factory=dict)
    """Digests of all that a result depends on besides its input and parameters."""
    env_digest: str = ""
    """Of the forwarded variables and those in nodes.toml, for --skip-done."""
    versions: dict[str, str] = field(default_factory=dict)
    """A digest for each thing that `setup` loaded from outside, by the name that it gave."""
    notes: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return vars(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Plan":
        files = {name: _tree(tree) for name, tree in stored["files"].items()}
        return cls(**{**stored, "code": _tree(stored["code"]), "files": files})

    @property
    def total(self) -> int:
        return self.count * len(self.groups)

    @property
    def policy(self) -> JobPolicy:
        waits = ("node_wait_s", "outage_wait_s") if self.node_wait_s is not None else ()
        patience: dict[str, Any] = dict.fromkeys(waits, self.node_wait_s)
        return JobPolicy(
            operator=self.operator,
            priority=self.priority,
            on=frozenset(self.on),
            cpus=self.cpus,
            memory_bytes=self.memory_bytes,
            gpus=0.0 if self.gpus == "prefer" else self.gpus,
            prefer_gpu=self.gpus == "prefer",
            retries=self.retries,
            pure=self.pure,
            allow_partial=self.allow_partial,
            spreads=self._is_light(),
            worker_key=self._worker_key(),
            **patience,
        )

    def _is_light(self) -> bool:
        shipped = (piece for tree in (self.code, *self.files.values()) for piece in tree.pieces)
        loads = self.kind == "function" or self.requires or self.gpus == "prefer"
        return not loads and sum(piece.length for piece in shipped) <= _LIGHT_BYTES

    def _worker_key(self) -> str:
        """Equal for jobs that are likely to share warm workers."""
        first = self.groups[0]
        names = first if self.setup_params is None else self.setup_params
        return hash_json((self.code.digest, [first.get(name) for name in names]))

    def was_given(self, options: Mapping[str, Any]) -> bool:
        return all(self.request.get(name) == value for name, value in options.items())

    def fusing(self, folder: Path, python: str) -> Fusing:
        files = {name: tree.digest for name, tree in self.files.items()}
        return Fusing(
            mode=self.fuse,
            gives=self.gives,
            folder=folder,
            cwd=Path(self.cwd),
            output=Path(self.output) if self.output else None,
            grid=tuple(self.grid),
            script=Path(self.fuse_script) if self.fuse_script else None,
            python=python,
            path_env=self.path_env,
            force=self.force,
            skip_done=self.request.get("skip_done", False),
            inputs=tuple(self.request.get("inputs", ())),
            allow_partial=self.allow_partial,
            cached=self.pure,
            wants_folder=self.request.get("output", "").endswith("/"),
            recipe=hash_json((self.code.digest, self.command, self.groups, files, self.env_digest)),
        )


def _tree(stored: list[Any]) -> Tree:
    digest, pieces, sha256s = stored
    return Tree(digest, [Piece(*piece) for piece in pieces], sha256s)
