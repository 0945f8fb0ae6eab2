"""The way to a peer: what `ssh -G` resolves, and the system ssh's arguments for it."""

import asyncio
import contextlib
import os
import pwd
import re
import shlex
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from pool.config.nodes import Node
from pool.transport.link import Access, LinkError

Settings = dict[str, list[str]]

CONNECT_TIMEOUT_S = 15
LOGIN_TIMEOUT_S = 20

# What suits a person at a terminal would prompt, corrupt the stream or hand the peer our keys.
_UNATTENDED = {
    "BatchMode": "yes",
    "ClearAllForwardings": "yes",
    "ControlMaster": "no",
    "ForwardAgent": "no",
    "ForwardX11": "no",
    "LogLevel": "INFO",
    "PermitLocalCommand": "no",
    "RemoteCommand": "none",
    "RequestTTY": "no",
    "ServerAliveCountMax": "4",
    "ServerAliveInterval": "15",
}
# Older versions of ssh reject these names, so they are reset only where the user has set them.
_RESET_IF_SET = ("forkafterauthentication", "sessiontype", "stdinnull")

# By default sshd drops logins once ten are pending. A stuck login gives up its turn.
_LOGINS_AT_ONCE = 5
_TURN_S = 3.0
_turns: defaultdict[str, dict[object, float]] = defaultdict(dict)


class Route(Struct, frozen=True):
    node: Node
    env: Mapping[str, str]
    chosen: list[str]  # The options that the user would type too.
    destination: str
    settings: Settings
    defaults: Settings

    def get(self, name: str) -> str:
        return self.settings.get(name, [""])[0]

    def changed(self) -> set[str]:
        """The settings that are not as ssh has them out of the box."""
        names = self.settings.keys() | self.defaults.keys()
        return {name for name in names if self.settings.get(name) != self.defaults.get(name)}

    @property
    def ciphers(self) -> list[str]:
        """AES-GCM moves bulk data about twice as fast as ssh's first choice."""
        ciphers = self.get("ciphers").split(",")
        if "ciphers" in self.changed():
            return ciphers
        return sorted(ciphers, key=lambda cipher: "-gcm" not in cipher)

    @property
    def connect_timeout_s(self) -> int:
        chosen = self.get("connecttimeout")
        return (int(chosen) if chosen.isdigit() else 0) or CONNECT_TIMEOUT_S

    @property
    def login_timeout_s(self) -> int:
        return max(LOGIN_TIMEOUT_S, self.connect_timeout_s + 5)

    @property
    def address(self) -> str:
        return f"{self.get('hostname')} port {self.get('port')}"

    @property
    def identity_files(self) -> list[Path]:
        """Those that exist. For ssh, ~ is the password file's home, whatever HOME says."""
        home = pwd.getpwuid(os.getuid()).pw_dir
        names = self.settings.get("identityfile", [])
        paths = (Path(home + name[1:] if name.startswith("~/") else name) for name in names)
        return [path for path in paths if os.path.exists(path)]

    @property
    def agent_socket(self) -> str | None:
        socket = self.get("identityagent") or "SSH_AUTH_SOCK"
        if socket == "SSH_AUTH_SOCK" or socket.startswith("$"):
            socket = self.env.get(socket.lstrip("$"), "")
        return socket if os.path.exists(socket) else None

    @property
    def has_own_master(self) -> bool:
        """Whether the user keeps a shared connection open, as after a two-factor login."""
        return os.path.exists(self.get("controlpath"))

    def as_typed(self, program: str = "ssh") -> str:
        return shlex.join([program, *self.chosen, self.destination])

    def ssh(self, *options: str) -> list[str]:
        """The system ssh, up to the remote command. Of two values for an option, the first wins."""
        resolved = {
            "Ciphers": ",".join(self.ciphers),
            "ConnectTimeout": str(self.connect_timeout_s),
            **{name: self.defaults[name][0] for name in self.changed() if name in _RESET_IF_SET},
        }
        fixed = _as_options(_UNATTENDED | resolved)
        return ["ssh", *options, *fixed, *self.chosen, "--", self.destination]

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Hold one of the few places for logins that begin at the same server."""
        first_hop = self.get("proxyjump").partition(",")[0] or self.get("proxycommand")
        taken = _turns[first_hop or self.address]
        while sum(time.monotonic() < until for until in taken.values()) >= _LOGINS_AT_ONCE:
            await asyncio.sleep(0.02)
        taken[ticket := object()] = time.monotonic() + _TURN_S
        try:
            yield
        finally:
            del taken[ticket]

    async def ask(self, *command: str) -> tuple[int, str]:
        """The status and stdout of a quick helper here, such as ssh-keygen."""
        try:
            status, printed, _ = await _capture(command, self.env)
        except FileNotFoundError:
            return 127, ""
        return status, printed


async def find_route(node: Node, access: Access) -> Route:
    assert node.ssh
    # A jump host's ssh does not inherit BatchMode, and must not open a password dialog.
    env = {"PATH": os.defpath, **access.env, "SSH_ASKPASS_REQUIRE": "never"}
    env.pop("DISPLAY", None)
    given = {"-F": env.get("POOL_SSH_CONFIG"), "-p": node.port, "-i": node.identity}
    chosen = [word for flag, value in given.items() if value for word in (flag, str(value))]
    destination = re.sub(r"^([^/]*@)?\[(.*)\]$", r"\1\2", node.ssh)
    settings, defaults = await asyncio.gather(
        _resolve(node, [*chosen, "--", destination], env), _ssh_defaults(node, access, env)
    )
    return Route(node, env, chosen, destination, settings, defaults)


async def _ssh_defaults(node: Node, access: Access, env: Mapping[str, str]) -> Settings:
    async with access.asking_defaults:
        if not access.ssh_defaults:
            access.ssh_defaults = await _resolve(node, ["-F", os.devnull, "any"], env)
    return access.ssh_defaults


async def _resolve(node: Node, arguments: list[str], env: Mapping[str, str]) -> Settings:
    command = ["ssh", "-G", *_as_options(_UNATTENDED), *arguments]
    try:
        status, printed, said = await asyncio.wait_for(_capture(command, env), LOGIN_TIMEOUT_S)
    except FileNotFoundError:
        cause, fix = "this machine has no `ssh` on its PATH.", "Install the OpenSSH client."
        raise LinkError(node.name, cause, fix, refused=True) from None
    except asyncio.TimeoutError:
        fix = "Look for a slow `Match exec` in your SSH configuration."
        raise LinkError(node.name, f"`ssh -G {node.ssh}` did not finish.", fix) from None
    if status:
        fix = f"Correct the node's `ssh` or your SSH configuration until `ssh -G {node.ssh}` works."
        raise LinkError(node.name, f"ssh rejects its settings: {said}", fix, refused=True)
    settings: Settings = {}
    for line in printed.splitlines():
        name, _, value = line.partition(" ")
        settings.setdefault(name.lower(), []).append(value)
    return settings


def _as_options(values: Mapping[str, str]) -> list[str]:
    return [f"-o{name}={value}" for name, value in values.items()]


async def _capture(command: Sequence[str], env: Mapping[str, str]) -> tuple[int, str, str]:
    child = await asyncio.create_subprocess_exec(
        *command,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env=env,
        start_new_session=True,
    )
    try:
        printed, said = await child.communicate()
    finally:
        if child.returncode is None:
            child.kill()
    return await child.wait(), os.fsdecode(printed), said.decode(errors="replace").strip()
