"""Turns an `open` request into all that a worker needs to run the job. It blocks."""

from __future__ import annotations

import io
import json
import marshal
import os
import re
from typing import Any, Callable, Hashable, Mapping, NamedTuple, Sequence

from . import disk, spool, variables
from .children import Refusal
from .interpreters import DEFAULT, Interpreters, inspect
from .layout import Layout
from .probe import APPLE_GPU
from .store import Store, key_of
from .wire import Message

_DEFINES_RUN = re.compile(r"^(?:(?:async +)?def +run\b|run *=|from +\S+ +import .*\brun\b)", re.M)
_HAS_MAIN = re.compile(r"^if\b.*__name__.*:", re.M)


class Plan(NamedTuple):
    order: dict[str, Any]
    """What a worker is told about the job."""
    key: Hashable
    """Jobs with equal keys may share a worker, given equal setups and GPUs."""
    params: list[bytes]
    setups: list[bytes]
    """Per grid combination: the parameters, and those among them that `setup` gets."""
    pins: tuple[str, ...]
    """The names of its trees and environment."""

    @property
    def is_function(self) -> bool:
        return bool(self.order["kind"] == "function")

    def order_for(self, gpus: Sequence[str]) -> dict[str, Any]:
        device = "cpu" if not gpus else APPLE_GPU if gpus[0] == APPLE_GPU else "cuda"
        visible = ",".join(gpus) if device == "cuda" else ""
        env = {**self.order["env"], "CUDA_VISIBLE_DEVICES": visible, "POOL_DEVICE": device}
        return {**self.order, "env": env, "device": device}


def trees_of(request: Message) -> list[dict[str, Any]]:
    code = request.get("code")
    return [*([code] if code else []), *(request.get("files") or {}).values()]


def checkpoint_name(request: Message) -> str:
    """More than the job's id, which a workspace that was made afresh gives out again."""
    return key_of(request["job"], request["operator"], request["groups"], request["count"])


