"""Whatever stands between the primary and a peer, with default settings and the real command."""

import hashlib
import os
import random
import shutil
import socket
import subprocess
import sys

import pytest

from tests.harness import Harness, wait_until
from tests.sshd import keygen

LARGE = random.Random(0).randbytes(5 << 20)


def add_peer(pool, name="m1", host=None, keys=None, **options):
    server = pool.sshd(name[:20], **options)
    pool.add_host(server.host_block(name[:20], **(host or {})))
    pool.node("local", slots=0)
    pool.node(name, **{"ssh": name[:20], "slots": 2, "python": sys.executable, **(keys or {})})
    return server


def copy_large_files(pool, count=1, on="m1"):
    """A job that needs rsync in both directions."""
    for number in range(count):
        pool.write(f"in/{number}", LARGE + bytes([number]))
    command = ("--input", "in", "--output", "out", "--", "cp", "{input}", "{outdir}/{name}")
    pool.run("exec", "--on", on, *command)
    for number in range(count):
        copied = (pool.cwd / f"out/{number}").read_bytes()
        assert hashlib.md5(copied).digest() == hashlib.md5(LARGE + bytes([number])).digest()


def complaint(pool):
    return pool.run("exec", "--", "true", status=75).stderr


def path_with(pool, script):
    folder = pool.folder / "bin"
    folder.mkdir()
    (folder / "rsync").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "rsync").chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def test_tight_limits_on_logins_and_sessions_still_run_16_slots(pool):
    server = add_peer(pool, keys={"slots": 16}, MaxStartups=2, MaxSessions=2)
    copy_large_files(pool, 16)
    assert server.logins <= 4


@pytest.mark.parametrize(
    ("shell", "rc_file"),
    [("bash", ".bashrc"), ("tcsh", ".tcshrc"), ("fish", ".config/fish/config.fish")],
)
def test_any_login_shell_may_print_a_greeting(pool, shell, rc_file):
    if not (program := shutil.which(shell)):
        pytest.skip(f"{shell} is not installed")
    rc = pool.folder / "m1/home" / rc_file
    add_peer(pool, keys={"root": "~/it's a \\ root!"}, shell=program, env={"BASH_ENV": rc})
    rc.parent.mkdir(parents=True, exist_ok=True)
    rc.write_text("echo Welcome\nprintf 'no newline'\ntouch ~/greeted\n")
    copy_large_files(pool)
    assert (pool.folder / "m1/home/greeted").exists()


def test_an_alias_with_a_port_and_a_jump_host(pool):
    jump = pool.sshd("jump")
    pool.add_host(jump.host_block("jump"))
    server = add_peer(pool, host={"ProxyJump": "jump"})
    copy_large_files(pool)
    assert jump.logins == server.logins == 2


def test_an_ipv6_address(pool):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    server = add_peer(pool, address="::1")
    pool.add_host(f"Host ::1\n  UserKnownHostsFile {server.known_hosts}\n")
    pool.node("m1", ssh=f"{server.user}@[::1]", port=server.port, identity=str(server.key))
    copy_large_files(pool)


def test_unknown_and_changed_host_keys_are_refused_each_with_its_fix(pool):
    server = add_peer(pool)
    known = server.known_hosts.read_text()
    server.known_hosts.write_text("")
    said = complaint(pool)
    assert "m1: its host key is unknown" in said
    assert "check the fingerprint" in said
    server.known_hosts.write_text(f"{known.split()[0]} {keygen(pool.folder / 'other')}")
    said = complaint(pool)
    assert "m1: its host key has changed" in said
    assert "ssh-keygen -R" in said
    assert server.logins == 0
    server.known_hosts.write_text(known)
    pool.run("exec", "--", "true")


