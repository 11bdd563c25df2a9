"""`replay --allocator` and `--compare`. tests/bench holds the model against the real allocator."""

import csv

import pytest
from recordings import OOM, Recording, stack_at
from test_replay import PUBLIC_TRACES, THREE_BUFFERS, needs_public_traces
from trace_files import GIB, MIB, block, entry, gap, lifetimes, segment, snapshot

MODES = {"pytorch": "default", "pytorch-expandable": "expandable"}
ALLOCATORS = "tallyheap", *MODES
# The first block's segment is pinned by the second, and too short for the third.
PINNED = lifetimes((0, 1, 400 * MIB), (1, 9, 20 * MIB), (2, 9, 500 * MIB))
# Each block has a segment of its own, but shares a page of an expandable one.
STRANDED = snapshot(
    [],
    [
        *(entry("alloc", index * GIB, 16 * MIB) for index in range(20)),
        *(entry("free_completed", index * GIB, 16 * MIB) for index in range(0, 20, 2)),
        entry("alloc", 30 * GIB, 150 * MIB),
    ],
)


@pytest.mark.parametrize(
    ("sizes", "default_mib", "expandable_mib"),
    [
        ([1], 2, 2),
        ([MIB, MIB], 2, 2),
        ([MIB + 1], 20, 20),
        ([10 * MIB - 512], 20, 20),
        ([10 * MIB - 511], 10, 20),
        ([21 * MIB], 22, 40),
        ([21 * MIB, 19 * MIB], 42, 40),
        ([0], 0, 0),
    ],
)
def test_segments_have_pytorchs_sizes(replay, sizes, default_mib, expandable_mib):
    trace = lifetimes(*((0, 1, size) for size in sizes))
    peaks = [replay.json(trace, "--allocator", mode)["peak_committed_bytes"] for mode in MODES]
    assert peaks == [default_mib * MIB, expandable_mib * MIB]


def test_a_full_device_releases_the_cache_and_tries_again(replay):
    outgrown = lifetimes((0, 1, 40 * MIB), (1, 2, 60 * MIB))
    assert replay.json(outgrown, "--allocator=pytorch")["peak_committed_bytes"] == 100 * MIB
    (tight,) = replay.json(outgrown, "--allocator=pytorch", "--capacity=64MiB")["passes"]
    assert tight == {"peak_committed_bytes": 60 * MIB, "driver_calls": 4, "host_waits": 1}


def test_the_order_among_equal_blocks_can_be_the_later_releases(replay):
    """The last block fits only if the 12 MiB before it went beside the first live one."""
    trace = lifetimes(
        *[(0, 2, 40 * MIB), (1, 3, 60 * MIB), (2, 9, 20 * MIB), (3, 5, 40 * MIB)],
        *[(4, 9, 12 * MIB), (6, 9, 60 * MIB)],
    )
    peaks = [
        replay.json(trace, "--allocator=pytorch", *order)["peak_committed_bytes"]
        for order in ([], ["--oldest-first"])
    ]
    assert peaks == [160 * MIB, 100 * MIB]


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_a_comparison_holds_each_allocators_own_result(replay, allocator):
    alone = replay.json(PINNED, "--allocator", allocator, "--find-capacity")
    compared = replay.json(PINNED, "--compare")
    row = compared.pop("allocators")[ALLOCATORS.index(allocator)]
    assert compared | row | {"summary": alone["summary"]} == alone
    assert (row["allocator"], alone["lower_bound"]) == (allocator, False)


@pytest.mark.parametrize(
    ("trace", "capacity", "status", "words"),
    [
        (PINNED, "1GiB", 0, "own allocator is enough, with or without"),
        (PINNED, "600MiB", 0, "own setting is enough (PYTORCH_CUDA_ALLOC_CONF=expandable_"),
        (
            lifetimes((0, 1, 2 * MIB)),
            "10MiB",
            0,
            "neither of PyTorch's modes is enough, but tallyheap is",
        ),
        (STRANDED, "320MiB", 0, "own allocator is enough, without expandable"),
        (PINNED, "500MiB", 1, "none of the three"),
    ],
)
def test_a_comparison_names_the_least_change(replay, trace, capacity, status, words):
    done = replay.run(trace, "--compare", "--capacity", capacity)
    assert done.returncode == status
    assert words in done.stdout
    assert all(f"\n{name} " in done.stdout for name in ALLOCATORS)


