"""A caching allocator for device memory, with exact books."""

# The adapters import their frameworks only in install(). They stay out of __all__, where their
# names would hide the frameworks themselves.
from tallyheap import numpy as numpy
from tallyheap import overrides as overrides
from tallyheap import torch as torch
from tallyheap._allocator import (
    Stats,
    configure,
    empty_cache,
    reset_cumulative_stats,
    reset_peak_stats,
    stats,
)
from tallyheap._library import Error, library

__version__: str = library.tally_version().decode()

__all__ = [
    "Error",
    "Stats",
    "configure",
    "empty_cache",
    "reset_cumulative_stats",
    "reset_peak_stats",
    "stats",
]

del library
