import hashlib
import json
import os
import random

import pytest

from tests.harness import wait_until


def entry(pool):
    return next(node for node in pool.client().nodes() if node["name"] == "hpc")


def start_held_job(pool, count, *options):
    """Each fragment leaves a mark, then waits until the test opens the gate."""
    (pool.cwd / "marks").mkdir()
    script = (
        f"touch {pool.cwd}/marks/{{index}}-$SLURM_JOB_ID; "
        f"until test -e {pool.cwd}/gate; do sleep 0.1; done; echo {{index}}"
    )
    pool.run("exec", "--detach", "--range", f"0:{count}", *options, "--shell", "--", script)


def wait_for_marks(pool, count):
    wait_until(lambda: len(os.listdir(pool.cwd / "marks")) >= count)


def finish(pool, count):
    pool.write("gate", "")
    assert pool.values("wait", "last") == list(range(count))


def outcomes(pool):
    return {attempt["outcome"] for attempt in pool.json("describe", "last")["attempts"]}


def test_allocations_follow_the_queue_between_min_and_max(pool, slurm, hpc):
    hpc(min=1, max=3, idle="1s", time="10m", partition="main")
    assert entry(pool)["state"] in ("connecting", "ready")
    slurm.wait_for(1, "RUNNING")
    start_held_job(pool, 40, "--on", "hpc")
    wait_for_marks(pool, 6)
    assert slurm.run("squeue", "--noheader", "--format=%C %l").splitlines() == ["2 10:00"] * 3
    assert "3 of at most 3" in entry(pool)["reason"]
    finish(pool, 40)
    assert set(pool.json("describe", "last")["nodes"]) == {"hpc/1", "hpc/2", "hpc/3"}
    slurm.wait_for(1)
    assert slurm.calls("srun") == 3
    wait_until(lambda: len(pool.states()) == 3)
    pool.forget_node("hpc")
    slurm.wait_for(0)
    wait_until(lambda: list(pool.states()) == ["local"])


def test_an_allocation_is_an_ordinary_node_with_only_what_was_granted(pool, slurm, hpc):
    hpc(keys={"slots": 4}, args=["--cpus-per-task=1", "--gres=gpu:1"])
    script = "echo $CUDA_VISIBLE_DEVICES"
    assert pool.values("exec", "--gpus", 1, "--range", "0:2", "--shell", "--", script) == [0, 0]
    node = pool.json("describe", "hpc/1")
    assert (node["slots"], len(node["gpus"]), node["tags"]) == (1, 1, ["hpc"])
    assert "needs 2 GPU" in pool.run("exec", "--gpus", 2, "--", "true", status=2).stderr
    failing = ("--retries", 0, "--shell", "--", "echo its own fault >&2; exit 3")
    assert "its own fault" in pool.run("exec", *failing, status=1).stderr


@pytest.mark.parametrize("way", ["direct", "ssh"])
def test_a_large_file_goes_once_to_the_shared_disk_and_outputs_come_back(pool, slurm, hpc, way):
    login = hpc(way, keys={"slots": 1}, min=2, max=2)
    data = random.Random(0).randbytes(8 << 20)
    pool.wait_ready("hpc/1", "hpc/2")
    options = ("--range", "0:2", "--file", f"big={pool.write('big', data)}", "--output", "out")
    script = "sha256sum <{big} >{outdir}/sum{index}; head -c 5000000 {big} >{outdir}/head{index}"
    pool.run("exec", *options, "--shell", "--", script)
    for index in "01":
        assert hashlib.sha256(data).hexdigest() in (pool.cwd / f"out/sum{index}").read_text()
        assert (pool.cwd / f"out/head{index}").read_bytes() == data[:5_000_000]
    assert not login or login.link.bytes_out < 1.3 * len(data)


@pytest.mark.parametrize("ending", ["reached its time limit", "was preempted"])
def test_work_moves_on_without_blame_when_slurm_ends_an_allocation(pool, slurm, hpc, ending):
    hpc("ssh" if ending == "was preempted" else "direct", time="10m")
    start_held_job(pool, 2)
    wait_for_marks(pool, 2)
    [job] = slurm.jobs()
    if ending == "was preempted":
        slurm.run("srun", "--partition=urgent", "--cpus-per-task=8", "true")
    else:
        slurm.run("scontrol", "update", f"JobId={job}", "EndTime=now+1")
    wait_for_marks(pool, 4)
    finish(pool, 2)
    assert outcomes(pool) == {"lost", "done"}
    assert f"the allocation ended: it {ending}" in pool.run("events").stdout


