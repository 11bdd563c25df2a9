"""Live bytes by purpose."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int64, c_uint64, c_void_p

from tallyheap._library import (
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
    tally_set_thread_tag=[c_void_p, c_char_p, POINTER(c_char_p)],
    tally_set_block_tag=[c_void_p, c_void_p, c_char_p],
    tally_get_tag_stats=[c_void_p, POINTER(TagBooks), c_uint64, POINTER(c_uint64)],
)


class _Tagging:
    """One open `with` block."""

    def __init__(self, allocator: c_void_p, name: bytes) -> None:
        self.allocator, self.name, self.previous = allocator, name, c_char_p()

    def apply(self) -> None:
        library.tally_set_thread_tag(self.allocator, self.name, self.previous)

    def undo(self) -> None:
        library.tally_set_thread_tag(self.allocator, self.previous, None)


class _OpenTags(threading.local):
    def __init__(self) -> None:
        self.stack: list[_Tagging] = []


_open_tags = _OpenTags()


def has_open_tag(allocator: int) -> bool:
    return any(tagging.allocator.value == allocator for tagging in _open_tags.stack)


@contextmanager
def tag(name: str, device: str = "cpu") -> Iterator[None]:
    """Tags what this thread allocates inside the `with` block, or the decorated function."""
    own, stack = _Tagging(default_allocator(device), c_string(name, "name")), _open_tags.stack
    own.apply()
    stack.append(own)
    try:
        yield
    finally:
        # Generators and async tasks can end out of order, and two handles can be the same pool.
        later = stack[stack.index(own) + 1 :]
        stack.remove(own)
        for tagging in (*reversed(later), own):
            tagging.undo()
        for tagging in later:
            tagging.apply()


def tag_block(address: int, name: str, device: str = "cpu") -> None:
    """Moves the live block that starts at `address` to a tag."""
    library.tally_set_block_tag(
        default_allocator(device), natural(address, "address"), c_string(name, "name")
    )


def tag_stats(device: str = "cpu") -> dict[str, TagStats]:
    """One consistent reading of every tag. With "untagged", they add up to stats()."""
    allocator, count = default_allocator(device), c_uint64(16)
    while True:
        tags = (TagBooks * count.value)(TagBooks(struct_size=ctypes.sizeof(TagBooks)))
        library.tally_get_tag_stats(allocator, tags, len(tags), count)
        if count.value <= len(tags):
            break
    return {
        from_c_string(books.name): TagStats((key, getattr(books, key)) for key in _KEYS)
        for books in tags[: count.value]
    }
