"""Finding an operator by name or path, and what the primary knows of it without running it."""

import ast
import copy
import functools
import json
import os
import re
import runpy
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pool.config.manifest import Manifest, load_manifest, parse_gpus
from pool.config.nodes import Node
from pool.config.params import json_or_text, typed
from pool.config.snapshot import snapshot
from pool.config.workspace import Workspace
from pool.errors import NotFound, UsageError, suggest
from pool.formats.model import Kind
from pool.shapes import OperatorView

__all__ = ["Operator", "command_operator", "list_operators", "load_operator", "parse_gpus"]

_PACKAGE = Path(__file__).resolve().parents[1]
BUILTINS = (_PACKAGE if (_PACKAGE / "operators").is_dir() else _PACKAGE.parent) / "operators"
# `${outdir}` is a shell's variable.
_NAMES_OUTDIR = re.compile(r"(?<!\$)\{outdir\}")
PLACEHOLDERS = (
    "input",
    "name",
    "stem",
    "outdir",
    "checkpoint",
    "index",
    "start",
    "stop",
    "operator",
)


@dataclass(frozen=True, kw_only=True)
class Operator(Manifest):
    name: str
    kind: Kind = "script"
    gives: Literal["values", "stdout", "files"]
    builtin: bool = False
    folder: Path | None = None
    entry: str = "run.py"
    files: list[tuple[str, Path]] = field(default_factory=list)
    resident_only: bool = False
    has_fuse_script: bool = False

    def view(self) -> OperatorView:
        declared = self.params
        return OperatorView(
            name=self.name,
            kind=self.kind,
            description=self.description,
            builtin=self.builtin,
            path=str(self.folder or ""),
            params=None if declared is None else [p.view(name) for name, p in declared.items()],
        )

    def resolve_params(
        self,
        params: dict[str, Any],
        texts: dict[str, str],
        *,
        files: Collection[str] = (),
        cwd: Path,
        output: str | None = None,
    ) -> dict[str, Any]:
        """Typed, checked and with defaults. `texts` win over `params`; `files` are left out."""
        self.check_names([*params, *texts], files)
        by_output = self.by_output.get(os.path.splitext(output or "")[1].lower(), {})
        values = {**{k: v for k, v in by_output.items() if k not in files}, **params}
        if self.params is None:
            return {**values, **{name: self._untyped(text) for name, text in texts.items()}}
        resolved = {}
        for name, param in self.params.items():
            if name in texts:
                resolved[name] = typed(name, param, texts[name], cwd)
            elif name in values:
                resolved[name] = typed(name, param, values[name], None)
            elif name in files:
                continue
            elif param.required:
                about = f" ({param.help.rstrip('.')})" if param.help else ""
                raise UsageError(f"{self.name} needs --param {name}=VALUE{about}.")
            else:
                resolved[name] = typed(name, param, copy.deepcopy(param.default), None)
        self._run_own_check(resolved)
        return resolved

    def _untyped(self, text: str) -> Any:
        """A command gets what was typed: 3.10 must not reach it as 3.1."""
        value = json_or_text(text)
        respelled = not isinstance(value, str) and json.dumps(value, ensure_ascii=False) != text
        return text if self.command and respelled else value

    def check_names(self, given: list[str], files: Collection[str]) -> None:
        for name in (*given, *files):
            if self.params is not None and name not in self.params:
                hint = suggest(name, self.params, "parameters")
                raise UsageError(f"{self.name} has no parameter `{name}`. {hint}")
            if self.command and name in PLACEHOLDERS:
                raise UsageError(
                    f"A command's parameter cannot be called `{name}`: pool itself fills "
                    f"{{{name}}}. Choose another name."
                )
            if name in given and name in files:
                raise UsageError(f"`{name}` is given both as a value and with --file. Drop one.")

    def _run_own_check(self, params: dict[str, Any]) -> None:
        # Only pool's own code runs in the coordinator, never a user's.
        if self.builtin and (path := dict(self.files).get("check.py")):
            try:
                _load_check(path)(params)
            except ValueError as error:
                raise UsageError(f"{self.name}: {error}") from None


def command_operator(argv: list[str], shell: bool) -> Operator:
    if not argv or not argv[0].strip():
        raise UsageError("No command was given. Write it last: pool exec --input IN -- COMMAND")
    if any("\0" in word for word in argv):
        raise UsageError("A command cannot hold a NUL character.")
    if shell and len(argv) > 1:
        raise UsageError("--shell takes the command as one string. Put it in single quotes.")
    return Operator(
        name="exec", kind="command", gives=_gives("command", argv), command=list(argv), shell=shell
    )


