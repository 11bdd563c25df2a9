"""What recording costs: for each event, and for a GPT-2 training step with Python stacks."""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from confidence import FEWEST_ROUNDS, Ratio, ratio
from pages import add_docs_argument, update_docs
from report import Report, Table, add_build_argument, cell, run
from verdicts import AT_MOST, Target, target_table

NO_STACKS = "stacks:none"
MODES = [NO_STACKS, "stacks:none,last:10000", "stacks:native"]
ARRAYS, DEPTH = 50_000, 30

Cost = tuple[float, float | None]  # nanoseconds and bytes, for each event


def event_cost(build: Path, trace: Path, options: str) -> Cost:
    figures = json.loads(run([f"{build}/bench/record-events", str(trace), options]).stdout)
    size = None if "last" in options else trace.stat().st_size / figures["events"]
    return figures["nanoseconds"], size


def seconds(work: Callable[[], object]) -> float:
    """Processor time, so that other work on the machine does not count."""
    started = time.process_time()
    work()
    return time.process_time() - started


def python_stack_cost(trace: Path) -> Cost:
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
    return 1e9 * added / events, trace.stat().st_size / events


def step_slowdown(trace: Path, pairs: int) -> Ratio:
    import torch
    from models import training_step

    import tallyheap

    torch.set_num_threads(1)
    tallyheap.torch.install()
    step = training_step("gpt2", texts=1)  # short, so that there is time for enough pairs

    def recorded() -> float:
        with tallyheap.record(trace):
            return seconds(step)

    step()
    # In turns, so that a drift in the machine's speed falls on both alike.
    without, with_it = zip(*((seconds(step), recorded()) for _ in range(pairs)), strict=True)
    return ratio(with_it, without)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    add_docs_argument(parser)
    parser.add_argument(
        "--pairs", type=int, default=FEWEST_ROUNDS, help="of steps, with and without"
    )
    arguments = parser.parse_args()
    if arguments.pairs < 1:
        parser.error("--pairs is at least 1")
    sys.path.insert(0, str(arguments.build / "python"))
    report = Report()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "bench.tally"
        costs = {options: event_cost(arguments.build, trace, options) for options in MODES}
        costs[f"Python stacks, {DEPTH} calls deep"] = python_stack_cost(trace)
        rows = [[name, cell(added), cell(size, 1)] for name, (added, size) in costs.items()]
        report.show(Table("record", ["Options", "Added ns per event", "Bytes per event"], rows))
        slowdown = step_slowdown(trace, arguments.pairs)
    targets = [
        Target("Added ns per event, without stacks", lambda: costs[NO_STACKS][0], AT_MOST, 100),
        Target("A GPT-2 step, recorded over unrecorded", lambda: slowdown, AT_MOST, 1.05, 3),
    ]
    report.show(target_table("record-targets", targets))
    if arguments.update_docs:
        update_docs(report.tables)


if __name__ == "__main__":
    main()
