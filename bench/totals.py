"""What publishing costs a warm operation, and how long a parent's query takes."""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from allocators import OURS, Allocator
from report import add_build_argument, print_table, run
from speed import TIMED_LOOPS, loop_instructions

MOST_ADDED_INSTRUCTIONS = 15
MOST_MILLISECONDS = 5
WORKERS = 64
QUERIES = 1000


def measure_publishing(build: Path, board: str) -> bool:
    ours = Allocator(OURS, build / "bench" / "ops-tallyheap", version=None)
    rows, added = [], []
    for name in ("pair", "mix"):
        counts = []
        for setting in ("off", board):
            os.environ["TALLYHEAP_BOARD"] = setting
            counts.append(loop_instructions(ours, TIMED_LOOPS[name]))
        added.append(counts[1] - counts[0])
        rows.append([name, *(f"{count:.2f}" for count in (*counts, added[-1]))])
    print_table(["Workload", "Board off", "Board on", "Added instructions"], rows)
    return max(added) <= MOST_ADDED_INSTRUCTIONS


def measure_queries(build: Path, board: str) -> bool:
    command = [str(build / "bench" / "query-workers"), str(WORKERS), str(QUERIES)]
    output = run(command, os.environ | {"TALLYHEAP_BOARD": board}).stdout
    times = [1e3 * float(line) for line in output.split()]
    median = statistics.median(times)
    figures = (times[0], median, statistics.quantiles(times, n=100)[-1])
    print_table(
        ["Workers", "First query, ms", "Median, ms", "99th percentile, ms"],
        [[str(WORKERS), *(f"{figure:.2f}" for figure in figures)]],
    )
    return median < MOST_MILLISECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    build = parser.parse_args().build
    with tempfile.TemporaryDirectory(dir="/dev/shm") as board:
        targets_met = [measure_publishing(build, board), measure_queries(build, board)]
    if not all(targets_met):
        sys.exit(
            f"A target was missed: at most {MOST_ADDED_INSTRUCTIONS} added instructions, "
            f"and a median under {MOST_MILLISECONDS} ms."
        )


if __name__ == "__main__":
    main()
