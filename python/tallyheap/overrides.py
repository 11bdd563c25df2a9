"""Replaces a device's default allocator, with wrappers that count or bound what is allocated."""

from __future__ import annotations

import contextlib
import ctypes
import os
import threading
import weakref
from collections.abc import Iterator
from ctypes import POINTER, c_int32, c_int64, c_uint64, c_void_p

from tallyheap._library import (
    Error,
    Reading,
    declare,
    default_allocator,
    find_device,
    library,
    natural,
)

__all__ = [
    "Allocator",
    "Counts",
    "counting",
    "default",
    "from_handle",
    "guard",
    "limit",
    "override",
    "set_override",
]


class Counts(Reading):
    """Successful calls since the allocator was made. No reset changes these."""

    __slots__ = ()

    num_allocs: int
    num_frees: int
    requested_bytes: int
    peak_requested_bytes: int


class _Counts(ctypes.Structure):
    """tally_counts."""

    _fields_ = (("struct_size", c_uint64), *((name, c_int64) for name in Counts.__annotations__))


declare(
    tally_allocator_destroy=[c_void_p],
    tally_counting_create=[c_void_p, POINTER(c_void_p)],
    tally_get_counts=[c_void_p, POINTER(_Counts)],
    tally_guard_create=[c_void_p, POINTER(c_void_p)],
    tally_limit_create=[c_void_p, c_uint64, POINTER(c_void_p)],
    tally_set_device_override=[c_uint64, c_void_p, POINTER(c_void_p)],
    tally_set_kind_override=[c_int32, c_void_p, POINTER(c_void_p)],
)


class Allocator:
    """Made by this module's functions. The library keeps it for as long as it has live blocks."""

    def __init__(self, handle: int, inner: Allocator | None = None) -> None:
        self._handle: int | None = handle
        self._inner = inner  # keeps it from being dropped first
        self._finalizer: weakref.finalize[[int], Allocator] | None = None
        _known[handle] = self

    @property
    def handle(self) -> int:
        """The `tally_allocator *`, for C code. It is valid while this object lives."""
        if self._handle is None:
            raise Error("the allocator has been closed", "invalid_argument")
        return self._handle

    def counts(self) -> Counts:
        """One consistent reading of a wrapper, or of an allocator implemented in C."""
        counts = _Counts(struct_size=ctypes.sizeof(_Counts))
        library.tally_get_counts(self.handle, counts)
        return Counts((name, getattr(counts, name)) for name in Counts.__annotations__)

    def close(self) -> None:
        """Destroys it now. Refused while it is an override, is wrapped, or has live blocks."""
        if self._handle is None:
            return
        if self._finalizer is None:
            raise Error("this allocator belongs to the C code that made it", "invalid_argument")
        _destroy_dropped()
        library.tally_allocator_destroy(self._handle)
        self._finalizer.detach()
        if _known.get(self._handle) is self:
            del _known[self._handle]
        self._handle = self._inner = None


_known: weakref.WeakValueDictionary[int, Allocator] = weakref.WeakValueDictionary()
# Each override, so that it outlives the caller's own reference.
_in_force: dict[tuple[str, int], Allocator | None] = {}
_setting = threading.RLock()
os.register_at_fork(
    before=_setting.acquire, after_in_parent=_setting.release, after_in_child=_setting.release
)
# Handles whose objects are gone, but whose blocks may not be.
_dropped: list[int] = []


def _destroy_dropped() -> None:
    """Repeats while that helps, since destroying a wrapper lets go of the allocator beneath."""
    with _setting:
        before = None
        while before != len(_dropped):
            before = len(_dropped)
            for handle in tuple(_dropped):
                with contextlib.suppress(Error):
                    library.tally_allocator_destroy(handle)
                    _dropped.remove(handle)


def _wrap(call: str, inner: Allocator | None, *arguments: int) -> Allocator:
    _destroy_dropped()
    inner = default() if inner is None else _checked(inner)
    handle = c_void_p()
    getattr(library, call)(inner.handle, *arguments, handle)
    allocator = Allocator(handle.value or 0, inner)
    allocator._finalizer = weakref.finalize(allocator, _dropped.append, allocator.handle)
    return allocator


def _checked(allocator: Allocator) -> Allocator:
    if not isinstance(allocator, Allocator):
        raise TypeError(f"expected an Allocator, not {type(allocator).__name__}")
    return allocator


def from_handle(handle: int) -> Allocator:
    """Stands for a `tally_allocator *` that C code made, and that stays that code's to destroy."""
    return _known.get(natural(handle, "handle", 1)) or Allocator(handle)


def default(device: str = "cpu") -> Allocator:
    """The device's default allocator at this moment: an override, or else the built-in one."""
    with _setting:
        return from_handle(default_allocator(device).value or 0)


def counting(inner: Allocator | None = None) -> Allocator:
    """A wrapper that counts. It lies over the CPU's present default unless `inner` is given."""
    return _wrap("tally_counting_create", inner)


def guard(inner: Allocator | None = None) -> Allocator:
    """A counting wrapper that checks red zones around each block, and poisons it when freed."""
    return _wrap("tally_guard_create", inner)


def limit(max_bytes: int, inner: Allocator | None = None) -> Allocator:
    """A counting wrapper that also refuses to take its requested bytes above `max_bytes`."""
    return _wrap("tally_limit_create", inner, natural(max_bytes, "max_bytes"))


def set_override(
    allocator: Allocator | None, device: str = "cpu", *, whole_kind: bool = False
) -> Allocator | None:
    """Sets the override of a device or of its kind, or removes it. Returns the previous one."""
    handle = None if allocator is None else _checked(allocator).handle
    number = find_device(device)
    call, target = (
        ("tally_set_kind_override", number >> 32)
        if whole_kind
        else ("tally_set_device_override", number)
    )
    replaced = c_void_p()
    with _setting:
        getattr(library, call)(target, handle, replaced)
        previous = from_handle(replaced.value) if replaced.value else None
        _in_force[call, target] = allocator
    _destroy_dropped()
    return previous


@contextlib.contextmanager
def override(
    allocator: Allocator, device: str = "cpu", *, whole_kind: bool = False
) -> Iterator[Allocator]:
    """Sets an override, for all threads, and puts the previous one back at the end."""
    previous = set_override(_checked(allocator), device, whole_kind=whole_kind)
    try:
        yield allocator
    finally:
        set_override(previous, device, whole_kind=whole_kind)
