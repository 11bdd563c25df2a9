"""What a user of torch_npu sees. Each scenario runs in a fresh process, once for each of its modes.

A scenario asserts what must hold, and returns what must be the same in all of them.
"""

import ctypes
import os
import random
import tempfile
import threading
import time
from pathlib import Path

import pytest
import torch
import torch_npu
from npu_rig import (
    MIB,
    Skip,
    empty,
    figures,
    fill,
    first_byte,
    handle,
    on_queue_thread,
    percent,
    standin,
    tasks,
)

import tallyheap
from tallyheap import _torch_npu
from tallyheap.testing import assert_no_leak

npu = torch.npu
SCENARIOS = {}
OURS = ("tallyheap", "segments")
BOOKED = ("observed", *OURS)
WHOLE = ("native", *BOOKED)
WITH_SHIM = (*WHOLE, "hooks")
ALL = (*WITH_SHIM, "plain-hooks")
COUNTS = ("allocation", "active", "requested_bytes", "num_ooms")


def scenario(*modes, **variables):
    def add(function):
        SCENARIOS[function.__name__] = function, modes, variables
        return function

    return add


def terms():
    return {term.name: term.bytes for term in tallyheap.totals("ascend:0").terms}


# ---- Statistics ----


@scenario(*ALL)
def statistics_count_each_tensor():
    kept = [empty(size) for size in (0, 1, 480, 481, 512, MIB, 4 * MIB)]
    empty(8 * MIB)
    return len(kept), npu.memory_allocated(), npu.max_memory_allocated(), figures(*COUNTS)


@scenario(*ALL)
def a_peak_reset_changes_only_peaks():
    kept = empty(4 * MIB)
    empty(8 * MIB)
    before = npu.memory_stats()
    npu.reset_peak_memory_stats()
    for key, value in npu.memory_stats().items():
        assert value == before[key.replace(".peak", ".current")], key
    assert npu.max_memory_allocated() == kept.numel() + 512 < before["allocated_bytes.all.peak"]


@scenario(*WHOLE)
def the_other_reset_changes_only_sums():
    kept = empty(4 * MIB)
    empty(8 * MIB)
    npu.reset_accumulated_memory_stats()
    assert npu.memory_stats()["allocation.all.allocated"] == 0
    return kept.numel(), figures("allocated_bytes", *COUNTS)


@scenario(*ALL)
def empty_cache_gives_everything_back():
    empty(1), empty(percent(20))
    assert npu.memory_reserved() > percent(20)
    npu.empty_cache()
    assert npu.memory_reserved() == 0


