import asyncio
import os
import random
import shutil
import subprocess
import sys

import pytest

from pool.transport import shell
from pool.transport.link import LinkError

pytestmark = pytest.mark.usefixtures("echo_agent")
CLIENTS = ["asyncssh", "openssh"]
ODD = "a b 'c' \"d\" $HOME `x` \\ \\\\ !! *;#ü"


async def returned(link, count):
    frames = []
    while len(frames) < count:
        frames += await link.receive()
    return frames


@pytest.mark.parametrize("client", [*CLIENTS, "local"])
async def test_frames_cross_unchanged_and_in_order(network, tmp_path, client):
    if client == "local":
        link, _ = await network.connect("local", str(tmp_path / "root"), ssh=None)
    else:
        network.serve()
        link, _ = await network.connect(ssh_client=client)
    assert link.client == client
    sizes = [0, 1, 5 << 20, *range(300)]
    frames = [({"n": n}, random.Random(n).randbytes(size)) for n, size in enumerate(sizes)]
    for frame in frames:
        link.send(*frame)
    received, _ = await asyncio.gather(returned(link, len(frames)), link.drain())
    assert received == frames


@pytest.mark.parametrize("client", CLIENTS)
async def test_the_end_of_a_link_comes_with_the_agents_last_words(network, client):
    network.serve()
    link, _ = await network.connect(ssh_client=client)
    link.send({"type": "please crash"})
    with pytest.raises(LinkError, match=r"^m1: the link closed: the agent's last words"):
        await returned(link, 1)
    link.send({}, bytes(3 << 20))
    await link.drain()


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_cut_link_ends_and_frees_those_who_wait_to_send(network, client):
    server = network.serve()
    relay = server.relay()
    network.add(server.host_block("m1", Port=relay.port))
    link, _ = await network.connect(ssh_client=client)
    relay.silence()
    link.send({}, bytes(30 << 20))
    draining = asyncio.create_task(link.drain())
    assert not (await asyncio.wait([draining], timeout=0.1))[0]
    relay.close()
    with pytest.raises(LinkError) as caught:
        await returned(link, 1)
    assert not caught.value.refused
    await draining


async def test_the_local_agent_runs_on_this_python_without_the_callers_secrets(network, tmp_path):
    network.access.env["SECRET"] = "x"
    _, start = await network.connect("local", str(tmp_path / "root"), ssh=None)
    assert start["python"] == sys.executable
    assert "SECRET" not in start["env"]


async def test_code_is_installed_once_and_repaired_when_damaged(network):
    home = network.serve().home
    (home / "json.py").write_text("raise SystemExit('a file at home shadowed a module')")
    _, start = await network.connect(root=f"~/{ODD}")
    assert start["root"] == str(home / ODD)
    assert (home / ODD).stat().st_mode & 0o777 == 0o700
    gateway = home / ODD / "code" / start["code"] / "poolagent/gateway.py"
    installed = gateway.stat()
    await network.connect(root=f"~/{ODD}")
    assert gateway.stat().st_ino == installed.st_ino
    gateway.write_text("")
    await network.connect(root=f"~/{ODD}")
    assert gateway.stat().st_size == installed.st_size


@pytest.mark.parametrize("name", ["sh", "bash", "zsh", "tcsh", "fish"])
def test_every_login_shell_reads_a_command_alike(name, tmp_path):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    words = [ODD, "", "'", "\\", "!", "!a", "~", "{a,b}", "%1", "\\'"]
    line = shell.join(shell.marked("MARK", shell.searching(["printf", "%s\\n", *words])))
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "LANG": "C.UTF-8"}
    printed = subprocess.check_output([name, "-c", line], env=env, text=True)
    assert printed.splitlines() == ["MARK", *words]


async def test_python_is_found_at_home_and_on_the_login_shells_path(network):
    home = network.serve(env={"SHELL": "/bin/sh"}).home
    (home / "bin").mkdir()
    (home / "bin/snake").symlink_to(os.path.realpath(sys.executable))
    (home / ".profile").write_text("echo hello; PATH=$HOME/bin:$PATH")
    for python in ("~/bin/snake", "bin/snake", "snake"):
        _, start = await network.connect(python=python)
        assert start["python"].endswith("bin/snake")


async def test_a_launcher_goes_before_python(network, tmp_path):
    network.serve()
    for ssh in ("m1", None):
        launcher = ["env", f"LAUNCHED={ODD}"]
        _, start = await network.connect(root=str(tmp_path / "root"), launcher=launcher, ssh=ssh)
        assert start["env"]["LAUNCHED"] == ODD


async def test_a_missing_or_old_python_and_an_unwritable_root_are_named(network):
    home = network.serve().home
    with pytest.raises(LinkError, match="m1: python9 was not found there") as caught:
        await network.connect(python="python9")
    assert caught.value.refused
    assert "set `python`" in caught.value.fix

    old = home / "old"
    old.write_text(
        f'#!/bin/sh\nexec {sys.executable} -c "import sys, json; sys.version_info = (3, 6); '
        "sys.version = '3.6.8 x'; $3\"\n"
    )
    old.chmod(0o755)
    with pytest.raises(LinkError, match=r"too old \(3\.6\.8\)"):
        await network.connect(python="~/old")

    with pytest.raises(LinkError, match=r"cannot write to .*/old/root: Not a directory"):
        await network.connect(root="~/old/root")
