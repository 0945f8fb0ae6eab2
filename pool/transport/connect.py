"""Opening a link. Local, SSH and Slurm links differ only in how Python gets started."""

import asyncio
import sys
from collections.abc import Sequence

from pool.config.nodes import Node
from pool.transport import shell
from pool.transport.bootstrap import PYTHON_ARGUMENTS, start_agent
from pool.transport.channel import Channel, spawn
from pool.transport.diagnosis import quoted
from pool.transport.link import Access, AgentSettings, Link, LinkError
from pool.transport.login import load_asyncssh, log_in
from pool.transport.route import find_route

START_TIMEOUT_S = 60
_GRACE_S = 3.0

# An agent outlives the command that caused it, so it must not inherit that command's secrets.
_INHERITED = ("HOME", "USER", "LOGNAME", "SHELL", "LANG", "TZ")
_INHERITED_BY_LAUNCHERS = ("PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_ACCOUNT", "SLURM_QOS")


async def connect(
    node: Node, agent: AgentSettings, access: Access, launcher: Sequence[str] = ()
) -> Link:
    """Start or adopt the node's agent. A launcher, such as srun, may take as long as it likes."""
    if node.ssh or node.slurm or launcher:
        command = shell.searching([node.python, *PYTHON_ARGUMENTS])
        if launcher:
            command = shell.searching([*launcher, *command])
    else:
        command = [sys.executable, *PYTHON_ARGUMENTS]
    channel = await start_command(node, access, command)
    try:
        limit_s = None if launcher else START_TIMEOUT_S
        await asyncio.wait_for(start_agent(node, agent, channel), limit_s)
    except BaseException as error:
        channel.close()
        if isinstance(error, asyncio.TimeoutError):
            cause = f"Python did not start within {START_TIMEOUT_S} s.{quoted(channel.said)}"
            raise LinkError(node.name, cause, "Check the load and the disks there.") from None
        raise
    return Link(node.name, channel)


async def start_command(node: Node, access: Access, command: Sequence[str]) -> Channel:
    """Start a command at the node's `ssh`, or here if it has none."""
    if node.ssh:
        if node.ssh_client != "openssh":
            load_asyncssh()
        return await log_in(await find_route(node, access), command)
    names = _INHERITED if node.is_local else _INHERITED + _INHERITED_BY_LAUNCHERS
    env = {name: access.env[name] for name in names if name in access.env}
    try:
        return await spawn(
            "local", command, {"PATH": "/usr/local/bin:/usr/bin:/bin", **env}, _GRACE_S
        )
    except OSError as error:
        raise LinkError(node.name, f"cannot start {command[0]}: {error.strerror}.") from None
