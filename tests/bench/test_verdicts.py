"""The benchmark's arithmetic, on figures that are made up for it."""

from collections import Counter
from pathlib import Path

import pytest
from allocators import DEFAULT, EXPANDABLE, OURS, PLAIN, RMM, UMF, VMA
from corpus import MIB, Trace
from memory import Figures, modelled_milliseconds
from memory_tables import BASELINE_NAME, check_baseline, losses_table
from report import Table, replace_tables
from speed import ONE_TURN, WORKLOADS, Scaling, Timing
from targets import memory_targets, speed_targets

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
    assert verdicts(memory_targets(results_with(ours))) == {verdict}


@pytest.mark.parametrize(("excess", "verdict"), [(0, "met"), (1, "MISSED")])
def test_each_speed_target_can_be_met_and_missed(excess, verdict):
    times = {OURS: 10 + excess, VMA: 10, UMF: 10, RMM: 10, DEFAULT: 150, EXPANDABLE: 100}
    row = {name: Timing(9 * [nanoseconds], 125 + excess) for name, nanoseconds in times.items()}
    timings = dict.fromkeys(WORKLOADS, row) | {ONE_TURN: {OURS: Timing([10], 100)}}
    scaling = {OURS: Scaling(100, 150 + excess, 128 + excess, 200)}
    assert verdicts(speed_targets(timings, scaling)) == {verdict}


def test_nothing_measured_meets_nothing():
    assert verdicts([*memory_targets({}), *speed_targets({}, {})]) == {"not measured"}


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


def test_only_measured_tables_of_a_page_are_replaced():
    page = "<!-- table: a -->\n| old |\n\nText\n\n<!-- table: b -->\n| kept |\n"
    updated = replace_tables(page, [Table("a", ["x"], [["1"]]), Table("c", ["y"], [])])
    assert updated == page.replace("| old |", "| x |\n| --- |\n| 1 |")
