import asyncio
import os
import random
import shutil
import subprocess
import sys

import pytest

from pool.config.nodes import Node
from pool.transport.rsync import Rsync, TransferError

NAMES = ["plain", "#1", ";x", "-rf", "a:b", "it's $x", "ü", "new\nline", "*", os.fsdecode(b"\xff")]
MIB = 1 << 20


@pytest.fixture
async def rsync(network):
    rsync = Rsync(Node(name="m" * 200, ssh="m1"), network.access)
    yield rsync
    await rsync.close()


@pytest.fixture(params=["by rsync", "poured"])
def either_way(request, monkeypatch):
    if request.param == "poured":
        monkeypatch.setattr("pool.transport.rsync.POURED_BYTES", 1)
    return request.param


@pytest.fixture
def there(tmp_path):
    folder = tmp_path / "a 'root' \"of\" $HOME\\ !* ü" / ("long" * 50)
    folder.mkdir(parents=True)
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def make_files(folder, names, size=1000):
    folder.mkdir()
    files = {name: folder / f"source {n}" for n, name in enumerate(names)}
    for n, path in enumerate(files.values()):
        path.write_bytes(random.Random(n).randbytes(size))
        path.chmod(0o444)
    return files


async def round_trip(rsync, folder, there, names=NAMES):
    files = make_files(folder, names)
    await rsync.push(files, str(there))
    await rsync.pull(str(there), dict.fromkeys(names, 1000), folder / "back")
    assert contents(folder / "back") == {name: path.read_bytes() for name, path in files.items()}


def fake_rsync(folder, script):
    """A PATH on which rsync is this script."""
    (folder / "bin").mkdir()
    (folder / "bin/rsync").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "bin/rsync").chmod(0o755)
    return f"{folder / 'bin'}:{os.environ['PATH']}"


async def test_odd_names_go_there_and_back_on_one_login(network, rsync, tmp_path, there):
    server = network.serve()
    await round_trip(rsync, tmp_path / "first", there)
    await round_trip(rsync, tmp_path / "second", there, [*reversed(NAMES), *map(str, range(500))])
    assert server.logins == 1
    await rsync.close()
    assert not list(network.access.sockets.iterdir())


async def test_a_poured_file_arrives_whole_or_is_an_error(network, rsync, tmp_path, there):
    eater = tmp_path / "eat"
    rc = f"echo Hello; test ! -e {eater} || dd bs=10 count=1 of=/dev/null"
    server = network.serve(ForceCommand=f'{rc}; eval "$SSH_ORIGINAL_COMMAND"')
    source = make_files(tmp_path / "it's $here", ["big"], MIB)["big"]
    await rsync.pour(source, "big", str(there))
    assert contents(there) == {"big": source.read_bytes()}
    eater.touch()
    with pytest.raises(TransferError, match="did not arrive whole"):
        await rsync.pour(source, "short", str(there))
    assert server.logins == 1


async def test_a_pipe_that_stalls_gives_way_to_rsync(network, rsync, tmp_path, there, monkeypatch):
    monkeypatch.setattr("pool.transport.rsync._STALL_S", 0.5)
    monkeypatch.setattr("pool.transport.rsync.POURED_BYTES", 1)
    stall = "case $SSH_ORIGINAL_COMMAND in *rsync*) ;; *) exec sleep 3;; esac"
    network.serve(ForceCommand=f'{stall}; eval "$SSH_ORIGINAL_COMMAND"')
    source = make_files(tmp_path / "files", ["big"], MIB)["big"]
    await rsync.pour(source, "big", str(there))
    await rsync.pull(str(there), {"big": MIB}, tmp_path / "back")
    assert contents(tmp_path / "back") == {"big": source.read_bytes()}


async def test_the_local_node_needs_no_rsync(network, tmp_path, there):
    network.access.env["PATH"] = ""
    await round_trip(Rsync(Node(name="local"), network.access), tmp_path / "files", there)


async def test_greetings_from_rc_files_do_no_harm(either_way, network, rsync, tmp_path, there):
    noise = "printf 'Hello\\nno newline'; echo Hi >&2"
    network.serve(ForceCommand=f'{noise}; eval "$SSH_ORIGINAL_COMMAND"')
    await round_trip(rsync, tmp_path / "files", there)


async def test_an_old_rsync_will_do_at_both_ends(network, rsync, tmp_path, there):
    new = "-s|--protect-args|--secluded-args|--mkpath|--info*|--append-verify|--compress-*|--old-*"
    refuse = f'for a; do case $a in {new}) echo "unknown option $a" >&2; exit 1;; esac; done'
    path = fake_rsync(tmp_path, f'{refuse}; exec {shutil.which("rsync")} --protocol=29 "$@"')
    network.serve(env={"PATH": path})
    network.access.env["PATH"] = path
    await round_trip(rsync, tmp_path / "files", there)


