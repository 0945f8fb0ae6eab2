"""Starting a command on a peer. If `ssh NODE` logs in without a prompt, so does this.

asyncssh is used only where it provably does what ssh would: every setting that differs from
ssh's defaults is one it honours, and ssh's own lookup finds a plain key for the host. All else,
including every verdict on a doubtful host key, is left to the system ssh.
"""

import asyncio
import functools
import importlib
import os
import random
import sys
import threading
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from pool.transport import shell
from pool.transport.channel import Channel, spawn
from pool.transport.diagnosis import Dropped, diagnose, hung
from pool.transport.link import LinkError
from pool.transport.route import Route

T = TypeVar("T")

_HONOURED = {
    *("host", "hostname", "port", "user", "addressfamily", "connecttimeout"),
    *("identityfile", "identitiesonly", "sendenv", "setenv", "ciphers", "kexalgorithms", "macs"),
    *("hostkeyalias", "userknownhostsfile", "globalknownhostsfile"),
}
# These bear only on prompts, on hosts with no known key, or on features that pool turns off.
_IRRELEVANT = {
    *("stricthostkeychecking", "hashknownhosts", "updatehostkeys", "visualhostkey"),
    *("passwordauthentication", "kbdinteractiveauthentication", "numberofpasswordprompts"),
    *("gssapiauthentication", "addkeystoagent", "forwardx11trusted", "xauthlocation"),
    *("controlpath", "controlpersist", "tcpkeepalive", "escapechar"),
}
_RETRY_DELAYS_S = (0.2, 0.5, 1.0)

# Where asyncssh could not do the job, it is not tried again: each try may count as a failure.
_needs_system_ssh: set[str] = set()


def new_marker() -> str:
    return f"pool-{os.urandom(8).hex()}"


@functools.cache
def load_asyncssh() -> threading.Thread:
    """In a thread, since it takes a tenth of a second in which routes can be looked up."""
    # Its optional parts take as long again. X.509 is never used, and UMAC only with old ciphers.
    for part in ("x509", "umac"):
        sys.modules.setdefault(f"asyncssh.crypto.{part}", None)  # type: ignore[arg-type]
    loading = threading.Thread(target=importlib.import_module, args=["pool.transport.inprocess"])
    loading.start()
    return loading


async def log_in(route: Route, command: Sequence[str]) -> Channel:
    """Start `command`. The channel's stdout begins where the command's does."""
    marker = new_marker()
    line = shell.join(shell.marked(marker, command))
    host_keys = await _known_host_keys(route) if _suits_asyncssh(route) else []
    return await paced(route, lambda: _try_login(route, host_keys, line, marker))


async def paced(route: Route, login: Callable[[], Awaitable[T]]) -> T:
    """Make a login in its turn, and again if a busy server drops it unseen."""
    for delay_s in _RETRY_DELAYS_S:
        try:
            async with route.turn():
                return await login()
        except Dropped:
            await asyncio.sleep(delay_s * random.uniform(0.5, 1.5))
    async with route.turn():
        return await login()


async def _try_login(route: Route, host_keys: list[str], line: str, marker: str) -> Channel:
    channel: Channel | None = None

    async def start() -> bool:
        nonlocal channel
        channel = await _open(route, host_keys, line)
        return await channel.read_marked(marker) is not None

    try:
        started = await asyncio.wait_for(start(), route.login_timeout_s)
        assert channel
        if not started:
            raise await diagnose(route, await channel.last_words())
    except BaseException as error:
        if channel:
            channel.close()
        if isinstance(error, asyncio.TimeoutError):
            raise hung(route, channel.said if channel else "") from None
        raise
    channel.forget_said()
    return channel


async def _open(route: Route, host_keys: list[str], line: str) -> Channel:
    if host_keys:
        await asyncio.to_thread(load_asyncssh().join)
        from pool.transport.inprocess import Denied, open_channel

        try:
            if channel := await open_channel(route, host_keys, line):
                return channel
        except Denied:
            _needs_system_ssh.add(route.as_typed())
    try:
        return await spawn("openssh", [*route.ssh(), line], route.env)
    except OSError as error:
        raise LinkError(route.node.name, f"cannot start ssh: {error.strerror}.") from None


def _suits_asyncssh(route: Route) -> bool:
    client = route.node.ssh_client
    if client == "openssh" or route.changed() - _HONOURED - _IRRELEVANT:
        return False
    if any("%" in name or "$" in name for name in route.settings.get("identityfile", [])):
        return False
    return client == "asyncssh" or not (
        route.has_own_master or route.as_typed() in _needs_system_ssh
    )


async def _known_host_keys(route: Route) -> list[str]:
    """The keys that ssh would accept from this host; none unless the case is plain."""
    host, port = route.get("hostname"), route.get("port")
    name = route.get("hostkeyalias") or (host if port == "22" else f"[{host}]:{port}")
    files = f"{route.get('userknownhostsfile')} {route.get('globalknownhostsfile')}".split()
    if not all(file == "none" or os.path.isabs(file) for file in files):
        return []
    lookups = (route.ask("ssh-keygen", "-F", name, "-f", f) for f in files if os.path.isfile(f))
    found = "".join(printed for _, printed in await asyncio.gather(*lookups))
    entries = [line.split() for line in found.splitlines() if not line.startswith("#")]
    if any(entry[0].startswith("@") for entry in entries):
        return []
    return [" ".join(entry[1:3]) for entry in entries]
