"""What publishing costs a warm operation, and how long a parent's query takes."""

import argparse
import os
import statistics
import tempfile
from functools import partial
from pathlib import Path

from allocators import OURS, Allocator
from pages import add_docs_argument, update_docs
from report import Report, add_build_argument, run
from speed import TIMED_LOOPS, loop_instructions
from verdicts import AT_MOST, Target, exit_if_missed, target_table

WORKERS = 64
QUERIES = 1000


def added_instructions(build: Path, board: str, workload: str) -> float:
    ours = Allocator(OURS, build / "bench" / "ops-tallyheap", version=None)
    counts = []
    for setting in ("off", board):
        os.environ["TALLYHEAP_BOARD"] = setting
        counts.append(loop_instructions(ours, TIMED_LOOPS[workload]))
    return counts[1] - counts[0]


def query_milliseconds(build: Path, board: str) -> float:
    command = [str(build / "bench" / "query-workers"), str(WORKERS), str(QUERIES)]
    output = run(command, os.environ | {"TALLYHEAP_BOARD": board}).stdout
    return 1e3 * statistics.median(map(float, output.split()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    add_docs_argument(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as board:
        added = partial(added_instructions, arguments.build, board)
        targets = [
            Target(
                f"Instructions that publishing adds: {name}", partial(added, name), AT_MOST, 15, 2
            )
            for name in ("pair", "mix")
        ]
        query = partial(query_milliseconds, arguments.build, board)
        targets.append(Target(f"One sum over {WORKERS} workers, ms", query, AT_MOST, 5, 2))
        table = target_table("totals-targets", targets)
    Report().show(table)
    if arguments.update_docs:
        update_docs([table])
    else:
        exit_if_missed(table)


if __name__ == "__main__":
    main()
