"""Which devices are in use, for calls that name none."""

from __future__ import annotations

import contextlib
import ctypes
import sys
import threading
import warnings
from collections.abc import Callable, Iterable
from ctypes import c_void_p
from typing import Any

from tallyheap._board import Totals, has_named_terms, processes
from tallyheap._library import Books, Error, default_allocator, library

UNOBSERVED = (
    "they are on its own allocator. "
    "Call tallyheap.observe() first, or start the program with `tallyheap run --observe`"
)

_OBSERVERS = {"cuda": "tallyheap._torch_observer", "npu": "tallyheap._torch_npu"}
_only_warning = threading.Lock()


def open_devices() -> tuple[Totals, ...]:
    [process] = processes("self")
    return process.devices


def _live_blocks(device: str) -> int | None:
    books = Books(struct_size=ctypes.sizeof(Books))
    with contextlib.suppress(Error):
        library.tally_get_stats(default_allocator(device), books)
        return int(books.blocks.all.current)
    return None


def others_in_use() -> list[str]:
    """Every device but the CPU on which this process has memory, if only a cache."""
    return [
        each.device
        for each in open_devices()
        if each.device != "cpu" and (each.footprint_bytes or _live_blocks(each.device))
    ]


def accelerator_in_use() -> str | None:
    """The device type that PyTorch has started, if any."""
    torch = sys.modules.get("torch")
    known = (name for name in _OBSERVERS if hasattr(torch, name))
    return next((name for name in known if getattr(torch, name).is_initialized()), None)


def why_gpu_is_unseen() -> str | None:
    """None unless PyTorch uses a GPU or NPU whose memory is neither served nor observed."""
    device_type = accelerator_in_use()
    if device_type is None:
        return None
    backend = getattr(sys.modules["torch"], device_type).get_allocator_backend()
    if backend == "tallyheap" or (backend == "pluggable" and others_in_use()):
        return None
    observer: Any = sys.modules.get(_OBSERVERS[device_type])
    if observer is not None:
        return observer.why_unseen  # type: ignore[no-any-return]
    return UNOBSERVED


def _in_use_while_cpu_is_idle() -> list[str]:
    """The CPU is idle if it has no more than a cache."""
    if _live_blocks("cpu") != 0:
        return []
    devices = open_devices()
    is_idle = not any(has_named_terms(each) for each in devices if each.device == "cpu")
    return others_in_use() if is_idle and len(devices) > 1 else []


def warn_once(in_use: Callable[[], Iterable[str]], advice: str, stacklevel: int) -> None:
    """`stacklevel` is the caller's. After the one warning, `in_use` is never asked again."""
    if _only_warning.locked():
        return
    names = ", ".join(in_use())
    if names and _only_warning.acquire(blocking=False):
        warnings.warn(
            f"this call names no device, so it is about the CPU, which is idle while {names} "
            f"is in use. {advice}",
            RuntimeWarning,
            stacklevel=stacklevel + 1,
        )


NAME_A_DEVICE = 'Pass device=, or device="cpu" if the CPU is meant.'


def named_or_cpu(device: str | None, stacklevel: int = 2) -> str:
    """For a public call on one device to call directly, so that a warning names the user's line."""
    if device is not None:
        return device
    warn_once(_in_use_while_cpu_is_idle, NAME_A_DEVICE, stacklevel + 1)
    return "cpu"


def allocator_of(device: str | None) -> c_void_p:
    """As named_or_cpu, for that device's default allocator."""
    return default_allocator(named_or_cpu(device, 3))
