"""Assertions on memory, for pytest or any other test runner.

Each is a context manager, which gives its Scope, or a decorator. It checks requested bytes, which
are the same on every device, and it checks nothing if the code inside raises. Without `device` it
covers every device, also one that is first used inside, and the Scope that it gives is the CPU's.
"""

from __future__ import annotations

import gc
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tallyheap._allocator import stats
from tallyheap._devices import why_gpu_is_unseen
from tallyheap._library import Error
from tallyheap._scopes import Scope, ScopeStats, scopes_on_every_device

__all__ = ["assert_allocations", "assert_no_leak", "assert_peak"]

# pytest then shows a failure at the test's own line.
__tracebackhide__ = True


_Readings = list[tuple[str, ScopeStats]]


def _has_seen_allocations(device: str, reading: ScopeStats) -> bool:
    if reading.num_allocs:
        return True
    with suppress(Error):  # the device may have been closed
        books = stats(device)
        return bool(books.get("num_allocs") or books.get("committed_bytes"))
    return False


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)


@contextmanager
def _measure(device: str | None) -> Iterator[tuple[Scope, _Readings]]:
    """Fills its list at the end, with the reading of each device."""
    # Older garbage, if collected meanwhile, would hide as many new bytes.
    gc.collect()
    readings: _Readings = []
    if device is not None:
        with Scope(device) as scope:
            yield scope, readings
        readings.append((device, scope.stats()))
    else:
        with Scope() as scope, scopes_on_every_device() as found:
            yield scope, readings
        for name, reading in found:
            if reading is None:
                _warn(f"this assertion leaves out {name}, whose allocator keeps no books")
            else:
                readings.append((name, reading))
        if cause := why_gpu_is_unseen():
            _warn(f"this assertion leaves out PyTorch's GPU tensors: {cause}")
    if not any(_has_seen_allocations(*each) for each in readings):
        _warn(
            f"tallyheap has seen no allocation on {device or 'any device'}, so this assertion "
            "proves little. Is an adapter installed, as by tallyheap.numpy.install()?"
        )


def _fail_with(findings: list[str]) -> None:
    if findings:
        raise AssertionError("\n".join(findings))


def _check_bound(name: str, value: int) -> None:
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not value >= 0:
        raise ValueError(f"{name} must be 0 or more, not {value}")


@contextmanager
def assert_peak(at_most: int, device: str | None = None) -> Iterator[Scope]:
    """Fails if live bytes ever rise by more than `at_most`, on any one device."""
    _check_bound("at_most", at_most)
    with _measure(device) as (scope, readings):
        yield scope
    _fail_with(
        [
            f"memory on {name} peaked {change.peak_requested_bytes:,} bytes above its start, "
            f"and the limit is {at_most:,}"
            for name, change in readings
            if change.peak_requested_bytes > at_most
        ]
    )


@contextmanager
def assert_allocations(
    exactly: int | None = None, *, at_most: int | None = None, device: str | None = None
) -> Iterator[Scope]:
    """Fails unless the number of allocations, on all devices together, is as given."""
    bound = exactly if exactly is not None else at_most
    if bound is None or (exactly is not None and at_most is not None):
        raise TypeError("give either exactly or at_most")
    _check_bound("the number of allocations", bound)
    with _measure(device) as (scope, readings):
        yield scope
    count = sum(change.num_allocs for _, change in readings)
    if count > bound or (exactly is not None and count < bound):
        wanted = "exactly" if exactly is not None else "at most"
        names = [name for name, change in readings if change.num_allocs]
        where = " and ".join(dict.fromkeys(names or (name for name, _ in readings)))
        raise AssertionError(f"allocations on {where}: expected {wanted} {bound:,}, got {count:,}")


@contextmanager
def assert_no_leak(device: str | None = None) -> Iterator[Scope]:
    """Fails if a device has more live blocks or bytes at the end, after a collection."""
    with _measure(device) as (scope, readings):
        yield scope
        gc.collect()
    _fail_with(
        [
            f"leak on {name}: live bytes changed by {change.net_requested_bytes:+,}, "
            f"and live blocks by {change.net_blocks:+,}"
            for name, change in readings
            if change.net_requested_bytes > 0 or change.net_blocks > 0
        ]
    )
