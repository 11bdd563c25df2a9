"""Time, instructions and host memory on a warm cache."""

import re
import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from allocators import DEFAULT, EXPANDABLE, OURS, PLAIN, PYTORCH_MODES, RMM, UMF, VMA, Allocator
from confidence import Ratio, Samples, ratio, run_rounds
from corpus import MIB, Trace
from report import Table, cell, on_all_cores

CAPACITY = 1 << 40
# Timed, and counted under callgrind. A mix needs more than a pair to fill its cache.
PAIR_OPERATIONS, MIX_OPERATIONS = (200_000, 20_000), (400_000, 100_000)
WARMING_PASSES, TIMED_PASSES = 3, 3
TRACES = "traces"


@dataclass(frozen=True)
class Loop:
    live: int
    smallest: int
    largest: int
    threads: int = 1

    @property
    def operations(self) -> tuple[int, int]:
        return MIX_OPERATIONS if self.live else PAIR_OPERATIONS

    def workload(self, operations: int) -> list[object]:
        return ["loop", self.live, self.smallest, self.largest, self.threads, operations]


@dataclass(frozen=True)
class Turns:
    streams: int
    threads = 1
    operations = PAIR_OPERATIONS

    def workload(self, operations: int) -> list[object]:
        return ["turns", self.streams, 4096, operations]


ONE_TURN = "turns-1"
TURNS = {f"turns-{streams}": Turns(streams) for streams in (2, 8, 32)}
TIMED_LOOPS: dict[str, Loop | Turns] = {
    "pair": Loop(0, 4096, 4096),
    "mix": Loop(1000, 512, 256 * MIB),
    "pair-2-threads": Loop(0, 4096, 4096, threads=2),
    "mix-2-threads": Loop(1000, 512, 256 * MIB, threads=2),
    ONE_TURN: Turns(1),
    **TURNS,
}
# A million blocks of the mix's own sizes would need 19 TiB, so these use smaller ones.
FEW, MANY = Loop(1000, 512, 2 * MIB), Loop(1_000_000, 512, 2 * MIB)
SCALING = "scaling"
WORKLOADS = (*TIMED_LOOPS, TRACES, SCALING)
# RMM walks a list of all free blocks, which is too slow here. The other two would only repeat the
# figures of their allocator's other mode.
NOT_SCALED = RMM, PLAIN, EXPANDABLE
# By workload, how many times as fast as each peer tallyheap has to be.
AGAINST_ALL = {DEFAULT: 10, EXPANDABLE: 10, UMF: 1, VMA: 1, RMM: 1}
WANTED_SPEEDUPS = {
    **dict.fromkeys(("pair", "mix", TRACES, *TURNS), AGAINST_ALL),
    **{name: {VMA: 1} for name, loop in TIMED_LOOPS.items() if loop.threads > 1},
}


@dataclass
class Timing:
    runs: list[float]  # nanoseconds per operation
    instructions: float | None = None

    @property
    def nanoseconds(self) -> float:
        return statistics.median(self.runs)

    @property
    def spread(self) -> float:
        """Of the middle half of the runs, since their whole range grows with their number."""
        ordered, quarter = sorted(self.runs), len(self.runs) // 4
        return (ordered[-1 - quarter] - ordered[quarter]) / self.nanoseconds

    def speedup_over(self, peer: "Timing") -> Ratio:
        return ratio(peer.runs, self.runs)


@dataclass
class Scaling:
    few_instructions: float | None
    many_instructions: float | None
    filled_bytes: float
    warm_bytes: float


Timings = dict[str, dict[str, Timing]]  # by workload, then by allocator


