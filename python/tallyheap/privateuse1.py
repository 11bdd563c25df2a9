"""Any tallyheap backend as the allocator of PyTorch's PrivateUse1 device."""

from __future__ import annotations

import ctypes
import os
import re
import sys
import threading
from ctypes import POINTER, c_bool, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import NamedTuple

from tallyheap._library import PACKAGE, Error, declare, find_device, library, natural, status_call
from tallyheap._recording import follow_pytorch

__all__ = ["install", "open_backend"]

_FOLDER = PACKAGE / "torch_privateuse1"
_UNCLAIMED = "privateuseone"

declare(tally_device_open=[c_void_p, POINTER(c_uint64)])


class _Installation(NamedTuple):
    devices: tuple[int, ...]
    name: str | None
    stream_handle: int | None


_installed: list[_Installation] = []
_installing = threading.Lock()


def open_backend(path: str | os.PathLike[str], index: int = 0) -> str:
    """Opens a device of a library that exports tally_backend_entry, and gives its name."""
    if natural(index, "index") >= 1 << 32:
        raise ValueError(f"index must be below 2**32, not {index}")
    try:
        entry = ctypes.CDLL(os.path.abspath(path)).tally_backend_entry
    except (OSError, AttributeError) as error:
        raise Error(f"cannot load the backend: {error}", "unknown_device") from error
    table, device = c_void_p(), c_uint64()
    status_call(entry, [c_uint32, POINTER(c_void_p)])(index, table)
    library.tally_device_open(table, device)
    return f"custom:{device.value & 0xFFFFFFFF}"


def _check_name(name: str, device_count: int) -> None:
    """PyTorch takes a name once and for good, so all that can fail comes before."""
    import torch

    if device_count != 1:
        raise ValueError("a named backend has one device. For more, bring your own device guard")
    if not re.fullmatch(r"[a-z_]+", name) or hasattr(torch, name) or _is_device_type(name):
        raise ValueError(f"name must be lower-case letters that torch does not use, not {name!r}")
    current = torch._C._get_privateuse1_backend_name()
    if current != _UNCLAIMED:
        raise Error(f"PrivateUse1 is already the backend '{current}': leave out `name`", "in_use")


def _is_device_type(name: str) -> bool:
    import torch

    try:
        torch.device(name)
    except RuntimeError:
        return False
    return True


def _take_over(wanted: _Installation) -> None:
    import torch

    from tallyheap._torch_shim import Shim, load_shim

    if wanted.name is not None:
        _check_name(wanted.name, len(wanted.devices))
    if "torch_npu" in sys.modules:
        raise Error(
            "torch_npu's tensors would not use it: call tallyheap.torch.install()", "in_use"
        )
    sources: tuple[Path, ...] = (PACKAGE / "torch_stats.h", _FOLDER / "allocator.cpp")
    recipe = Shim("torch-privateuse1", (2, 10), (2, 16), sources, libraries=("c10",))
    shim = load_shim(recipe)
    if wanted.name is not None:
        sources, libraries = (_FOLDER / "empty.cpp",), ("c10", "torch_cpu")
        load_shim(recipe._replace(name="torch-empty", sources=sources, libraries=libraries))
    prototype = ctypes.PYFUNCTYPE(c_bool, POINTER(c_uint64), c_size_t, c_void_p)
    devices = (c_uint64 * len(wanted.devices))(*wanted.devices)
    if not prototype(("th_privateuse1_install", shim))(devices, len(devices), wanted.stream_handle):
        raise Error("another library has given PyTorch a PrivateUse1 allocator of higher priority")
    if wanted.name is not None:
        torch.utils.backend_registration._setup_privateuseone_for_python_backend(wanted.name)


def install(*devices: str, name: str | None = None, stream_handle: int | None = None) -> None:
    """Serves PyTorch's device N from the Nth of `devices`. Repeating the call does nothing.

    With `name`, it also sets up a backend of that name, whose only operators make empty tensors.
    `stream_handle` is the address of a C function `void *(int32_t device, int64_t stream_id)`.
    """
    if not devices:
        raise TypeError("install() needs at least one device, such as 'custom:0'")
    if stream_handle is not None:
        natural(stream_handle, "stream_handle", 1)
    wanted = _Installation(tuple(map(find_device, devices)), name, stream_handle)
    if len(set(wanted.devices)) < len(devices):
        raise ValueError("a device is named twice, and both would show the same books")
    with _installing:
        if not _installed:
            _take_over(wanted)
            _installed.append(wanted)
            follow_pytorch()
        elif _installed != [wanted]:
            raise Error("the PrivateUse1 allocator is installed with other arguments", "in_use")
