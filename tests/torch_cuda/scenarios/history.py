"""_record_memory_history and snapshots."""

import pickle
import tempfile
import time

import torch
from torch.cuda import _memory_viz, memory

from .rig import MIB, block, outcome, require, scenario

GROWTH = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}


def callers(entry):
    return [frame["name"] for frame in entry.get("frames", []) if frame["filename"] == __file__]


def story(snapshot):
    """The trace without what the allocator asked of the driver."""
    details = ("action", "size", "pool_id", "user_metadata", "compile_context")
    return [
        [*(entry.get(key) for key in details), callers(entry)]
        for entry in snapshot["device_traces"][0]
        if entry["action"] not in GROWTH
    ]


def make_weights():
    return block(12 * MIB)


def make_activation():
    return block(4000)


def workload():
    weights, activation = make_weights(), make_activation()
    activation.record_stream(torch.cuda.Stream())
    del activation
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        make_activation()
    outcome(lambda: block(1 << 50))
    return weights, pool


@scenario
def a_dumped_snapshot_has_python_frames():
    started = time.time()
    memory._record_memory_history(stacks="python")
    kept = workload()
    with tempfile.NamedTemporaryFile() as file:
        memory._dump_snapshot(file.name)
        snapshot = pickle.load(file)
    segments, trace = snapshot["segments"], snapshot["device_traces"][0]
    yield "keys", [sorted(each) for each in (snapshot, segments[0], segments[0]["blocks"][0])]
    yield "trace", story(snapshot)
    blocks = [each for segment in segments for each in segment["blocks"]]
    (live,) = (each for each in blocks if each["state"] == "active_allocated")
    assert (live["address"], callers(live)[0]) == (kept[0].data_ptr(), "make_weights")
    yield "live block", [live["requested_size"], callers(live)]
    assert all(abs(entry["time_us"] / 1e6 - started) < 300 for entry in trace)
    assert "total_allocated: 12.0MiB" in _memory_viz.segsum(snapshot)
    yield "a second snapshot", story(memory._snapshot())[-1]


@scenario
def the_trace_explains_the_segments():
    """The viewer replays the trace against the segments, also where memory has been stitched."""
    memory._record_memory_history(context=None)
    for _ in range(3):
        kept = [block(16 * MIB) for _ in range(4)]
        del kept[::2]
        kept.append(block(32 * MIB))
        del kept[0]
    snapshot, pages = memory._snapshot(), set()

    def pages_of(address, size):
        return set(range(address, address + size, 2 * MIB))

    for entry in snapshot["device_traces"][0]:
        if change := GROWTH.get(entry["action"]):
            changed = pages_of(entry["addr"], entry["size"])
            assert pages.isdisjoint(changed) if change > 0 else changed <= pages
            pages ^= changed
    for segment in snapshot["segments"]:
        assert sum(each["size"] for each in segment["blocks"]) == segment["total_size"]
        pages ^= pages_of(segment["address"], segment["total_size"])
    assert not pages
    assert sum(each["total_size"] for each in snapshot["segments"]) == torch.cuda.memory_reserved()
    yield "trace", story(snapshot)


@scenario
def history_follows_its_settings():
    warm = [make_activation(), make_activation()][0]
    for label, settings in {
        "state only": {"enabled": "state"},
        "stacks of live blocks": {"context": "state"},
        "stacks of allocations": {"context": "alloc"},
        "a short ring": {"max_entries": 2},
    }.items():
        memory._record_memory_history(stacks="python", clear_history=True, **settings)
        make_activation()
        kept = make_activation()
        snapshot = memory._snapshot()
        (live,) = (b for b in snapshot["segments"][0]["blocks"] if b["address"] == kept.data_ptr())
        yield label, [story(snapshot), callers(live)]
        del kept
    memory._record_memory_history(None)
    del warm
    yield "off", [story(memory._snapshot()), torch._C._cuda_isHistoryEnabled()]


@scenario
def the_state_context_keeps_no_stack_of_a_freed_block():
    memory._record_memory_history(context="state", stacks="python")
    block(100)
    yield "frames", [len(segment["frames"]) for segment in memory._snapshot()["segments"]]


@scenario
def entries_carry_metadata_and_may_be_skipped():
    require(hasattr(torch._C, "_cuda_annotateMemory"), "PyTorch 2.14")
    memory._record_memory_history(stacks="python", skip_actions=["free_requested"])
    memory._set_memory_metadata("phase one")
    make_activation()
    kept = make_weights()
    torch._C._cuda_annotateMemory(kept.data_ptr(), "the weights")
    frames = torch._C._cuda_allocationTraceback(kept.data_ptr())
    yield "traceback", callers({"frames": frames})
    yield "trace", story(memory._snapshot())
