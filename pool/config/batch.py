"""A batch file: a TOML list of jobs, some after others."""

import graphlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from pool.config.manifest import command_fault
from pool.config.table import Memory, Names, Rule, Seconds, Table, Words, key
from pool.config.tomlfile import TomlFile
from pool.errors import UsageError, suggest

_SYNONYMS = {"inputs": "input", "file": "files", "param": "params", "op": "operator", "jobs": "job"}


class _Forgiving(Table):
    """Keys may be spelled as on the command line or as in Python."""

    @classmethod
    def spelled_out(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            return written
        respelled = {}
        for typed, value in written.items():
            if (name := _SYNONYMS.get(typed, typed.replace("-", "_"))) in respelled:
                raise ValueError(f"`{name}` is given in two spellings. Keep one.")
            respelled[name] = value
        return respelled


@dataclass(frozen=True, kw_only=True)
class Step(_Forgiving):
    name: str | None = key(None, min_length=1)
    after: Words = field(default_factory=list)
    operator: str | None = None
    command: Words | None = None
    shell: bool | None = None
    inputs: Words | None = key(None, "input", min_length=1)
    range: str | list[int] | None = None
    files: dict[str, str] | None = None
    params: dict[str, Any] | None = None
    grid: dict[str, list[Any]] | None = None
    split: str | None = None
    chunk: int | None = None
    format: str | None = None
    hidden: bool | None = None
    output: str | None = key(None, min_length=1)
    fuse: str | None = None
    force: bool | None = None
    skip_done: bool | None = None
    allow_partial: bool | None = None
    on: Names | None = None
    cpus: int | None = None
    gpus: float | str | None = None
    memory: Memory | None = None
    priority: int | None = None
    retries: int | None = None
    timeout: Seconds | None = None
    node_wait: Seconds | None = None
    env: Words | None = None
    pure: bool | None = None
    no_cache: bool | None = None

    def options(self) -> dict[str, Any]:
        others = ("after", "operator", "command")
        return {
            k: value for k, value in vars(self).items() if value is not None and k not in others
        }


@dataclass(frozen=True, kw_only=True)
class _Layout(_Forgiving):
    defaults: Annotated[Step, Rule(Step.spelled_out)] = field(default_factory=Step)
    job: list[Annotated[Step, Rule(Step.spelled_out)]] = field(metadata={"min_length": 1})


class Batch:
    def __init__(self, path: Path) -> None:
        self.file = TomlFile(path)
        self._list = "jobs" if "jobs" in self.file.data else "job"
        if self._list not in self.file.data and self.file.data.keys() <= {"defaults"}:
            raise UsageError(f"{path} lists no jobs. Start each with a line [[job]].")
        layout = self.file.validate(_Layout, self.file.data)
        self.steps: dict[str, Step] = {}
        """By name, in the file's order."""
        defaults, tables = self.file.data.get("defaults", {}), self.file.data[self._list]
        for number, (own, table) in enumerate(zip(layout.job, tables, strict=True)):
            step = replace(layout.defaults, **own.given_in(table))
            name = step.name or f"{path.stem}-{number + 1}"
            if name in self.steps:
                raise self.file.error([self._list, number], f"two jobs are named `{name}`.")
            self.steps[name] = replace(step, name=name)
        for (name, step), table in zip(self.steps.items(), tables, strict=True):
            self._check(name, step, {**defaults, **table}.get("command"))
        self._refuse_cycles()

    def error(self, name: str, cause: str, *keys: str) -> UsageError:
        number = list(self.steps).index(name)
        return self.file.error([self._list, number, *keys], f"job `{name}`: {cause}")

    def _check(self, name: str, step: Step, written_command: object) -> None:
        if bool(step.operator) == bool(step.command):
            raise self.error(name, "give either `operator` or `command`.")
        if cause := command_fault(written_command, step.shell):
            raise self.error(name, cause, "command")
        if "-" in (step.inputs or []):
            raise self.error(name, "a batch has no stdin. Name a file.", "input")
        for other in step.after:
            if other not in self.steps:
                hint = suggest(other, self.steps, "jobs")
                raise self.error(name, f"there is no job `{other}` to come after. {hint}", "after")

    def _refuse_cycles(self) -> None:
        try:
            graphlib.TopologicalSorter({n: step.after for n, step in self.steps.items()}).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            cause = f"it waits for itself: {' after '.join(cycle)}."
            raise self.error(cycle[0], cause, "after") from None
