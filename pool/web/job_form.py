"""A job as it is asked for over HTTP, and how much of that an ordinary token may say."""

import os
import re
from typing import Any, Literal, NoReturn, cast

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pool.errors import suggest
from pool.shapes import JobRequest, OperatorView, ParamView
from pool.web.messages import first_problem

# An operator's working folder is scratch, so only such a value could name a file that matters.
_LEAVES_SCRATCH = re.compile(r"^(/|~\w*/|file:)|(^|/)\.\.(/|$)")


class OpenForm(BaseModel):
    """What any token may say."""

    model_config = ConfigDict(strict=True, extra="forbid")

    operator: str | None = Field(None, description="The name of an installed operator.")
    params: dict[str, Any] | None = Field(None, description="The operator's parameters.")
    grid: dict[str, list[Any]] | None = Field(None, description="Values to try in combination.")
    range: list[int] | None = Field(
        None, min_length=2, max_length=2, description="[A, B]: the integers A to B-1, as input."
    )
    split: str | None = Field(None, description="files, records, lines or whole.")
    format: str | None = Field(None, description="The input's format, where its name misleads.")
    chunk: int | None = Field(None, description="Records, files or integers per fragment.")
    fuse: str | None = Field(None, description="concat, csv, merge, mean, min, max, tree, folders.")
    result_format: Literal["json", "jsonl", "csv", "tsv", "txt", "npy", "parquet"] | None = Field(
        None, description="Write the values in this format instead of JSON Lines."
    )
    on: list[str] | None = Field(None, description="Names or tags of the nodes to use.")
    cpus: int | None = Field(None, description="Slots per fragment.")
    gpus: float | str | None = Field(None, description="GPUs per fragment, or `prefer`.")
    memory: int | str | None = Field(None, description="Per fragment: bytes, or such as `2G`.")
    priority: int | None = Field(None, description="Higher goes first. Above 0 needs an admin.")
    retries: int | None = Field(None, description="Further tries per fragment.")
    timeout: float | str | None = Field(None, description="Per fragment: seconds, or as `10m`.")
    node_wait: float | str | None = Field(None, description="How long to wait for a fitting node.")
    name: str | None = Field(None, max_length=200, description="At most one live job has it.")
    allow_partial: bool | None = Field(None, description="Keep what succeeded if some fails.")
    no_cache: bool | None = Field(None, description="Compute even what is cached.")


class JobForm(OpenForm):
    command: list[str] | None = Field(None, description="Admin: a command, as for `pool exec`.")
    shell: bool | None = Field(None, description="Admin: run the command's one string in sh.")
    inputs: list[str] | None = Field(None, description="Admin: absolute paths on the primary.")
    hidden: bool | None = Field(None, description="Admin: take dotfiles from `inputs` too.")
    files: dict[str, str] | None = Field(None, description="Admin: as --file, absolute paths.")
    output: str | None = Field(None, description="Admin: an absolute path on the primary.")
    env: dict[str, str] | None = Field(None, description="Admin: variables for the operator.")
    pure: bool | None = Field(None, description="Admin: as --pure.")
    skip_done: bool | None = Field(None, description="Admin: as --skip-done.")
    force: bool | None = Field(None, description="Admin: as --force.")

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "JobForm":
        for name in fields:
            if name not in cls.model_fields:
                hint = suggest(name, cls.model_fields, "fields")
                raise HTTPException(400, f"A job has no field `{name:.80}`. {hint}")
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise HTTPException(400, first_problem(error.errors())) from None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self if value is not None}

    def request(self) -> JobRequest:
        return cast(JobRequest, {k: v for k, v in self.given().items() if k != "result_format"})

    def check(self, has_uploads: bool) -> None:
        if (self.operator is None) == (self.command is None):
            raise HTTPException(400, "Give `operator`, or else `command`; not both.")
        if self.inputs == []:
            raise HTTPException(400, "`inputs` is empty. Leave it out to run with no input.")
        if has_uploads and (self.inputs or self.range):
            raise HTTPException(400, "Uploads are the input, so leave out `inputs` and `range`.")
        if self.output and self.result_format:
            raise HTTPException(400, "Leave out `result_format`: `output`'s extension decides.")
        outputs = [] if self.output is None else [self.output]
        for path in (*(self.inputs or ()), *(self.files or {}).values(), *outputs):
            if not os.path.isabs(path) or "\0" in path:
                raise HTTPException(400, f"{path!r} is not an absolute path on the primary.")


OPEN_FIELDS = frozenset(OpenForm.model_fields)


def check_ordinary(form: JobForm, operators: list[OperatorView]) -> None:
    if closed := form.given().keys() - OPEN_FIELDS:
        _refuse(f"set `{min(closed)}`")
    if form.split == "loop":
        _refuse("split a script's loop")
    if form.fuse and not form.fuse.isalpha():
        _refuse("name a script in `fuse`")
    if (form.priority or 0) > 0:
        _refuse("raise `priority` above 0")
    if form.operator is None:
        raise HTTPException(400, "Give `operator`. GET /v1/operators lists them.")
    installed = {view["name"]: view for view in operators if "error" not in view}
    if form.operator not in installed:
        hint = suggest(form.operator, installed, "operators")
        raise HTTPException(404, f"No operator named {form.operator!r:.80} is installed. {hint}")
    _check_params(form, installed[form.operator])


def _check_params(form: JobForm, operator: OperatorView) -> None:
    if operator["params"] is None and (form.params or form.grid):
        _refuse(f"give parameters to {operator['name']}, whose operator.toml declares none")
    declared = {param["name"]: param for param in operator["params"] or ()}
    single = [(name, [value]) for name, value in (form.params or {}).items()]
    for name, values in [*single, *(form.grid or {}).items()]:
        if name not in declared:
            hint = suggest(name, [n for n in declared if not declared[n]["private"]], "parameters")
            raise HTTPException(400, f"{operator['name']} has no parameter `{name:.80}`. {hint}")
        _check_values(declared[name], values)
    for name, values in (form.grid or {}).items():
        # The coordinator reads a grid's text as if typed, where @ names one of its own files.
        if declared[name]["type"] != "string" and any(isinstance(v, str) for v in values):
            raise HTTPException(400, f"The grid's values for `{name}` must be typed, not text.")


def _check_values(param: ParamView, values: list[Any]) -> None:
    if param["private"]:
        _refuse(f"set the parameter `{param['name']}`")
    for value in values:
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str) and "choices" not in param and _LEAVES_SCRATCH.search(item):
                _refuse(f"give a path as the parameter `{param['name']}`")


def _refuse(deed: str) -> NoReturn:
    raise HTTPException(403, f"An ordinary token may not {deed}. That needs an admin token.")
