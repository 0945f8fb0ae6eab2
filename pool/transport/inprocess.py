"""Logging in with asyncssh: no child process, and a quarter of the system ssh's login time."""

import asyncio
import contextlib
import fnmatch
import os
import socket
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import asyncssh
from asyncssh.encryption import get_encryption_algs
from asyncssh.kex import get_kex_algs
from asyncssh.mac import get_mac_algs

from pool.transport.channel import Channel, Sink, Source
from pool.transport.diagnosis import diagnose, refusal
from pool.transport.route import Route

_FAMILIES = {"any": socket.AF_UNSPEC, "inet": socket.AF_INET, "inet6": socket.AF_INET6}


class Denied(Exception):
    """The login was refused, but the system ssh has credentials that asyncssh could not offer."""


async def open_channel(route: Route, host_keys: list[str], command: str) -> Channel | None:
    """Run `command` on the peer. None means that the system ssh may do better."""
    keys = _load_keys(route)
    has_every_key = len(keys) == len(route.identity_files)
    agent = None if route.get("identitiesonly") == "yes" else route.agent_socket
    # Given no key file, asyncssh would look for some of its own choosing.
    if not keys or not (has_every_key or agent):
        return None
    try:
        options = _options(route, host_keys, keys, agent)
        sock = await _dial(route)
        connection = await asyncssh.connect(sock=sock, **options)
    except asyncssh.PermissionDenied:
        # Servers lock out an address after a few failures, so no second try without a new hope.
        if has_every_key and not await _has_kerberos_ticket(route):
            denial = f"{route.get('user')}@{route.get('hostname')}: Permission denied."
            raise await refusal(route, denial) from None
        raise Denied from None
    except (asyncssh.Error, OSError, ValueError):
        return None
    with contextlib.ExitStack() as unless_started, contextlib.suppress(asyncssh.Error, OSError):
        unless_started.callback(connection.abort)
        asyncio.get_running_loop().call_soon(_acknowledge_at_once, sock)
        stdin, stdout, stderr = await connection.open_session(
            command, encoding=None, env=_session_env(route), request_pty=False, window=16 << 20
        )
        unless_started.pop_all()
        streams = _Writer(stdin), _Reader(stdout), _Reader(stderr)
        return Channel("asyncssh", *streams, connection.abort)
    return None


def _acknowledge_at_once(sock: socket.socket) -> None:
    """sshd holds a new session back until its earlier packets are acknowledged: 40 ms, normally."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


async def _dial(route: Route) -> socket.socket:
    """Connect apart from logging in, so that a host that is off is not waited for twice."""
    loop = asyncio.get_running_loop()
    family = _FAMILIES[route.get("addressfamily")]
    try:
        addresses = await loop.getaddrinfo(
            route.get("hostname"), route.get("port"), family=family, type=socket.SOCK_STREAM
        )
    except socket.gaierror:
        raise await diagnose(route, f"Could not resolve hostname {route.get('hostname')}") from None
    for address_family, *_, address in addresses:
        with contextlib.ExitStack() as unless_connected:
            try:
                sock = unless_connected.enter_context(socket.socket(address_family))
                sock.setblocking(False)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                limit_s = route.connect_timeout_s / len(addresses)
                await asyncio.wait_for(loop.sock_connect(sock, address), limit_s)
            except (OSError, asyncio.TimeoutError) as error:
                number = getattr(error, "errno", None)
                reason = os.strerror(number) if number else "Connection timed out"
            else:
                unless_connected.pop_all()
                return sock
    raise await diagnose(route, f"connect to host {route.address}: {reason}")


def _options(
    route: Route, host_keys: list[str], keys: list[asyncssh.SSHKey], agent: str | None
) -> dict[str, Any]:
    return {
        "config": None,
        "username": route.get("user"),
        "known_hosts": ([asyncssh.import_public_key(key) for key in host_keys], [], []),
        "x509_trusted_certs": None,
        "client_keys": keys,
        "agent_path": agent,
        "preferred_auth": ["publickey"],
        "gss_host": None,
        "kex_algs": _supported(route.get("kexalgorithms").split(","), get_kex_algs()),
        "mac_algs": _supported(route.get("macs").split(","), get_mac_algs()),
        "encryption_algs": _supported(route.ciphers, get_encryption_algs()),
        "compression_algs": ["none"],
        "login_timeout": 0,
        "keepalive_interval": int(route.get("serveraliveinterval")),
        "keepalive_count_max": int(route.get("serveralivecountmax")),
    }


def _supported(wanted: Iterable[str], known: Iterable[bytes]) -> list[str]:
    names = {name.decode() for name in known}
    if not (common := [name for name in wanted if name in names]):
        raise ValueError("asyncssh has none of the chosen algorithms")
    return common


def _load_keys(route: Route) -> list[asyncssh.SSHKey]:
    """The key files that need no passphrase, certificate or device, and that ssh would use."""
    keys = []
    for path in route.identity_files:
        with contextlib.suppress(OSError, ValueError):
            if path.stat().st_mode & 0o077 or os.path.exists(f"{path}-cert.pub"):
                continue
            key = asyncssh.read_private_key(path, unsafe_skip_rsa_key_validation=True)
            if not key.get_algorithm().startswith("sk-"):
                keys.append(key)
    return keys


async def _has_kerberos_ticket(route: Route) -> bool:
    return route.get("gssapiauthentication") == "yes" and not (await route.ask("klist", "-s"))[0]


def _session_env(route: Route) -> list[bytes]:
    patterns = route.settings.get("sendenv", [])
    names = {name for pattern in patterns for name in fnmatch.filter(route.env, pattern)}
    sent = [f"{name}={route.env[name]}" for name in sorted(names)]
    return [os.fsencode(pair) for pair in (*sent, *route.settings.get("setenv", []))]


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except asyncssh.Error as error:
        raise ConnectionError(error.reason) from None


class _Reader:
    def __init__(self, stream: Source) -> None:
        self._stream = stream

    async def read(self, size: int) -> bytes:
        with _as_os_error():
            return await self._stream.read(size)


class _Writer:
    def __init__(self, stream: Sink) -> None:
        self._stream = stream

    def write(self, data: bytes) -> None:
        self._stream.write(data)

    async def drain(self) -> None:
        with _as_os_error():
            await self._stream.drain()
