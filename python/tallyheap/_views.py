"""The books in the terms of JAX, PyTorch and Torch-FL."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from ctypes import POINTER, c_int64, c_uint64, c_void_p

from tallyheap._devices import allocator_of
from tallyheap._library import UNSET, Gauge, Quantity, declare, library

_XLA_KEYS = (
    "num_allocs",
    "bytes_in_use",
    "peak_bytes_in_use",
    "largest_alloc_size",
    "bytes_limit",
    "bytes_reserved",
    "peak_bytes_reserved",
    "bytes_reservable_limit",
    "largest_free_block_bytes",
    "pool_bytes",
    "peak_pool_bytes",
)
_XLA_OPTIONAL = {"bytes_limit", "bytes_reservable_limit", "pool_bytes", "peak_pool_bytes"}

_TORCH_FAMILIES = (
    "allocation",
    "allocated_bytes",
    "active",
    "active_bytes",
    "requested_bytes",
    "segment",
    "reserved_bytes",
    "inactive_split",
    "inactive_split_bytes",
)
_TORCH_SCALARS = (
    "max_split_size",
    "num_alloc_retries",
    "num_ooms",
    "num_sync_all_streams",
    "num_device_alloc",
    "num_device_free",
)
_TORCH_SPELLING = {
    "small": "small_pool",
    "large": "large_pool",
    "added": "allocated",
    "removed": "freed",
}

_TORCH_FL_KEYS = (
    "allocated_bytes",
    "peak_allocated_bytes",
    "reserved_bytes",
    "peak_reserved_bytes",
    "num_alloc_calls",
    "num_free_calls",
    "num_device_malloc",
    "num_device_free",
    "num_alloc_retries",
)


class XlaStats(ctypes.Structure):
    """tally_xla_stats."""

    _fields_ = tuple((name, c_int64) for name in _XLA_KEYS)


class TorchStats(ctypes.Structure):
    """tally_torch_stats."""

    _fields_ = (
        ("struct_size", c_uint64),
        *((name, Quantity) for name in _TORCH_FAMILIES),
        ("oversize_allocations", Gauge),
        ("oversize_segments", Gauge),
        *((name, c_int64) for name in _TORCH_SCALARS),
    )


class TorchFlStats(ctypes.Structure):
    """tally_torch_fl_stats."""

    _fields_ = (("struct_size", c_uint64), *((name, c_int64) for name in _TORCH_FL_KEYS))


declare(
    tally_get_xla_stats=[c_void_p, POINTER(XlaStats)],
    tally_clear_xla_stats=[c_void_p],
    tally_get_torch_stats=[c_void_p, POINTER(TorchStats)],
    tally_get_torch_fl_stats=[c_void_p, POINTER(TorchFlStats)],
)


def _flatten(struct: ctypes.Structure, prefix: str = "") -> Iterator[tuple[str, int]]:
    for name, *_ in struct._fields_:
        key, value = prefix + _TORCH_SPELLING.get(name, name), getattr(struct, name)
        if isinstance(value, ctypes.Structure):
            yield from _flatten(value, f"{key}.")
        elif name != "struct_size" and value != UNSET:
            yield key, value


def xla_stats(device: str | None = None) -> dict[str, int]:
    """As jax.Device.memory_stats(): an unknown figure is left out if optional, and else is -1."""
    view = XlaStats()
    library.tally_get_xla_stats(allocator_of(device), view)
    known = dict(_flatten(view))
    return {
        key: known.get(key, -1) for key in _XLA_KEYS if key in known or key not in _XLA_OPTIONAL
    }


def clear_xla_stats(device: str | None = None) -> None:
    """XLA's ClearStats: restarts num_allocs, largest_alloc_size and peak_bytes_in_use."""
    library.tally_clear_xla_stats(allocator_of(device))


def torch_stats(device: str | None = None) -> dict[str, int]:
    """As torch.accelerator.memory_stats(): flat keys, in sorted order."""
    view = TorchStats(struct_size=ctypes.sizeof(TorchStats))
    library.tally_get_torch_stats(allocator_of(device), view)
    return dict(sorted(_flatten(view)))


def torch_fl_stats(device: str | None = None) -> dict[str, int]:
    """As Torch-FL's memory_stats()."""
    view = TorchFlStats(struct_size=ctypes.sizeof(TorchFlStats))
    library.tally_get_torch_fl_stats(allocator_of(device), view)
    return dict(_flatten(view))
