"""operator.toml."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pool.config.params import Param, typed
from pool.config.remembered import understood
from pool.config.table import Memory, Rule, Seconds, Table, Words, key
from pool.config.tomlfile import TomlFile, text_if_any
from pool.config.workspace import Workspace
from pool.errors import UsageError, suggest

Split = Literal["files", "records", "lines", "whole", "loop"]


def parse_gpus(value: float | str) -> float | Literal["prefer"]:
    if str(value).strip().lower() == "prefer":
        return "prefer"
    try:
        gpus = float(value)
    except (TypeError, ValueError, OverflowError):
        gpus = math.nan
    if 0 <= gpus < 1 or (gpus >= 1 and gpus.is_integer()):
        return gpus
    raise UsageError(
        f"{value!r} is not a number of GPUs. Give a whole number, a fraction of one "
        'such as 0.25, or "prefer".'
    )


def _fuser(name: str) -> str:
    from pool.formats.catalog import check_fuser

    check_fuser(name)
    return name


@dataclass(frozen=True, kw_only=True)
class Manifest(Table):
    description: str = ""
    kind: Literal["function", "script", "command"] | None = None
    command: Words | None = key(None, min_length=1)
    shell: bool = False
    requires: Words = field(default_factory=list)
    params: dict[str, Annotated[Param, Rule(Param.spelled_out)]] | None = None
    by_output: dict[str, dict[str, Any]] = field(default_factory=dict)
    setup_params: Words | None = None
    outputs: Words = field(default_factory=list)
    split: Split | None = None
    chunk: int | None = key(None, ge=1)
    fuse: Annotated[str, Rule(_fuser, typed=True)] | None = None
    pure: bool | None = None
    cpus: int | None = key(None, ge=1)
    gpus: Annotated[float | Literal["prefer"], Rule(parse_gpus)] | None = None
    memory_bytes: Memory | None = key(None, "memory")
    timeout_s: Seconds | None = key(None, "timeout", gt=0)
    retries: int | None = key(None, ge=0)


def load_manifest(folder: Path, workspace: Workspace) -> Manifest:
    path = folder / "operator.toml"
    text = text_if_any(path)
    return understood(workspace, path, text, _manifest_in) if text else Manifest()


def command_fault(written: object, shell: bool | None) -> str | None:
    """Only a shell splits a string into words. In a list, a word may hold spaces."""
    if isinstance(written, str) and " " in written and not shell:
        return 'write the command as a list, like ["gzip", "-c", "{input}"], or add shell = true.'
    return None


def _manifest_in(file: TomlFile) -> Manifest:
    manifest = file.validate(Manifest, file.data)
    _check_command(file, manifest)
    _check_param_names(file, manifest)
    return manifest


def _check_command(file: TomlFile, manifest: Manifest) -> None:
    if manifest.kind and (manifest.kind == "command") != bool(manifest.command):
        raise file.error(["kind"], 'kind = "command" and command = [...] go together.')
    if cause := command_fault(file.data.get("command"), manifest.shell):
        raise file.error(["command"], cause)
    if manifest.shell and len(manifest.command or []) != 1:
        raise file.error(["shell"], "shell = true takes the command as one string.")


def _check_param_names(file: TomlFile, manifest: Manifest) -> None:
    if manifest.params is None:
        return
    uses = [(["setup_params"], name) for name in manifest.setup_params or []]
    for extension, defaults in manifest.by_output.items():
        uses += [(["by_output", extension, name], name) for name in defaults]
    for keys, name in uses:
        if name not in manifest.params:
            hint = suggest(name, manifest.params, "parameters")
            raise file.error(keys, f"`{name}` is not in [params]. {hint}")
    for extension, defaults in manifest.by_output.items():
        for name, value in defaults.items():
            try:
                typed(name, manifest.params[name], value, None)
            except UsageError as error:
                raise file.error(["by_output", extension, name], str(error)) from None
