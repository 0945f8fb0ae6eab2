"""Runs command and script attempts, in a worker."""

from __future__ import annotations

import errno
import json
import marshal
import os
import select
import signal
from typing import Any, Sequence

from . import disk, processes
from .outputs import Output, files_in, ship
from .placeholders import ShellLine, Words
from .scratch import Scratch, Task, inputs_of, integers_of
from .spool import Failure, describe_exit
from .wire import INLINE_OUTPUT_BYTES

_PATHS = ("input", "outdir", "checkpoint")
_PLACEHOLDERS = (*_PATHS, "name", "stem", "index", "start", "stop", "operator", "pool:folder")
# Python ignores these two, and a program would inherit that.
_IGNORED_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)
_FIRST_WAIT_S = 0.01
_LONGEST_WAIT_S = 0.1


class Programs:
    """One job's command or script."""

    def __init__(self, scratch: Scratch, job: dict[str, Any]) -> None:
        self.cpu_s = 0.0
        self._scratch = scratch
        self._job = job
        # As bytes, which spares every spawn the encoding.
        env = {**job["env"], processes.MARK: os.environ[processes.MARK]}
        self._env = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        self._captures = job["gives"] == "stdout"
        self._params = b""
        self._texts: dict[str, str] = {}
        self._programs: dict[str, str] = {}
        self._template: Words | ShellLine | None = None
        if job["kind"] == "command":
            names = {*_PLACEHOLDERS, *job["param_names"]}
            if job["shell"]:
                self._template = ShellLine(" ".join(job["command"]), names)
            else:
                self._template = Words(job["command"], names)

    def run(self, task: Task, params: bytes) -> tuple[Any, bytes]:
        job, scratch = self._job, self._scratch
        self._env[b"POOL_FRAGMENT"] = b"%d" % (task[1] % job["count"])
        if job["cwd"]:
            os.chdir(job["cwd"])
        if self._template is None:
            stdout = self._execute(self._script_argv(task, params), None)
        elif "input" in self._template.used:
            stdout = self._execute(self._command_argv(task, params, self._template), None)
        else:
            stdout = self._feed(self._command_argv(task, params, self._template), task)
        outputs = []
        # An input's empty stdout is still a result, which may be saved under the input's name.
        if stdout is not None and (stdout.size or inputs_of(task)):
            outputs.append(stdout)
        if scratch.outdir_used or job["outputs"]:
            outputs += files_in(scratch.outdir, job["outputs"])
        return ship(outputs, job, task[0]) if outputs else (None, b"")

    def _stage(self, task: Task) -> list[str]:
        if self._job["ranged"]:
            return [self._scratch.stage_bytes(f"{task[2]}.txt", integers_of(task))]
        return self._scratch.stage(task)

    def _checkpoint(self, task: Task) -> str:
        folder = f"{self._job['checkpoints']}/{task[1]}"
        os.makedirs(folder, exist_ok=True)
        return folder

    def _script_argv(self, task: Task, params: bytes) -> list[str]:
        job = self._job
        self._scratch.outdir_used = True
        self._env[b"POOL_START"], self._env[b"POOL_STOP"] = b"%d" % task[2], b"%d" % task[3]
        self._env[b"POOL_CHECKPOINT"] = os.fsencode(self._checkpoint(task))
        argv = [job["python"], *(() if self._captures else ("-u",)), job["entry"]]
        argv += ["--outdir", self._scratch.outdir, "--params", json.dumps(marshal.loads(params))]
        for path in self._stage(task):
            argv += ["--input", path]
        return argv

    def _command_argv(self, task: Task, params: bytes, template: Words | ShellLine) -> list[str]:
        if not template.used:
            return template.fill({}, ())
        if params != self._params:
            self._params = params
            self._texts = {
                name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                for name, value in marshal.loads(params).items()
                if name not in _PATHS
            }
        name = self._name(task)
        values = {
            "name": name,
            "stem": os.path.splitext(name)[0],
            "index": str(task[1] % self._job["count"]),
            "start": str(task[2]),
            "stop": str(task[3]),
            "operator": self._job["folder"],
            **self._texts,
            "pool:folder": self._job["folder"],
        }
        if "outdir" in template.used:
            self._scratch.outdir_used = True
            values["outdir"] = self._scratch.outdir
        if "checkpoint" in template.used:
            values["checkpoint"] = self._checkpoint(task)
        return template.fill(values, self._stage(task) if "input" in template.used else ())

    def _name(self, task: Task) -> str:
        inputs = inputs_of(task)
        if not inputs:
            return str(task[2])
        name: str = task[5][0] if task[5] else inputs[0][0]
        return os.path.basename(name.rstrip("/"))

    def _feed(self, argv: list[str], task: Task) -> Output | None:
        """Run it with the fragment on its stdin."""
        scratch = self._scratch
        if self._job["ranged"]:
            return self._execute(argv, scratch.as_stdin(integers_of(task)))
        inputs = [item for item in inputs_of(task) if not item[0].endswith("/")]
        if all(isinstance(item[4], bytes) for item in inputs):
            return self._execute(argv, scratch.as_stdin(b"".join(item[4] for item in inputs)))
        is_one = len(inputs) == 1
        path = scratch.stage([*task[:4], inputs, None])[0] if is_one else self._join(inputs)
        with open(path, "rb", buffering=0) as stdin:
            return self._execute(argv, stdin.fileno())

    def _join(self, inputs: Sequence[Any]) -> str:
        import shutil

        path = self._scratch.stage_bytes("stdin", b"")
        with open(path, "ab") as joined:
            for item in inputs:
                if isinstance(item[4], bytes):
                    joined.write(item[4])
                    continue
                with open(self._scratch.blob(item[4], item[1]), "rb") as source:
                    shutil.copyfileobj(source, joined)
        os.utime(path, ns=disk.SEALED)
        return path

    def _execute(self, argv: list[str], stdin: int | None) -> Output | None:
        actions = [] if stdin is None else [(os.POSIX_SPAWN_DUP2, stdin, 0)]
        if not self._captures:
            child = _Child(self._spawn(argv, actions))
            child.finish()
            self._judge(child)
            return None
        reader, writer = os.pipe()
        try:
            try:
                child = _Child(self._spawn(argv, [*actions, (os.POSIX_SPAWN_DUP2, writer, 1)]))
            finally:
                os.close(writer)
            stdout = _capture(child, reader, self._scratch)
        finally:
            os.close(reader)
        self._judge(child)
        return stdout

    def _judge(self, child: _Child) -> None:
        self.cpu_s += child.cpu_s
        if child.code:
            raise Failure("crash" if child.code < 0 else "error", describe_exit(child.code), True)

    def _spawn(self, argv: list[str], actions: list[tuple[int, int, int]]) -> int:
        if not argv:
            raise Failure("error", "the command is empty, because this fragment has no input")
        program = self._programs.get(argv[0]) or self._find(argv[0])
        try:
            return os.posix_spawn(
                program,
                argv,
                self._env,
                file_actions=actions,
                setpgroup=0,
                setsigdef=_IGNORED_SIGNALS,
            )
        except ValueError as error:
            raise Failure("error", f"cannot run {argv[0]}: {error}") from None
        except OSError as error:
            if error.errno == errno.ENOEXEC and b"\0" not in disk.read(program)[:256]:
                return self._spawn(["/bin/sh", program, *argv[1:]], actions)
            cause = "node" if error.errno in (errno.EAGAIN, errno.ENOMEM) else "error"
            hint = ". Use a smaller --chunk." if error.errno == errno.E2BIG else ""
            if error.errno == errno.ENOENT and " " in argv[0]:
                hint = ". For a whole command line, use --shell."
            raise Failure(cause, f"cannot run {argv[0]}: {error.strerror}{hint}") from None

    def _find(self, name: str) -> str:
        if "/" in name:
            return name
        search = self._job["env"]["PATH"]
        if path := disk.which(name, search):
            self._programs[name] = path
            return path
        hint = "For a whole command line, use --shell" if " " in name else "Install it there"
        raise Failure("error", f"{name}: command not found. {hint}. PATH is {search}")


