"""Random faults break no promise, and each check notices a bug planted for it."""

import itertools

import pytest
from msgspec.structs import replace

from pool.agent.booking import Ledger
from pool.core import attempts, blame, fit, membership, results
from pool.core.commands import AcceptResults
from pool.core.scheduler import Scheduler
from pool.sim.__main__ import try_seed
from pool.sim.scenarios import random_scenario
from pool.sim.witness import Violation
from pool.store.attempts import Attempts


@pytest.mark.parametrize("first", range(0, 250, 50))
def test_seeds_keep_every_promise(first):
    for seed in range(first, first + 50):
        try_seed(seed, replay=seed % 25 == 0)


def test_retries_are_not_tossed_to_and_fro_behind_a_higher_priority():
    try_seed(9005, replay=False)


def accept_twice(patch):
    accept = results._accept

    def bug(board, *args):
        accept(board, *args)
        board.commands.append([c for c in board.commands if isinstance(c, AcceptResults)][-1])

    patch(results, "_accept", bug)


def overbook(patch):
    book = Ledger.book
    patch(Ledger, "book", lambda self, cpus, *more: book(self, 0, *more))


def restart_what_was_lost(patch):
    lose = attempts.lose

    def bug(board, lane, lost, *args, **more):
        policy = lane.job.policy
        lane.job.policy = replace(policy, retries=2)
        lose(board, lane, lost, *args, **more)

    patch(attempts, "lose", bug)


def never_move_work(patch):
    patch(attempts, "lose", lambda *args, **more: None)


def forget_what_was_sent(patch):
    restore = Attempts.restore
    patch(Attempts, "restore", lambda self, job: replace(restore(self, job), attempts=[]))


def leave_orphans(patch):
    patch(attempts, "dismiss", lambda *args: None)


def never_redial(patch):
    patch(membership, "_watch_silence", lambda board, node: float("inf"))


def ignore_placement(patch):
    misfit = fit.misfit
    patch(fit, "misfit", lambda policy, *more: misfit(replace(policy, on=frozenset()), *more))


def give_up_at_once(patch):
    patch(blame, "_is_spent", lambda job, history: True)


def lose_failures(patch):
    patch(Attempts, "_fail", lambda self, fail: None)


def draw_on_chance(patch):
    init, seeds = Scheduler.__init__, itertools.count()
    patch(
        Scheduler, "__init__", lambda self, first, _, *more: init(self, first, next(seeds), *more)
    )


@pytest.mark.parametrize(
    ("plant", "fault", "complaint"),
    [
        (accept_twice, None, "got a result after it was settled"),
        (overbook, None, "is overbooked"),
        (restart_what_was_lost, "death", "started twice with 0 retries"),
        (never_move_work, "death", "did not end"),
        (forget_what_was_sent, "crash", "was redone for no reason"),
        (leave_orphans, "eviction", "is left holding"),
        (never_redial, "death", "did not end"),
        (ignore_placement, None, "where it may not"),
        (give_up_at_once, None, "good fragment"),
        (lose_failures, None, "the store says"),
        (draw_on_chance, None, "another history"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, fault, complaint):
    plant(monkeypatch.setattr)
    for seed in range(3000):
        if fault and {each.kind for each in random_scenario(seed).faults} != {fault}:
            continue
        try:
            try_seed(seed, replay=plant is draw_on_chance)
        except Violation as violation:
            if complaint in str(violation):
                return
    pytest.fail(f"no seed noticed {plant.__name__}")
