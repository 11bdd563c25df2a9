"""Assertions on memory, for pytest or any other test runner.

Each is a context manager, which gives its Scope, or a decorator. It checks requested bytes, which
are the same on every device, and it checks nothing if the code inside raises.
"""

from __future__ import annotations

import gc
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from tallyheap._allocator import stats
from tallyheap._scopes import Scope

__all__ = ["assert_allocations", "assert_no_leak", "assert_peak"]

# pytest then shows a failure at the test's own line.
__tracebackhide__ = True


@contextmanager
def _measure(device: str) -> Iterator[Scope]:
    # Older garbage, if collected meanwhile, would hide as many new bytes.
    gc.collect()
    with Scope(device) as scope:
        yield scope
    books = stats(device)
    if not (scope.stats().num_allocs or books.get("num_allocs") or books.get("committed_bytes")):
        warnings.warn(
            f"tallyheap has seen no allocation on {device}, so this assertion proves little. "
            "Is an adapter installed, as by tallyheap.numpy.install()?",
            RuntimeWarning,
            stacklevel=1,
        )


def _check_bound(name: str, value: int) -> None:
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not value >= 0:
        raise ValueError(f"{name} must be 0 or more, not {value}")


@contextmanager
def assert_peak(at_most: int, device: str = "cpu") -> Iterator[Scope]:
    """Fails if live bytes ever rise by more than `at_most`."""
    _check_bound("at_most", at_most)
    with _measure(device) as scope:
        yield scope
    peak = scope.stats().peak_requested_bytes
    if peak > at_most:
        raise AssertionError(
            f"memory on {device} peaked {peak:,} bytes above its start, "
            f"and the limit is {at_most:,}"
        )


@contextmanager
def assert_allocations(
    exactly: int | None = None, *, at_most: int | None = None, device: str = "cpu"
) -> Iterator[Scope]:
    """Fails unless the number of allocations is as given, by one of the two bounds."""
    bound = exactly if exactly is not None else at_most
    if bound is None or (exactly is not None and at_most is not None):
        raise TypeError("give either exactly or at_most")
    _check_bound("the number of allocations", bound)
    with _measure(device) as scope:
        yield scope
    count = scope.stats().num_allocs
    if count > bound or (exactly is not None and count < bound):
        wanted = "exactly" if exactly is not None else "at most"
        raise AssertionError(f"allocations on {device}: expected {wanted} {bound:,}, got {count:,}")


@contextmanager
def assert_no_leak(device: str = "cpu") -> Iterator[Scope]:
    """Fails if more blocks or bytes are live at the end than at the start, after a collection."""
    with _measure(device) as scope:
        yield scope
        gc.collect()
    change = scope.stats()
    if change.net_requested_bytes > 0 or change.net_blocks > 0:
        raise AssertionError(
            f"leak on {device}: live bytes changed by {change.net_requested_bytes:+,}, "
            f"and live blocks by {change.net_blocks:+,}"
        )
