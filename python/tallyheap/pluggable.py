"""Allocators for the pluggable hooks of PyTorch and torch_npu. They need no compiler."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_int32, c_void_p
from typing import Any

from tallyheap import _memory_kind
from tallyheap._library import library
from tallyheap._recording import follow_pytorch

__all__ = ["cuda_allocator", "npu_allocator"]

_Drain = ctypes.CFUNCTYPE(c_int32, c_int)
_set_drain = ctypes.CFUNCTYPE(None, c_void_p)(("tally_torch_npu_set_drain", library))
# Never dropped: another thread may be inside one that has been replaced.
_drains: list[object] = []


class _SymbolInfo(ctypes.Structure):
    """Dl_info."""

    _fields_ = (("path", c_char_p), *((name, c_void_p) for name in ("base", "name", "address")))


def _address_of(function: str) -> int | None:
    return ctypes.cast(getattr(library, function), c_void_p).value


def _library_path() -> str:
    """Of the copy that holds this process's books, which may not be the package's own."""
    info = _SymbolInfo()
    ctypes.CDLL(None).dladdr(c_void_p(_address_of("tally_version")), ctypes.byref(info))
    return str(info.path.decode(errors="surrogateescape"))


def _plug_in(kind: Any, prefix: str) -> Any:
    allocator = kind(_library_path(), f"{prefix}_alloc", f"{prefix}_free")
    allocator.allocator().set_reset_fn(_address_of(f"{prefix}_empty_cache"))
    allocator.allocator().set_memory_fraction_fn(_address_of(f"{prefix}_set_memory_fraction"))
    follow_pytorch()
    return allocator


def cuda_allocator() -> Any:
    """A CUDAPluggableAllocator with its hooks set, for change_current_allocator."""
    import torch

    def choose_memory() -> None:
        if torch.cuda.get_allocator_backend() != "tallyheap":
            _memory_kind.protect_nccl()
            _memory_kind.choose_for_new_pools()

    if torch.cuda.get_allocator_backend() == "tallyheap":
        # The hooks may serve a MemPool, or replace the adapter before CUDA starts.
        torch.cuda._lazy_call(choose_memory)  # type: ignore[no-untyped-call]
    else:
        choose_memory()
    allocator = _plug_in(torch.cuda.memory.CUDAPluggableAllocator, "tally_torch_cuda")
    allocator.allocator().set_record_stream_fn(_address_of("tally_torch_cuda_record_stream"))
    return allocator


def _as_callback(drain: Callable[[int], object]) -> Any:
    def call(device: int) -> int:
        # ctypes would answer an exception with an arbitrary result, which could mean "drained".
        try:
            drain(device)
        except BaseException as error:
            _report(error)
            return 0
        return 1

    _drains.append(_Drain(call))
    return _drains[-1]


def _report(error: BaseException) -> None:
    with contextlib.suppress(Exception):
        sys.stderr.write(f"tallyheap: cannot drain the task queue: {error!r}\n")


def npu_allocator(*, drain: Callable[[int], object] | None = None) -> Any:
    """An NPUPluggableAllocator with its hooks set, for change_current_allocator.

    `drain(device)` must return only once the driver has every operator that was queued before it,
    as torch.npu.synchronize does. Without it, freed memory stays with its stream for good.
    """
    if drain is not None and not callable(drain):
        raise TypeError(f"drain must be callable or None, not {type(drain).__name__}")
    import torch_npu

    allocator = _plug_in(torch_npu.npu.memory.NPUPluggableAllocator, "tally_torch_npu")
    _set_drain(None if drain is None else _as_callback(drain))
    return allocator
