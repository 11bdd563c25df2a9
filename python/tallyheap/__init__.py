"""A caching allocator for device memory, with exact books."""

# The adapters import their frameworks only in install(). They stay out of __all__, where their
# names would hide the frameworks themselves.
from tallyheap import cupy as cupy
from tallyheap import numpy as numpy
from tallyheap import onnxruntime as onnxruntime
from tallyheap import overrides as overrides
from tallyheap import pluggable as pluggable
from tallyheap import privateuse1 as privateuse1
from tallyheap import torch as torch
from tallyheap._allocator import (
    Stats,
    configure,
    empty_cache,
    reset_cumulative_stats,
    reset_peak_stats,
    stats,
)
from tallyheap._analysis import diff, leaks, report
from tallyheap._board import Process, Term, Totals, processes
from tallyheap._library import Error, library
from tallyheap._magic import load_ipython_extension as load_ipython_extension
from tallyheap._observing import observe
from tallyheap._ranks import Rank, gather_ranks
from tallyheap._recording import Recording, record, step
from tallyheap._scopes import Scope, ScopeStats
from tallyheap._tags import TagStats, tag, tag_block, tag_stats
from tallyheap._totals import (
    Budget,
    ChipTotals,
    budget,
    commit_arena,
    declare_external,
    release_arena,
    reset_total_peaks,
    set_worker_id,
    totals,
    worker_chip_totals,
    worker_totals,
)
from tallyheap._views import clear_xla_stats, torch_fl_stats, torch_stats, xla_stats

__version__: str = library.tally_version().decode()

__all__ = [
    "Budget",
    "ChipTotals",
    "Error",
    "Process",
    "Rank",
    "Recording",
    "Scope",
    "ScopeStats",
    "Stats",
    "TagStats",
    "Term",
    "Totals",
    "budget",
    "clear_xla_stats",
    "commit_arena",
    "configure",
    "declare_external",
    "diff",
    "empty_cache",
    "gather_ranks",
    "leaks",
    "observe",
    "processes",
    "record",
    "release_arena",
    "report",
    "reset_cumulative_stats",
    "reset_peak_stats",
    "reset_total_peaks",
    "set_worker_id",
    "stats",
    "step",
    "tag",
    "tag_block",
    "tag_stats",
    "torch_fl_stats",
    "torch_stats",
    "totals",
    "worker_chip_totals",
    "worker_totals",
    "xla_stats",
]

del library
