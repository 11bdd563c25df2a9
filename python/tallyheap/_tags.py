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


class _OpenTags(threading.local):
    """For each allocator, the tag that each of this thread's open `with` blocks will restore."""

    def __init__(self) -> None:
        self.by_allocator: dict[int | None, list[c_char_p]] = {}


_open_tags = _OpenTags()


@contextmanager
def tag(name: str, device: str = "cpu") -> Iterator[None]:
    """Tags what this thread allocates inside the `with` block, or the decorated function."""
    allocator, previous = default_allocator(device), c_char_p()
    library.tally_set_thread_tag(allocator, c_string(name, "name"), previous)
    stack = _open_tags.by_allocator.setdefault(allocator.value, [])
    stack.append(previous)
    try:
        yield
    finally:
        # Generators and async tasks can end out of order. The next block then restores for both.
        position = stack.index(previous)
        del stack[position]
        if position < len(stack):
            stack[position].value = previous.value
        else:
            library.tally_set_thread_tag(allocator, previous, None)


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