class Planner:
    def __init__(self, layout: Layout, store: Store) -> None:
        self._layout = layout
        self._store = store
        self._login_path = variables.LoginPath(layout)
        self._interpreters = Interpreters()

    def node_variables(self, settings: Message, request: Message) -> dict[str, str]:
        path = variables.join_paths(request.get("path"), self._login_path.get())
        return variables.for_node(self._layout, settings, path, request.get("base_env") or {})

    def probe_variables(self, settings: Message) -> dict[str, str]:
        """A broken env file fails jobs with its own message, and must not hide the node."""
        try:
            return self.node_variables(settings, {})
        except Refusal:
            return {**variables.inherited(), "PATH": self._login_path.get()}

    def packages(self, settings: Message, python: str | None) -> Any:
        env = self.node_variables(settings, {})
        executable = self._interpreters.resolve(python or DEFAULT, env)
        return inspect(executable, env, packages=True)["packages"]

    def plan(
        self,
        request: Message,
        blob: bytes,
        settings: Message,
        has_gpu: bool,
        note: Callable[[str], None],
        hold: Callable[[str], None],
    ) -> Plan:
        """`hold` pins a name for as long as the job is open."""
        stream = io.BytesIO(blob)
        folder = self._store.materialise(request["code"], stream) if request.get("code") else ""
        files = {
            name: f"{self._store.materialise(tree, stream)}/{_top_name(tree)}"
            for name, tree in (request.get("files") or {}).items()
        }
        pins = [os.path.basename(self._store.tree_path(tree)) for tree in trees_of(request)]
        env = self.node_variables(settings, request)
        if request.get("resident"):
            code = self._resident(request, env)
        else:
            code = self._shipped(request, folder, env)
            if request.get("requires"):
                pins += self._satisfy(request["requires"], code, env, has_gpu, note, hold)
        forwarded = request.get("env") or {}
        env.update(forwarded)
        env.update(variables.thread_counts(request["cpus"]), POOL_NODE=settings["node"])
        key: tuple[Any, ...] = (settings.get("nice") or 0,)
        if code["kind"] == "function":
            key += (request["operator"], *code.values(), *sorted(env.items()))
        env.update(POOL_JOB=str(request["job"]), POOL_FRAGMENTS=str(request["count"]))
        groups = [{**group, **files} for group in request["groups"]]
        order = {**self._order(request, settings, groups), **code, "env": env}
        order["secrets"] = spool.secrets_of(forwarded)
        setups = [b""] * len(groups)
        if code["kind"] == "function":
            setups = [_setup_of(group, request.get("setup_params")) for group in groups]
        return Plan(order, key, [marshal.dumps(group, 4) for group in groups], setups, tuple(pins))

    def _order(self, request: Message, settings: Message, groups: list[Any]) -> dict[str, Any]:
        layout = self._layout
        return {
            **{name: request.get(name) for name in ("gives", "shell", "count", "ranged", "cpus")},
            "outputs": request.get("outputs") or [],
            "builtin": request.get("builtin", False),
            "travels": request.get("travels", True),
            "param_names": list({name for group in groups for name in group}),
            "nice": settings.get("nice") or 0,
            "store": layout.store,
            "spares": layout.spares,
            "outbox": layout.outbox,
            "checkpoints": f"{layout.checkpoints}/{checkpoint_name(request)}",
        }

    def _shipped(self, request: Message, folder: str, env: Mapping[str, str]) -> dict[str, Any]:
        code = {"kind": request["kind"], "folder": folder, "cwd": None, "python": None}
        if request["kind"] != "command" or request.get("requires"):
            code["python"] = self._interpreters.resolve(request.get("python") or DEFAULT, env)
        if request["kind"] != "command":
            return {**code, "entry": f"{folder}/{request['entry']}"}
        names = {entry[0] for entry in request["code"]["entries"]} if folder else set()
        # The folder goes in as a placeholder's value, since its path could hold braces.
        words = [
            f"{{pool:folder}}/{os.path.normpath(word)}"
            if os.path.normpath(word) in names and not request["shell"]
            else word
            for word in request["command"]
        ]
        return {**code, "command": words}

    def _resident(self, request: Message, env: dict[str, str]) -> dict[str, Any]:
        resident = request["resident"]
        cwd = os.path.join(os.path.expanduser("~"), os.path.expanduser(resident["cwd"]))
        entry = os.path.join(cwd, os.path.expanduser(resident["entry"]))
        if not os.path.isfile(entry):
            raise Refusal(
                f"{entry} does not exist. Correct `cwd` or `entry` of this node's "
                f"op.{request['operator']} in nodes.toml."
            )
        if resident.get("python"):
            python = self._interpreters.resolve(resident["python"], env, cwd)
            _expose(python, env)
        else:
            python = self._interpreters.resolve(request.get("python") or DEFAULT, env)
        source = disk.read_text(entry)
        is_function = _DEFINES_RUN.search(source) and not _HAS_MAIN.search(source)
        kind = resident.get("kind") or ("function" if is_function else "script")
        folder = os.path.dirname(entry)
        beside = sorted(name for name in os.listdir(folder) if name.endswith(".py"))
        # Part of a worker's key, so that an edit in place takes effect on the next job.
        stamp = tuple(os.lstat(f"{folder}/{name}").st_mtime_ns for name in beside)
        code = {"kind": kind, "folder": folder, "cwd": cwd, "python": python, "entry": entry}
        return {**code, "stamp": (source, stamp)}

    def _satisfy(
        self,
        requires: list[str],
        code: dict[str, Any],
        env: dict[str, str],
        has_gpu: bool,
        note: Callable[[str], None],
        hold: Callable[[str], None],
    ) -> list[str]:
        """Point `code` and the PATH at a Python that has it all. Gives the names to pin."""
        python = code["python"]
        report = self._interpreters.check(python, requires, env)
        names = []
        if report["unmet"]:
            from . import environments

            wanted = sorted({text.strip() for text in requires})
            machine = os.uname().machine
            names = [key_of(os.path.realpath(python), report["version"], machine, has_gpu, wanted)]
            hold(names[0])
            folder = f"{self._layout.envs}/{names[0]}"
            code["python"] = environments.ensure(folder, python, wanted, env, has_gpu, note)
        _expose(code["python"], env)
        return names


def _expose(python: str, env: dict[str, str]) -> None:
    """Let commands find the programs that were installed beside this Python."""
    if os.path.dirname(python) not in env["PATH"].split(os.pathsep):
        env["PATH"] = variables.join_paths(os.path.dirname(python), env["PATH"])


def _top_name(tree: dict[str, Any]) -> str:
    return str(tree["entries"][0][0].split("/")[0]) if tree["entries"] else ""


def _setup_of(params: dict[str, Any], names: Sequence[str] | None) -> bytes:
    """JSON, not marshal, whose bytes can differ for equal values."""
    chosen = sorted(params if names is None else set(names) & set(params))
    return json.dumps({name: params[name] for name in chosen}).encode()
