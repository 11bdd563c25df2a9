"""Takes over or watches torch_npu's allocator, through the shim in torch_ascend/."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import os
import threading
from ctypes import c_bool, c_char_p, c_int64
from pathlib import Path
from typing import Any

import torch_npu

from tallyheap import _torch_resets
from tallyheap._allocator import stats
from tallyheap._devices import UNOBSERVED
from tallyheap._library import PACKAGE, Error, warn
from tallyheap._native import native
from tallyheap._torch_shim import Shim, load_shim
from tallyheap._torch_start import Start
from tallyheap._totals import declare_external

ROLE = "observer"
KIND = "ascend"
WORKSPACES = "torch_npu workspaces"
_REFUSALS = {
    b"late": "it is too late to replace torch_npu's allocator, as the NPU is in use already. Call "
    "tallyheap.torch.install() right after the imports, or start the program with `tallyheap run`.",
    b"replaced": "change_current_allocator has replaced torch_npu's allocator already. Remove "
    "that call, or pass device_type='cpu' to tallyheap.torch.install().",
}
_NO_CACHING = "PYTORCH_NO_NPU_MEMORY_CACHING"
_MISSING = "NPU memory is missing from recordings, scopes, tags, assertions and totals"
_HOME = Path(torch_npu.__file__).parent

_shim: ctypes.CDLL | None = None
_attaching = Start(_MISSING)
once_started = _attaching.listen
why_unseen: str | None = UNOBSERVED


def _flags() -> list[str]:
    folders = ("", "third_party/acl/inc", "third_party/hccl/inc")
    headers = [f"-isystem{_HOME / 'include' / folder}" for folder in folders]
    return ["-DTH_TORCH_NPU", *headers, f"-L{_HOME / 'lib'}"]


SHIM = Shim(
    name="torch-npu",
    oldest_torch=(2, 10),
    newest_torch=(2, 10),
    sources=(
        *sorted(PACKAGE.glob("torch_*.h")),
        PACKAGE / "torch_observer" / "block_sizes.h",
        PACKAGE / "torch_observer" / "gpu.cpp",
        *sorted((PACKAGE / "torch_ascend").iterdir()),
    ),
    libraries=("c10", "torch_npu"),
    find_flags=_flags,
    extension=_HOME / "lib" / "libtorch_npu.so",
)


@functools.cache
def load() -> ctypes.CDLL:
    # Otherwise each process would spend a minute on a build that must fail.
    header = _HOME / "include/torch_npu/csrc/core/npu/NPUCachingAllocator.h"
    if header.is_file() and b"attachAllocatorTraceTracker" not in header.read_bytes():
        raise Error(
            f"torch_npu {torch_npu.__version__} is too old, as its allocator has no trace hook: "
            "upgrade it to 2.10.0.post7"
        )
    shim = load_shim(SHIM)
    shim.th_torch_npu_chip.restype = shim.th_torch_npu_observe.restype = c_char_p
    shim.th_torch_npu_count_segments.restype = shim.th_torch_npu_free_bytes.restype = c_int64
    shim.th_torch_npu_is_in_use.restype = c_bool
    return shim


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "0") not in ("", "0")


def devices_in_use() -> list[str]:
    indices = range(torch_npu._C._npu_getDeviceCount() if _shim is not None else 0)
    return [f"ascend:{index}" for index in indices if load().th_torch_npu_is_in_use(index)]


class _Workspaces:
    """torch_npu takes them from the driver, and shows them only at the end of a snapshot."""

    def __init__(self, shim: ctypes.CDLL) -> None:
        self._shim = shim
        self._lock = threading.Lock()
        self._outside_books: dict[int, int] = {}

    def look(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                with contextlib.suppress(Error):  # an override may keep no books
                    self._look_at(torch_npu._C._npu_getDevice())
            finally:
                self._lock.release()

    def _look_at(self, index: int) -> None:
        # A snapshot is slow, so one is taken only if the driver's figure has moved without us.
        free = self._shim.th_torch_npu_free_bytes(index)
        if free < 0:
            return
        sign = free + stats(f"ascend:{index}").get("committed_bytes", 0)
        if self._outside_books.get(index) == sign:
            return
        count = self._shim.th_torch_npu_count_segments()
        segments = torch_npu._C._npu_memorySnapshot()["segments"]
        if count < 0 or count != self._shim.th_torch_npu_count_segments():
            return
        self._outside_books[index] = sign
        held: collections.Counter[str] = collections.Counter()
        for segment in segments[count:]:
            # One that failed to grow keeps its size, and has no address.
            held[f"ascend:{segment['device']}"] += segment["address"] and segment["total_size"]
        for device in devices_in_use():
            declare_external(WORKSPACES, held[device], device=device)

    def look_after(self, name: str) -> None:
        call = getattr(torch_npu._C, name)

        @functools.wraps(call)
        def call_and_look(*arguments: Any) -> Any:
            result = call(*arguments)
            self.look()
            return result

        setattr(torch_npu._C, name, call_and_look)


def _follow_checkpoints(shim: ctypes.CDLL) -> None:
    restore = torch_npu._C._npu_setCheckpointPoolState

    @functools.wraps(restore)
    def restore_in_sight(*arguments: Any) -> None:
        shim.th_torch_npu_set_restoring(c_bool(True))
        try:
            restore(*arguments)
        finally:
            shim.th_torch_npu_set_restoring(c_bool(False))

    torch_npu._C._npu_setCheckpointPoolState = restore_in_sight


def _padding(chip: bytes | None) -> int:
    """As AddPadSize in torch_npu's NPUCachingAllocator.cpp."""
    is_late_chip = (chip or b"").startswith(b"Ascend950")
    return 0 if is_late_chip and torch_npu.npu.utils._is_gte_cann_version("9.1.0") else 32