def test_a_hopeless_request_fails_at_once_with_slurms_reason(pool, slurm, hpc):
    hpc("ssh", partition="nowhere", max=4)
    for _ in range(2):
        assert "nvalid partition" in pool.run("exec", "--", "true", status=75).stderr
    assert entry(pool)["state"] == "down"
    assert "nvalid partition" in entry(pool)["reason"]
    assert "nvalid partition" in pool.run("doctor", "hpc", status=1).stdout
    pool.node("hpc", slurm={"partition": "main"})
    assert pool.values("exec", "--", "echo", "1") == [1]
    pool.run("doctor", "hpc")


def test_refused_submissions_back_off_and_then_go_through(pool, slurm, hpc):
    hpc(max=3)
    slurm.set_partition("DRAIN")
    start_held_job(pool, 6)
    wait_until(lambda: "partition not available" in entry(pool)["reason"])
    assert "partition not available" in json.dumps(pool.json("describe", "last")["waiting"])
    wait_until(lambda: slurm.calls("srun") > 3)
    assert slurm.calls("srun") < 6
    slurm.set_partition("UP")
    wait_for_marks(pool, 6)
    finish(pool, 6)
    assert entry(pool)["state"] == "ready"


def test_pending_requests_show_their_reason_and_are_withdrawn(pool, slurm, hpc):
    hpc("ssh", max=2)
    slurm.set_partition("DOWN")
    start_held_job(pool, 4)
    wait_until(lambda: "2 pending (PartitionDown)" in entry(pool)["reason"])
    assert "PartitionDown" in json.dumps(pool.json("describe", "last")["waiting"])
    pool.node("local", slots=2)
    finish(pool, 4)
    slurm.wait_for(0)


def test_a_request_that_can_never_start_is_not_waited_for(pool, slurm, hpc):
    hpc(time="100h")
    said = pool.run("exec", "--node-wait", "1s", "--", "true", status=75).stderr
    assert "PartitionTimeLimit" in said
    slurm.wait_for(0)


@pytest.mark.parametrize(("way", "ending"), [("direct", "kill"), ("ssh", "kill"), ("ssh", "stop")])
def test_nothing_stays_held_or_queued_without_a_coordinator(pool, slurm, hpc, way, ending):
    hpc(way, keys={"slots": 5}, max=2)
    start_held_job(pool, 6)
    wait_for_marks(pool, 5)
    slurm.wait_for(1, "PENDING")
    slurm.set_partition("DOWN")
    if ending == "kill":
        pool.kill_coordinator()
    else:
        pool.run("stop")
    slurm.wait_for(0)
    slurm.set_partition("UP")
    finish(pool, 6)


def test_what_a_silent_link_left_behind_is_cancelled_and_no_other_job(pool, slurm, hpc):
    login = hpc("ssh", min=1)
    pool.wait_ready("hpc/1")
    other = slurm.run("sbatch", "--parsable", "--output=/dev/null", "--wrap=sleep 600").strip()
    [left] = set(slurm.jobs()) - {other}
    login.link.silence()
    pool.kill_coordinator()
    pool.node("hpc", port=login.port, slurm={"min": 0})
    assert left in slurm.jobs()
    pool.run("nodes")
    assert slurm.wait_for(1) == [other]


def test_a_drained_or_disabled_entry_holds_nothing(pool, slurm, hpc):
    hpc(min=1)
    pool.wait_ready("hpc/1")
    pool.run("drain", "hpc")
    slurm.wait_for(0)
    wait_until(lambda: pool.states() == {"local": "ready", "hpc": "drained"})
    pool.run("undrain", "hpc")
    pool.wait_ready("hpc/1")
    pool.node("hpc", enabled=False)
    slurm.wait_for(0)
    wait_until(lambda: pool.states() == {"local": "ready", "hpc": "disabled"})
    pool.node("hpc", enabled=True)
    assert pool.values("exec", "--", "echo", "1") == [1]
