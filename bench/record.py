"""What recording costs: for each event, and for a GPT-2 training step with Python stacks."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from report import add_build_argument, print_table, run

MODES = ["stacks:none", "stacks:none,last:10000", "stacks:native"]
ARRAYS, DEPTH = 50_000, 30


def event_rows(build: Path, trace: Path) -> Iterator[list[str]]:
    for options in MODES:
        figures = json.loads(run([f"{build}/bench/record-events", str(trace), options]).stdout)
        size = "" if "last" in options else f"{trace.stat().st_size / figures['events']:.1f}"
        yield [options, f"{figures['nanoseconds']:.0f}", size]
    yield python_stack_row(trace)


def seconds(work: Callable[[], object]) -> float:
    """Processor time, so that other work on the machine does not count."""
    started = time.process_time()
    work()
    return time.process_time() - started


def python_stack_row(trace: Path) -> list[str]:
    import numpy

    import tallyheap

    def allocate(depth: int) -> None:
        if depth > 0:
            allocate(depth - 1)
            return
        for _ in range(ARRAYS):
            numpy.empty(1024)

    tallyheap.numpy.install()
    plain = seconds(lambda: allocate(DEPTH))
    with tallyheap.record(trace):
        added = seconds(lambda: allocate(DEPTH)) - plain
    events = 2 * ARRAYS
    size = trace.stat().st_size / events
    return [f"Python stacks, {DEPTH} calls deep", f"{1e9 * added / events:.0f}", f"{size:.1f}"]


def step_row(trace: Path, pairs: int) -> list[str]:
    import torch
    from models import training_step

    import tallyheap

    torch.set_num_threads(1)
    tallyheap.torch.install()
    step = training_step("gpt2")

    def recorded() -> float:
        with tallyheap.record(trace):
            return seconds(step)

    allocs_before = tallyheap.stats().num_allocs
    step()
    allocs = tallyheap.stats().num_allocs - allocs_before
    # In turns, so that a drift in the machine's speed falls on both alike.
    times = [(seconds(step), recorded()) for _ in range(pairs)]
    changes = sorted(100 * (with_it / without - 1) for without, with_it in times)
    return [
        f"{statistics.median(without for without, _ in times):.2f}",
        str(allocs),
        f"{statistics.median(changes):+.1f}%",
        f"{changes[0]:+.1f}% to {changes[-1]:+.1f}%",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    parser.add_argument("--pairs", type=int, default=5, help="of steps, with and without")
    arguments = parser.parse_args()
    sys.path.insert(0, str(arguments.build / "python"))
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "bench.tally"
        print_table(
            ["Options", "Added ns per event", "Bytes per event"], event_rows(arguments.build, trace)
        )
        print_table(
            ["GPT-2 step, s", "Allocations", "Change when recorded", "Range"],
            [step_row(trace, arguments.pairs)],
        )


if __name__ == "__main__":
    main()
