"""Committed bytes and driver calls on traces. Every figure here repeats exactly."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import ceil

from allocators import BOTH_RULES, VMA, Allocator
from corpus import MIB, WARM_PASS, Trace

# Microseconds for one 2 MiB page. docs/benchmark-method.md has the sources.
COSTED_CALLS = "reserve", "unreserve", "create", "release", "map", "set_access", "unmap"
COSTS = {"A100": (19, 1, 193, 35, 1.5, 36, 26), "H100": (1.4, 1, 19, 35, 1.4, 67, 38)}
EXTENTS_COVERED = {"set_access": "opened_extents", "unmap": "unmapped_extents"}

Pass = Mapping[str, int]  # the stand-in's counts


@dataclass
class Figures:
    """One allocator on one trace."""

    trace: Trace
    roomy: Sequence[Pass]  # up to the warm one
    tight: Sequence[Pass] | None  # two passes, or None if it ran out of memory
    smallest_mib: int | None  # None if not searched for

    @property
    def cold(self) -> Pass:
        return self.roomy[0]

    @property
    def warm(self) -> Pass:
        return self.roomy[-1]

    @property
    def cold_efficiency(self) -> float:
        return self.trace.peak_requested / self.cold["peak_committed"]

    @property
    def warm_efficiency(self) -> float:
        return self.trace.peak_requested / self.warm["peak_committed"]

    @property
    def fit(self) -> float | None:
        return self.trace.peak_requested / (self.smallest_mib * MIB) if self.smallest_mib else None


Results = dict[str, list[Figures]]  # by allocator, in the order of the traces


def modelled_milliseconds(passes: Sequence[Pass], gpu: str, per_extent: bool) -> float | None:
    """None if there are plain allocations, for which the sources give no cost."""
    if any(counts["allocate"] or counts["free"] for counts in passes):
        return None
    charged = [EXTENTS_COVERED.get(call, call) if per_extent else call for call in COSTED_CALLS]
    costs = list(zip(charged, COSTS[gpu], strict=True))
    return sum(cost * counts[name] for counts in passes for name, cost in costs) / 1000


def smallest_mib(allocator: Allocator, trace: Trace, committed: int) -> int:
    """Bisects as `tallyheap replay --find-capacity` does."""
    fails, fits = ceil(trace.peak_requested / MIB) - 1, trace.roomy_capacity // MIB
    probe = ceil(committed / MIB)
    while fits - fails > 1:
        if allocator.try_run(probe * MIB, trace.workload(2)):
            fits = probe
        else:
            fails = probe
        probe = (fails + fits) // 2
    return fits


def roomy_passes(allocator: Allocator, trace: Trace) -> list[Pass]:
    """A peer whose cache outgrows the card gets a larger one. tallyheap is judged on the card."""
    workload = trace.workload(WARM_PASS)
    if allocator.name in BOTH_RULES:
        return allocator.run(trace.room, workload)
    return allocator.try_run(trace.room, workload) or allocator.run(trace.roomy_capacity, workload)


def measure_one(allocator: Allocator, trace: Trace, searches: bool) -> Figures:
    roomy = roomy_passes(allocator, trace)
    tight = allocator.try_run(trace.tight_mib * MIB, trace.workload(2))
    smallest = smallest_mib(allocator, trace, roomy[1]["peak_committed"]) if searches else None
    return Figures(trace, roomy, tight, smallest)


def measure(allocators: Sequence[Allocator], traces: Sequence[Trace], searches: bool) -> Results:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = {
            allocator.name: [pool.submit(measure_one, allocator, t, searches) for t in traces]
            for allocator in allocators
            if allocator.name != VMA  # it has no driver, and so commits nothing
        }
    return {name: [job.result() for job in row] for name, row in jobs.items()}
