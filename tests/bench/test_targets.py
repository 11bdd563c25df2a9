"""The benchmark's arithmetic, on figures that are made up for it."""

from collections import Counter
from pathlib import Path

import churn
import pytest
import sweep
from allocators import DEFAULT, EXPANDABLE, OURS, PLAIN, RMM, UMF, VMA
from corpus import GIB, MIB, Trace
from memory import Figures, modelled_milliseconds
from memory_tables import BASELINE_NAME, check_baseline, losses_table
from speed import ONE_TURN, WORKLOADS, Scaling, Timing
from targets import churn_targets, memory_targets, plain_targets, speed_targets, sweep_targets
from verdicts import AT_MOST, Target, exit_if_missed, target_table

TRACE = Trace("one.csv", Path(), 2, peak_requested=1000 * MIB, roomy_capacity=1 << 40)


def figures(mib, cold_calls, tight_calls, warm_work=0):
    cold = {"peak_committed": mib * MIB, "driver_calls": cold_calls, "host_waits": 0}
    warm = cold | {"driver_calls": warm_work, "host_waits": warm_work}
    tight = None if tight_calls is None else 2 * [{"driver_calls": tight_calls}]
    return [Figures(TRACE, [cold, warm], tight, mib)]


def results_with(ours):
    peers = {DEFAULT: figures(1030, 5, None), EXPANDABLE: figures(1020, 100, 100)}
    return {OURS: ours, PLAIN: ours} | peers


def verdicts(targets):
    return {target.row()[-1] for target in targets}


@pytest.mark.parametrize(
    ("ours", "verdict"),
    [(figures(1010, 200, 50), "met"), (figures(1080, 201, None, warm_work=1), "MISSED")],
)
def test_each_memory_target_can_be_met_and_missed(ours, verdict):
    results = results_with(ours)
    assert verdicts([*memory_targets(results), *plain_targets(results)]) == {verdict}


@pytest.mark.parametrize(("excess", "verdict"), [(0, "met"), (1, "MISSED")])
def test_each_speed_target_can_be_met_and_missed(excess, verdict):
    times = {OURS: 10 + excess, VMA: 10, UMF: 10, RMM: 10, DEFAULT: 150, EXPANDABLE: 100}
    row = {name: Timing(9 * [nanoseconds], 125 + excess) for name, nanoseconds in times.items()}
    timings = dict.fromkeys(WORKLOADS, row) | {ONE_TURN: {OURS: Timing([10], 100)}}
    scaling = {OURS: Scaling(100, 150 + excess, 128 + excess, 200)}
    assert verdicts(speed_targets(timings, scaling)) == {verdict}


def test_nothing_measured_meets_nothing():
    targets = [*memory_targets({}), *plain_targets({}), *speed_targets({}, {})]
    targets += [*churn_targets({}, OURS), *sweep_targets({})]
    assert verdicts(targets) == {"not measured"}


def test_losses_name_the_trace_and_leave_out_ties():
    rows = {row[0]: row[2:] for row in losses_table(results_with(figures(1025, 100, 101))).rows}
    assert rows["Efficiency"] == ["1 of 1", "one: 0.976 against 0.980"]
    assert rows["Calls in pass 1"] == rows["Fit, no virtual memory"] == ["0 of 1", "-"]
    assert rows["Calls in pass 2, tight"] == ["1 of 1", "one: 101 against 100"]


def test_modelled_time_charges_ranges_by_call_or_by_extent():
    counts = Counter(set_access=1000, opened_extents=3000)
    per_call = modelled_milliseconds([counts], "H100", per_extent=False)
    assert modelled_milliseconds([counts], "H100", per_extent=True) == 3 * per_call > 0
    assert modelled_milliseconds([counts, Counter(allocate=1)], "H100", per_extent=False) is None


def test_differences_from_an_earlier_measurement_are_listed(tmp_path):
    text = "file\tdefault_tight_calls\texpandable_cold_calls\none.csv\toom\t99\n"
    (tmp_path / BASELINE_NAME).write_text(text)
    heading, difference = check_baseline(tmp_path, results_with([]))
    assert "1 of the 2" in heading
    assert difference == "- one, expandable_cold_calls: 100 now, 99 there"


def test_the_first_pass_may_call_the_driver_but_not_wait():
    [ours] = figures(1010, 200, 50)
    ours.roomy = [ours.cold | {"host_waits": 3}, ours.warm | {"driver_calls": 7}, ours.warm]
    waits, calls, *_ = memory_targets(results_with([ours]))
    assert (waits.figure(), calls.figure()) == (3, 7)


def test_other_allocators_are_shown_beside_ours_and_not_judged():
    results = results_with(figures(1010, 200, 50))
    beside = {DEFAULT: memory_targets(results, DEFAULT)}
    table = target_table("memory", memory_targets(results), beside=beside)
    assert table.header[1:3] == [OURS, DEFAULT]
    assert table.rows[-1][1:] == ["0.50", "oom", "at most 0.5", "met"]


def churn_run(last_calls=0, completed=True, **others):
    tenth = Counter(operations=100_000, driver_calls=last_calls, **others)
    return churn.Run([Counter(driver_calls=5000), tenth], completed)


@pytest.mark.parametrize(
    ("ours", "missed"),
    [
        (churn_run(120, peak_mappings=20_480, peak_addresses=1280 * GIB), []),
        (churn_run(121), ["die down"]),
        (churn_run(completed=False), ["out of memory", "die down"]),
        (churn_run(host_waits=1), ["Host waits"]),
        (churn_run(release=1), ["Releases"]),
        (churn_run(free=1), ["Releases"]),
        (churn_run(peak_mappings=20_481), ["mappings"]),
        (churn_run(peak_addresses=1281 * GIB), ["addresses"]),
    ],
)
def test_one_bad_workload_misses_its_own_targets_of_churn(ours, missed):
    runs = {"good": churn_run(), "judged": ours}
    results = {name: {OURS: run, EXPANDABLE: churn_run(10)} for name, run in runs.items()}
    rows = target_table("churn", churn_targets(results, OURS)).rows
    labels = [row[0] for row in rows if row[-1] != "met"]
    assert all(words in label for words, label in zip(missed, labels, strict=True))


def test_the_sweep_is_won_on_average_in_each_history():
    ours = {sweep.FRESH: [1, 9], sweep.AFTER_LARGE: [5, 4]}
    results = {history: {OURS: live, EXPANDABLE: [5, 5]} for history, live in ours.items()}
    assert [target.row()[-1] for target in sweep_targets(results)] == ["met", "MISSED"]


def test_only_a_miss_ends_a_benchmark_with_its_name():
    def table(figure):
        return target_table("one", [Target("Size", lambda: figure, AT_MOST, 1)])

    exit_if_missed(table(1))
    with pytest.raises(SystemExit, match="Missed: Size"):
        exit_if_missed(table(2))
