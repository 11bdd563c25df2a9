"""Which device a file is judged by, and histories that were recorded without some actions."""

import pickle

import pytest
from recordings import COMMIT, OOM, OPEN, Recording, Snapshot, stack_at, train
from trace_files import GIB, MIB, block, entry, segment, snapshot

FAILURE = {"action": "oom", "size": GIB, "device_free": MIB}
BUSY = [entry(action, 0, MIB) for action in ("alloc", "free_completed")] * 5


def two_devices(first, second):
    segments = [segment(0, [block(2 * MIB, state="inactive")]), segment(GIB, [block(MIB)], 1)]
    return pickle.dumps(snapshot(segments, first, second))


def test_a_failure_on_the_quieter_device_of_a_snapshot_leads(ask, save):
    path = save(two_devices(BUSY, [FAILURE]))
    report = ask("report", path, status=1)
    assert (report["device"], report["warnings"]) == (1, [])
    assert report["summary"][0].startswith("Out of memory")
    assert "device 1 ran out of memory" in ask("report", path, "--device", 0)["warnings"][0]


def test_a_second_device_that_failed_is_named(ask, save):
    report = ask("report", save(two_devices([*BUSY, FAILURE], [FAILURE])), status=1)
    assert report["device"] == 0
    assert "device 1 ran out of memory" in report["warnings"][0]


def test_a_failure_on_the_quieter_device_of_a_recording_leads(ask, save):
    trace = train(Recording(), 5)
    trace.add(OPEN, 2, trace.string("cuda:1"), 3, 1)
    trace.add(OOM, 2, 0, 0, 1, GIB)
    assert ask("report", save(trace), status=1)["device"] == 1
    assert "cuda:1 ran out" in ask("report", save(trace), "--device", "cuda:0")["warnings"][0]


@pytest.mark.parametrize("host", [("cpu", 0), ("cuda-pinned:0", 6)])
def test_a_busier_host_does_not_hide_the_leak_of_an_accelerator(ask, save, host):
    trace = Recording()
    train(trace, 20, also=lambda step: trace.alloc(MIB, stack_at(40)))
    trace.add(OPEN, 2, trace.string(host[0]), host[1], 0)
    trace.add(COMMIT, 2, GIB, 0)
    for _ in range(1000):
        trace.alloc(512, pool=2)
    answer = ask("leaks", save(trace), status=1)
    assert len(answer["leaks"]) == 1
    assert answer["warnings"] == [f"{host[0]} has more events, and is left out; --device shows it"]


def without(*actions):
    """Twenty rounds that each make and drop a larger block, at addresses that are not reused."""
    trace = Snapshot()
    trace.alloc(MIB, stack_at(1))
    for size in range(1, 21):
        trace.free(trace.alloc(size * MIB, stack_at(2)))
    data = trace.data()
    data["device_traces"] = [[each for each in trace.history if each["action"] not in actions]]
    return data


@pytest.mark.parametrize("action", ["free_requested", "free_completed"])
def test_either_half_of_a_free_gives_the_true_peak(ask, save, action):
    report = ask("report", save(pickle.dumps(without(action))))
    assert (report["peak_requested_bytes"], report["leaks"]) == (21 * MIB, [])
    assert not any("contradicts" in each for each in report["warnings"])


def test_a_block_that_still_waits_at_the_end_stays_pending(ask, save):
    history = [entry(action, 0, MIB) for action in ("alloc", "free_requested")] * 2
    data = snapshot([segment(0, [block(MIB, state="active_pending_free")])], history)
    report = ask("report", save(pickle.dumps(data)))
    assert report["peak_requested_bytes"] == MIB
    assert not any("contradicts" in each for each in report["warnings"])


def test_a_history_without_frees_gives_only_the_final_state(ask, save):
    report = ask("report", save(pickle.dumps(without("free_requested", "free_completed"))))
    assert (report["peak_requested_bytes"], report["leak_verdict"]) == (MIB, "unknown")
    assert "without frees" in report["warnings"][0]


def test_a_history_without_allocations_gives_only_the_final_state(ask, save):
    frees = [entry("free_completed", offset, 4 * MIB) for offset in (MIB, 2 * MIB) * 4]
    data = snapshot([segment(0, [block(MIB), block(7 * MIB, state="inactive")])], frees)
    report = ask("report", save(pickle.dumps(data)))
    assert report["peak_requested_bytes"] == MIB
    assert "without allocations" in report["warnings"][0]


@pytest.mark.parametrize("kept", ["segment_alloc", "segment_free"])
def test_half_of_the_segment_events_give_no_committed_peak(ask, save, kept):
    data = snapshot([segment(0, [block(64 * MIB)])], [entry(kept, GIB, 2 * MIB)] * 2)
    assert ask("report", save(pickle.dumps(data)))["peak_committed_bytes"] is None


def test_a_snapshot_of_pinned_memory_alone_is_read(ask, save):
    data = snapshot([], []) | {
        "host_segments": [segment(0, [block(4 * MIB)], device=-1)],
        "host_traces": [entry("segment_alloc", 0, 4 * MIB), entry("alloc", 0, 4 * MIB)],
    }
    report = ask("report", save(pickle.dumps(data)))
    assert report["peak_requested_bytes"] == 4 * MIB
    assert "cuda-pinned" in report["description"]
