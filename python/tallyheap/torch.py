"""Puts the data of PyTorch's CPU tensors on tallyheap."""

import ctypes

from tallyheap._library import Error, default_allocator
from tallyheap._recording import follow_optimizers

__all__ = ["install"]


def install() -> None:
    """Replaces PyTorch's CPU allocator. A second call does nothing.

    The first call for each build of PyTorch compiles a shim, which needs a C++ compiler.
    """
    from tallyheap._torch_shim import load_shim

    default_allocator("cpu")
    take_over = ctypes.PYFUNCTYPE(ctypes.c_bool)(("th_torch_install", load_shim()))
    if not take_over():
        raise Error("another library has given PyTorch a CPU allocator of higher priority")
    follow_optimizers()