async def test_one_session_at_a_time_is_enough(network, rsync, tmp_path, there):
    server = network.serve(MaxSessions=1)
    await asyncio.gather(*(round_trip(rsync, tmp_path / n, there, [n]) for n in "abcdefgh"))
    assert server.logins < 12


@pytest.mark.parametrize("ssh", ["m1", None])
async def test_links_devices_and_paths_are_refused(either_way, network, tmp_path, there, ssh):
    network.serve()
    rsync = Rsync(Node(name="m1", ssh=ssh), network.access)
    (tmp_path / "secret").write_text("secret")
    (there / "link").symlink_to(tmp_path / "secret")
    (there / "folder").mkdir()
    os.mkfifo(there / "pipe")
    for name in ("link", "pipe", "folder", "../../secret", "absent"):
        with pytest.raises(TransferError, match=name):
            await rsync.pull(str(there), {name: 1000}, tmp_path / "back")
    await rsync.close()
    assert not [path for path in (tmp_path / "back").rglob("*") if not path.is_dir()]


@pytest.mark.parametrize("way", ["push", "pull"])
async def test_an_interrupted_transfer_resumes(either_way, network, rsync, tmp_path, there, way):
    server = network.serve()
    relay = server.relay()
    network.add(server.host_block("m1", Port=relay.port))
    source = make_files(tmp_path / "files", ["big"], 16 * MIB)["big"]

    def transfer():
        if way == "push":
            return rsync.push({source.name: source}, str(there))
        return rsync.pull(str(source.parent), {source.name: 16 * MIB}, there)

    relay.silence_after_bytes = 12 * MIB
    first = asyncio.create_task(transfer())
    while not (relay.silent and any(p.stat().st_size > 10 * MIB for p in there.rglob("source*"))):
        await asyncio.sleep(0.01)
    relay.cut()
    relay.heal()
    if (way, either_way) == ("pull", "poured"):
        await first
    else:
        with pytest.raises(TransferError) as caught:
            await first
        assert not caught.value.lasting
        await transfer()
    assert contents(there) == {source.name: source.read_bytes()}
    assert relay.bytes_out + relay.bytes_back < 20 * MIB


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo 'sh: rsync: not found' >&2; exit 127", "rsync was not found there"),
        (f"ulimit -f 8; trap '' XFSZ; exec {shutil.which('rsync')} \"$@\"", "a disk is full"),
    ],
)
async def test_lasting_trouble_is_named(network, rsync, tmp_path, there, script, words):
    network.serve(env={"PATH": fake_rsync(tmp_path, script)})
    with pytest.raises(TransferError, match=words) as caught:
        await rsync.push(make_files(tmp_path / "files", ["big"], MIB), str(there))
    assert caught.value.lasting
    assert caught.value.fix


async def test_a_refused_login_is_lasting(network, rsync, tmp_path, there):
    network.serve().known_hosts.write_text("")
    with pytest.raises(TransferError, match="host key is unknown") as caught:
        await rsync.push(make_files(tmp_path / "files", ["a"]), str(there))
    assert caught.value.lasting


def processes_naming(words):
    listing = subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], text=True)
    return [line for line in listing.splitlines() if words in line]


STUCK_PUSH = """
import asyncio, os, pathlib, sys
from pool.config.nodes import Node
from pool.transport.link import Access
from pool.transport.rsync import Rsync
access = Access(pathlib.Path(os.environ["SOCKETS"]), dict(os.environ))
asyncio.run(Rsync(Node(name="m1", ssh="m1"), access).push({"a": pathlib.Path(os.devnull)}, "/tmp"))
"""


@pytest.mark.parametrize("ending", ["cancel", "kill"])
async def test_nothing_outlives_its_task_or_process(network, rsync, tmp_path, ending):
    begun = tmp_path / "begun"
    network.serve(env={"PATH": fake_rsync(tmp_path, f"touch {begun}; exec cat >/dev/null")})
    sockets = str(network.access.sockets)
    if ending == "cancel":
        end = asyncio.create_task(rsync.push({"a": network.config}, str(tmp_path))).cancel
    else:
        env = {**network.access.env, "SOCKETS": sockets}
        end = (await asyncio.create_subprocess_exec(sys.executable, "-c", STUCK_PUSH, env=env)).kill
    while not begun.exists():
        await asyncio.sleep(0.01)
    assert any("rsync" in line for line in processes_naming(sockets))
    end()
    while [line for line in processes_naming(sockets) if ending == "kill" or "rsync" in line]:
        await asyncio.sleep(0.01)
