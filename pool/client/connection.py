"""Reaching a workspace's coordinator, and starting it if there is none."""

import json
import os
import socket
import time
from collections.abc import Iterator, Mapping
from typing import Any

from pool import errors, launch
from pool.config.workspace import Workspace
from pool.errors import PoolError, TryLater, UsageError

PATIENCE_S = 60.0


class NoCoordinator(PoolError):
    """None runs, and the call is not one that starts it."""


class Connection:
    """Holds no socket: each call gets its own, which makes it safe in any thread."""

    def __init__(
        self, workspace: Workspace, cwd: str | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        self.workspace = workspace
        self._cwd = cwd
        self._env = os.environ if env is None else env

    def encode(self, call: str, args: dict[str, Any]) -> bytes:
        caller = {"cwd": self._cwd or os.getcwd(), "env": dict(self._env)}
        try:
            return json.dumps({"call": call, "args": args, "caller": caller}).encode() + b"\n"
        except (TypeError, ValueError, RecursionError) as error:
            raise UsageError(f"Options and parameters must be JSON values: {error}.") from None

    def connect(self, start: bool = True) -> socket.socket:
        for _ in self._tries("answer"):
            if self.workspace.root in launch.early or not launch.is_running(self.workspace):
                if not start:
                    raise NoCoordinator("No coordinator is running.")
                self._start()
            if connected := self._dial():
                return connected
        raise AssertionError("unreachable")

    def wait_for_exit(self, address_stamp: int | None) -> None:
        """Another command may start the next coordinator at once; it writes a new address."""
        for _ in self._tries("stop"):
            succeeded = self.address_stamp() not in (address_stamp, None)
            if succeeded or not launch.is_running(self.workspace):
                return

    def address_stamp(self) -> int | None:
        try:
            return self.workspace.address_file.stat().st_mtime_ns
        except OSError:
            return None

    def _tries(self, verb: str) -> Iterator[None]:
        started = time.monotonic()
        while (waited_s := time.monotonic() - started) < PATIENCE_S:
            yield
            time.sleep(min(0.05, 0.002 + waited_s / 20))
        raise TryLater(
            f"The coordinator of {self.workspace.root} did not {verb} within {PATIENCE_S:.0f} s. "
            f"See {self.workspace.log_file}."
        )

    def _dial(self) -> socket.socket | None:
        connected = socket.socket(socket.AF_UNIX)
        try:
            address = self.workspace.address_file.read_bytes().rstrip(b"\n")
            # A request carries the caller's environment, and anyone could take over a stale path.
            if os.stat(address).st_uid == self.workspace.address_file.stat().st_uid:
                connected.connect(address)
                return connected
        except OSError:
            pass
        connected.close()
        return None

    def _start(self) -> None:
        process = launch.early.pop(self.workspace.root, None) or launch.launch(self.workspace)
        assert process.stdout
        with process.stdout:
            greeting = process.stdout.readline()
        if greeting:
            if error := json.loads(greeting).get("error"):
                raise error_from(error)
        elif process.wait() > 0:
            raise PoolError(f"The coordinator could not start. See {self.workspace.log_file}.")


def error_from(error: dict[str, str]) -> PoolError:
    kind: type[PoolError] = getattr(errors, error["kind"], PoolError)
    return kind(error["message"])
