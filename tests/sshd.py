"""A real sshd on loopback, run as the current user, and a relay that plays a bad network."""

import contextlib
import getpass
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

SSHD = shutil.which("sshd", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin")


def keygen(path, passphrase=""):
    """Make a key pair and return its public line."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


def family_of(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def free_port(address="127.0.0.1"):
    with socket.create_server((address, 0), family=family_of(address)) as probe:
        return probe.getsockname()[1]


class Sshd:
    """Started on creation. `options` are lines of sshd_config, such as `MaxSessions=2`.

    Sessions get `home` as HOME, and `env`. With `shell`, that program runs their commands, as it
    would as the login shell. Write `host_block(...)` to a file and name it in POOL_SSH_CONFIG.
    """

    def __init__(self, folder, *, address="127.0.0.1", env=None, shell=None, **options):
        self.folder = Path(folder)
        self.address = address
        self.user = getpass.getuser()
        self.home = self.folder / "home"
        self.key = self.folder / "login_key"
        self.host_key = self.folder / "host_key"
        self.authorized_keys = self.folder / "authorized_keys"
        self.known_hosts = self.folder / "known_hosts"
        self.log = self.folder / "sshd.log"
        self.home.mkdir(parents=True)
        self.authorized_keys.write_text(keygen(self.key))
        self._public_key = keygen(self.host_key)
        env = {"HOME": self.home, **({"SHELL": shell} if shell else {}), **(env or {})}
        self._options = {
            "HostKey": f'"{self.host_key}"',
            "AuthorizedKeysFile": f'"{self.authorized_keys}"',
            "PidFile": "none",
            "StrictModes": "no",
            "UsePAM": "no",
            "PasswordAuthentication": "no",
            "KbdInteractiveAuthentication": "no",
            "PermitUserRC": "no",
            "SetEnv": " ".join(f'"{name}={value}"' for name, value in env.items()),
            **({"ForceCommand": f'exec {shell} -c "$SSH_ORIGINAL_COMMAND"'} if shell else {}),
            **options,
        }
        self._relays = []
        self._process = None
        # Another process may take a free port before sshd does.
        for tries_left in (2, 1, 0):
            self.port = free_port(address)
            try:
                self.start()
                break
            except RuntimeError:
                if not tries_left:
                    raise
        self.trust(self.port)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def start(self):
        """Listen again, on the same port and with the same keys."""
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        options = {"ListenAddress": f"[{self.address}]:{self.port}", **self._options}
        # All tests come from one address, which sshd 9.8 and later would soon lock out.
        trial = self._command(options, "-t", "-oPerSourcePenalties=no")
        if subprocess.run(trial, capture_output=True).returncode == 0:
            options["PerSourcePenalties"] = "no"
        listened = self._logged("Server listening")
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command(options, "-D", "-e"), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        while self._logged("Server listening") == listened:
            if self._process.poll() is not None:
                raise RuntimeError(f"sshd did not start:\n{self.log.read_text()}")
            time.sleep(0.005)

    def stop(self):
        """Stop listening and drop every connection. What the sessions started is left alone."""
        if self._process is None:
            return
        self._process.send_signal(signal.SIGSTOP)
        for pid in _servers_under(self._process.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        self._process = None

    def close(self):
        self.stop()
        for relay in self._relays:
            relay.close()

    def relay(self):
        """A new relay to this server. Reach it with `host_block(name, Port=relay.port)`."""
        relay = Relay(self.address, self.port)
        self._relays.append(relay)
        self.trust(relay.port)
        return relay

    def host_block(self, name, **settings):
        """A `Host` block for an ssh config. A setting of None is left out."""
        settings = {
            "HostName": self.address,
            "Port": self.port,
            "User": self.user,
            "IdentityFile": f'"{self.key}"',
            "UserKnownHostsFile": f'"{self.known_hosts}"',
            **settings,
        }
        lines = (f"  {key} {value}\n" for key, value in settings.items() if value is not None)
        return f"Host {name}\n{''.join(lines)}"

    @property
    def logins(self):
        return self._logged("Accepted publickey")

    @property
    def refusals(self):
        return self._logged("authenticating user")

    def _logged(self, words):
        return self.log.read_text(errors="replace").count(words) if self.log.exists() else 0

    def trust(self, port):
        with self.known_hosts.open("a") as file:
            file.write(f"[{self.address}]:{port} {self._public_key}")

    def _command(self, options, *flags):
        config = self.folder / "sshd_config"
        config.write_text("".join(f"{key} {value}\n" for key, value in options.items()))
        return [SSHD, *flags, "-f", config]


def _servers_under(parent):
    """The sshd processes that descend from `parent`."""
    listing = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,comm="], text=True)
    rows = [line.split(None, 2) for line in listing.splitlines()]
    found = [parent]
    for known in found:
        found += [int(pid) for pid, ppid, name in rows if int(ppid) == known and "sshd" in name]
    return found[1:]


class Relay:
    """Forwards TCP to one port, counting the bytes each way."""

    def __init__(self, address, port):
        self.bytes_out = 0
        self.bytes_back = 0
        self.silence_after_bytes = None
        self._target = (address, port)
        self._flowing = threading.Event()
        self._flowing.set()
        self._sockets = []
        self._listener = socket.create_server((address, 0), family=family_of(address))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def silent(self):
        return not self._flowing.is_set()

    def silence(self):
        """Pass nothing and close nothing, like Wi-Fi that has dropped."""
        self._flowing.clear()

    def heal(self):
        self.silence_after_bytes = None
        self._flowing.set()

    def cut(self):
        """Close every open connection. New ones are still accepted."""
        sockets, self._sockets = self._sockets, []
        for sock in sockets:
            _hang_up(sock)

    def close(self):
        _hang_up(self._listener)
        self._listener.close()
        self.cut()
        self.heal()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[near], daemon=True).start()

    def _serve(self, near):
        self._flowing.wait()
        with near, contextlib.suppress(OSError), socket.create_connection(self._target) as far:
            self._sockets += [near, far]
            back = threading.Thread(target=self._pump, args=[far, near, "bytes_back"], daemon=True)
            back.start()
            self._pump(near, far, "bytes_out")
            back.join()

    def _pump(self, source, sink, counter):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                limit = self.silence_after_bytes
                if limit is not None and self.bytes_out + self.bytes_back > limit:
                    self.silence()
                self._flowing.wait()
                sink.sendall(data)
                setattr(self, counter, getattr(self, counter) + len(data))
        self._flowing.wait()
        _hang_up(sink)


def _hang_up(sock):
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