@scenario(*WHOLE)
def devices_have_their_own_figures():
    if npu.device_count() < 2:
        raise Skip("it needs two chips")
    kept = empty(MIB // 2, "npu:0"), empty(4 * MIB, "npu:1")
    return len(kept), npu.memory_allocated(0), npu.memory_allocated(1), npu.current_device()


@scenario(*WHOLE)
def storages_resize_and_raw_blocks_work():
    storage = empty(MIB // 2).untyped_storage()
    storage.resize_(0)
    emptied = npu.memory_allocated()
    storage.resize_(4 * MIB)
    raw = npu.caching_allocator_alloc(1000)
    held = npu.memory_allocated()
    npu.caching_allocator_delete(raw)
    return emptied, held, npu.memory_allocated()


@scenario(*WHOLE)
def an_aligned_tensor_counts_its_whole_block():
    kept = empty(512)
    aligned = torch_npu.empty_with_format([MIB // 8], device="npu", base_addr_aligned_kb=64)
    assert aligned.data_ptr() % (64 << 10) == 0
    held = npu.memory_allocated()
    del aligned
    return kept.numel(), held, npu.memory_allocated()


def _books_follow_a_random_program():
    choose, streams = random.Random(7), [npu.current_stream(), npu.Stream()]
    live = [empty(size) for size in (100, MIB - 16, 3 * MIB)]
    tallyheap.torch.observe()
    for _ in range(600):
        if live and choose.random() < 0.48:
            live.pop(choose.randrange(len(live))).record_stream(choose.choice(streams))
        elif choose.random() < 0.03:
            npu.empty_cache()
        else:
            with npu.stream(choose.choice(streams)):
                edge = choose.choice((512, MIB, 2 * MIB, 10 * MIB, choose.randrange(65, 12 * MIB)))
                live.append(empty(edge + choose.randrange(-64, 64)))
        theirs, ours = npu.memory_stats(), tallyheap.torch_stats("ascend:0")
        for name in ("allocated_bytes", "active_bytes", "reserved_bytes", "requested_bytes"):
            for key in (f"{name}.{part}.current" for part in ("all", "small_pool", "large_pool")):
                assert ours[key] == theirs[key], key


@scenario("native")
def observing_late_gives_the_same_books():
    _books_follow_a_random_program()


@scenario("native", PYTORCH_NPU_ALLOC_CONF="expandable_segments:True")
def observing_expandable_segments_gives_the_same_books():
    _books_follow_a_random_program()
    assert all(segment["is_expandable"] for segment in npu.memory_snapshot())


@scenario("native", PYTORCH_NPU_ALLOC_CONF="max_split_size_mb:21,roundup_power2_divisions:4")
def observing_other_sizes_gives_the_same_books():
    _books_follow_a_random_program()


@scenario("native", PYTORCH_NPU_ALLOC_CONF="expandable_segments:True,base_addr_aligned_kb:16")
def observing_aligned_blocks_gives_the_same_books():
    _books_follow_a_random_program()


# ---- Fitting ----


@scenario(*ALL)
def holes_are_no_obstacle():
    kept = [empty(percent(10)) for _ in range(9)]
    del kept[0::2]
    assert empty(percent(30)).data_ptr()


@scenario(*ALL)
def another_streams_cache_is_no_obstacle():
    empty(percent(70))
    with npu.stream(npu.Stream()):
        assert empty(percent(70)).data_ptr()


@scenario(*ALL)
def growing_tensors_fit():
    assert all(empty(percent(share)).data_ptr() for share in range(10, 95, 7))


@scenario(*WITH_SHIM, "hooks-after-install")
def a_shortage_is_an_out_of_memory_error():
    for size in (percent(200), 1 << 61):
        with pytest.raises(torch.OutOfMemoryError, match=r"^NPU out of memory\. Tried to allocate"):
            empty(size)
    assert empty(percent(90)).data_ptr()
    return npu.memory_stats()["num_ooms"]


@scenario(*OURS, "hooks")
def the_error_has_our_verdict():
    with pytest.raises(torch.OutOfMemoryError, match="tallyheap: out of memory on ascend:0"):
        empty(percent(200))


@scenario(*WHOLE)
def observers_hear_of_a_shortage():
    heard, size = [], percent(200)
    torch_npu._C._npu_attach_out_of_memory_observer(lambda *facts: heard.append(facts))
    with pytest.raises(torch.OutOfMemoryError):
        empty(size)
    return [(device, asked >= size > total) for device, asked, total, _ in heard]


@scenario(*WITH_SHIM)
def the_fraction_is_a_limit():
    percent(0)
    npu.set_per_process_memory_fraction(0.25)
    kept = empty(percent(15))
    with pytest.raises(torch.OutOfMemoryError):
        empty(percent(20))
    npu.set_per_process_memory_fraction(1.0)
    assert empty(percent(20)).data_ptr() != kept.data_ptr()


@scenario(*WHOLE, PYTORCH_NPU_ALLOC_CONF="per_process_memory_fraction:0.25")
def the_fraction_may_come_from_the_environment():
    standin().standin_use_device(0)  # torch_npu asks for the chip's size as it starts
    kept = empty(percent(15))
    with pytest.raises(torch.OutOfMemoryError):
        empty(percent(20))
    return kept.numel(), round(torch_npu._C._npu_getMemoryFraction(0), 3)


@scenario(*WHOLE)
def a_graph_engines_blocks_fit_after_a_large_tensor():
    size, heard = percent(70), []
    torch_npu._C._npu_attach_out_of_memory_observer(lambda device, *_: heard.append(device))
    empty(size)
    assert tasks.take_engine_block(ctypes.c_size_t(size), handle())
    assert npu.memory_allocated() >= size
    assert not tasks.take_engine_block(ctypes.c_size_t(size), handle())
    return heard


# ---- Streams and the task queue ----


@scenario(*WITH_SHIM)
def record_stream_waits_for_a_task_that_is_still_queued():
    side, used = npu.Stream(), empty(4 * MIB)
    ours, theirs = handle(), handle(side)
    tasks.hold_queue()
    fill(used, 1, theirs)
    used.record_stream(side)
    del used
    assert npu.memory_allocated() == 0
    later = [empty(4 * MIB) for _ in range(12)]
    for tensor in later:
        fill(tensor, 2, ours)
    npu.current_stream().synchronize()  # so that the other stream's write comes last
    assert [first_byte(tensor) for tensor in later] == [2] * 12


@scenario(*WITH_SHIM)
def record_stream_waits_for_a_kernel():
    driver, side, used = standin(), npu.Stream(), empty(4 * MIB)
    driver.standin_set(b"stalled", ctypes.c_int64(1))
    fill(used, 1, handle(side))
    used.record_stream(side)
    address = used.data_ptr()
    del used
    handle()
    assert address not in [tensor.data_ptr() for tensor in [empty(4 * MIB) for _ in range(12)]]


def _memory_stays_level(free):
    side = npu.Stream()
    for _ in range(40):
        box = [empty(12 * MIB)]
        box[0].record_stream(side)
        free(box)
        npu.synchronize()
        empty(1)
    assert npu.max_memory_reserved() < 64 * MIB


@scenario(*WITH_SHIM)
def recorded_blocks_come_back_without_a_shortage():
    _memory_stays_level(list.clear)


@scenario(*WITH_SHIM, TASK_QUEUE_ENABLE="0")
def recorded_blocks_come_back_without_a_queue():
    _memory_stays_level(list.clear)


@scenario(*OURS, "hooks")
def the_queues_own_thread_may_free_recorded_blocks():
    empty(1), tasks.hold_queue()
    _memory_stays_level(lambda box: on_queue_thread(box.clear))


@scenario(*WITH_SHIM)
def an_erased_stream_is_not_waited_for():
    side, used = npu.Stream(), empty(4 * MIB)
    tasks.hold_queue()
    used.record_stream(side)
    torch_npu.erase_stream(used, side)
    del used
    assert npu.memory_stats()["active.all.current"] == 0


@scenario(*WITH_SHIM)
def a_stream_of_another_chip_is_waited_for():
    if npu.device_count() < 2:
        raise Skip("it needs two chips")
    used = empty(percent(60))
    with npu.device(1):
        far = npu.Stream()
        handle(far), tasks.hold_queue()
    used.record_stream(far)
    del used
    assert npu.memory_stats(0)["active.all.current"] == 1
    assert empty(percent(60), "npu:0").data_ptr()


def _queued_write_stays_out_of(replace):
    side, old = npu.Stream(), empty(percent(70))
    ours, theirs = handle(), handle(side)
    tasks.hold_queue()
    fill(old, 1, ours)
    del old
    with npu.stream(side):
        new = replace()
        write = ctypes.CDLL("libascendcl.so").aclrtMemsetAsync
        one = ctypes.c_size_t(1)
        assert write(ctypes.c_void_p(new.data_ptr()), one, 2, one, theirs) == 0
        ctypes.CDLL("libascendcl.so").aclrtSynchronizeStream(theirs)
    assert first_byte(new) == 2


@scenario(*ALL)
def memory_changes_stream_only_behind_the_queue():
    _queued_write_stays_out_of(lambda: empty(percent(70)))


@scenario(*WHOLE, PER_STREAM_QUEUE="1")
def memory_changes_stream_only_behind_each_streams_queue():
    _queued_write_stays_out_of(lambda: empty(percent(70)))


@scenario(*ALL)
def memory_goes_back_only_behind_the_queue():
    _queued_write_stays_out_of(lambda: npu.empty_cache() or empty(percent(70)))


@scenario(*OURS, "hooks")
def a_drain_lets_the_queue_have_pythons_lock():
    box = [empty(percent(70))]
    empty(1)
    tasks.hold_queue()
    on_queue_thread(box.clear)
    npu.empty_cache()
    assert not box


@scenario(*OURS, "hooks", "plain-hooks")
def the_queues_own_thread_never_waits_for_the_queue():
    empty(percent(10)), tasks.hold_queue()
    done = threading.Event()
    on_queue_thread(lambda: tallyheap.empty_cache("ascend:0") or done.set())
    npu.synchronize()
    assert done.is_set()


def _queue_a_failure():
    """A task fails by giving anything but 0."""
    tasks.hold_queue()
    tasks.queue_call(ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p))


@scenario(*WITH_SHIM)
def a_failed_task_is_reported_by_the_drain_that_meets_it():
    old, side, size = empty(percent(70)), npu.Stream(), percent(70)
    _queue_a_failure()
    del old
    with pytest.raises(RuntimeError, match="operator name is test"), npu.stream(side):
        empty(size)


@scenario(*OURS, "hooks")
def a_failed_task_that_a_free_meets_is_not_lost():
    used = empty(MIB)
    used.record_stream(npu.Stream())
    _queue_a_failure()
    # The queue's thread ends once it has noted the failure.
    while any(
        path.read_text() == "acl_thread\n" for path in Path("/proc/self/task").glob("*/comm")
    ):
        time.sleep(0.05)
    box = [used]
    del used
    freer = threading.Thread(target=box.clear)
    freer.start(), freer.join()
    with pytest.raises(RuntimeError, match="operator name is test"):
        empty(1)


@scenario(*OURS, "hooks")
def a_dead_queue_hangs_no_wait_for_another_chip():
    standin()
    used, size = empty(percent(60)), percent(60)
    with npu.device(1):
        used.record_stream(npu.Stream())
        _queue_a_failure()
        with pytest.raises(RuntimeError, match="operator name is test"):
            npu.synchronize()
    del used
    assert empty(size).data_ptr()


@scenario(*WITH_SHIM)
def a_restarted_device_has_forgotten_its_stop():
    standin()
    used = empty(percent(60))
    used.record_stream(npu.Stream())
    tasks.hold_queue()
    npu.synchronize()
    npu.stop_device(0)
    del used
    npu.restart_device(0, rebuild_all_resources=True)
    assert empty(percent(60)).data_ptr()


@scenario(*WHOLE)
def a_restart_marks_earlier_tensors_unsafe():
    from torch_npu.npu import _recovery

    earlier, mended = empty(MIB), empty(MIB)
    _recovery.mark_all_npu_tensor_unsafe(0)
    _recovery.update_npu_tensor_to_safe(mended)
    return [_recovery.check_npu_tensor_is_safe(each) for each in (earlier, mended, empty(MIB))]


@scenario(*WITH_SHIM)
def a_forked_child_may_drop_its_tensors():
    standin()
    kept = [empty(4 * MIB), empty(4 * MIB)]
    kept[0].record_stream(npu.Stream())
    tasks.hold_queue()
    npu.synchronize()
    if (child := os.fork()) == 0:
        kept.clear()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


@scenario(*WHOLE)
def threads_allocate_and_free_under_pressure():
    size, failures = percent(15), []

    def work(byte):
        try:
            npu.set_device(0)
            side = npu.Stream()
            stream = handle(side)
            for step in range(30):
                with npu.stream(side):
                    tensor = empty(size + step % 5 * 4 * MIB)
                    fill(tensor, byte, stream)
                    tensor.record_stream(npu.default_stream())
                    assert step % 3 or first_byte(tensor) == byte
                    del tensor
        except BaseException as error:
            failures.append(repr(error))

    threads = [threading.Thread(target=work, args=(byte,)) for byte in (1, 2)]
    for method in ("start", "join"):
        for thread in threads:
            getattr(thread, method)()
    assert not failures


# ---- Snapshots, pools and workspaces ----


@scenario(*WHOLE)
def snapshots_show_blocks_stacks_and_the_trace():
    npu.memory._record_memory_history(stacks="python")
    kept = empty(4 * MIB)
    empty(1000)
    with pytest.raises(torch.OutOfMemoryError):
        empty(1 << 45)
    snapshot = npu.memory._snapshot()
    assert sum(each["total_size"] for each in snapshot["segments"]) == npu.memory_reserved()
    [block] = [b for s in snapshot["segments"] for b in s["blocks"] if b["state"] != "inactive"]
    assert block["address"] == kept.data_ptr()
    trace = [each for each in snapshot["device_traces"][0] if "segment" not in each["action"]]
    steps = [(each["action"], each["action"] == "oom" or each["size"]) for each in trace]
    return block["size"], block["requested_size"], block["frames"][0]["name"], steps[:5]


@scenario("hooks", "plain-hooks")
def calls_that_would_abort_raise():
    with pytest.raises(RuntimeError, match="no snapshots with a pluggable allocator"):
        empty(1), npu.memory_snapshot()


@scenario(*WHOLE)
def a_mempool_shares_the_figures_and_the_device():
    empty(percent(70))
    npu.empty_cache()
    ordinary = empty(4 * MIB)
    npu.empty_cache(), npu.reset_peak_memory_stats()
    pool = npu.MemPool()
    with npu.use_mem_pool(pool):
        inside = empty(6 * MIB)
        inside.record_stream(npu.Stream())
    seen = figures("allocated_bytes", "allocation")
    assert sum(each["total_size"] for each in npu.memory_snapshot()) == npu.memory_reserved()
    del ordinary, inside, pool
    npu.empty_cache()
    return seen, npu.memory_reserved()


@scenario(*OURS)
def a_mempool_takes_our_cache_and_shares_the_fraction():
    empty(percent(70))
    pool = npu.MemPool()
    with npu.use_mem_pool(pool):
        inside = empty(percent(50))
    assert npu.memory_stats()["num_ooms"] == 0
    npu.set_per_process_memory_fraction(0.7)
    with pytest.raises(torch.OutOfMemoryError):
        empty(percent(30))
    kept = empty(percent(10))
    with pytest.raises(torch.OutOfMemoryError), npu.use_mem_pool(pool):
        empty(percent(20))
    assert npu.memory_stats()["num_ooms"] == 2 and kept.data_ptr() != inside.data_ptr()


@scenario("native")
def the_hooks_serve_a_mempool():
    pool = npu.MemPool(tallyheap.pluggable.npu_allocator().allocator())
    with npu.use_mem_pool(pool):
        kept = empty(4 * MIB)
        with pytest.raises(torch.OutOfMemoryError):
            empty(percent(200))
    assert tallyheap.stats("ascend:0").requested_bytes == npu.memory_reserved() > kept.numel()


def _graph_keeps_its_memory():
    outside, graph, side = empty(4 * MIB), npu.NPUGraph(), npu.Stream()
    stream = handle(side)
    with npu.graph(graph, stream=side, capture_error_mode="relaxed"):
        scratch, output = empty(4 * MIB), empty(4 * MIB)
        fill(scratch, 1, stream), fill(output, 3, stream)
        del scratch, outside
    npu.empty_cache()
    with npu.stream(side):
        later = empty(4 * MIB)
        fill(later, 2, stream)
        graph.replay()
    assert (first_byte(later), first_byte(output)) == (2, 3)


@scenario("hooks", "plain-hooks", "hooks-after-install")
def the_hooks_keep_a_graphs_memory():
    _graph_keeps_its_memory()


@scenario(*WHOLE)
def a_graph_keeps_its_memory_until_it_goes():
    _graph_keeps_its_memory()
    npu.empty_cache()
    assert npu.memory_reserved() <= 2 * MIB  # the random generator's state


@scenario(*WHOLE)
def a_capture_shares_the_fraction_and_may_run_out():
    graph, side = npu.NPUGraph(), npu.Stream()
    percent(0), npu.set_per_process_memory_fraction(0.5)
    outside, used = empty(percent(20)), empty(4 * MIB)
    used.record_stream(npu.Stream())
    with npu.graph(graph, stream=side, capture_error_mode="relaxed"):
        inside = empty(percent(20))
        del used
        with pytest.raises(torch.OutOfMemoryError):
            empty(percent(20))
    with pytest.raises(torch.OutOfMemoryError):
        empty(percent(20))
    del graph, inside
    assert empty(percent(20)).data_ptr() != outside.data_ptr()
    return npu.memory_stats()["num_ooms"]


@scenario(*BOOKED)
def a_checkpoint_restores_a_graphs_blocks():
    graph, extension = npu.NPUGraph(), torch_npu._C
    with npu.graph(graph, stream=npu.Stream(), capture_error_mode="relaxed"):
        output = empty(4 * MIB)
    state = extension._npu_getCheckpointState(0, graph.pool())
    place, held = (output.data_ptr(), output.device, output.numel()), npu.memory_allocated()
    del output
    freed = held - npu.memory_allocated()
    storage = extension._construct_storage_from_data_pointer(*place)
    extension._npu_setCheckpointPoolState(0, state, [], [storage._cdata])
    assert npu.memory_allocated() == held and extension._has_Standard_Deleter(storage._cdata)
    assert tallyheap.torch_stats("ascend:0")["allocated_bytes.all.current"] == held
    del storage
    assert npu.memory_allocated() == held - freed
    return freed, figures("allocated_bytes", *COUNTS)


@scenario(*BOOKED)
def workspaces_are_a_term_of_their_own():
    kept = empty(4 * MIB)
    for size, held in ((5 * MIB, 6 * MIB), (9 * MIB, 10 * MIB)):
        tasks.take_workspace(ctypes.c_uint64(size), handle())
        npu.synchronize()
        assert terms()["torch_npu workspaces"] == held
        assert tallyheap.totals("ascend:0").footprint_bytes == npu.memory_reserved() + held
    npu.empty_cache()
    assert "torch_npu workspaces" not in terms() and kept.data_ptr()


@scenario(*WHOLE)
def workspaces_give_way_to_tensors():
    tasks.take_workspace(ctypes.c_uint64(percent(60)), handle())
    assert empty(percent(60)).data_ptr()


# ---- Refusals ----


@scenario("native")
def a_take_over_is_refused_with_the_reason():
    os.environ["TORCH_HCCL_ZERO_COPY"] = "1"
    with pytest.raises(tallyheap.Error, match="TORCH_HCCL_ZERO_COPY needs"):
        tallyheap.torch.install()
    del os.environ["TORCH_HCCL_ZERO_COPY"]
    empty(1)
    with pytest.raises(tallyheap.Error, match="too late"):
        tallyheap.torch.install()
    assert npu.get_allocator_backend() == "native"


@scenario("native")
def the_privateuse1_adapter_points_to_this_one():
    with pytest.raises(tallyheap.Error, match=r"call tallyheap\.torch\.install"):
        tallyheap.privateuse1.install("ascend:0")


@scenario("native")
def a_release_without_the_trace_hook_is_named():
    with tempfile.TemporaryDirectory() as folder:
        _torch_npu._HOME = Path(folder)
        header = Path(folder, "include/torch_npu/csrc/core/npu/NPUCachingAllocator.h")
        header.parent.mkdir(parents=True)
        header.write_text("class NPUAllocator {};")
        _torch_npu.load.cache_clear()
        with pytest.raises(tallyheap.Error, match=r"torch_npu \S+ is too old"):
            tallyheap.torch.install("npu")


@scenario("hooks")
def the_hooks_are_not_replaced():
    with pytest.raises(tallyheap.Error, match="replaced torch_npu's allocator"):
        tallyheap.torch.install()


@scenario("native")
def an_assertion_says_that_it_cannot_see_the_npu():
    empty(1)
    with pytest.warns(match="leaves out PyTorch's GPU tensors"), assert_no_leak():
        empty(1)
