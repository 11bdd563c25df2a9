"""Bounds on what the pool holds and asks of the driver, so that a change of policy shows."""

import csv
import random
import statistics

import pytest
from test_replay import PUBLIC_TRACES, needs_public_traces
from trace_files import MIB, lifetimes

PAGE = 2 * MIB


def training(lengths):
    """Weights, then for each step activations that are freed in reverse, between temporaries."""
    end = 200 * len(lengths) + 1
    buffers = [(0, end, 48 * MIB)] * 24
    for step, length in enumerate(lengths):
        start = 1 + 200 * step
        for layer in range(24):
            now = start + 4 * layer
            buffers += [
                (now, now + 2, 4 * length),
                (now + 1, start + 199 - 4 * layer, 3 * length),
                (start + 197 - 4 * layer, start + 200 - 4 * layer, 2 * length),
            ]
    return buffers


def growing_cache():
    """Each layer's keys are copied into a longer block for each token."""
    return [
        (8 * token + layer, 8 * (token + 1) + layer + 1, (64 + token) * MIB)
        for token in range(60)
        for layer in range(8)
    ]


def varying_lengths():
    chance = random.Random(1)
    return [chance.randrange(4 * MIB, 32 * MIB) for _ in range(12)]


WORKLOADS = {
    "fixed shapes": training(4 * [20 * MIB]),
    "varying shapes": training(varying_lengths()),
    "growing cache": growing_cache(),
}


def efficiency(result):
    return result["peak_requested_bytes"] / result["peak_committed_bytes"]


def is_silent_once_warm(result):
    passes = result["passes"]
    return not any(one["host_waits"] for one in passes) and not any(
        one["driver_calls"] for one in passes[1:]
    )


@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_repeated_workload_stays_efficient_and_settles(replay, workload):
    result = replay.json(lifetimes(*WORKLOADS[workload]), "--passes=10")
    # No size of a growing cache comes twice, so each of its blocks is stitched.
    calls_per_page = 24 if workload == "growing cache" else 2
    assert efficiency(result) >= 0.93
    assert (
        result["passes"][0]["driver_calls"]
        <= calls_per_page * result["peak_requested_bytes"] / PAGE
    )
    assert is_silent_once_warm(result)


@needs_public_traces
def test_the_public_traces_stay_within_their_bounds(ask):
    with open(PUBLIC_TRACES / "pytorch-baseline.tsv") as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    paths = [PUBLIC_TRACES / "bench" / row["file"] for row in rows]
    results = [ask("replay", path, "--passes=10", "--capacity=80GiB") for path in paths]
    assert statistics.mean(map(efficiency, results)) >= 0.975
    assert min(map(efficiency, results)) >= 0.93
    cold_calls = sum(result["passes"][0]["driver_calls"] for result in results)
    assert cold_calls <= 2 * sum(int(row["expandable_cold_calls"]) for row in rows)
    assert all(map(is_silent_once_warm, results))
    for path, row in zip(paths, rows, strict=True):
        tight = ask("replay", path, "--passes=2", f"--capacity={row['tight_mib']}MiB")
        assert tight["oom"] is None
