"""Installs the shim in torch_cuda/ as PyTorch's CUDA allocator."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from tallyheap import _memory_kind, _torch_resets
from tallyheap._library import PACKAGE, Error, status_call
from tallyheap._torch_shim import Shim, load_shim

ROLE = "adapter"
_FOLDER = PACKAGE / "torch_cuda"
_HANDLE_PREFIX = b"tallyheap"  # as in torch_cuda/ipc.cpp
_REFUSALS = {
    b"late": "it is too late to replace PyTorch's CUDA allocator, as CUDA is in use already. Call "
    "tallyheap.torch.install() right after `import torch`, or start the program with "
    "`tallyheap run`.",
    b"replaced": "change_current_allocator has replaced PyTorch's CUDA allocator already. Remove "
    "that call, or pass device_type='cpu' to tallyheap.torch.install().",
    b"backend": "PYTORCH_ALLOC_CONF or PYTORCH_CUDA_ALLOC_CONF chooses another CUDA allocator. "
    "Remove its `backend` key, or pass device_type='cpu' to tallyheap.torch.install().",
}
_installed: ctypes.CDLL | None = None


def header_flags() -> list[str]:
    """Finds the CUDA runtime's headers, which pip installs beside PyTorch."""
    wheels = Path(torch.__file__).parents[1] / "nvidia"
    major = str(torch.version.cuda).partition(".")[0]
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    roots = [
        *(wheels / name for name in (f"cu{major}", "cuda_runtime")),
        *(Path(toolkit) for toolkit in toolkits if toolkit),
        *Path(sys.prefix).glob("targets/*"),  # conda
        Path(sys.prefix),
        Path("/usr/local/cuda"),
        Path("/usr"),
    ]
    for root in roots:
        if (root / "include" / "cuda_runtime_api.h").is_file():
            return [f"-I{root / 'include'}", f"-idirafter{_FOLDER / 'fallback'}"]
    raise Error(
        "the PyTorch adapter needs the CUDA runtime's headers on first use, and none were found. "
        f"Install the toolkit for CUDA {major}, or point CUDA_HOME at one."
    )


_SHIM = Shim(
    name="torch-cuda",
    oldest_torch=(2, 10),
    newest_torch=(2, 16),
    sources=(*sorted(PACKAGE.glob("torch_*.h")), *sorted(filter(Path.is_file, _FOLDER.rglob("*")))),
    libraries=("c10", "c10_cuda"),
    find_flags=header_flags,
)


def install() -> None:
    global _installed
    if _installed is not None:
        return
    if torch.version.cuda is None:
        raise Error(f"PyTorch {torch.__version__} is not built for NVIDIA's CUDA")
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        raise Error(_REFUSALS[b"late"], "in_use")
    shim = load_shim(_SHIM)
    refusal = ctypes.PYFUNCTYPE(ctypes.c_char_p)(("th_torch_cuda_install", shim))()
    if refusal is not None:
        raise Error(_REFUSALS[refusal], "in_use")
    _installed = shim
    follow_resets("cuda", lambda index: f"cuda:{index}" in devices_in_use())
    _announce_sharing(shim)
    _choose_memory(shim)


def _choose_memory(shim: ctypes.CDLL) -> None:
    tell = status_call(shim.th_torch_cuda_choose_memory, [ctypes.c_int, ctypes.c_bool])

    def review() -> None:
        _memory_kind.protect_nccl()
        choice = _memory_kind.users_choice()
        tell(-1 if choice is None else choice, _memory_kind.needs_plain())

    review()
    # Scripts often set variables between `import torch` and their first use of CUDA.
    torch.cuda._lazy_call(review)  # type: ignore[no-untyped-call]
    _memory_kind.on_import_of_a_server(review)


class _Handle(bytes):
    """PyTorch's allocator cannot open it, so the process that unpickles it installs the adapter."""

    def __reduce__(self) -> tuple[Any, ...]:
        return receive_handle, (bytes(self),)


def receive_handle(handle: bytes) -> bytes:
    install()
    return _Handle(handle)


def _announce_sharing(shim: ctypes.CDLL) -> None:
    """Tells the shim when the sharing of a storage ends. PyTorch tells it only of the start."""
    storage_type: Any = torch.UntypedStorage
    share = storage_type._share_cuda_

    def share_and_tell(storage: Any) -> Any:
        shim.th_torch_cuda_begin_sharing()
        try:
            device, handle, *rest = share(storage)
        finally:
            shim.th_torch_cuda_end_sharing()
        is_ours = handle is not None and handle.startswith(_HANDLE_PREFIX)
        return (device, _Handle(handle) if is_ours else handle, *rest)

    storage_type._share_cuda_ = share_and_tell


def devices_in_use() -> list[str]:
    if _installed is None:
        return []
    bits = ctypes.PYFUNCTYPE(ctypes.c_uint64)(("th_torch_cuda_open_devices", _installed))()
    return [f"cuda:{index}" for index in range(bits.bit_length()) if bits >> index & 1]


def follow_resets(kind: str, is_in_use: Callable[[int], bool]) -> None:
    for pattern in ("_cuda_reset{}MemoryStats", "_accelerator_reset{}Stats"):
        _torch_resets.follow(torch._C, pattern, kind, is_in_use)
