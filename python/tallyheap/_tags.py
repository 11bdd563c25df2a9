"""Live bytes by purpose."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int64, c_uint64, c_void_p

from tallyheap._devices import allocator_of, open_devices
from tallyheap._library import (
    Error,
    Reading,
    c_string,
    declare,
    default_allocator,
    from_c_string,
    library,
    natural,
)


class TagStats(Reading):
    """The live blocks of one tag. "untagged" has no peaks."""

    __module__ = "tallyheap"
    __slots__ = ()

    blocks: int
    requested_bytes: int
    peak_requested_bytes: int | None
    allocated_bytes: int
    peak_allocated_bytes: int | None


_KEYS = tuple(TagStats.__annotations__)


class TagBooks(ctypes.Structure):
    """tally_tag_stats."""

    _fields_ = (("struct_size", c_uint64), ("name", c_char_p), *((key, c_int64) for key in _KEYS))


declare(
    tally_set_common_tag=[c_char_p],
    tally_locate=[c_void_p, c_void_p, c_void_p],
    tally_set_thread_tag=[c_void_p, c_char_p, POINTER(c_char_p)],
    tally_set_block_tag=[c_void_p, c_void_p, c_char_p],
    tally_get_tag_stats=[c_void_p, POINTER(TagBooks), c_uint64, POINTER(c_uint64)],
)


class _Tagging:
    """One open `with` block. A common one also covers all devices, even those not yet open."""

    def __init__(self, allocator: c_void_p, name: bytes, is_common: bool) -> None:
        self.allocator, self.name, self.is_common = allocator, name, is_common
        self._replaced: list[tuple[c_void_p, c_char_p]] = []
        self._outer_name: bytes | None = None

    def apply(self, outer: list[_Tagging]) -> None:
        self._outer_name = next((each.name for each in reversed(outer) if each.is_common), None)
        # An allocator's own tag beats the common one, so those of outer blocks are replaced.
        covered = (self, *outer) if self.is_common else (self,)
        try:
            for allocator in (each.allocator for each in covered):
                previous = c_char_p()
                library.tally_set_thread_tag(allocator, self.name, previous)
                self._replaced.append((allocator, previous))
            if self.is_common:
                library.tally_set_common_tag(self.name)
        except Error:
            self.undo()
            raise

    def undo(self) -> None:
        if self.is_common:
            library.tally_set_common_tag(self._outer_name)
        while self._replaced:
            library.tally_set_thread_tag(*self._replaced.pop(), None)


class _OpenTags(threading.local):
    def __init__(self) -> None:
        self.stack: list[_Tagging] = []


_open_tags = _OpenTags()


def has_open_tag(allocator: int) -> bool:
    return any(each.is_common or each.allocator.value == allocator for each in _open_tags.stack)


@contextmanager
def tag(name: str, device: str | None = None) -> Iterator[None]:
    """Tags what this thread allocates inside the `with` block, or the decorated function.

    Without `device`, it does so on every device.
    """
    allocator, stack = default_allocator("cpu" if device is None else device), _open_tags.stack
    own = _Tagging(allocator, c_string(name, "name"), is_common=device is None)
    own.apply(stack)
    stack.append(own)
    try:
        yield
    finally:
        # Generators and async tasks can end out of order, and two handles can be the same pool.
        place = stack.index(own)
        for tagging in reversed(stack[place:]):
            tagging.undo()
        del stack[place]
        for later in range(place, len(stack)):
            stack[later].apply(stack[:later])


_NOT_HERE = ("unknown_pointer", "double_free", "unsupported")


def _locates(device: str, address: int) -> bool:
    # A tally_location that ends after struct_size, since only the status matters.
    only_its_size = c_uint64(ctypes.sizeof(c_uint64))
    try:
        library.tally_locate(default_allocator(device), address, ctypes.byref(only_its_size))
    except Error:
        return False
    return True


def _tag_elsewhere(address: int, name: bytes) -> bool:
    """Looks beyond the CPU. Devices with addresses of their own can each have such a block."""
    devices = [each.device for each in open_devices() if each.device != "cpu"]
    holders = [device for device in devices if _locates(device, address)]
    if len(holders) > 1:
        raise Error(f"{address:#x} is on {' and '.join(holders)}: pass device=", "invalid_argument")
    for device in holders or devices:
        try:
            library.tally_set_block_tag(default_allocator(device), address, name)
        except Error as error:
            if holders or error.status not in _NOT_HERE:
                raise
        else:
            return True
    return False


def tag_block(address: int, name: str, device: str | None = None) -> None:
    """Moves the live block that starts at `address` to a tag, on any device if none is named."""
    block = natural(address, "address"), c_string(name, "name")
    try:
        library.tally_set_block_tag(default_allocator("cpu" if device is None else device), *block)
    except Error as error:
        if device is not None or error.status not in _NOT_HERE or not _tag_elsewhere(*block):
            raise


def tag_stats(device: str | None = None) -> dict[str, TagStats]:
    """One consistent reading of every tag. With "untagged", they add up to stats()."""
    allocator, count = allocator_of(device), c_uint64(16)
    while True:
        tags = (TagBooks * count.value)(TagBooks(struct_size=ctypes.sizeof(TagBooks)))
        library.tally_get_tag_stats(allocator, tags, len(tags), count)
        if count.value <= len(tags):
            break
    return {
        from_c_string(books.name): TagStats((key, getattr(books, key)) for key in _KEYS)
        for books in tags[: count.value]
    }
