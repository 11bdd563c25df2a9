"""Puts the data of CuPy's arrays on tallyheap."""

from __future__ import annotations

__all__ = ["install", "release_graph_memory", "retire_stream"]


def install() -> None:
    """Makes tallyheap CuPy's allocator, in all threads and on all devices."""
    from tallyheap import _cupy

    _cupy.install()


def retire_stream(stream: object) -> None:
    """Call this on an external stream after its last work is queued and before it is destroyed."""
    from tallyheap import _cupy

    _cupy.retire_stream(stream)


def release_graph_memory() -> None:
    """Call this once all graphs captured so far have finished, and will not be launched again."""
    from tallyheap import _cupy

    _cupy.release_graph_memory()
