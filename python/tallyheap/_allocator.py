"""The books and controls of a device's default allocator."""

from __future__ import annotations

import ctypes

from tallyheap._devices import allocator_of
from tallyheap._library import (
    BYTE_QUANTITIES,
    COUNTS,
    Books,
    Reading,
    c_string,
    library,
)


class Stats(Reading):
    """One consistent reading of the books. Each key is also an attribute."""

    __module__ = "tallyheap"
    __slots__ = ()

    requested_bytes: int
    allocated_bytes: int
    pending_bytes: int
    cached_bytes: int
    committed_bytes: int
    peak_requested_bytes: int
    peak_allocated_bytes: int
    peak_pending_bytes: int
    peak_cached_bytes: int
    peak_committed_bytes: int
    num_allocs: int
    num_frees: int
    num_cache_hits: int
    num_driver_allocs: int
    num_driver_frees: int
    num_retries: int
    num_ooms: int


def stats(device: str | None = None) -> Stats:
    """Reads the books of a device, in constant time."""
    books = Books(struct_size=ctypes.sizeof(Books))
    library.tally_get_stats(allocator_of(device), books)
    reading = {}
    for name in BYTE_QUANTITIES:
        gauge = getattr(books, name).all
        reading[f"{name}_bytes"] = gauge.current
        reading[f"peak_{name}_bytes"] = gauge.peak
    reading.update((name, getattr(books, name)) for name in COUNTS)
    return Stats(reading)


def reset_peak_stats(device: str | None = None) -> None:
    """Sets each peak to its current value, and changes nothing else."""
    library.tally_reset_peaks(allocator_of(device))


def reset_cumulative_stats(device: str | None = None) -> None:
    """Zeroes each `num_` count, and changes nothing else."""
    library.tally_reset_cumulative(allocator_of(device))


def empty_cache(device: str | None = None) -> None:
    """Gives back all memory that no live block shares."""
    library.tally_trim(allocator_of(device))


def configure(options: str, device: str | None = None) -> None:
    """Applies all of the options, written "key:value,..." as in TALLYHEAP_CONF, or none."""
    library.tally_configure(allocator_of(device), c_string(options, "options"))
