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
from tallyheap._scopes import Scope, ScopeStats
from tallyheap._tags import TagStats, tag, tag_block, tag_stats
from tallyheap._views import clear_xla_stats, torch_fl_stats, torch_stats, xla_stats

__version__: str = library.tally_version().decode()

__all__ = [
    "Error",
    "Scope",
    "ScopeStats",
    "Stats",
    "TagStats",
    "clear_xla_stats",
    "configure",
    "empty_cache",
    "reset_cumulative_stats",
    "reset_peak_stats",
    "stats",
    "tag",
    "tag_block",
    "tag_stats",
    "torch_fl_stats",
    "torch_stats",
    "xla_stats",
]

del library
