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


def event_rows(build: Path, trace: Path) -> Iterator[list[str]]:
    for options in MODES:
        figures = json.loads(run([f"{build}/bench/record-events", str(trace), options]).stdout)
        size = "" if "last" in options else f"{trace.stat().st_size / figures['events']:.1f}"
        yield [options, f"{figures['nanoseconds']:.0f}", size]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def step_row(build: Path, trace: Path, pairs: int) -> list[str]:
    sys.path.insert(0, str(build / "python"))
    from models import training_step

    import tallyheap

    tallyheap.torch.install()
    step = training_step("gpt2")

    def recorded() -> float:
        with tallyheap.record(trace):
            return seconds(step)

    step()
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
    parser.add_argument("--pairs", type=int, default=7, help="of steps, with and without")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "bench.tally"
        print_table(
            ["Options", "Added ns per event", "Bytes per event"], event_rows(arguments.build, trace)
        )
        print_table(
            ["GPT-2 step, s", "Allocations", "Change when recorded", "Range"],
            [step_row(arguments.build, trace, arguments.pairs)],
        )


if __name__ == "__main__":
    main()
