"""Watches PyTorch's own GPU allocator, through the shim in torch_observer/."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from pathlib import Path
from typing import Any

import torch

from tallyheap import _torch_cuda
from tallyheap._library import PACKAGE, Error, warn
from tallyheap._native import native
from tallyheap._torch_shim import Shim, load_shim
from tallyheap._torch_start import Start

ROLE = "observer"
_FOLDER = PACKAGE / "torch_observer"
_IS_ROCM = getattr(torch.version, "hip", None) is not None
KIND = "hip" if _IS_ROCM else "cuda"
_NO_CACHING = ("PYTORCH_NO_CUDA_MEMORY_CACHING", "PYTORCH_NO_HIP_MEMORY_CACHING")
_MISSING = (
    "GPU memory is missing from recordings, scopes, tags, assertions and totals, and a failure "
    "leaves no trace; `tallyheap report` can still read its message"
)

_shim: ctypes.CDLL | None = None
_attaching = Start(_MISSING)
once_started = _attaching.listen
why_unseen: str | None = None


def _rocm_flags() -> list[str]:
    header = Path(torch.__file__).parent / "include/c10/hip/HIPCachingAllocator.h"
    flags = [
        "-DUSE_ROCM",
        "-D__HIP_PLATFORM_AMD__",
        f"-I{os.environ.get('ROCM_PATH', '/opt/rocm')}/include",
    ]
    # Later releases keep CUDA's names when they translate a header for HIP.
    if header.is_file() and b"namespace c10::hip::HIPCachingAllocator" in header.read_bytes():
        flags.append("-DTH_HAS_HIP_NAMESPACE")
    return flags


_SHIM = Shim(
    name="torch-observer",
    oldest_torch=(2, 10),
    newest_torch=(2, 16),
    sources=(_FOLDER / "block_sizes.h", _FOLDER / "gpu.cpp"),
    libraries=("c10", "c10_hip" if _IS_ROCM else "c10_cuda"),
    find_flags=_rocm_flags if _IS_ROCM else _torch_cuda.header_flags,
)


def _device_count() -> int:
    """The shim needs a record for each card of the allocator's. torch.cuda.device_count() may give
    fewer, by a CUDA_VISIBLE_DEVICES that was set too late for the driver."""
    return torch._C._cuda_getDeviceCount()


def devices_in_use() -> list[str]:
    indices = range(_device_count() if _shim is not None else 0)
    return [f"{KIND}:{index}" for index in indices if _shim and _shim.th_torch_is_observed(index)]


_special_pools: list[tuple[int, int, bool]] = []


def _tell_pools(shim: ctypes.CDLL) -> None:
    with contextlib.suppress(IndexError):
        while True:
            first, second, no_split = _special_pools.pop()
            shim.th_torch_observe_pool(
                ctypes.c_uint64(first), ctypes.c_uint64(second), ctypes.c_bool(no_split)
            )


def _follow_pools() -> None:
    pool_type: Any = torch.cuda.MemPool
    create = pool_type.__init__

    @functools.wraps(create)
    def create_and_tell(pool: Any, *arguments: Any, **options: Any) -> None:
        create(pool, *arguments, **options)
        given = dict(zip(("allocator", "use_on_oom", "no_split"), arguments)) | options
        if given.get("no_split") or given.get("allocator") is not None:
            first, second = pool.id
            _special_pools.append((first, second, bool(given.get("no_split"))))
        if _shim is not None:
            _tell_pools(_shim)

    pool_type.__init__ = create_and_tell


def obstacle() -> str | None:
    backend = torch.cuda.get_allocator_backend()
    if backend == "tallyheap":
        return None
    if backend != "native":
        return f"PyTorch's {backend} allocator has no hook"
    if any(os.environ.get(name, "0") != "0" for name in _NO_CACHING):
        return "PyTorch reports no block while its caching is off"
    return None


def _attach() -> None:
    global _shim
    shim = load_shim(_SHIM)
    if not native("th_python_stack_never_wait", ctypes.c_bool)():
        warn("GPU blocks have no stacks on this Python, where reading one needs the GIL")
    _tell_pools(shim)
    shim.th_torch_observe_gpu.restype = ctypes.c_char_p
    shim.th_torch_is_observed.restype = ctypes.c_bool
    refusal = shim.th_torch_observe_gpu(_device_count())
    if refusal is not None:
        raise Error(refusal.decode(errors="replace"))
    _shim = shim
    _torch_cuda.follow_resets(KIND, shim.th_torch_is_observed)


def _start() -> None:
    global why_unseen
    backend = torch.cuda.get_allocator_backend()
    why_unseen = obstacle()
    if why_unseen is not None:
        unless = " unless it is tallyheap's," if backend == "pluggable" else ""
        warn(f"{why_unseen}, so{unless} {_MISSING}")
    else:
        why_unseen = _attaching.run(_attach if backend != "tallyheap" else lambda: None)


@functools.cache
def observe() -> None:
    """Takes effect when the program first uses the GPU, so that it can still fork until then."""
    if hasattr(torch.cuda, "MemPool"):
        _follow_pools()
    torch.cuda._lazy_call(_start)  # type: ignore[no-untyped-call]
