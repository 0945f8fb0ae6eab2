"""Talking to Slurm, on this machine or on a login node. An allocation is one `srun` of an agent."""

import asyncio
import math
import re
from collections.abc import Sequence

from msgspec import Struct

from pool.config.nodes import Node
from pool.transport import shell
from pool.transport.connect import start_command
from pool.transport.link import Access, LinkError
from pool.transport.login import new_marker

_ANSWER_S = 60
# A queued srun does not read stdin, so it would wait on, and later take cores, for a primary that
# has gone. Here `cat` notices. The pause lets a running agent leave by itself. Only srun
# keeps stdout and stderr open, because sshd reports their end only once both are closed.
_ENDS_WITH_STDIN = (
    'cd; exec 3<&0; trap "kill \\$!" TERM; '
    '{ exec 2>/dev/null; cat <&3; exec >&-; sleep 2; kill $$; } | "$@" 3<&- & '
    "exec >/dev/null 2>&1; wait"
)
# Refusals and reasons for waiting that no passing of time will mend.
_HOPELESS = re.compile(
    r"invalid(?! job id)|unrecognized option|configuration is not available|can not be satisfied"
    r"|more processors requested than permitted|access/permission denied|no partition specified"
    r"|Partition(Config|NodeLimit|TimeLimit)|BadConstraints|PerJob",
    re.IGNORECASE,
)
_ENDINGS = {
    "TIME LIMIT|time limit": "it reached its time limit",
    "PREEMPTION": "it was preempted",
    "NODE FAILURE|Node failure": "its machine failed",
    "CANCELLED|Job step aborted|Force Terminated": "it was cancelled in Slurm",
}


class QueuedJob(Struct, frozen=True):
    id: str
    state: str
    reason: str


def request(node: Node) -> list[str]:
    """What the node's settings ask of Slurm. The user's own `args` come last, and so win."""
    assert node.slurm
    slurm, given = node.slurm, " ".join(node.slurm.args)
    options: dict[str, object] = {
        "partition": slurm.partition,
        "time": slurm.time_s and math.ceil(slurm.time_s / 60),
        "cpus-per-task": node.slots,
    }
    # Slurm refuses two ways of asking for the same thing.
    if node.memory_bytes and "--mem" not in given:
        options["mem"] = f"{math.ceil(node.memory_bytes / (1 << 20))}M"
    if node.gpus and not re.search("gpu|(^| )-G", given):
        options["gres"] = f"gpu:{node.gpus}"
    return [*(f"--{name}={value}" for name, value in options.items() if value), *slurm.args]


def launcher(node: Node, job_name: str) -> list[str]:
    """Goes before the agent's command. With one unbuffered task, srun passes any bytes intact."""
    srun = [*_srun(node), "--unbuffered", f"--job-name={job_name}"]
    return ["/bin/sh", "-c", _ENDS_WITH_STDIN, "pool", *shell.searching(srun)]


def _srun(node: Node) -> list[str]:
    return ["srun", *request(node), "--nodes=1", "--ntasks=1"]


async def queued_jobs(node: Node, access: Access, prefix: str) -> dict[str, QueuedJob]:
    """The user's jobs whose names start with `prefix`, by name."""
    command = ["squeue", "--me", "--all", "--noheader", "--format=%j|%i|%T|%r"]
    rows = (line.split("|", 3) for line in (await _run(node, access, command)).splitlines())
    return {row[0]: QueuedJob(*row[1:]) for row in rows if row[0].startswith(prefix)}


async def cancel(node: Node, access: Access, ids: Sequence[str]) -> None:
    await _run(node, access, ["scancel", "--quiet", *ids])


async def rehearse(node: Node, access: Access) -> None:
    """Raise LinkError if Slurm would refuse the node's allocations. Nothing is submitted."""
    try:
        await _run(node, access, [*_srun(node), "--test-only", "true"])
    except LinkError as error:
        raise as_refusal(node, error) from None


def as_refusal(node: Node, error: LinkError) -> LinkError:
    """A failure to get an allocation, in Slurm's own words if they are the cause."""
    reasons = re.findall(
        r"(?:srun: (?:error: |fatal: |(?=unrecognized|invalid))|allocation failure: )([^|\n]*)",
        error.cause,
    )
    if not reasons or any(reason.strip().endswith("Exited with exit code 1") for reason in reasons):
        return LinkError(node.name, error.cause, error.fix, refused=error.refused)
    reason = "; ".join(dict.fromkeys(reason.strip() for reason in reasons))
    fix = f"Check `slots` and `slurm` for this node, and try `pool doctor {node.name}`."
    cause = f"Slurm refused an allocation: {reason}"
    return LinkError(node.name, cause, fix, refused=is_hopeless(reason))


def is_hopeless(reason: str) -> bool:
    return bool(_HOPELESS.search(reason))


def ending(last_words: str) -> str | None:
    """Why Slurm ended an allocation, if srun's last words show that it did."""
    return next((why for words, why in _ENDINGS.items() if re.search(words, last_words)), None)


async def _run(node: Node, access: Access, command: list[str]) -> str:
    marker = new_marker()
    with_status = ["/bin/sh", "-c", f'"$@"; echo {marker} $?', "pool", *shell.searching(command)]
    channel = await start_command(node, access, with_status)
    try:
        output = await asyncio.wait_for(channel.read_to_end(), _ANSWER_S)
        said = await channel.last_words()
    except asyncio.TimeoutError:
        raise LinkError(node.name, f"{command[0]} did not answer in {_ANSWER_S} s.") from None
    finally:
        channel.close()
    printed, _, status = output.decode(errors="replace").partition(marker)
    if shell.NOT_FOUND in said:
        fix = "Set `ssh` for this node to a machine with Slurm's commands, such as a login node."
        raise LinkError(node.name, f"{command[0]} was not found there.", fix, refused=True)
    if status.strip() != "0":
        raise LinkError(node.name, f"{command[0]} failed: {said}", "See whether `sinfo` works.")
    return printed
