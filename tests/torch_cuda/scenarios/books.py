"""Statistics, limits, and running out of memory."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import torch

from .rig import MIB, block, cap, outcome, requests, scenario, stat


@scenario
def a_tensor_reads_the_same_after_a_peak_reset():
    tensor = torch.empty(1024 * 1024, device="cuda")
    for api in (torch.cuda, torch.accelerator):
        block(8 * MIB)
        api.reset_peak_memory_stats()
        figures = [api.memory_allocated(), api.max_memory_allocated()]
        assert figures == [tensor.nbytes] * 2 == [4194304] * 2
        yield api.__name__, figures


@scenario
def statistics_and_both_resets():
    torch.cuda.init()
    yield "untouched", torch.cuda.memory_stats()
    yield "keys of torch.accelerator", sorted(torch.accelerator.memory_stats())
    sizes = [0, 1, 511, 513, MIB, MIB + 1, 3 * MIB, 25 * MIB]
    tensors = [block(size) for size in sizes]
    assert stat("requested_bytes.all.current") == sum(sizes)
    yield "allocated", requests()
    yield "small blocks", stat("allocated_bytes.small_pool.current")
    del tensors[::2]
    yield "freed", requests()
    torch.cuda.reset_peak_memory_stats()
    yield "peaks reset", requests()
    torch.cuda.reset_accumulated_memory_stats()
    yield "sums reset", requests() | {"driver": stat("num_device_alloc")}
    assert torch.accelerator.memory_stats().items() <= torch.cuda.memory_stats().items()
    lines = torch.cuda.memory_summary().splitlines()
    yield "summary", [line for line in lines if re.search("Requested mem|Allocations|OOMs", line)]
    yield "no such device", outcome(lambda: torch.cuda.memory_stats(99)) is not None


@scenario
def random_requests_from_four_threads():
    def churn(seed):
        chooser, kept = random.Random(seed), {}
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(500):
                kept[chooser.randrange(20)] = block(2 ** chooser.uniform(0, 23))
        return list(kept.values())

    torch.cuda.init()
    with ThreadPoolExecutor(4) as threads:
        kept = [tensor for tensors in threads.map(churn, range(4)) for tensor in tensors]
    assert stat("requested_bytes.all.current") == sum(tensor.nbytes for tensor in kept)
    yield "sums", {key: n for key, n in requests().items() if not key.endswith("peak")}


@scenario
def empty_cache_gives_back_all_but_live_blocks():
    for api in (torch.cuda, torch.accelerator):
        kept = block(40 * MIB)
        block(100 * MIB), block(100)
        assert api.memory_reserved() > 140 * MIB
        api.empty_cache()
        yield f"{api.__name__} with a block", api.memory_reserved()
        del kept
        api.empty_cache()
        yield f"{api.__name__} with none", api.memory_reserved()
        assert api.memory_reserved() == 0


@scenario
def a_request_over_the_cap_fails_and_the_next_succeeds():
    total, heard = cap(64 * MIB), []
    torch._C._cuda_attach_out_of_memory_observer(lambda *figures: heard.append(figures[:3]))
    try:
        block(128 * MIB)
    except torch.cuda.OutOfMemoryError as error:
        yield (
            "message",
            re.match(r"CUDA out of memory\. Tried to .* total capacity of", str(error))[0],
        )
    tensor = block(32 * MIB)
    assert (len(heard), torch.cuda.memory_allocated()) == (1, tensor.nbytes)
    yield "observer", heard
    yield "statistics", requests()
    yield "fraction", round(torch.cuda.get_per_process_memory_fraction() * total / MIB)
    yield "bad fraction", outcome(lambda: torch.cuda.set_per_process_memory_fraction(1.5))
    torch.cuda.set_per_process_memory_fraction(1.0)
    yield "cap lifted", outcome(lambda: block(128 * MIB))
    yield "over the device", outcome(lambda: block(2 * total))
    for size in (1 << 57, 1 << 62):
        try:
            block(size)
        except torch.OutOfMemoryError as error:
            yield (
                f"absurd: {size}",
                [str(error).split(" of which")[0], stat("num_ooms"), len(heard)],
            )


@scenario
def a_failed_request_does_not_raise_the_peak():
    kept = block(torch.cuda.mem_get_info()[0] // 8)
    before = torch.cuda.max_memory_reserved()
    yield "outcome", outcome(lambda: block(torch.cuda.mem_get_info()[0] + kept.nbytes // 2))
    assert torch.cuda.max_memory_reserved() == before


@scenario
def each_empty_cache_counts_as_one_synchronization():
    torch.cuda.init()
    for size in (0, MIB, 30 * MIB):
        if size:
            block(size)
        torch.cuda.empty_cache()
        yield f"after {size} bytes", stat("num_sync_all_streams")


@scenario
def the_cache_makes_way_under_a_cap():
    cap(64 * MIB)
    with torch.cuda.stream(torch.cuda.Stream()):
        block(40 * MIB)
    yield "outcome", outcome(lambda: block(60 * MIB))
    assert torch.cuda.max_memory_reserved() <= 64 * MIB
    yield "statistics", requests()


@scenario
def raw_blocks_and_the_uncached_mode():
    pointer = torch.cuda.caching_allocator_alloc(3000, stream=torch.cuda.Stream())
    yield "raw", requests()
    torch.cuda.caching_allocator_delete(pointer)
    yield "deleted", requests()
    cached = block(1000)
    torch.cuda.caching_allocator_enable(False)
    uncached = block(MIB)
    del cached
    torch.cuda.caching_allocator_enable(True)
    del uncached
    assert stat("allocation.all.allocated") == 2
    yield "uncached", requests()


@scenario
def the_profiler_sees_memory():
    torch.cuda.init()
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        block(4000)
    changes = [event.nbytes() for event in profile.kineto_results.events() if event.nbytes()]
    assert changes == [4096, -4096]
    yield "changes", changes
