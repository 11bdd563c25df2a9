"""Measurements of a stretch of time."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int64, c_uint64, c_void_p
from typing import Any, NoReturn

from tallyheap._devices import NAME_A_DEVICE, others_in_use, warn_once
from tallyheap._library import (
    BYTE_QUANTITIES,
    COUNTS,
    Reading,
    declare,
    default_allocator,
    library,
)

_METRICS = ("start", "net", "peak")


class ScopeGauge(ctypes.Structure):
    """tally_scope_gauge."""

    _fields_ = tuple((name, c_int64) for name in _METRICS)


class ScopeBooks(ctypes.Structure):
    """tally_scope_stats."""

    _fields_ = (
        ("struct_size", c_uint64),
        *((name, ScopeGauge) for name in ("blocks", *BYTE_QUANTITIES)),
        *((name, c_int64) for name in COUNTS),
    )


_Visitor = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, POINTER(ScopeBooks))

declare(
    tally_scope_set_open=[POINTER(c_void_p)],
    tally_scope_set_close=[c_void_p, _Visitor, c_void_p],
    tally_scope_open=[c_void_p, POINTER(c_void_p)],
    tally_scope_read=[c_void_p, POINTER(ScopeBooks)],
    tally_scope_close=[c_void_p, POINTER(ScopeBooks)],
)


class ScopeStats(Reading):
    """What happened in a scope. `net_` and `peak_` figures count from the `start_` ones."""

    __module__ = "tallyheap"
    __slots__ = ()

    start_blocks: int
    net_blocks: int
    peak_blocks: int
    start_requested_bytes: int
    net_requested_bytes: int
    peak_requested_bytes: int
    start_allocated_bytes: int
    net_allocated_bytes: int
    peak_allocated_bytes: int
    start_committed_bytes: int
    net_committed_bytes: int
    peak_committed_bytes: int
    num_allocs: int
    num_frees: int
    num_cache_hits: int
    num_driver_allocs: int
    num_driver_frees: int
    num_retries: int
    num_ooms: int


def _reading_of(books: ScopeBooks) -> ScopeStats:
    figures = {}
    for name in ("blocks", "requested_bytes", "allocated_bytes", "committed_bytes"):
        gauge = getattr(books, name.removesuffix("_bytes"))
        figures.update({f"{metric}_{name}": getattr(gauge, metric) for metric in _METRICS})
    figures.update({name: getattr(books, name) for name in COUNTS})
    return ScopeStats(figures)


class Scope:
    """Measures all threads' use of a device from now until it is closed, or its `with` ends."""

    __module__ = "tallyheap"

    def __init__(self, device: str | None = None) -> None:
        self._is_named = device is not None
        self._books = ScopeBooks(struct_size=ctypes.sizeof(ScopeBooks))
        # The library runs without the GIL, and closing frees the handle.
        self._lock = threading.Lock()
        self._handle = c_void_p()
        library.tally_scope_open(
            default_allocator("cpu" if device is None else device), self._handle
        )
        self._finalizer = weakref.finalize(self, library.tally_scope_close, self._handle, None)
        self._finalizer.atexit = False

    def stats(self) -> ScopeStats:
        """The figures so far, or the final ones once the scope is closed."""
        with self._lock:
            if self._finalizer.alive:
                library.tally_scope_read(self._handle, self._books)
            reading = _reading_of(self._books)
        if not (self._is_named or reading.num_allocs or reading.num_frees):
            warn_once(others_in_use, NAME_A_DEVICE, 2)
        return reading

    def close(self) -> None:
        """Ends the measurement. A second call does nothing."""
        with self._lock:
            if self._finalizer.detach() is not None:
                library.tally_scope_close(self._handle, self._books)

    def __enter__(self) -> Scope:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Scope cannot be copied or pickled, but its stats() can")


@contextmanager
def scopes_on_every_device() -> Iterator[list[tuple[str, ScopeStats | None]]]:
    """Fills its list at the end. A device whose allocator cannot be measured has None."""
    readings: list[tuple[str, ScopeStats | None]] = []

    def keep(_: object, device: bytes, books: Any) -> None:
        readings.append((device.decode(), _reading_of(books.contents) if books else None))

    handle = c_void_p()
    library.tally_scope_set_open(handle)
    try:
        yield readings
    finally:
        library.tally_scope_set_close(handle, _Visitor(keep), None)
