"""Puts the data of PyTorch's CPU, CUDA and NPU tensors on tallyheap, or watches it where it is."""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any

from tallyheap import _run_report
from tallyheap._library import Error, cpu_observer, default_allocator, library
from tallyheap._recording import follow_pytorch

__all__ = ["install", "observe"]

# The device types that tallyheap serves or observes.
_followed: set[str] = set()


@functools.cache
def _give_storages(allocator: int) -> None:
    """UntypedStorage, which serves copy.deepcopy, names PyTorch's own CPU allocator unless it is
    given another."""
    import torch

    storage: Any = torch.UntypedStorage
    create = storage.__new__

    def __new__(cls: type, *arguments: Any, **options: Any) -> Any:
        device = options.get("device")
        if "allocator" not in options and (device is None or str(device) in ("cpu", "cpu:0")):
            options.pop("device", None)
            options["allocator"] = allocator
        return create(cls, *arguments, **options)

    storage.__new__ = staticmethod(__new__)


def _install_cpu() -> None:
    from tallyheap._torch_shim import CPU_SHIM, load_shim

    default_allocator("cpu")
    take_over = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("th_torch_install", load_shim(CPU_SHIM)))
    allocator = take_over()
    if not allocator:
        raise Error("another library has given PyTorch a CPU allocator of higher priority")
    _give_storages(allocator)
    _followed.add("cpu")
    _run_report.is_cpu_served = True


def _observe_cpu() -> None:
    from tallyheap._torch_shim import CPU_SHIM, load_shim

    if "cpu" in _followed:
        return
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
    watch = prototype(("th_torch_observe", load_shim(CPU_SHIM)))
    observer = cpu_observer("pytorch")
    allocator = watch(observer)
    if not allocator:
        library.tally_observer_destroy(observer)
        raise Error("another library has given PyTorch a CPU allocator that cannot be observed")
    _give_storages(allocator)
    _followed.add("cpu")


def _observe_gpu() -> None:
    import torch

    if torch.version.cuda is not None or torch.version.hip is not None:
        from tallyheap import _torch_observer

        _torch_observer.observe()
        _followed.add("cuda")
    if _has_npu():
        from tallyheap import _torch_npu

        _torch_npu.observe()
        _followed.add("npu")


def _install_npu() -> None:
    try:
        import torch_npu  # noqa: F401
    except ImportError as error:
        raise Error(f"cannot import torch_npu: {error}") from error
    from tallyheap import _torch_npu

    _torch_npu.install()
    _followed.add("npu")


def _has_npu() -> bool:
    """PyTorch imports torch_npu by itself, if that is installed."""
    import torch

    return "torch_npu" in sys.modules and hasattr(torch, "npu")


def _install_cuda() -> None:
    from tallyheap import _torch_cuda

    _torch_cuda.install()
    _followed.add("cuda")


def _has_cuda() -> bool:
    """Unlike torch.cuda.is_available, this does not start the driver, which would forbid a fork."""
    import torch

    if torch.version.cuda is None:
        return False
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def install(device_type: str | None = None) -> None:
    """Replaces PyTorch's allocator for "cpu", "cuda" or "npu". A second call does nothing.

    By default it replaces the CPU's, and CUDA's too if PyTorch is built for it and the machine has
    NVIDIA's driver, and torch_npu's if that is imported. The first call for each build of PyTorch
    needs a C++ compiler.
    """
    installers = {"cpu": _install_cpu, "cuda": _install_cuda, "npu": _install_npu}
    if device_type is not None and device_type not in installers:
        raise ValueError(f"device_type must be 'cpu', 'cuda', 'npu' or None, not {device_type!r}")
    # A device comes first: it is the likelier to be refused, and then nothing has changed.
    if device_type is None and _has_cuda():
        _install_cuda()
    if device_type is None and _has_npu():
        _install_npu()
    installers[device_type or "cpu"]()
    follow_pytorch()


def observe() -> None:
    """Counts and records the tensors on PyTorch's own allocators, which go on as they were.

    It may be called at any time, though CPU tensors from before are left out. It does nothing for a
    device type that `install` has taken over. Like that, it needs a C++ compiler on first use.
    """
    try:
        _observe_gpu()
        _observe_cpu()
    finally:
        follow_pytorch()
