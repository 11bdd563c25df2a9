"""Shapes of real jobs that count on PyTorch's stream rule. Each asserts what it must read."""

import ctypes
import mmap
from pathlib import Path

import torch
from scenarios import rig
from scenarios.rig import MIB, contents

from . import device
from .device import empty, fill, progress

SHAPES = {}
SIZE = 24 * MIB
ADDRESS_SPACE = 128 << 40
HOLD_CYCLES = 1_000_000_000


def shape(function):
    def warmed_up():
        device.warm_up()
        device.stall()
        function()

    SHAPES[function.__name__] = warmed_up
    return function


def made_on(stream, byte, size=SIZE):
    with torch.cuda.stream(stream):
        tensor = fill(empty(size), byte)
    progress(stream)
    return tensor


def free_under_a_reader(owner, reader, copy):
    """`copy` gets ones, long after the block that holds them has been freed."""
    source = made_on(owner, 1)
    reader.wait_stream(owner)
    device.hold(reader, HOLD_CYCLES)
    with torch.cuda.stream(reader):
        copy.copy_(source)
    del source
    assert not reader.record_event().query(), "the reader is not late"


def check(*tensors_and_bytes):
    torch.cuda.synchronize()
    for tensor, byte in tensors_and_bytes:
        assert contents(tensor) == [byte], f"saw {contents(tensor)} and not [{byte}]"


def allocate_before_the_owner_waits(owner):
    reader, copy = torch.cuda.Stream(), empty(SIZE)
    free_under_a_reader(owner, reader, copy)
    others = [made_on(torch.cuda.Stream(), 2) for _ in range(2)]
    owner.wait_stream(reader)
    check((copy, 1), (made_on(owner, 3), 3), *((each, 2) for each in others))


@shape
def a_side_stream_may_wait_for_its_reader_after_the_free():
    allocate_before_the_owner_waits(torch.cuda.Stream())


@shape
def the_default_stream_may_wait_for_its_reader_after_the_free():
    allocate_before_the_owner_waits(torch.cuda.default_stream())


def shared_experts(main):
    """As in vLLM and Megatron: a side stream's output is read on the main one and just dropped."""
    side = torch.cuda.Stream()
    with torch.cuda.stream(main):
        results = []
        for layer in range(1, 5):
            side.wait_stream(main)
            shared = made_on(side, layer, 4 * MIB)
            main.wait_stream(side)
            results.append(empty(shared.nbytes))
            device.hold(main, HOLD_CYCLES // 4)
            results[-1].copy_(shared)
            del shared
            # The routed experts. Their buffer grows, so it needs memory from somewhere.
            fill(empty(layer * 8 * MIB), 9)
    check(*zip(results, range(1, 5), strict=True))


@shape
def shared_experts_beside_a_main_stream_that_is_not_the_default():
    shared_experts(torch.cuda.Stream())


@shape
def shared_experts_beside_the_default_stream():
    shared_experts(torch.cuda.default_stream())


@shape
def fsdp2_gradients_are_freed_under_an_optimizer_off_the_default_stream():
    """They come from the reduce-scatter stream, which next waits in the following backward pass."""
    compute, scatter, gather = (torch.cuda.Stream() for _ in range(3))
    weights = [empty(SIZE) for _ in range(3)]
    for shard in weights:
        scatter.wait_stream(compute)
        free_under_a_reader(scatter, compute, shard)
        prefetched = made_on(gather, 2)
    check((prefetched, 2), *((shard, 1) for shard in weights))


@shape
def a_lack_of_memory_unmaps_nothing_under_a_reader():
    rig.cap(2 * SIZE + 4 * MIB)
    owner, reader, copy = torch.cuda.Stream(), torch.cuda.Stream(), empty(SIZE)
    free_under_a_reader(owner, reader, copy)
    small = [made_on(torch.cuda.default_stream(), 2, MIB) for _ in range(12)]
    check((copy, 1), *((each, 2) for each in small))


@shape
def empty_cache_unmaps_nothing_under_a_reader():
    copy = empty(SIZE)
    free_under_a_reader(torch.cuda.Stream(), torch.cuda.Stream(), copy)
    torch.cuda.empty_cache()
    check((made_on(torch.cuda.Stream(), 2), 2), (copy, 1))


@shape
def an_external_stream_may_be_destroyed_with_blocks_cached_and_live():
    rig.cap(2 * SIZE + 4 * MIB)
    other, handle, non_blocking = torch.cuda.Stream(), ctypes.c_void_p(), 1
    device.call_driver("cuStreamCreate", ctypes.byref(handle), non_blocking)
    external = torch.cuda.ExternalStream(handle.value)
    survivor = made_on(external, 1)
    made_on(external, 2)
    external.synchronize()
    device.call_driver("cuStreamDestroy_v2", handle)

    over_the_cached = made_on(other, 3)
    check((survivor, 1))
    del survivor
    check((made_on(other, 4), 4), (over_the_cached, 3))
    torch.cuda.empty_cache()


@shape
def fifteen_hundred_graphs_leave_the_process_its_addresses():
    """A server captures a graph for each shape of input, here each with a pool of its own."""
    if rig.ON_STANDIN:
        rig.set_standin("capacity", 80 << 30)  # addresses may be reserved by the card's size
    count, size = 1500, 10 * MIB  # the least for which PyTorch's segment is no larger
    rig.require(torch.cuda.mem_get_info()[0] > 1.5 * count * size, "22 GiB of free device memory")
    graphs, outputs = [torch.cuda.CUDAGraph() for _ in range(count)], []
    with torch.cuda.stream(torch.cuda.Stream()):
        for number, graph in enumerate(graphs):
            graph.capture_begin()
            outputs.append(fill(empty(size)[:64], number % 256))
            graph.capture_end()
        for graph in graphs:
            graph.replay()
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    assert pages * mmap.PAGESIZE < ADDRESS_SPACE / 4, f"{pages * mmap.PAGESIZE >> 40} TiB are taken"
    check(*((output, number % 256) for number, output in enumerate(outputs)))