class _Child:
    """A program that leads its own process group. Once it has ended, so has all that it started."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.code: int | None = None
        self.cpu_s = 0.0

    def finish(self, options: int = 0) -> None:
        pid, status, usage = os.wait4(self.pid, options)
        if pid:
            self.code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            self.cpu_s = usage.ru_utime + usage.ru_stime
            if not processes.LINUX or _has_children():
                processes.kill_group(pid)
                if _has_children():
                    processes.end_family(os.getpid(), os.environ[processes.MARK])
                    _has_children()


def _has_children() -> bool:
    """Reaps the orphans that have ended, and tells whether others live on."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _capture(child: _Child, reader: int, scratch: Scratch) -> Output:
    """Read stdout until the child ends. A background process may hold the pipe open for ever."""
    held = b""
    path = ""
    size = 0
    wait_s = _FIRST_WAIT_S
    try:
        while True:
            if select.select((reader,), (), (), wait_s if child.code is None else 0)[0]:
                data = os.read(reader, 65536)
                if not data:
                    break
                held += data
                size += len(data)
                if len(held) > INLINE_OUTPUT_BYTES:
                    path, held = _spill(held, path, scratch), b""
            elif child.code is not None:
                break
            else:
                wait_s = min(2 * wait_s, _LONGEST_WAIT_S)
            if child.code is None:
                child.finish(os.WNOHANG)
    except OSError:
        processes.kill_group(child.pid)
        raise
    finally:
        if child.code is None:
            child.finish()
    return Output("stdout", "", False, size, _spill(held, path, scratch) if path else held)


def _spill(data: bytes, path: str, scratch: Scratch) -> str:
    path = path or scratch.stage_bytes(f".stdout-{os.urandom(4).hex()}", b"")
    with open(path, "ab") as file:
        file.write(data)
    return path
