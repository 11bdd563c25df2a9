"""Times `tallyheap report` on a long trace, and on snapshots beside Python's unpickling of them."""

import argparse
import json
import pickle
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

from report import add_build_argument, cell, print_table, run

MIB = 1 << 20
EVENTS = 10_000_000
MOST_SECONDS, MOST_MIB, MOST_PAGE_MIB = 10, 500, 10

# It also times the load alone, and exits without freeing what it loaded.
UNPICKLE = """
import os, pickle, sys, time
start = time.process_time()
data = pickle.load(open(sys.argv[1], "rb"))
print(time.process_time() - start, flush=True)
os._exit(0)
"""


def measure(command: list[str]) -> tuple[float, float, float, str]:
    """Wall and processor seconds, peak resident MiB, and the output."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    done = run(["/usr/bin/time", "--format=%M", *command])
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    busy = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return wall, busy, int(done.stderr.split()[-1]) / 1024, done.stdout


def long_trace(build: Path, scratch: Path) -> bool:
    trace, page = scratch / "long.tally", scratch / "long.html"
    run([str(build / "bench" / "long-trace"), str(trace), str(EVENTS)])
    command = [str(build / "bin" / "tallyheap"), "report", str(trace), "--json", f"--html={page}"]
    wall, busy, memory, output = measure(command)
    report = json.loads(output)
    sizes = [path.stat().st_size / MIB for path in (trace, page)]
    print_table(
        ["Events", "Trace, MiB", "Wall, s", "Processor, s", "Memory, MiB", "Page, MiB"],
        [
            [
                cell(report["events"]),
                cell(sizes[0]),
                cell(wall, 1),
                cell(busy, 1),
                cell(memory),
                cell(sizes[1], 1),
            ]
        ],
    )
    found = [leak["bytes_per_step"] for leak in report["leaks"]] == [MIB]
    return found and wall < MOST_SECONDS and memory < MOST_MIB and sizes[1] < MOST_PAGE_MIB


def lengthen(source: Path, times: int, target: Path) -> None:
    """Repeats the history. Like PyTorch, it shares frames, but no lists of them."""
    data = pickle.loads(source.read_bytes())
    history = max(data["device_traces"], key=len)
    once = [entry for entry in history if not entry["action"].startswith("segment")]
    history += [
        {**entry, "frames": list(entry["frames"])} for _ in range(times - 1) for entry in once
    ]
    target.write_bytes(pickle.dumps(data))


def compare(build: Path, snapshot: Path, runs: int) -> list[float]:
    """Processor milliseconds of ours, of Python and of its load alone; then both peaks in MiB."""
    samples = []
    for _ in range(runs):
        _, busy, memory, _ = measure([str(build / "bin" / "tallyheap"), "report", str(snapshot)])
        _, python_busy, python_memory, seconds = measure(
            [sys.executable, "-c", UNPICKLE, str(snapshot)]
        )
        samples.append(
            [1000 * busy, 1000 * python_busy, 1000 * float(seconds), memory, python_memory]
        )
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def snapshots(build: Path, paths: list[Path], runs: int) -> bool:
    results = {path: compare(build, path, runs) for path in paths}
    print_table(
        [
            "Snapshot",
            "File, MiB",
            "report, ms",
            "Python, ms",
            "its load, ms",
            "report, MiB",
            "Python, MiB",
        ],
        (
            [path.stem, cell(path.stat().st_size / MIB, 1), *(cell(value, 1) for value in row)]
            for path, row in results.items()
        ),
    )
    return all(row[0] < row[1] and row[3] < row[4] for row in results.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    parser.add_argument(
        "snapshots", nargs="*", type=Path, help="pickles that you trust: Python loads them"
    )
    parser.add_argument("--lengthen", type=Path, help="a snapshot to measure 100 times as long too")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        passed = long_trace(options.build, Path(folder))
        if options.lengthen:
            options.snapshots.append(Path(folder) / f"{options.lengthen.stem}-x100.pickle")
            lengthen(options.lengthen, 100, options.snapshots[-1])
        if options.snapshots:
            passed &= snapshots(options.build, options.snapshots, options.runs)
    if not passed:
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
