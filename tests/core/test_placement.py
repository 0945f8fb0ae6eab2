import pytest

from pool.core import commands as do
from pool.core import events
from pool.core.facts import JobPolicy, NodeProfile
from pool.core.scaling import Allocation, Scaling, ScalingPolicy, scale
from tests.core.rig import GIB, only


def test_a_trivial_job_is_prepared_and_started_on_one_ready_node(rig):
    rig.node("slow-login", joins=False)
    rig.node("a")
    rig.node("b")
    assert rig.job(1, 1) == [do.PrepareJob(1, "a"), do.StartAttempts(1, "a", 1, [0])]


@pytest.mark.parametrize(
    ("count", "spreads", "held"),
    [(3, True, [1, 1, 1, 0]), (7, True, [3, 1, 3, 0]), (3, False, [3, 0, 0, 0])],
)
def test_a_small_light_job_is_dealt_over_like_peers(rig, count, spreads, held):
    for name, slots, rtt_s in (("a", 4, 0.001), ("b", 1, 0.001), ("c", 4, 0.002), ("far", 4, 0.1)):
        rig.node(name, slots, rtt_s=rtt_s)
    rig.job(1, count, spreads=spreads)
    assert [len(rig.on(name)) for name in ("a", "b", "c", "far")] == held


def test_the_local_node_fills_first_and_a_silent_peer_soon_loses_its_part(rig):
    rig.node("local", 2, rtt_s=0.0001, local=True)
    for name in "ab":
        rig.node(name, 4)
    rig.prepares = False
    rig.job(1, 6, spreads=True)
    rig.tell(events.JobPrepared(1, "local"), events.JobPrepared(1, "a"))
    assert [len(rig.on(name)) for name in ("local", "a", "b")] == [2, 2, 0]
    assert [rig.held[attempt][2] for attempt in rig.on("a")] == [2, 4]
    rig.wait(0.3)
    assert [len(rig.on(name)) for name in ("local", "a", "b")] == [2, 4, 0]


def test_a_job_does_not_wait_for_one_nodes_install(rig):
    rig.node("a")
    rig.node("b")
    rig.prepares = False
    rig.job(1, 1)
    assert rig.wait(3) == [do.PrepareJob(1, "b")]
    rig.tell(events.JobPrepared(1, "b"))
    assert rig.nodes_of(0) == ["b"]


@pytest.mark.parametrize(
    ("duration_s", "least", "most"), [(1e-5, 4000, 9000), (0.001, 600, 1500), (60, 3, 3)]
)
def test_the_backlog_follows_speed_and_round_trip(rig, duration_s, least, most):
    rig.node("a", slots=2, rtt_s=0.04)
    rig.job(1, 30_000)
    for _ in range(3):
        rig.finish("a", duration_s=duration_s)
    assert least <= len(rig.held) <= most


def test_refills_come_in_large_batches(rig):
    rig.node("a", slots=2, rtt_s=0.04)
    rig.job(1, 5000)
    for _ in range(3):
        rig.finish("a", duration_s=0.001)
    refills = [c for _ in range(100) for c in rig.finish("a", rig.on("a")[:10], 0.001)]
    assert min(len(c.fragments) for c in only(do.StartAttempts, refills)) > 300


@pytest.mark.parametrize(("size_mib", "held"), [(1, 35), (1000, 3)])
def test_the_backlog_is_bounded_in_bytes(rig, size_mib, held):
    rig.node("a", slots=2)
    rig.job(1, 1000, size_bytes=size_mib * 2**20)
    for _ in range(3):
        rig.finish("a", duration_s=0.0001)
    assert len(rig.held) == held


def test_fragments_are_wanted_in_bounded_windows(rig):
    rig.node("a")
    rig.tell(events.JobAdded(1, JobPolicy("op")))
    wanted = rig.scheduler.wanted(1)
    assert 1000 < wanted < 20_000
    rig.tell(events.FragmentsOffered(1, range(wanted), None, 10**9))
    assert rig.scheduler.wanted(1) == 0


def test_a_higher_priority_is_sent_at_once_and_clears_the_way(rig):
    rig.node("a")
    rig.job(1, 100)
    rig.tell(events.AttemptsStarted("a", [1]))
    commands = rig.job(2, 100, priority=5)
    assert rig.on("a", job=2)
    assert only(do.RecallAttempts, commands) == [do.RecallAttempts("a", [2])]
    rig.tell(events.AttemptsReturned("a", [2]))
    rig.finish("a", [1])
    assert rig.on("a", job=1) == []


def test_an_idle_node_takes_over_queued_work(rig):
    rig.node("a")
    rig.job(1, 3)
    rig.tell(events.AttemptsStarted("a", [1]))
    rig.node("b")
    rig.wait(0.5)
    assert do.RecallAttempts("a", [2]) in rig.finish("b", duration_s=0.5)
    rig.tell(events.AttemptsReturned("a", [2]))
    assert rig.nodes_of(1) == ["a", "b"]