def count_instructions(allocator: Allocator, capacity: int, workload: list[object]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        counts = Path(folder, "counts")
        callgrind = ["valgrind", "--tool=callgrind", "--toggle-collect=measured_*", "--vgdb=no"]
        allocator.run(capacity, workload, [*callgrind, f"--callgrind-out-file={counts}"])
        [total] = re.findall(r"^summary: (\d+)", counts.read_text(), re.MULTILINE)
    return int(total)


def loop_instructions(allocator: Allocator, loop: Loop | Turns) -> float:
    _, counted = loop.operations
    return count_instructions(allocator, CAPACITY, loop.workload(counted)) / counted


def instructions(allocator: Allocator, workload: str, traces: Sequence[Trace]) -> float | None:
    if workload in (ONE_TURN, *TURNS) and allocator.name in PYTORCH_MODES:
        return None  # its libraries are slow to load under callgrind, and no target needs these
    if workload in TIMED_LOOPS:
        loop = TIMED_LOOPS[workload]
        # callgrind runs one thread at a time, which hides contention.
        return loop_instructions(allocator, loop) if loop.threads == 1 else None
    if allocator.name != OURS:
        return None  # the peers would take many minutes under callgrind
    counts = (
        count_instructions(allocator, t.roomy_capacity, t.workload(WARMING_PASSES + 1))
        for t in traces
    )
    return sum(counts) / sum(trace.operations for trace in traces)


def seconds_per_operation(allocator: Allocator, workload: str, traces: Sequence[Trace]) -> float:
    if workload in TIMED_LOOPS:
        loop = TIMED_LOOPS[workload]
        timed, _ = loop.operations
        [result] = allocator.run(CAPACITY, loop.workload(timed))
        return float(result["seconds"] / result["operations"])
    seconds = 0.0
    for trace in traces:
        passes = allocator.run(trace.roomy_capacity, trace.workload(WARMING_PASSES + TIMED_PASSES))
        seconds += statistics.median(one["seconds"] for one in passes[-TIMED_PASSES:])
    return seconds / sum(trace.operations for trace in traces)


def time_workload(
    allocators: Sequence[Allocator], workload: str, traces: Sequence[Trace], runs: int, counts: bool
) -> dict[str, Timing]:
    by_name = {one.name: one for one in allocators}

    def nanoseconds(name: str) -> float:
        return 1e9 * seconds_per_operation(by_name[name], workload, traces)

    def undecided(samples: Samples) -> list[str]:
        close = [
            peer
            for peer, wanted in WANTED_SPEEDUPS.get(workload, {}).items()
            if {OURS, peer} <= samples.keys()
            and ratio(samples[peer], samples[OURS]).is_close_to(wanted)
        ]
        return [OURS, *close] if close else []

    samples = run_rounds(by_name, nanoseconds, runs, undecided)
    counted = on_all_cores(
        lambda name: instructions(by_name[name], workload, traces) if counts else None, by_name
    )
    return {name: Timing(samples[name], counted[name]) for name in by_name}


def measure_scaling(allocators: Sequence[Allocator], counts: bool) -> dict[str, Scaling]:
    def measure(allocator: Allocator) -> Scaling:
        [result] = allocator.run(CAPACITY, MANY.workload(min(MANY.operations)))
        counted = counts and allocator.name != DEFAULT  # that alone would take minutes
        few, many = (
            loop_instructions(allocator, loop) if counted else None for loop in (FEW, MANY)
        )
        filled, warm = (result[f"host_bytes_{when}"] / MANY.live for when in ("filled", "warm"))
        return Scaling(few, many, filled, warm)

    scaled = on_all_cores(measure, (one for one in allocators if one.name not in NOT_SCALED))
    return {one.name: figures for one, figures in scaled.items()}


def timing_tables(timings: Timings) -> list[Table]:
    names = list(next(iter(timings.values())))
    counted = [
        workload
        for workload, row in timings.items()
        if any(timing.instructions for timing in row.values())
    ]

    def rate(timing: Timing) -> str:
        return f"{1e3 / timing.nanoseconds:.1f} ({timing.spread:.0%})"

    rates = [[name, *(rate(row[name]) for row in timings.values())] for name in names]
    counts = [[name, *(cell(timings[w][name].instructions) for w in counted)] for name in names]
    tables = [Table("speed", ["Million operations per second (spread)", *timings], rates)]
    if counted:
        tables.append(Table("instructions", ["Instructions per operation", *counted], counts))
    return tables


def scaling_table(scaling: dict[str, Scaling]) -> Table:
    header = ["Allocator", f"Instructions at {FEW.live:,} live", f"At {MANY.live:,}"]
    header += ["Host bytes per block, filled", "After churn"]
    rows = [[name, *map(cell, vars(row).values())] for name, row in scaling.items()]
    return Table(SCALING, header, rows)