def _attach() -> None:
    global _shim
    shim = load()
    if not native("th_python_stack_never_wait", c_bool)():
        warn("NPU blocks have no stacks on this Python, where reading one needs the GIL")
    padding = _padding(shim.th_torch_npu_chip())
    if refusal := shim.th_torch_npu_observe(torch_npu._C._npu_getDeviceCount(), padding):
        raise Error(refusal.decode(errors="replace"))
    _shim = shim
    extension = torch_npu._C
    _torch_resets.follow(
        extension, "_npu_reset{}MemoryStats", "ascend", shim.th_torch_npu_is_in_use
    )
    _follow_checkpoints(shim)
    workspaces = _Workspaces(shim)
    for name in ("_npu_synchronize", "_npu_emptyCache", "_npu_memoryStats"):
        workspaces.look_after(name)
    extension._npu_attach_out_of_memory_observer(lambda *_: workspaces.look())


def _obstacle() -> str | None:
    backend = torch_npu.npu.get_allocator_backend()
    if backend == "native" and _is_on(_NO_CACHING):
        return "torch_npu reports no block while its caching is off"
    if backend not in ("native", "tallyheap"):
        return f"torch_npu's {backend} allocator has no hook"
    return None


def _start() -> None:
    global why_unseen
    if why_unseen := _obstacle():
        warn(f"{why_unseen}, so unless the allocator is tallyheap's, {_MISSING}")
    else:
        why_unseen = _attaching.run(_attach)


@functools.cache
def observe() -> None:
    """Takes effect when the program first uses the NPU, so that it can still fork until then."""
    torch_npu.npu._lazy_call(_start)


def install() -> None:
    global ROLE
    if ROLE == "adapter":
        return
    for variable in (_NO_CACHING, "TORCH_HCCL_ZERO_COPY"):
        if _is_on(variable):
            raise Error(f"{variable} needs torch_npu's own allocator. Unset it, or only observe.")
    if torch_npu.npu.is_initialized():
        raise Error(_REFUSALS[b"late"], "in_use")
    if refusal := ctypes.PYFUNCTYPE(c_char_p)(("th_torch_npu_install", load()))():
        raise Error(_REFUSALS[refusal], "in_use")
    ROLE = "adapter"
    # Graphs' pools and MemPools stay with torch_npu's allocator.
    observe()
