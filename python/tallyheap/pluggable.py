"""Allocators for the pluggable hooks of PyTorch and torch_npu. They work without a compiler."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_int32, c_void_p
from pathlib import Path
from typing import Any

from tallyheap import _memory_kind
from tallyheap._library import library, warn
from tallyheap._native import native
from tallyheap._recording import follow_pytorch

__all__ = ["cuda_allocator", "npu_allocator"]

_Drain = ctypes.CFUNCTYPE(None, c_int, ctypes.POINTER(c_int32))
_set_drain = ctypes.CFUNCTYPE(None, c_void_p)(("tally_torch_npu_set_drain", library))
# Never dropped: another thread may be inside one that has been replaced.
_drains: list[object] = []


class _SymbolInfo(ctypes.Structure):
    """Dl_info."""

    _fields_ = (
        ("dli_fname", c_char_p),
        *((name, c_void_p) for name in ("dli_fbase", "dli_sname", "dli_saddr")),
    )


def _address_of(function: str, holder: Any = library) -> int | None:
    return ctypes.cast(getattr(holder, function), c_void_p).value


def _library_path() -> str:
    """Of the copy that holds this process's books, which may not be the package's own."""
    info = _SymbolInfo()
    ctypes.CDLL(None).dladdr(c_void_p(_address_of("tally_version")), ctypes.byref(info))
    return str(info.dli_fname.decode(errors="surrogateescape"))


def _plug_in(kind: Any, prefix: str, source: tuple[str, str] | None = None) -> Any:
    """`source` is the library and the prefix of the two functions that allocate and free."""
    path, start = source or (_library_path(), prefix)
    allocator = kind(path, f"{start}_alloc", f"{start}_free")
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


def _set_python_drain(drain: Callable[[int], object]) -> None:
    def call(device: int, is_drained: Any) -> None:
        try:
            drain(device)
        except BaseException as error:
            _report(error)
        else:
            is_drained[0] = 1

    _drains.append(_Drain(call))
    native("th_python_set_npu_drain", None, c_void_p)(_drains[-1])


def _report(error: BaseException) -> None:
    with contextlib.suppress(Exception):
        sys.stderr.write(f"tallyheap: cannot drain the task queue: {error!r}\n")


def _npu_shim() -> ctypes.CDLL | None:
    try:
        from tallyheap import _torch_npu

        return _torch_npu.load()
    except Exception as error:  # the plain hooks serve any torch_npu
        cause = str(error).partition("\n")[0]
        warn(
            "record_stream is dropped on the NPU, and running out of memory raises no "
            f"OutOfMemoryError: {cause}"
        )
        return None


def _synchronize_npu(device: int) -> None:
    import torch_npu

    # For a MemPool, torch_npu calls the hooks under a lock that its queue may be waiting for.
    if torch_npu.npu.get_allocator_backend() != "pluggable":
        raise RuntimeError("the hooks serve a MemPool")
    torch_npu.npu.synchronize(device)


def _refuse_with_hooks(name: str, what: str) -> None:
    """With a pluggable allocator, these calls of torch_npu's end without a result and abort."""
    extension: Any = sys.modules.get("torch_npu._C")
    if not hasattr(extension, name):
        return
    call = getattr(extension, name)

    def call_or_refuse(*arguments: Any) -> Any:
        if extension._npu_getAllocatorBackend() == "pluggable":
            raise RuntimeError(
                f"torch_npu has no {what} with a pluggable allocator. "
                "Use tallyheap.torch.install() in its place."
            )
        return call(*arguments)

    setattr(extension, name, call_or_refuse)


def _has_plain_stats(package_file: str) -> bool:
    """Later releases take PyTorch's struct, which C cannot make."""
    header = Path(package_file).parent / "include/torch_npu/csrc/core/npu/NPUCachingAllocator.h"
    return header.is_file() and b"struct DeviceStats {" in header.read_bytes()


def npu_allocator(*, drain: Callable[[int], object] | None = None) -> Any:
    """An NPUPluggableAllocator with its hooks set, for change_current_allocator.

    record_stream and OutOfMemoryError need a C++ compiler on first use, and it warns if there is
    none. `drain(device)` must return only once the driver has every operator that was queued
    before it. The default does as torch.npu.synchronize.
    """
    if drain is not None and not callable(drain):
        raise TypeError(f"drain must be callable or None, not {type(drain).__name__}")
    import torch_npu

    shim = _npu_shim()
    source = None if shim is None else (shim._name, "th_torch_npu")
    allocator = _plug_in(torch_npu.npu.memory.NPUPluggableAllocator, "tally_torch_npu", source)
    hooks = allocator.allocator()
    if hasattr(hooks, "set_reset_peak_status_fn"):
        hooks.set_reset_peak_status_fn(_address_of("tally_torch_npu_reset_peaks"))
    if hasattr(hooks, "set_get_device_stats_fn") and _has_plain_stats(torch_npu.__file__):
        hooks.set_get_device_stats_fn(_address_of("tally_torch_npu_get_stats"))
    else:
        _refuse_with_hooks("_npu_memoryStats", "statistics")
    _refuse_with_hooks("_npu_memorySnapshot", "snapshots")
    for name in ("_npu_getCheckpointState", "_npu_setCheckpointPoolState"):
        _refuse_with_hooks(name, "checkpoints of pools")
    if shim is not None:
        hooks.set_record_stream_fn(_address_of("th_torch_npu_record_stream", shim))
        hooks.set_erase_stream_fn(_address_of("th_torch_npu_erase_stream", shim))
    if drain is None and shim is not None:
        _set_drain(_address_of("th_torch_npu_drain", shim))
    else:
        _set_python_drain(drain or _synchronize_npu)
    return allocator
