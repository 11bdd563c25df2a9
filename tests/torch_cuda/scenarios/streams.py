"""Blocks that other streams and other devices use."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import torch

from . import rig
from .rig import MIB, block, blocks_in, contents, filled, held_up, requests, require, scenario


def read_late_and_free(side):
    """A late copy on `side` must see the block's bytes, though its owner asks for more at once."""
    source, copy = filled(16 * MIB, 1), block(16 * MIB)
    address = source.data_ptr()
    torch.cuda.synchronize()
    with held_up(side):
        if side.device_index == 0:
            with torch.cuda.stream(side):
                copy.copy_(source)
        source.record_stream(side)
        del source
        yield "pending", requests()
        yield "snapshot", blocks_in(torch.cuda.memory_snapshot(), "active_pending_free")
        successor = filled(16 * MIB, 2)
        assert successor.data_ptr() != address
    side.synchronize()
    assert side.device_index != 0 or contents(copy) == [1]
    torch.cuda.empty_cache()
    yield "done", requests()


@scenario
def record_stream_holds_a_block_back():
    yield from read_late_and_free(torch.cuda.Stream())
    own = block(MIB)
    own.record_stream(torch.cuda.current_stream())
    block(0).record_stream(torch.cuda.Stream())
    del own
    yield "its own stream", requests()


@scenario
def record_stream_with_a_stream_of_another_device():
    require(torch.cuda.device_count() > 1, "two devices")
    yield from read_late_and_free(torch.cuda.Stream(1))


@scenario
def the_default_stream_may_use_a_side_streams_block_undeclared():
    """FSDP's gradients are freed like this, while the optimizer is still queued."""
    rig.cap(80 * MIB)
    result, side, third = block(32 * MIB), torch.cuda.Stream(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        gradient = filled(32 * MIB, 1)
    with held_up(torch.cuda.default_stream()):
        result.copy_(gradient)
        del gradient
        with torch.cuda.stream(third):
            successor = filled(32 * MIB, 2)
    assert (contents(result), contents(successor)) == ([1], [2])
    yield "errors", rig.stat("num_ooms")


def copy_between_devices():
    require(torch.cuda.device_count() > 1, "two devices")
    earlier = filled(5 * MIB, 3)
    there = earlier.to(1)
    back = filled(30 * MIB, 4, "cuda:1").to(0)
    assert (contents(there), contents(back)) == ([3], [4])
    yield "requested", [rig.stat("requested_bytes.all.current", device) for device in (0, 1)]


@scenario
def copies_between_peers():
    yield from copy_between_devices()


@scenario
def copies_between_devices_that_are_not_peers():
    require(rig.ON_STANDIN, "the stand-in")
    rig.set_standin("peer_access", 0)
    yield from copy_between_devices()


@scenario
def the_first_tensor_leaves_a_context_for_users_of_the_driver():
    def has_context(size):
        block(size)
        context = ctypes.c_void_p()
        ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
        return context.value is not None

    torch.cuda.current_stream()
    for size in (MIB, 30 * MIB):
        with ThreadPoolExecutor(1) as new_thread:
            yield f"{size} bytes", new_thread.submit(has_context, size).result()


@scenario
def an_unused_device_gets_no_context():
    require(torch.cuda.device_count() > 1, "two devices")
    block(MIB)
    torch.cuda.memory_stats(1), torch.cuda.reset_peak_memory_stats(1)
    torch.cuda.memory_snapshot(), torch.cuda.empty_cache()
    contexts = [torch._C._cuda_hasPrimaryContext(device) for device in (0, 1)]
    assert contexts == [True, False]
    yield "contexts", contexts
