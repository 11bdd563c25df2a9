"""Passes PyTorch's two resets on to the books, and keeps what they erase for the run's summary."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tallyheap._allocator import reset_cumulative_stats, reset_peak_stats, stats

PEAKS = ("peak_requested_bytes", "peak_committed_bytes")
COUNTS = ("num_allocs", "num_cache_hits", "num_ooms")
_erased_by_device: dict[str, dict[str, int]] = {}


def _erased(device: str) -> dict[str, int]:
    """The peaks and counts that PyTorch's resets have taken out of a device's books."""
    return _erased_by_device.setdefault(device, dict.fromkeys(PEAKS + COUNTS, 0))


def whole_run(device: str) -> dict[str, int]:
    """A device's peaks and counts as if PyTorch had never reset them, which loops do each step."""
    books, kept = stats(device), _erased(device)
    peaks = {name: max(kept[name], books.get(name, 0)) for name in PEAKS}
    return peaks | {name: kept[name] + books.get(name, 0) for name in COUNTS}


def follow(extension: object, pattern: str, kind: str, is_in_use: Callable[[int], bool]) -> None:
    """`pattern` names both of the extension's functions, with {} for "Peak" or "Accumulated"."""

    def wrap(name: str, keys: tuple[str, ...], reset_books: Callable[[str], None]) -> None:
        reset = getattr(extension, name)

        @functools.wraps(reset)
        def reset_both(index: int) -> None:
            if isinstance(index, int) and is_in_use(index):
                device = f"{kind}:{index}"
                figures = whole_run(device)
                _erased(device).update({key: figures[key] for key in keys})
                reset_books(device)
            reset(index)

        setattr(extension, name, reset_both)

    wrap(pattern.format("Peak"), PEAKS, reset_peak_stats)
    wrap(pattern.format("Accumulated"), COUNTS, reset_cumulative_stats)
