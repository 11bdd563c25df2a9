"""Step time and peak RSS of real programs under glibc, tcmalloc, jemalloc and tallyheap."""

import argparse
import json
import math
import os
import statistics
import sys
from pathlib import Path
from typing import Any

from host_workload import MIB, TIMED_STEPS
from report import add_build_argument, print_table, run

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

Sample = dict[str, Any]


def run_once(workload: str, allocator: str, build: Path) -> Sample:
    command = [sys.executable, str(Path(__file__).with_name("host_workload.py")), workload]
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    parser.add_argument("--runs", type=int, default=3, help="processes to take the median of")
    parser.add_argument("--workloads", nargs="+", choices=TIMED_STEPS, default=list(TIMED_STEPS))
    parser.add_argument("--allocators", nargs="+", choices=ALLOCATORS, default=list(ALLOCATORS))
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs is at least 1")

    header = ["Workload", "Allocator", "Step, ms", "Spread", "/ glibc", "/ tcmalloc"]
    print_table(
        [*header, "Peak RSS, MiB", "Faults per step"],
        (
            row
            for workload in arguments.workloads
            for row in measure(workload, arguments.allocators, arguments.runs, arguments.build)
        ),
    )


if __name__ == "__main__":
    main()
