"""Passes PyTorch's two resets on to the books, and keeps what they erase for the run's summary."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tallyheap._allocator import reset_cumulative_stats, reset_peak_stats, stats

_PEAKS = ("peak_requested_bytes", "peak_committed_bytes")
_COUNTS = ("num_allocs", "num_cache_hits", "num_ooms")
_erased: dict[str, dict[str, int]] = {}


def erased(device: str) -> dict[str, int]:
    """The peaks and counts that PyTorch's resets have taken out of a device's books."""
    return _erased.setdefault(device, dict.fromkeys(_PEAKS + _COUNTS, 0))


def _reset_peaks(device: str) -> None:
    books, kept = stats(device), erased(device)
    kept.update({name: max(kept[name], books.get(name, 0)) for name in _PEAKS})
    reset_peak_stats(device)


def _reset_counts(device: str) -> None:
    books, kept = stats(device), erased(device)
    kept.update({name: kept[name] + books.get(name, 0) for name in _COUNTS})
    reset_cumulative_stats(device)


def follow(extension: object, pattern: str, kind: str, is_in_use: Callable[[int], bool]) -> None:
    """`pattern` names both of the extension's functions, with {} for "Peak" or "Accumulated"."""

    def wrap(name: str, reset_books: Callable[[str], None]) -> None:
        reset = getattr(extension, name)

        @functools.wraps(reset)
        def reset_both(index: int) -> None:
            if isinstance(index, int) and is_in_use(index):
                reset_books(f"{kind}:{index}")
            reset(index)

        setattr(extension, name, reset_both)

    wrap(pattern.format("Peak"), _reset_peaks)
    wrap(pattern.format("Accumulated"), _reset_counts)
