"""What programs need of the device, in the same way on the stand-in and on a GPU."""

import ctypes
import functools

import torch
from scenarios import rig

EVERYTHING = ctypes.c_uint64(2**64 - 1)


@functools.cache
def _driver():
    return ctypes.CDLL("libcuda.so.1")


def call_driver(function, *arguments):
    code = getattr(_driver(), function)(*arguments)
    if code != 0:
        raise RuntimeError(f"{function} failed with code {code}")


def _handle(stream):
    return ctypes.c_void_p(stream.cuda_stream)


def empty(size):
    tensor = rig.block(size)
    if tensor.data_ptr() == 0:  # which is all that the pluggable hooks can say
        raise torch.OutOfMemoryError(f"a null pointer for {size} bytes")
    return tensor


def fill(tensor, byte):
    """On the current stream. The stand-in runs no kernel, and a copy from the host would wait."""
    address, size = ctypes.c_uint64(tensor.data_ptr()), ctypes.c_size_t(tensor.nbytes)
    call_driver("cuMemsetD8Async", address, byte, size, _handle(torch.cuda.current_stream()))
    return tensor


def stall(is_stalled=True):
    """Queued work on the stand-in then runs only if the host waits, or `progress` says so."""
    if rig.ON_STANDIN:
        rig.set_standin("stalled", is_stalled)


def hold(stream, cycles):
    with torch.cuda.stream(stream):
        torch.cuda._sleep(cycles)


def progress(stream):
    """Lets a stream finish without the program's knowing, as a GPU does by itself."""
    if rig.ON_STANDIN:
        rig.process.standin_run(_handle(stream), EVERYTHING)


def warm_up():
    """The first launch of a kernel loads it, which can wait for the whole device."""
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
