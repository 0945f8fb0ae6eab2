"""Runs function attempts, in a worker that has imported the operator."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import json
import marshal
import os
import sys
import time
from types import CoroutineType, GeneratorType, SimpleNamespace
from typing import TYPE_CHECKING, Any, Callable

from .outputs import Output, files_in, ship
from .scratch import Scratch, Task, inputs_of, integers_of
from .spool import Failure
from .values import encode_result
from .wire import INLINE_OUTPUT_BYTES

if TYPE_CHECKING:
    from pathlib import Path

# A shorter attempt cannot have waited for much work in other processes.
_CHILDREN_AFTER_S = 0.002


class _lazy:
    """A property that is worked out once. Unlike functools', it takes no lock."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type) -> Any:
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


def _path(text: str) -> Path:
    from pathlib import Path

    return Path(text)


class Fragment:
    """What `run` is given. Nothing is parsed, copied or made until it is asked for."""

    def __init__(self, functions: Functions, task: Task, params: bytes) -> None:
        self._functions = functions
        self._task = task
        self._params = params
        self.state = functions.state
        self.device = functions.device
        self.count = functions.count
        self.index = task[1] % functions.count

    def __repr__(self) -> str:
        return f"<fragment {self.index} of {self.count}>"

    @_lazy
    def start(self) -> int:
        return int(self._task[2])

    @_lazy
    def stop(self) -> int:
        return int(self._task[3])

    @_lazy
    def params(self) -> Any:
        return marshal.loads(self._params)

    @_lazy
    def names(self) -> list[str]:
        """The relative name of each of `paths`."""
        inputs = inputs_of(self._task)
        return list(self._task[5] or (item[0] for item in inputs)) if inputs else []

    @_lazy
    def labels(self) -> list[str]:
        """Each of `paths` as the user would type the original."""
        inputs = inputs_of(self._task)
        if not inputs or self._task[5] is None:
            return [item[1] for item in inputs]
        return [_root_label(root.rstrip("/"), inputs) for root in self._task[5]]

    @_lazy
    def line(self) -> int:
        """The line of the original on which the first record starts."""
        inputs = inputs_of(self._task)
        return int(inputs[0][5]) if inputs else 1

    @_lazy
    def records(self) -> Any:
        if self._functions.job["ranged"]:
            return list(range(self._task[2], self._task[3]))
        from .records import read_records

        content = self._functions.scratch.content
        parts: list[Any] = [
            read_records(content(item), item[1] or item[0], item[6], item[5])
            for item in inputs_of(self._task)
            if not item[0].endswith("/")
        ]
        if len(parts) == 1:
            return parts[0]
        if parts and not any(isinstance(part, list) for part in parts):
            return sys.modules["numpy"].concatenate(parts)
        return [record for part in parts for record in part]

    @_lazy
    def paths(self) -> list[Path]:
        scratch, task = self._functions.scratch, self._task
        scratch.rename_inputs(task[0])
        if self._functions.job["ranged"]:
            return [_path(scratch.stage_bytes(f"{task[2]}.txt", integers_of(task)))]
        return [_path(path) for path in scratch.stage(task)]

    @_lazy
    def outdir(self) -> Path:
        self._functions.scratch.outdir_used = True
        return _path(self._functions.scratch.outdir)

    @_lazy
    def checkpoint(self) -> Path:
        folder = _path(f"{self._functions.job['checkpoints']}/{self._task[1]}")
        folder.mkdir(parents=True, exist_ok=True)
        return folder


def _root_label(root: str, inputs: Any) -> str:
    for name, label, *_ in inputs:
        if name == root or name.startswith(f"{root}/"):
            below = name[len(root) :].rstrip("/")
            return str(label.rstrip("/")[: -len(below) or None]) or "."
    return root


class Functions:
    """An imported operator and what its `setup` gave. It serves one job after another."""

    def __init__(self, scratch: Scratch, job: dict[str, Any]) -> None:
        self.scratch = scratch
        self.device: str = job["device"]
        self.state: Any = None
        self.cpu_s = 0.0
        self.versions: dict[str, str] = {}
        self.turn_to(job)
        if job["cwd"]:
            os.chdir(job["cwd"])
            sys.path.insert(0, job["cwd"])
        module = _import(job["entry"])
        if not callable(getattr(module, "run", None)):
            name = os.path.basename(job["entry"])
            raise Failure("error", f"{name} has no function `run`. Define `def run(fragment):`.")
        self._run = module.run
        if callable(getattr(module, "setup", None)):
            params = json.loads(job["setup"])
            context = SimpleNamespace(params=params, device=self.device, threads=job["cpus"])
            context.versions = {}
            self.state = _awaited(module.setup(context))
            self.versions = {str(name): str(each) for name, each in context.versions.items()}

    def turn_to(self, job: dict[str, Any]) -> None:
        self.job = job
        self.count: int = job["count"]
        for name in ("POOL_JOB", "POOL_FRAGMENTS"):
            os.environ[name] = job["env"][name]

    def run(self, task: Task, params: bytes) -> tuple[Any, bytes]:
        fragment = Fragment(self, task, params)
        os.environb[b"POOL_FRAGMENT"] = b"%d" % fragment.index
        started_s = time.monotonic()
        value = _awaited(self._run(fragment))
        if type(value) is GeneratorType:
            value = list(value)
        if time.monotonic() - started_s > _CHILDREN_AFTER_S:
            self.cpu_s = sum(os.times()[2:4])
        data = b"" if value is None else _encode(value)
        required = self.job["outputs"]
        has_files = self.scratch.outdir_used or required
        if not has_files and len(data) <= INLINE_OUTPUT_BYTES:
            return len(data) or None, data
        outputs = [Output("value", "", False, len(data), data)] if data else []
        if has_files:
            outputs += files_in(self.scratch.outdir, required)
        return ship(outputs, self.job, task[0])


def _awaited(value: Any) -> Any:
    if type(value) is not CoroutineType:
        return value
    import asyncio

    # One loop for the worker's life: what `setup` opened must still work in `run`.
    if not _loops:
        _loops.append(asyncio.new_event_loop())
    return _loops[0].run_until_complete(value)


_loops: list[Any] = []


def _encode(value: Any) -> bytes:
    try:
        return encode_result(value)
    except (TypeError, ValueError) as error:
        raise Failure("error", f"the value that `run` returned cannot be sent: {error}") from None


def _import(entry: str) -> Any:
    name = os.path.splitext(os.path.basename(entry))[0]
    if name in sys.modules or not name.isidentifier():
        name = "pool_operator"
    sys.path.insert(0, os.path.dirname(entry))
    sys.argv = [entry]
    loader = importlib.machinery.SourceFileLoader(name, entry)
    module = importlib.util.module_from_spec(_spec(name, entry, loader))
    sys.modules[name] = module
    loader.exec_module(module)
    return module


def _spec(name: str, entry: str, loader: Any) -> importlib.machinery.ModuleSpec:
    spec = importlib.machinery.ModuleSpec(name, loader, origin=entry)
    spec.has_location = True
    return spec
