"""MemPool."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import torch

from .rig import MIB, block, blocks_in, cap, outcome, process, requests, scenario, stat


@scenario
def a_mempool_takes_the_requests_of_one_thread():
    outer, inner = torch.cuda.MemPool(), torch.cuda.MemPool()
    yield "users at first", outer.use_count()
    with torch.cuda.use_mem_pool(outer), ThreadPoolExecutor(1) as other_thread:
        yield "users within", outer.use_count()
        kept = [block(1000), other_thread.submit(block, 2000).result()]
        with torch.cuda.use_mem_pool(inner):
            kept.append(block(3000))
        kept.append(block(30 * MIB))
    kept.append(block(5000))
    assert blocks_in(outer.snapshot()) == [1000, 30 * MIB]
    yield "inner", blocks_in(inner.snapshot())
    kept.clear()
    torch.cuda.empty_cache()
    yield "kept by the pools", torch.cuda.memory_reserved()
    del outer, inner
    yield "given back", torch.cuda.memory_reserved()
    yield "statistics", requests()


@scenario
def a_mempool_lends_only_with_use_on_oom():
    cap(64 * MIB)
    for lends in (False, True):
        pool = torch.cuda.MemPool(use_on_oom=lends)
        with torch.cuda.use_mem_pool(pool):
            block(60 * MIB)
        result = outcome(lambda: block(30 * MIB))
        assert (result is None) == lends
        yield f"use_on_oom={lends}", result
        del pool


@scenario
def a_mempool_with_no_split_gives_each_block_a_segment():
    pool = torch.cuda.MemPool(no_split=True)
    with torch.cuda.use_mem_pool(pool):
        kept = [block(4 * MIB) for _ in range(2)]
    assert len(pool.snapshot()) == len(kept)
    yield "blocks", blocks_in(pool.snapshot())


@scenario
def a_mempool_gets_its_segments_from_the_callers_allocator():
    calls, pointer, size = [], ctypes.c_void_p, ctypes.c_size_t

    @ctypes.CFUNCTYPE(pointer, size, ctypes.c_int, pointer)
    def allocate(wanted, device, stream):
        calls.append(wanted)
        address = pointer()
        process.cudaMalloc(ctypes.byref(address), size(wanted))
        return address.value

    @ctypes.CFUNCTYPE(None, pointer, size, ctypes.c_int, pointer)
    def free(address, given, device, stream):
        calls.append(-given)
        process.cudaFree(pointer(address))

    outside = block(7000)
    addresses = (ctypes.cast(each, pointer).value for each in (allocate, free))
    source = torch._C._cuda_customAllocator(*addresses)
    pool = torch.cuda.MemPool(source)
    with torch.cuda.use_mem_pool(pool):
        inside = block(30 * MIB)
    assert stat("requested_bytes.all.current") == outside.nbytes + inside.nbytes
    yield "snapshots", [blocks_in(pool.snapshot()), blocks_in(torch.cuda.memory_snapshot())]
    inside.record_stream(torch.cuda.Stream())
    del inside
    yield "pending", requests()
    torch.cuda.empty_cache()
    del pool
    assert calls == [30 * MIB, -30 * MIB]
    yield "statistics", requests()
