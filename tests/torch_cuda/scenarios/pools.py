"""MemPool."""

from concurrent.futures import ThreadPoolExecutor

import torch

from .rig import MIB, block, blocks_in, cap, outcome, requests, reserved_by, scenario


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
    yield "segments", len(inner.snapshot())
    yield "inner", blocks_in(inner.snapshot())
    kept.clear()
    torch.cuda.empty_cache()
    yield "kept by the pools", torch.cuda.memory_reserved()
    del outer, inner
    yield "given back", torch.cuda.memory_reserved()
    yield "statistics", requests()


@scenario
def a_mempools_large_blocks_have_segments_of_their_own():
    for sizes in ([20, 20], [12, 30, 4], [4, 4]):
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            kept = [block(size * MIB) for size in sizes]
        segments = pool.snapshot()
        assert sum(each["total_size"] for each in segments) == reserved_by(pool.id)
        assert blocks_in(segments) == sorted(each.nbytes for each in kept)
        yield str(sizes), sorted(blocks_in([each]) for each in segments)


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