def load_operator(
    name: str, cwd: Path, workspace: Workspace, nodes: dict[str, Node] | None = None
) -> Operator:
    installed = _installed(workspace)
    if name in installed:
        return _load(installed[name], workspace)
    path = Path(os.path.normpath(cwd / os.path.expanduser(name)))
    if name and _is_operator(path):
        return _load(path, workspace)
    residents = _residents(nodes or {})
    if name in residents:
        return residents[name]
    if name and os.path.isdir(path):
        raise UsageError(f"{path} is not an operator: it holds no run.py or operator.toml.")
    if name and os.path.exists(path):
        raise UsageError(f"{path} is not a .py file. Run other programs with `pool exec`.")
    if "/" in name or name.endswith(".py"):
        raise NotFound(f"The operator {path} does not exist.")
    hint = suggest(name, [*installed, *residents], "operators")
    raise NotFound(f"There is no operator `{name}`. {hint} `pool new` writes one.")


def list_operators(
    workspace: Workspace, nodes: dict[str, Node] | None = None
) -> list[OperatorView]:
    """A broken operator is listed with its `error`."""
    views = {name: operator.view() for name, operator in _residents(nodes or {}).items()}
    for name, path in _installed(workspace).items():
        try:
            views[name] = _load(path, workspace).view()
        except UsageError as error:
            blank = Operator(name=name, gives="files", folder=path).view()
            views[name] = {**blank, "kind": "broken", "error": str(error)}
    return [views[name] for name in sorted(views)]


def _installed(workspace: Workspace) -> dict[str, Path]:
    return {
        _name_of(path): path
        for shelf in (BUILTINS, workspace.operators)
        if shelf.is_dir()
        for path in sorted(shelf.iterdir(), reverse=True)
        if not path.name.startswith((".", "_")) and _is_operator(path)
    }


def _is_operator(path: Path) -> bool:
    if os.path.isdir(path):
        return os.path.isfile(path / "run.py") or os.path.isfile(path / "operator.toml")
    return path.suffix == ".py" and os.path.isfile(path)


def _name_of(path: Path) -> str:
    return path.name if path.is_dir() else path.stem


def _load(path: Path, workspace: Workspace) -> Operator:
    real = path.resolve()
    if real.is_dir():
        folder, entry, manifest = real, "run.py", load_manifest(real, workspace)
        files = snapshot(real, workspace)
    else:
        folder, entry, manifest = real.parent, path.name, Manifest()
        files = [(entry, real)]
    by_name = dict(files)
    if not manifest.command and entry not in by_name:
        raise UsageError(f"{path} has no run.py, and its operator.toml has no `command`.")
    kind = manifest.kind or ("command" if manifest.command else _kind_of_file(by_name[entry]))
    return Operator(
        name=_name_of(path),
        gives=_gives(kind, manifest.command or []),
        builtin=real.parent == BUILTINS,
        folder=folder,
        entry=entry,
        files=files,
        has_fuse_script=entry != "fuse.py" and "fuse.py" in by_name,
        **{**vars(manifest), "kind": kind},
    )


def _residents(nodes: dict[str, Node]) -> dict[str, Operator]:
    """Where no kind is stated, only the node can tell: expect a script that may return values."""
    return {
        name: Operator(
            name=name,
            kind=resident.kind or "script",
            gives="files" if resident.kind == "script" else "values",
            entry=resident.entry,
            resident_only=True,
            description=f"Lives on {', '.join(n.name for n in nodes.values() if name in n.op)}.",
        )
        for node in nodes.values()
        for name, resident in node.op.items()
    }


def _gives(kind: Kind, command: list[str]) -> Literal["values", "stdout", "files"]:
    if kind == "command":
        return "files" if any(map(_NAMES_OUTDIR.search, command)) else "stdout"
    return "values" if kind == "function" else "files"


def _kind_of_file(path: Path) -> Kind:
    try:
        return _kind_of_source(path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except SyntaxError as error:
        raise UsageError(
            f"{path}, line {error.lineno or 1}: {error.msg}. "
            "If it needs a newer Python than this machine's, set `kind` in operator.toml."
        ) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise UsageError(f"{path} cannot be read as Python: {error}") from None


@functools.lru_cache(maxsize=64)
def _kind_of_source(source: bytes) -> Kind:
    statements = list(_module_level(ast.parse(source)))
    defines_run = any(
        isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef) and each.name == "run"
        for each in statements
    )
    has_main = any(
        isinstance(each, ast.If) and "'__main__'" in ast.unparse(each.test) for each in statements
    )
    return "function" if defines_run and not has_main else "script"


def _module_level(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if isinstance(child, ast.If | ast.Try | ast.ExceptHandler | ast.With):
            yield from _module_level(child)


@functools.cache
def _load_check(path: Path) -> Callable[[dict[str, Any]], object]:
    check: Callable[[dict[str, Any]], object] = runpy.run_path(str(path))["check"]
    return check
