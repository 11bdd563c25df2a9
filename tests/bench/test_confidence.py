"""Telling a tie from a loss, on times that are made up for it."""

from itertools import cycle

import confidence
import pytest
import speed
from allocators import OURS, RMM, VMA, Allocator
from confidence import FEWEST_ROUNDS, Ratio, least, ratio, run_rounds
from verdicts import AT_LEAST, Target


def verdict(theirs, ours):
    return Target("Speed", lambda: ratio(theirs, ours), AT_LEAST, 1).row()[-1]


# The ranks of the median's 99% interval, from a table of the binomial distribution.
@pytest.mark.parametrize(("count", "interval"), [(8, (1, 8)), (12, (2, 11)), (20, (4, 17))])
def test_the_interval_is_the_sign_tests(count, interval):
    assert ratio(range(count, 0, -1), count * [1]) == Ratio((count + 1) / 2, interval)


def test_a_clear_result_needs_enough_runs():
    assert verdict(FEWEST_ROUNDS * [2], FEWEST_ROUNDS * [1]) == "met"
    assert verdict((FEWEST_ROUNDS - 1) * [2], FEWEST_ROUNDS * [1]) == "too few runs"


def test_a_better_median_within_the_noise_is_a_tie():
    assert verdict(5 * [11] + 4 * [9], 9 * [10]) == "tie"


def test_a_small_loss_shows_through_slow_spells_and_a_disturbed_run():
    ours = list(range(100, 2100, 100))
    assert verdict([5000] + [time - 1 for time in ours[1:]], ours) == "MISSED"


def test_the_faster_of_two_peers_sets_each_end():
    assert least([Ratio(5, (1, 9)), Ratio(4, (3, 6))]) == Ratio(4, (1, 6))
    assert least([Ratio(5, (1, 9)), Ratio(6, None)]) == Ratio(5, None)


def test_rounds_alternate_and_further_ones_end_with_their_time(monkeypatch):
    monkeypatch.setattr(confidence, "FURTHER_SECONDS", 0)
    order = []
    run_rounds("abc", order.append, 2, undecided=list)
    assert "".join(order) == "abccba"


def test_only_a_close_peer_gets_further_rounds(monkeypatch):
    times = {OURS: cycle([10]), VMA: cycle([9, 11]), RMM: cycle([30])}
    monkeypatch.setattr(speed, "seconds_per_operation", lambda one, *_: next(times[one.name]))
    allocators = [Allocator(name, None, None) for name in times]
    timings = speed.time_workload(allocators, "pair", [], runs=8, counts=False)
    assert {name: len(one.runs) for name, one in timings.items()} == {OURS: 72, VMA: 72, RMM: 8}
