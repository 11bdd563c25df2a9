import csv
import json
import random
from pathlib import Path

import pytest
from trace_files import GIB, MIB, block, entry, gap, lifetimes, mid_run_snapshot, segment, snapshot

CHECKOUT = Path(__file__).resolve().parents[2]
PUBLIC_TRACES = CHECKOUT.parent / "shared" / "traces"
needs_public_traces = pytest.mark.skipif(
    not PUBLIC_TRACES.is_dir(), reason=f"{PUBLIC_TRACES} is absent"
)
on_both_backends = pytest.mark.parametrize("backend", ["--backend=sim", "--backend=sim-plain"])

THREE_BUFFERS = lifetimes((0, 3, 40 * MIB), (1, 2, 1000), (2, 4, 60 * MIB))


def random_buffers(seed):
    rng = random.Random(seed)
    starts = [rng.randrange(1000) for _ in range(800)]
    return [(t, t + rng.randint(1, 80), int(2 ** rng.uniform(0, 26))) for t in starts]


@on_both_backends
def test_passes_repeat_on_the_warm_cache(replay, backend):
    result = replay.json(THREE_BUFFERS, backend, "--passes", 3)
    assert result["peak_committed_bytes"] >= result["peak_requested_bytes"] == 100 * MIB
    assert (result["oom"], result["min_capacity_bytes"], result["recorded"]) == (None, None, None)
    cold, _, warm = result["passes"]
    assert cold["driver_calls"] > 0
    assert (warm["driver_calls"], warm["host_waits"]) == (0, 0)


def test_the_plain_backend_makes_one_call_for_one_block(replay):
    def calls(backend):
        result = replay.json(lifetimes((0, 1, 64 * MIB)), "--backend", backend)
        return result["passes"][0]["driver_calls"]

    assert calls("sim") > calls("sim-plain") == 1


def test_the_host_waits_only_when_streams_lag(replay):
    def waits(*arguments):
        outgrown = lifetimes((0, 1, 40 * MIB), (1, 2, 60 * MIB))
        result = replay.json(outgrown, "--backend=sim-plain", "--capacity=64MiB", *arguments)
        return result["passes"][0]["host_waits"]

    assert waits() > waits("--lag", 0) == 0


def test_the_default_capacity_grows_with_the_trace(replay):
    assert replay.peak(lifetimes((0, 1, 200 * GIB))) == 200 * GIB


def test_empty_buffers_take_no_memory(replay):
    result = replay.json(lifetimes((0, 1, 0)), "--find-capacity")
    assert (result["peak_committed_bytes"], result["min_capacity_bytes"]) == (0, 0)


@on_both_backends
def test_out_of_memory_names_the_event(replay, backend):
    arguments = (THREE_BUFFERS, backend, "--capacity", "64MiB", "--passes", 2)
    result = replay.json(*arguments, status=1)
    oom = result["oom"]
    assert (oom["pass"], oom["event"], oom["location"]) == (1, 4, "line 4")
    assert (oom["verdict"], oom["request_bytes"]) == ("full", 60 * MIB)
    assert oom["allocated_bytes"] == 40 * MIB
    assert (result["peak_requested_bytes"], len(result["passes"])) == (100 * MIB, 1)
    text = replay.run(*arguments).stdout
    assert "Out of memory in pass 1 at event 4 of 6, line 4\nVerdict: full" in text


@pytest.mark.parametrize(
    ("capacity", "location"),
    [("12MiB", "device_traces[0][1]"), ("2MiB", "0x7f0000000000 from before the history")],
)
def test_out_of_memory_in_a_snapshot_names_the_entry(replay, capacity, location):
    oom = replay.json(mid_run_snapshot(), "--capacity", capacity, status=1)["oom"]
    assert location in oom["location"]


@on_both_backends
@pytest.mark.parametrize("seed", range(2))
def test_the_capacity_found_fits_and_one_mib_less_does_not(replay, backend, seed):
    buffers = random_buffers(seed)
    trace = lifetimes(*buffers)
    result = replay.json(trace, backend, "--find-capacity")
    live = (sum(size for a, b, size in buffers if a <= t < b) for t in range(1000))
    assert result["peak_requested_bytes"] == max(live)
    found = result["min_capacity_bytes"]
    assert replay.json(trace, backend, "--passes=2", "--capacity", found)["oom"] is None
    assert replay.json(trace, backend, "--passes=2", "--capacity", found - MIB, status=1)["oom"]


def test_options_come_from_the_environment(replay, monkeypatch):
    monkeypatch.setenv("TALLYHEAP_CONF", "limit:64MiB")
    assert replay.json(THREE_BUFFERS, status=1)["oom"]["verdict"] == "over_limit"
    assert "no capacity is enough" in replay.run(THREE_BUFFERS, "--find-capacity").stderr
    monkeypatch.setenv("TALLYHEAP_CONF", "no_such_key:1")
    assert "no_such_key" in replay.refusal(THREE_BUFFERS)


def test_the_recorded_peak_stands_beside_ours(replay):
    recorded = replay.json(mid_run_snapshot())["recorded"]
    assert recorded == {
        "peak_committed_bytes": 26 * MIB,
        "cached_at_start_bytes": 5,
        "comparable": True,
    }
    text = replay.run(mid_run_snapshot()).stdout
    assert "Peak committed, recorded     26.00 MiB" in text
    assert "unfair" not in text


def test_cache_from_before_the_history_makes_the_comparison_unfair(replay):
    data = snapshot([segment(0, [block(MIB), gap(99 * MIB)])], [entry("alloc", 0, MIB)])
    assert replay.json(data)["recorded"]["comparable"] is False
    assert "unfair: the recorded allocator already held 100.00 MiB" in replay.run(data).stdout


def test_standard_input(cli):
    done = cli("replay", "-", "--json", input=THREE_BUFFERS)
    assert json.loads(done.stdout)["peak_requested_bytes"] == 100 * MIB


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "expected one FILE, got 0"),
        (("a", "b"), "expected one FILE, got 2"),
        (("a", "--backend", "cuda"), "not 'cuda'"),
        (("a", "--capacity", "lots"), "not 'lots'"),
        (("a", "--passes", "0"), "at least 1"),
        (("absent",), "absent: cannot open it"),
        ((".",), ".: it is a folder"),
    ],
)
def test_bad_usage(cli, tmp_path, arguments, words):
    done = cli("replay", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


@needs_public_traces
@on_both_backends
def test_public_traces_match_the_baseline_to_the_byte(cli, backend):
    with (PUBLIC_TRACES / "pytorch-baseline.tsv").open() as file:
        baseline = list(csv.DictReader(file, delimiter="\t"))
    assert baseline
    for line in baseline:
        done = cli("replay", PUBLIC_TRACES / "bench" / line["file"], backend, "--json")
        assert (done.returncode, done.stderr) == (0, "")
        assert json.loads(done.stdout)["peak_requested_bytes"] == int(line["peak_requested"])


@needs_public_traces
def test_public_formats_open_and_only_the_edited_ones_warn(cli):
    warned = set()
    for path in (PUBLIC_TRACES / "formats").iterdir():
        done = cli("replay", path)
        if path.name.startswith("npu-memory_record"):
            assert (done.returncode, done.stdout) == (2, "")
            assert "has only totals, and a replay needs each allocation" in done.stderr
            continue
        assert done.returncode == 0, done.stderr
        if "contradicts itself" in done.stderr:
            warned.add(path.stem)
    assert warned == {"edited-trimmed-trace", "synthetic-mosaic"}
