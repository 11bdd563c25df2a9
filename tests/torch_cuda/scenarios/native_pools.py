"""Pools with a custom allocator or no_split, which stay on PyTorch's allocator."""

import ctypes
import random

import torch

from .rig import (
    MIB,
    block,
    blocks_in,
    cap,
    contents,
    filled,
    held_up,
    outcome,
    process,
    requests,
    require,
    scenario,
    stat,
)

_pointer, _size = ctypes.c_void_p, ctypes.c_size_t
calls = []


@ctypes.CFUNCTYPE(_pointer, _size, ctypes.c_int, _pointer)
def _allocate(wanted, device, stream):
    address = _pointer()
    if process.cudaMalloc(ctypes.byref(address), _size(wanted)) == 0:
        calls.append(wanted)
    process.cudaGetLastError()
    return address.value


@ctypes.CFUNCTYPE(None, _pointer, _size, ctypes.c_int, _pointer)
def _free(address, given, device, stream):
    calls.append(-given)
    process.cudaFree(_pointer(address))


_SOURCE = torch._C._cuda_customAllocator(
    *(ctypes.cast(each, _pointer).value for each in (_allocate, _free))
)


def custom_pool(**options):
    return torch.cuda.MemPool(_SOURCE, **options)


def unsplit_pool(**options):
    return torch.cuda.MemPool(no_split=True, **options)


def block_in(pool, size):
    with torch.cuda.use_mem_pool(pool):
        return block(size)


def most_of_the_device():
    return torch.cuda.mem_get_info()[0] * 2 // 3 // (2 * MIB) * (2 * MIB)


def require_trims_inside_pools():
    require(torch.__version__ >= "2.13", "PyTorch 2.13, which frees its cache in use_mem_pool")


@scenario
def a_mempool_with_no_split_gives_each_block_a_segment():
    pool = unsplit_pool()
    kept = [block_in(pool, 4 * MIB) for _ in range(2)]
    assert len(pool.snapshot()) == len(kept)
    yield "blocks", blocks_in(pool.snapshot())


@scenario
def a_mempool_gets_its_segments_from_the_callers_allocator():
    outside, pool = block(7000), custom_pool()
    inside = block_in(pool, 30 * MIB)
    assert stat("requested_bytes.all.current") == outside.nbytes + inside.nbytes
    yield "snapshots", [blocks_in(pool.snapshot()), blocks_in(torch.cuda.memory_snapshot())]
    inside.record_stream(torch.cuda.Stream())
    del inside
    yield "pending", requests()
    torch.cuda.empty_cache()
    del pool
    assert calls == [30 * MIB, -30 * MIB]
    yield "statistics", requests()


@scenario
def a_native_pools_block_stays_its_own_while_caching_is_off():
    pool, other = custom_pool(), torch.cuda.Stream()
    first, second = block_in(pool, 4 * MIB), block_in(pool, 4 * MIB)
    second.copy_(filled(second.nbytes, 7))
    torch.cuda.memory.caching_allocator_enable(False)
    with held_up(other):
        first.record_stream(other)
        del first
        yield "pending", requests()
    torch.cuda.memory.caching_allocator_enable(True)
    assert contents(second) == [7]
    del second
    torch.cuda.empty_cache()
    del pool
    assert sum(calls) == 0
    yield "statistics", requests()


@scenario
def one_cap_covers_native_pools_and_the_rest():
    for make_pool in (custom_pool, unsplit_pool):
        for order in (1, -1):
            cap(100 * MIB)
            pool = make_pool()
            first, second = [lambda pool=pool: block_in(pool, 60 * MIB), lambda: block(60 * MIB)][
                ::order
            ]
            kept = first()
            assert outcome(second) == "OutOfMemoryError"
            rest = block(40 * MIB)
            assert torch.cuda.max_memory_reserved() == 100 * MIB
            del kept, rest, pool, first, second
            torch.cuda.empty_cache()
            yield f"all of it again: {make_pool.__name__}, {order}", block(100 * MIB).nbytes
            torch.cuda.empty_cache()


@scenario
def a_later_cap_counts_what_native_pools_hold():
    pool = custom_pool()
    kept = block_in(pool, 60 * MIB)
    total = cap(100 * MIB)
    assert outcome(lambda: block(kept.nbytes)) == "OutOfMemoryError"
    yield "fraction", round(torch.cuda.get_per_process_memory_fraction() * total / MIB)
    torch.cuda.set_per_process_memory_fraction(1.0)
    yield "lifted", [block(200 * MIB).nbytes, block_in(pool, 200 * MIB).nbytes]


