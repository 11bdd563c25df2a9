"""Step time and RSS of real programs under glibc, tcmalloc, jemalloc and tallyheap."""

import argparse
import json
import math
import os
import statistics
import sys
from pathlib import Path
from typing import Any

from host_programs import PROGRAMS
from host_workload import MIB, TIMED_STEPS
from report import add_build_argument, on_all_cores, print_table, run

ALLOCATORS = {
    "glibc": {},
    "tcmalloc": {"LD_PRELOAD": "libtcmalloc_minimal.so.4"},
    "jemalloc": {
        "LD_PRELOAD": "libjemalloc.so.2",
        "MALLOC_CONF": "dirty_decay_ms:-1,muzzy_decay_ms:-1",
    },
    "tallyheap": {},
}
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}
# A round of the models takes minutes.
ROUNDS = {name: 3 if name.startswith("numpy-") else 1 for name in TIMED_STEPS}

Sample = dict[str, Any]


def run_once(workload: str, allocator: str, build: Path) -> Sample:
    script = "host_programs.py" if workload in PROGRAMS else "host_workload.py"
    command = [sys.executable, str(Path(__file__).with_name(script)), workload]
    if allocator == "tallyheap":
        command = [str(build / "bin" / "tallyheap"), "run", "--", *command]
    finished = run(command, {**os.environ, **ONE_THREAD, **ALLOCATORS[allocator]})
    sample: Sample = json.loads(finished.stdout)
    if sample["allocator"] != allocator:
        sys.exit(f"{workload} ran on {sample['allocator']}, not {allocator}:\n{finished.stderr}")
    return sample


def measure(workload: str, allocators: list[str], runs: int, build: Path) -> list[list[str]]:
    samples: dict[str, list[Sample]] = {allocator: [] for allocator in allocators}
    for turn in range(runs):
        first = turn % len(allocators)
        for allocator in allocators[first:] + allocators[:first]:
            samples[allocator].append(run_once(workload, allocator, build))

    results = [sample["result"] for group in samples.values() for sample in group]
    if not all(math.isclose(result, results[0], rel_tol=1e-4) for result in results):
        sys.exit(f"{workload} computed different results: {results}")

    def median(allocator: str, figure: str) -> float:
        return statistics.median(float(sample[figure]) for sample in samples[allocator])

    def time_against(allocator: str, peer: str) -> str:
        if peer not in samples:
            return "-"
        return f"{median(allocator, 'seconds') / median(peer, 'seconds'):.2f}"

    def spread(allocator: str) -> str:
        times = [sample["seconds"] for sample in samples[allocator]]
        return f"{(max(times) - min(times)) / statistics.median(times):.0%}" if runs > 1 else "-"

    return [
        [
            workload,
            allocator,
            f"{median(allocator, 'seconds') * 1e3:.2f}",
            spread(allocator),
            time_against(allocator, "glibc"),
            time_against(allocator, "tcmalloc"),
            f"{median(allocator, 'peak_rss_bytes') / MIB:.0f}",
            f"{median(allocator, 'faults'):.0f}",
        ]
        for allocator in allocators
    ]


def print_steps(workloads: list[str], allocators: list[str], runs: int | None, build: Path) -> None:
    header = ["Workload", "Allocator", "Step, ms", "Spread", "/ glibc", "/ tcmalloc"]
    print_table(
        [*header, "Peak RSS, MiB", "Faults per step"],
        (
            row
            for workload in workloads
            for row in measure(workload, allocators, runs or ROUNDS[workload], build)
        ),
    )


def memory_row(program: str, plain: Sample, ours: Sample) -> list[str]:
    sizes = ("peak_rss_bytes", "last_rss_bytes")
    at_peak, at_last = (ours[size] <= 1.2 * plain[size] + 64 * MIB for size in sizes)
    return [
        program,
        *(f"{sample[size] / MIB:.0f}" for size in sizes for sample in (plain, ours)),
        "no" if not at_peak else "yes" if at_last else "peak only",
        *(f"{sample['cpu_seconds']:.2f}" for sample in (plain, ours)),
    ]


def print_memory(programs: list[str], build: Path) -> None:
    pairs = [(program, allocator) for program in programs for allocator in ("glibc", "tallyheap")]
    samples = on_all_cores(lambda pair: run_once(*pair, build), pairs)
    peak, last, time = (
        [f"{title}, plain", "tallyheap"] for title in ("Peak MiB", "Last MiB", "CPU seconds")
    )
    print_table(
        ["Program", *peak, *last, "Within bound", *time],
        (memory_row(name, samples[name, "glibc"], samples[name, "tallyheap"]) for name in programs),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    every = [*TIMED_STEPS, *PROGRAMS]
    usual = ["glibc", "tcmalloc", "tallyheap"]
    parser.add_argument("--runs", type=int, help="processes to take a step's median of")
    parser.add_argument("--workloads", nargs="+", choices=every, default=every)
    parser.add_argument("--allocators", nargs="+", choices=ALLOCATORS, default=usual)
    arguments = parser.parse_args()
    if arguments.runs is not None and arguments.runs < 1:
        parser.error("--runs is at least 1")

    if stepped := [name for name in arguments.workloads if name in TIMED_STEPS]:
        print_steps(stepped, arguments.allocators, arguments.runs, arguments.build)
    if programs := [name for name in arguments.workloads if name in PROGRAMS]:
        print_memory(programs, arguments.build)


if __name__ == "__main__":
    main()
