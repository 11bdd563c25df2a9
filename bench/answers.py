"""Times `tallyheap report` on a long trace, and on snapshots beside Python's unpickling of them."""

import argparse
import json
import pickle
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pages import add_docs_argument, update_docs
from report import Report, Table, add_build_argument, cell, run
from verdicts import AT_LEAST, AT_MOST, Target, exit_if_missed, target_table

MIB = 1 << 20
EVENTS = 10_000_000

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


def long_trace(build: Path, scratch: Path) -> list[Target]:
    trace, page = scratch / "long.tally", scratch / "long.html"
    run([str(build / "bench" / "long-trace"), str(trace), str(EVENTS)])
    command = [str(build / "bin" / "tallyheap"), "report", str(trace), "--json", f"--html={page}"]
    wall, _, memory, output = measure(command)
    page_mib = page.stat().st_size / MIB
    is_found = [leak["bytes_per_step"] for leak in json.loads(output)["leaks"]] == [MIB]
    return [
        Target("Long trace: wall seconds", lambda: wall, AT_MOST, 10, 1),
        Target("Long trace: peak resident MiB", lambda: memory, AT_MOST, 500),
        Target("Long trace: MiB of its page", lambda: page_mib, AT_MOST, 10, 1),
        Target("Long trace: finds its leak and no other", lambda: is_found, AT_LEAST, 1),
    ]


def failed_trace(build: Path, scratch: Path) -> Target:
    """Its report also searches for a capacity with each of three allocators."""
    trace = scratch / "failed.tally"
    run([str(build / "bench" / "long-trace"), str(trace), str(EVENTS), "fail"])
    start = time.perf_counter()
    command = [str(build / "bin" / "tallyheap"), "report", str(trace), "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    wall = time.perf_counter() - start
    rows = json.loads(done.stdout)["oom"]["allocators"] if done.returncode == 1 else []
    if not rows or not all(row["min_capacity_bytes"] for row in rows):
        sys.exit(f"the report of {trace} lacks a capacity:\n{done.stderr}")
    return Target("Long trace that ends in a failure: wall seconds", lambda: wall, AT_MOST, 10, 1)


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


def snapshot_table(results: dict[Path, list[float]]) -> Table:
    header = ["Snapshot", "File, MiB", "report, ms", "Python, ms", "Its load alone, ms"]
    header += ["report, MiB", "Python, MiB"]
    rows = [
        [path.stem, cell(path.stat().st_size / MIB, 1), *map(cell, row)]
        for path, row in results.items()
    ]
    return Table("answers", header, rows)


def snapshot_target(results: dict[Path, list[float]]) -> Target:
    lost = sum(row[0] >= row[1] or row[3] >= row[4] for row in results.values())
    label = "Snapshots on which Python takes no more time, or no more memory"
    return Target(label, lambda: lost if results else None, AT_MOST, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    parser.add_argument(
        "snapshots", nargs="*", type=Path, help="pickles that you trust: Python loads them"
    )
    parser.add_argument("--lengthen", type=Path, help="a snapshot to measure 100 times as long too")
    parser.add_argument("--runs", type=int, default=3)
    add_docs_argument(parser)
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs is at least 1")
    if options.update_docs and not options.snapshots:
        parser.error("--update-docs needs snapshots")
    report = Report()
    with tempfile.TemporaryDirectory() as folder:
        targets = long_trace(options.build, Path(folder))
        targets.append(failed_trace(options.build, Path(folder)))
        if options.lengthen:
            options.snapshots.append(Path(folder) / f"{options.lengthen.stem}-x100.pickle")
            lengthen(options.lengthen, 100, options.snapshots[-1])
        results = {path: compare(options.build, path, options.runs) for path in options.snapshots}
        if results:
            report.show(snapshot_table(results))
    judged = target_table("answers-targets", [*targets, snapshot_target(results)])
    report.show(judged)
    if options.update_docs:
        update_docs(report.tables)
    else:
        exit_if_missed(judged)


if __name__ == "__main__":
    main()