@pytest.mark.parametrize("key_file", ["locked", "absent"])
def test_a_key_that_is_only_in_an_agent_is_missed_under_cron(pool, key_file, tmp_path_factory):
    server = add_peer(pool)
    env = {"SSH_AUTH_SOCK": str(tmp_path_factory.mktemp("a") / "s")}
    command = ["ssh-agent", "-D", "-a", env["SSH_AUTH_SOCK"]]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as agent:
        try:
            wait_until(lambda: os.path.exists(env["SSH_AUTH_SOCK"]))
            subprocess.run(["ssh-add", "-q", server.key], env={**os.environ, **env}, check=True)
            if key_file == "locked":
                subprocess.run(["ssh-keygen", "-qp", "-N", "secret", "-f", server.key], check=True)
            else:
                server.key.unlink()
            said = complaint(pool)
            assert "no SSH agent is running" in said
            assert "cron" in said
            assert ("needs a passphrase" in said) == (key_file == "locked")
            pool.run("exec", "--", "true", env=env)
        finally:
            agent.terminate()


def test_a_slow_login_works_and_a_hanging_one_is_reported_and_not_waited_for(pool):
    add_peer(pool, "stuck", ForceCommand="echo Welcome; exec cat >/dev/null")
    add_peer(pool, "slow", ForceCommand='sleep 5; eval "$SSH_ORIGINAL_COMMAND"')
    assert pool.json("exec", "--", "true")["nodes"] == {"slow": 1}

    def reason():
        return next(node for node in pool.client().nodes() if node["name"] == "stuck")["reason"]

    wait_until(lambda: "the login hangs" in reason(), every=0.5)
    assert "Welcome" in reason()


def test_a_missing_python_is_named(pool):
    add_peer(pool, keys={"python": "python3.99"})
    said = complaint(pool)
    assert "m1: python3.99 was not found there" in said
    assert "set `python`" in said


def test_a_missing_rsync_is_named_and_small_jobs_do_without(pool):
    (empty := pool.folder / "bin").mkdir()
    for program in ("cat", "cp", "sed"):
        (empty / program).symlink_to(shutil.which(program))
    add_peer(pool, env={"PATH": empty, "SHELL": "/bin/false"})
    assert pool.run("exec", "--input", pool.write("small", "hi\n"), "--", "cat").stdout == "hi\n"
    large = pool.write("large", LARGE)
    said = pool.run("exec", "--file", f"large={large}", "--", "true", status=1).stderr
    assert "rsync was not found there" in said


def test_an_rsync_that_refuses_newer_options_works(pool):
    newer = "-s|--protect-args|--secluded-args|--mkpath|--info*|--append-verify|--compress-*"
    refuse = f'for a; do case $a in {newer}) echo "unknown option $a" >&2; exit 1;; esac; done'
    path = path_with(pool, f'{refuse}; exec {shutil.which("rsync")} --protocol=29 "$@"')
    add_peer(pool, env={"PATH": path})
    pool.env["PATH"] = path
    copy_large_files(pool)


def test_a_very_long_workspace_path_and_node_name(tmp_path):
    pool = Harness(tmp_path, tmp_path / ("long " * 40) / ("path" * 50))
    try:
        add_peer(pool, "n" * 300, keys={"root": f"~/{'r' * 200}"})
        pool.node("local", slots=1)
        copy_large_files(pool, on="n" * 300)
        assert pool.json("exec", "--on", "local", "--", "true")["nodes"] == {"local": 1}
    finally:
        pool.close()


def test_a_folder_of_tiny_files_needs_no_second_login(pool):
    m1 = pool.peer("m1")
    files = {f"{number:04}": random.Random(number).randbytes(4000) for number in range(1500)}
    for name, data in files.items():
        pool.write(f"in/{name}", data)
    job = ("--input", "in", "--split", "whole", "--shell", "--", "cat {input}/* | sha256sum")
    assert hashlib.sha256(b"".join(files.values())).hexdigest() in pool.run("exec", *job).stdout
    assert m1.logins == 1
