"""Gives large CPU tensors their values without memory for each page."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
from collections.abc import Sequence

import torch
from torch import Tensor

from tallyheap._memory_file import memory_file

_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000
_libc = ctypes.CDLL(None, use_errno=True)
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.mmap.restype = ctypes.c_void_p


def clear(tensor: Tensor) -> bool:
    """Zeroes it by giving its pages back. False where those might belong to a file."""
    storage = tensor.untyped_storage()
    is_dense = tensor.is_contiguous() or (
        tensor.nbytes == storage.nbytes() and 0 not in tensor.stride()
    )
    if not is_dense or not storage.resizable() or storage.is_shared():
        return False
    start, end = tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes
    first, last = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
    if first >= last:
        return False
    ctypes.memset(start, 0, first - start)
    ctypes.memset(last, 0, end - last)
    return bool(_libc.madvise(first, last - first, mmap.MADV_DONTNEED) == 0)


def repeat(tile: Tensor, shape: Sequence[int]) -> Tensor:
    """Maps a tile of whole pages again and again. A page is copied when it is written."""
    count = math.prod(shape)
    tiles = -(-count // tile.numel())
    region = mmap.mmap(-1, tiles * tile.nbytes, mmap.MAP_PRIVATE | _MAP_NORESERVE)
    result = torch.frombuffer(region, dtype=tile.dtype, count=count)
    with open(memory_file("tallyheap-tile"), "wb") as file:
        file.write(bytes_of(tile))
        file.flush()
        access = mmap.PROT_READ | mmap.PROT_WRITE
        flags = mmap.MAP_PRIVATE | _MAP_FIXED | _MAP_NORESERVE
        for address in range(result.data_ptr(), result.data_ptr() + len(region), tile.nbytes):
            if _libc.mmap(address, tile.nbytes, access, flags, file.fileno(), 0) != address:
                raise MemoryError(f"cannot map a tensor: {os.strerror(ctypes.get_errno())}")
    return result.view(shape).detach()  # what a factory gives is no view


def bytes_of(tensor: Tensor) -> ctypes.Array[ctypes.c_char]:
    """Valid while the tensor, which is contiguous, lives."""
    return (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