def test_pieces_are_not_blamed_where_the_trace_goes_on_to_outgrow_the_device(replay):
    options = "--allocator=pytorch", "--capacity=600MiB"
    assert replay.json(PINNED, *options, status=1)["oom"]["verdict"] == "fragmented"
    larger = PINNED + f"3,3,9,{200 * MIB}\n"
    oom = replay.json(larger, *options, status=1)["oom"]
    assert (oom["verdict"], oom["request_bytes"]) == ("full", 500 * MIB)


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_a_private_pool_keeps_what_it_had_before_the_history(replay, allocator):
    private = segment(0, [block(20 * MIB), gap(180 * MIB)]) | {"segment_pool_id": (1, 0)}
    history = [entry("segment_alloc", GIB, 100 * MIB), entry("alloc", GIB, 100 * MIB)]
    data = snapshot([private, segment(GIB, [block(100 * MIB)])], history)
    result = replay.json(data, "--allocator", allocator, "--find-capacity", "--passes=2")
    assert (result["events"], result["peak_requested_bytes"]) == (2, 120 * MIB)
    assert 300 * MIB == result["min_capacity_bytes"] <= result["peak_committed_bytes"] < 320 * MIB


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--allocator=jemalloc"], "not 'jemalloc'"),
        (["--allocator=pytorch", "--compare"], "drop --allocator"),
        (["--allocator=pytorch-expandable", "--backend=sim-plain"], "needs virtual memory"),
        (["--compare", "--backend=sim-plain"], "needs virtual memory"),
    ],
)
def test_bad_usage(replay, arguments, words):
    assert words in replay.refusal(THREE_BUFFERS, *arguments)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("capacity", "status"), [(1, 1), (2**63 - 1, 0)])
def test_any_capacity_is_taken(replay, mode, capacity, status):
    result = replay.json(THREE_BUFFERS, "--allocator", mode, "--capacity", capacity, status=status)
    assert bool(result["oom"]) == bool(status)


@needs_public_traces
@pytest.mark.parametrize("mode", MODES)
def test_the_model_gives_the_baseline(ask, mode):
    with (PUBLIC_TRACES / "pytorch-baseline.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert rows
    for row in rows:
        path = PUBLIC_TRACES / "bench" / row["file"]
        result = ask("replay", path, "--allocator", mode, "--find-capacity")
        assert [
            result["peak_committed_bytes"],
            result["passes"][0]["driver_calls"],
            result["min_capacity_bytes"] // MIB,
        ] == [int(row[f"{MODES[mode]}_{key}"]) for key in ("peak", "cold_calls", "min_mib")]


@pytest.mark.parametrize(
    ("device", "package", "setting"),
    [("cuda:0", "torch", "CUDA"), ("ascend:0", "torch", "NPU"), ("cuda:0", "torch_npu", "NPU")],
)
def test_the_setting_is_named_as_the_jobs_device_reads_it(ask, save, device, package, setting):
    trace = Recording(600 * MIB, device=device)
    stack = stack_at(7, f"/env/site-packages/{package}/utils/_module.py")
    trace.free(trace.alloc(400 * MIB, stack))
    trace.alloc(20 * MIB, stack)
    trace.add(OOM, 1, 0, 0, 3, 500 * MIB, 20 * MIB, 0, 580 * MIB, 600 * MIB, MIB, 0, 1)
    summary = ask("replay", save(trace), "--compare", "--capacity=600MiB")["summary"]
    assert f"(PYTORCH_{setting}_ALLOC_CONF=expandable_segments:True)" in " ".join(summary)