@pytest.mark.parametrize(
    ("policy", "nodes"),
    [({"pure": True}, ["a", "b"]), ({}, ["a"]), ({"pure": True, "retries": 0}, ["a"])],
)
def test_only_pure_work_with_retries_is_raced(rig, policy, nodes):
    rig.node("a")
    rig.node("b")
    rig.job(1, 2, **policy)
    rig.tell(events.AttemptsStarted("a", [1]))
    rig.wait(1)
    rig.finish("b")
    rig.wait(60)
    assert rig.nodes_of(0) == nodes


def test_an_unfit_job_is_refused_at_once_with_each_nodes_reason(rig):
    rig.node("listed", 4, gpus=("0",), operators=frozenset({"other"}), tags=frozenset({"t"}))
    rig.node("untagged", 4, gpus=("0",))
    rig.node("narrow", 1, gpus=("0",), tags=frozenset({"t"}))
    rig.node("small", 4, memory=GIB, gpus=("0",), tags=frozenset({"t"}))
    rig.node("plain", 4, tags=frozenset({"t"}))
    [stop] = rig.job(1, 5, on=frozenset({"t"}), cpus=2, memory_bytes=2 * GIB, gpus=0.5)
    assert stop.why == "unfit"
    assert stop.message.splitlines()[1:] == [
        "  listed: its `operators` list lacks op",
        "  untagged: --on asks for t",
        "  narrow: a fragment needs 2 cpus and it has 1",
        "  small: a fragment needs 2 GiB of memory and it has 1 GiB",
        "  plain: a fragment needs 0.5 GPU and it has none",
    ]


def test_a_job_gives_up_at_once_if_every_node_refuses(rig):
    rig.node("a", joins=False)
    rig.job(1, 1)
    [stop] = only(do.StopJob, rig.tell(events.LinkLost("a", True, reason="a: login refused")))
    assert (stop.why, stop.message.splitlines()[1]) == ("no_node", "  a: login refused")


def test_a_new_job_waits_briefly_for_a_node_and_one_under_way_waits_long(rig):
    rig.node("a")
    rig.job(1, 9, outage_wait_s=1000)
    rig.beating.clear()
    rig.tell(events.LinkLost("a"))
    rig.job(2, 9)
    stops = [[(c.job, c.why) for c in only(do.StopJob, rig.wait(s))] for s in (29, 2, 900, 200)]
    assert stops == [[], [(2, "no_node")], [], [(1, "no_node")]]


def test_a_failed_install_takes_out_one_node_and_all_of_them_break_the_job(rig):
    rig.prepares = False
    rig.node("a")
    rig.node("b")
    rig.job(1, 1)
    assert rig.tell(events.PreparationFailed(1, "a", "no wheel")) == [do.PrepareJob(1, "b")]
    assert rig.tell(events.PreparationFailed(1, "b", "cut", transient=True)) == []
    assert rig.wait(2) == [do.PrepareJob(1, "b")]
    [stop] = rig.tell(events.PreparationFailed(1, "b", "disk full"))
    assert stop.why == "broken"
    assert stop.message.splitlines()[1:] == ["  a: no wheel", "  b: disk full"]


def test_a_job_waits_for_a_supply_until_its_nodes_prove_too_small(rig):
    source = NodeProfile("hpc", slots=4)
    rig.tell(events.SupplyChanged(source, True))
    assert rig.job(1, 10, cpus=2, gpus=1) + rig.wait(5000) == []
    assert rig.scheduler.demand(source) == 20
    [stop] = only(do.StopJob, rig.node("hpc/1", 4, tags=frozenset({"hpc"})))
    assert (stop.why, rig.scheduler.demand(source)) == ("unfit", 0)


def test_a_job_that_prefers_a_gpu_gets_the_node_with_one(rig):
    rig.node("a")
    rig.node("b", gpus=("0",))
    rig.job(1, 1, prefer_gpu=True)
    assert rig.nodes_of(0) == ["b"]


def test_scaling_follows_demand_between_its_limits():
    policy = ScalingPolicy(min=1, max=4, slots=8, idle_s=60)
    assert [scale(policy, slots, [], 0).submit for slots in (0, 9, 1000)] == [1, 2, 4]
    held = [
        Allocation("busy", False),
        Allocation("idle", False, idle_since_s=0),
        Allocation("just idle", False, idle_since_s=90),
        Allocation("pending", True),
    ]
    assert scale(policy, 1, held, 100) == Scaling(0, ("pending", "idle"))
    assert scale(policy, 0, held[1:2], 100) == Scaling(0, ())
