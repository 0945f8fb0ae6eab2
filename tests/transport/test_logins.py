import asyncio
import contextlib
import shlex
import struct
import subprocess
from socket import SO_LINGER, SOL_SOCKET

import pytest

from pool.config.nodes import Node
from pool.transport import route
from pool.transport.link import LinkError
from tests.sshd import keygen

pytestmark = pytest.mark.usefixtures("echo_agent")
both_clients = pytest.mark.parametrize("client", ["auto", "openssh"])


async def failure(network, **keys):
    with pytest.raises(LinkError) as caught:
        await network.connect(**keys)
    assert str(caught.value).startswith("m1: ")
    assert caught.value.fix in str(caught.value)
    return caught.value


async def test_plain_settings_use_asyncssh_and_the_rest_the_system_ssh(network):
    server = network.serve(AcceptEnv="LC_* GIVEN")
    network.access.env["LC_PAPER"] = "C"
    personal = {"RequestTTY": "force", "RemoteCommand": "false", "ForwardAgent": "yes"}
    network.add(server.host_block("m1", SendEnv="LC_*", SetEnv="GIVEN=1", **personal))
    for client, used in (("auto", "asyncssh"), ("openssh", "openssh")):
        link, start = await network.connect(ssh_client=client)
        assert (link.client, start["env"]["LC_PAPER"], start["env"]["GIVEN"]) == (used, "C", "1")
    network.add("Host m1\n  BindAddress 127.0.0.1\n")
    link, _ = await network.connect()
    assert link.client == "openssh"


async def test_aes_gcm_is_preferred_unless_the_user_chose(network):
    node = Node(name="m1", ssh="m1")
    assert "-gcm" in (await route.find_route(node, network.access)).ciphers[0]
    network.add("Ciphers aes256-ctr,aes128-gcm@openssh.com\n")
    assert (await route.find_route(node, network.access)).ciphers[0] == "aes256-ctr"


async def test_hashed_and_malformed_known_hosts_are_read_as_ssh_reads_them(network):
    known = network.serve().known_hosts
    subprocess.run(["ssh-keygen", "-H", "-f", known], check=True, capture_output=True)
    known.write_text("rubbish\n" + known.read_text())
    link, _ = await network.connect()
    assert link.client == "asyncssh"


@both_clients
async def test_unknown_changed_and_revoked_host_keys_are_told_apart(network, tmp_path, client):
    server = network.serve()
    good = server.known_hosts.read_text()
    host, _, key = good.partition(" ")
    cases = {
        "is unknown": "",
        "is revoked": f"{good}@revoked * {key}",
        "has changed": f"{host} {keygen(tmp_path / 'other')}",
    }
    for verdict, text in cases.items():
        server.known_hosts.write_text(text)
        error = await failure(network, ssh_client=client)
        assert f"host key {verdict}" in str(error)
        assert error.refused
    assert server.logins == 0
    subprocess.run(shlex.split(error.fix.split("`")[1]), check=True, capture_output=True)
    assert host not in server.known_hosts.read_text()


async def test_no_known_hosts_file_does_not_turn_the_check_off(network):
    network.serve(settings={"UserKnownHostsFile": "none"})
    assert "host key is unknown" in str(await failure(network))


async def test_accept_new_records_the_key(network):
    server = network.serve(settings={"StrictHostKeyChecking": "accept-new"})
    server.known_hosts.write_text("")
    assert [(await network.connect())[0].client for _ in range(2)] == ["openssh", "asyncssh"]


@both_clients
async def test_a_wrong_key_costs_one_failed_login(network, client):
    server = network.serve()
    server.authorized_keys.write_text("")
    error = await failure(network, ssh_client=client)
    assert "login refused" in str(error)
    assert "ssh-copy-id" in error.fix
    assert error.refused
    while not server.refusals:
        await asyncio.sleep(0.01)
    assert server.refusals == 1


async def test_trouble_with_key_files_is_named(network, tmp_path):
    server = network.serve(settings={"IdentityFile": tmp_path / "locked"})
    server.authorized_keys.write_text(keygen(tmp_path / "locked", "a passphrase"))
    assert "needs a passphrase and no SSH agent is running" in str(await failure(network))
    assert "does not exist" in str(await failure(network, identity=str(tmp_path / "typo")))
    (tmp_path / "locked").chmod(0o644)
    assert "chmod 600" in (await failure(network)).fix


async def test_a_host_that_is_not_listening_may_be_tried_again(network):
    server = network.serve()
    server.stop()
    for client in ("auto", "openssh"):
        error = await failure(network, ssh_client=client)
        assert f"port {server.port}: Connection refused" in str(error)
        assert not error.refused
    server.start()
    await network.connect()


async def test_a_broken_ssh_config_is_named(network):
    network.add("Nonsense yes\n")
    assert "line 1: Bad configuration option" in str(await failure(network))


async def test_hanging_logins_are_reported_and_hold_up_no_other(network, monkeypatch):
    monkeypatch.setattr(
        route.Route, "login_timeout_s", property(lambda r: 2 + 60 * bool(r.node.port))
    )
    monkeypatch.setattr(route, "_TURN_S", 0.2)
    server = network.serve(ForceCommand="echo Welcome; exec cat >/dev/null")
    hanging = [asyncio.create_task(network.connect(port=server.port)) for _ in range(6)]
    while server.logins < 6:
        await asyncio.sleep(0.01)
    assert "the login hangs" in str(await failure(network))
    assert not any(task.done() for task in hanging)
    for task in hanging:
        task.cancel()


async def test_many_logins_get_through_one_strict_jump_host(network):
    jump = network.serve("jump", MaxStartups=6)
    network.serve(settings={"ProxyJump": "jump"})
    await asyncio.gather(*(network.connect() for _ in range(12)))
    assert jump.logins == 12


async def test_a_shared_connection_of_the_users_is_reused(network):
    socket = network.access.sockets / "own"
    server = network.serve(settings={"ControlPath": socket})
    with subprocess.Popen(["ssh", "-F", network.config, "-MN", "m1"]) as master:
        try:
            while not socket.exists():
                await asyncio.sleep(0.01)
            server.authorized_keys.write_text("")
            await network.connect()
        finally:
            master.terminate()
    assert server.logins == 1


async def test_a_reset_at_any_step_of_a_login_is_only_a_failed_login(network):
    server = network.serve()
    steps = []

    async def forward(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(server.address, server.port)
        # Only the first connection is reset, so that the login can be tried again.
        left = steps.pop() if steps else -1

        async def pump(source, sink, counts):
            nonlocal left
            with contextlib.suppress(OSError):
                while (data := await source.read(1 << 16)) and (left := left - counts):
                    sink.write(data)
            with contextlib.suppress(OSError):
                linger = struct.pack("ii", 1, 0)
                writer.get_extra_info("socket").setsockopt(SOL_SOCKET, SO_LINGER, linger)
            sink.transport.abort()
            writer.transport.abort()

        await asyncio.gather(pump(reader, far_writer, 1), pump(far_reader, writer, 0))

    async with await asyncio.start_server(forward, server.address, 0) as relay:
        server.trust(port := relay.sockets[0].getsockname()[1])
        network.add(server.host_block("m1", Port=port))
        reached = 0
        for step in range(1, 13):
            steps[:] = [step]
            with contextlib.suppress(LinkError):
                link, _ = await network.connect()
                link.close()
                reached += 1
    assert reached
