"""Inputs, outputs, trees and the cache."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from pool.agent.eviction import Evictor, Pins
from pool.agent.layout import Layout
from pool.agent.scratch import SPARE_BYTES
from pool.agent.store import Store
from tests.agent.primary import sha256, tree, wait_for


def test_no_fragment_sees_what_another_left(connect):
    agent = connect(slots=1)
    job = agent.open_shell(
        "d=$(dirname {input}); ls -A; ls -A $d/..; ls -A $d; touch junk $d/junk; "
        "mkdir -p locked/a; chmod 500 locked; [ {name} != y ] || mkdir $d/../more"
    )
    for name in ("a/x", "a/y", "a/z", "b/z"):
        assert agent.run_on(job, {name: b""}).stdout.decode().split() == name.split("/")


def test_an_operator_may_delete_its_folders(connect):
    agent = connect(slots=1)
    job = agent.open_shell('cat {input} && touch x && rm -r "$PWD" "$(dirname {input})"')
    assert [agent.run_on(job, {"x": data}).stdout for data in (b"1", b"2")] == [b"1", b"2"]


@pytest.mark.parametrize("size", [10, SPARE_BYTES])
def test_editing_an_input_changes_no_later_fragment(agent, size):
    job = agent.open_shell(
        "head -c1 {input}; touch -r {input} old; printf b 1<> {input}; touch -r old {input}"
    )
    for _ in range(2):
        assert agent.run_on(job, {"x": agent.upload(b"a" * size)}).stdout == b"a"


def test_a_large_input_is_not_copied_and_stays_for_the_next_job(agent):
    stored = agent.upload(b"a" * SPARE_BYTES)
    with (agent.root / "store" / stored[1]).open() as original:
        for _ in range(2):
            printed = agent.run_on(agent.open_shell("ls -i {input}"), {"x": stored}).stdout
            assert int(printed.split()[0]) == os.fstat(original.fileno()).st_ino
            assert agent.ask("missing", digests=[stored[1]])["digests"] == []


def test_an_output_linked_to_an_input_is_its_own_file(agent):
    stored = agent.upload(b"a" * SPARE_BYTES)
    result = agent.run_on(agent.open_command("ln", "{input}", "{outdir}/y"), {"x": stored})
    agent.run_on(agent.open_shell("printf b 1<> {input}"), {"x": agent.upload(b"a" * SPARE_BYTES)})
    assert sha256(result.posted[0].read_bytes()) == stored[1]


def test_large_outputs_wait_in_the_outbox_until_confirmed(agent):
    (attempt,) = agent.start(agent.open_shell("seq 900000"), [0])
    (result,) = agent.wait([attempt])
    assert result.stdout == b"".join(b"%d\n" % n for n in range(1, 900001))
    assert list(agent.outbox.iterdir()) == result.posted != []
    agent.send("confirm", attempts=[attempt])
    wait_for(lambda: not list(agent.outbox.iterdir()))
    assert agent.value("def run(f): return 'x' * 5_000_000") == "x" * 5_000_000


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ln -s /dev/null {outdir}/x", "'x' is a symbolic link"),
        ("mkfifo {outdir}/x", "'x' is a special file"),
        ("rmdir {outdir}; ln -s . {outdir}", "replaced by a link"),
        ("touch {outdir}/a.txt", "no output matches '*.png'"),
    ],
)
def test_bad_outputs_fail_the_attempt(agent, line, words):
    (result,) = agent.run(agent.open_shell(line, outputs=["*.png"]))
    assert result.cause == "error"
    assert words in result.message
    (good,) = agent.run(agent.open_shell("touch {outdir}/a.png", outputs=["*.png"]))
    assert good.files == {"a.png": b""}


def test_state_is_private_but_operators_files_are_normal(agent):
    assert agent.run(agent.open_shell("umask"))[0].stdout == b"0022\n"
    assert {path.stat().st_mode & 0o777 for path in agent.root.iterdir()} == {0o700}


def test_a_missing_input_is_a_transfer_failure(agent):
    result = agent.run_on(agent.open_command("cat", "{input}"), {"x": (3, sha256(b"abc"))})
    assert (result.cause, result.message) == ("transfer", "in/x is no longer in this node's store")


def test_a_touched_tree_is_rebuilt_or_reported_missing(agent):
    size, digest = agent.upload(b"weights")
    files = {"w": {"digest": "w", "entries": [["m/w.bin", False, size, digest]]}}
    source = "def run(f): return [__file__, open(f.params['w'] + '/w.bin').read(), f.params['w']]"
    entry, text, folder = agent.value(source, files=files)
    assert text == "weights"
    for path in (entry, f"{folder}/w.bin"):
        os.chmod(path, 0o644)
        with open(path, "r+") as file:
            file.write("#")
    assert agent.try_open(source, files=files)[1]["missing"] == [digest]
    agent.upload(b"weights")
    assert agent.value(source, files=files, groups=[{"fresh": 1}])[1] == "weights"


def test_inline_files_follow_the_code_in_the_blob(agent):
    file, blob = tree({"table.txt": "rows"})
    source = "def run(f): return open(f.params['t']).read()"
    assert agent.value(source, files={"t": file}, blob=blob) == "rows"


def test_eviction_takes_the_oldest_and_spares_what_is_in_use(connect):
    agent = connect(cache_bytes=25_000)
    kept = agent.upload(b"k" * 10_000)
    files = {"w": {"digest": "w", "entries": [["w", False, *kept]]}}
    holder = agent.open_command("cat", "{w}", files=files)
    other = connect(instance="other", cache_bytes=25_000)
    wait_for(lambda: any(kept[1] in pins.read_text() for pins in agent.root.glob("agents/*/pins")))
    other.ask("gc", everything=True)
    assert agent.run(holder)[0].stdout == b"k" * 10_000
    other.ask("quit")
    other.process.wait()
    agent.send("close", job=holder, keep_checkpoints=False)
    job = agent.open_command("true", "{input}")
    stored = []
    for letter in b"abc":
        stored.append(agent.upload(bytes([letter]) * 10_000))
        agent.run_on(job, {"x": stored[-1]})
    agent.send("close", job=job, keep_checkpoints=False)

    def left():
        agent.ask("gc", everything=False)
        return {path.name for path in (agent.root / "store").iterdir()}

    wait_for(lambda: len(left()) <= 2)
    assert stored[2][1] in left()
    assert kept[1] not in left()


def test_gc_touches_only_what_pool_made(agent):
    own = [
        agent.root / name for name in ("notes", "store/a", "envs/mine/a", "code/a/b", "agents/a/b")
    ]
    for path in own:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    job = agent.open_command("true", "{input}")
    stored = agent.upload(b"x" * 1000)
    agent.run_on(job, {"x": stored})
    agent.send("close", job=job, keep_checkpoints=False)
    assert agent.ask("gc", everything=True)["freed_bytes"] == 1000
    assert agent.ask("missing", digests=[stored[1]])["digests"] == [stored[1]]
    assert all(path.exists() for path in own)


@pytest.fixture
def small_disk(tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", root]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("cannot mount a small file system")
    yield
    subprocess.run(["umount", "--lazy", root], check=True)


def test_a_full_disk_is_the_nodes_fault_and_truncates_nothing(small_disk, agent):
    for line in ("head -c 9000000 /dev/zero", "head -c 9000000 /dev/zero > {outdir}/x; true"):
        (result,) = agent.run(agent.open_shell(line))
        assert result.cause == "node"
        assert "is full" in result.message
    assert agent.run(agent.open_shell("echo fine"))[0].stdout == b"fine\n"


def test_gc_spares_a_transfer_while_a_job_is_open(tmp_path, monkeypatch):
    layout = Layout(str(tmp_path), "agent")
    for folder in layout.folders():
        os.makedirs(folder)
    arrived = Path(layout.incoming, "file")
    arrived.write_bytes(b"x")
    evictor = Evictor(layout, Store(layout), Pins())
    monkeypatch.setattr(evictor, "_disk_time_s", lambda: time.time() + 120)
    evictor.sweep(everything=True, has_jobs=True)
    assert arrived.exists()
    evictor.sweep(everything=True, has_jobs=False)
    assert not arrived.exists()