@scenario
def a_native_pool_gets_the_cache_without_a_failure():
    require_trims_inside_pools()
    heard, size = [], most_of_the_device()
    torch._C._cuda_attach_out_of_memory_observer(lambda *figures: heard.append(figures))
    torch.cuda.memory._record_memory_history(stacks="python")
    for make_pool, wanted in ((custom_pool, size), (unsplit_pool, size), (custom_pool, 60 * MIB)):
        if wanted != size:
            cap(100 * MIB)
        block(wanted)
        pool = make_pool()
        block_in(pool, wanted)
        del pool
    actions = [each["action"] for each in torch.cuda.memory._snapshot()["device_traces"][0]]
    assert (heard, stat("num_ooms"), actions.count("oom")) == ([], 0, 0)
    yield "allocations", actions.count("alloc")


@scenario
def a_native_pool_gets_the_memory_of_a_dead_graph():
    require_trims_inside_pools()
    cap(100 * MIB)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        block(60 * MIB)
    pool = custom_pool()
    assert outcome(lambda: block_in(pool, 60 * MIB)) == "OutOfMemoryError"
    del graph
    yield "afterwards", block_in(pool, 60 * MIB).nbytes


@scenario
def the_cache_of_a_dead_native_pool_makes_way():
    for size in (most_of_the_device(), 60 * MIB):
        pool = custom_pool()
        survivor = block_in(pool, size)
        del pool
        del survivor
        block(size)
        torch.cuda.empty_cache()
        cap(100 * MIB)
    assert sum(calls) == 0
    yield "failures", stat("num_ooms")


@scenario
def running_out_in_a_native_pool_is_told_once():
    heard, pool = [], custom_pool()
    cap(100 * MIB)
    torch._C._cuda_attach_out_of_memory_observer(lambda *figures: heard.append(figures[:3]))
    torch.cuda.memory._record_memory_history(stacks="python")
    kept = [block(40 * MIB), block_in(pool, 40 * MIB)]
    for request in (lambda: block_in(pool, 40 * MIB), lambda: block(40 * MIB)):
        try:
            kept.append(request())
        except torch.OutOfMemoryError as error:
            yield f"message {len(heard)}", str(error).split(" of which")[0]
    trace = torch.cuda.memory._snapshot()["device_traces"][0]
    failures = [each for each in trace if each["action"] == "oom"]
    assert len(heard) == len(failures) == stat("num_ooms") == 2
    yield "observer", heard
    yield (
        "entries",
        [(each["size"], each.get("pool_id"), bool(each["frames"])) for each in failures],
    )


@scenario
def a_native_pool_lends_only_with_use_on_oom():
    for size in (most_of_the_device(), 60 * MIB):
        for make_pool in (custom_pool, unsplit_pool):
            for lends in (False, True):
                pool = make_pool(use_on_oom=lends)
                block_in(pool, size)
                assert (outcome(lambda size=size: block(size)) is None) == lends
                assert torch.cuda.memory_reserved() == size
                yield f"{make_pool.__name__}, {lends}, {size == 60 * MIB}", stat("num_ooms")
                if lends and torch.__version__ < "2.11":  # which cannot end a lender
                    return
                del pool
        cap(100 * MIB)


@scenario
def a_borrowed_block_is_the_lenders():
    cap(100 * MIB)
    pool, other = custom_pool(use_on_oom=True), torch.cuda.MemPool()
    block_in(pool, 80 * MIB)
    yield "for another pool", outcome(lambda: block_in(other, 40 * MIB))
    with torch.cuda.stream(torch.cuda.Stream()):
        yield "for another stream", outcome(lambda: block(40 * MIB))
    borrowed = block(40 * MIB)
    assert blocks_in(pool.snapshot()) == [borrowed.nbytes]
    borrowed.record_stream(torch.cuda.Stream())
    del borrowed
    yield "once its user has finished", block(80 * MIB).nbytes
    yield "statistics", requests()


@scenario
def peaks_are_those_of_the_sum():
    chooser, kept, pools = random.Random(5), {}, [custom_pool(), unsplit_pool(), None, None]
    for step in range(300):
        pool, size = chooser.choice(pools), chooser.choice([512, MIB, 12 * MIB, 30 * MIB])
        place = chooser.randrange(8)
        kept.pop(place, None)
        if chooser.random() < 0.7:
            kept[place] = block(size) if pool is None else block_in(pool, size)
        if step % 25 == 24:  # seldom, so that reading is not what finds the peaks
            yield f"step {step}", requests()
            torch.cuda.reset_peak_memory_stats()


@scenario
def peaks_that_come_in_turn_do_not_add_up():
    block(100 * MIB)
    torch.cuda.empty_cache()
    pool = custom_pool()
    block_in(pool, 120 * MIB)
    del pool
    block(80 * MIB)
    peaks = [torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()]
    assert peaks == [120 * MIB] * 2
    yield "peaks", peaks
