"""Replays a folder of traces and prints tallyheap's memory figures, per trace and overall.

If the folder or its parent has a pytorch-baseline.tsv, PyTorch's figures are printed beside them.
TALLYHEAP_CONF applies to every replay. docs/replay.md explains the columns.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

MIB = 1 << 20
WARM_PASS = 10
BASELINE_NAME = "pytorch-baseline.tsv"
PYTORCH_MODES = ("default", "expandable")
EXIT_BAD_INPUT = 2


class ReplayError(Exception):
    """A replay gave no figures."""


class NotATraceError(ReplayError):
    """The file holds nothing to measure."""


@dataclass
class Figures:
    """One allocator on one trace. None means not measured."""

    efficiency: float
    cold_calls: int
    fit: float | None = None
    cold_waits: int | None = None
    warm_calls: int | None = None
    warm_waits: int | None = None
    tight_oom: bool | None = None
    tight_calls: int | None = None
    tight_waits: int | None = None


Row = dict[str, Figures]  # by allocator


def replay(program: Path, trace: Path, *options: str, may_run_out: bool = False) -> Any:
    command = [str(program), "replay", "--json", *options, "--", str(trace)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == EXIT_BAD_INPUT:
        raise NotATraceError(done.stderr.strip())
    result = json.loads(done.stdout) if done.stdout else None
    if result is None or (done.returncode != 0 and not (may_run_out and result["oom"])):
        cause = done.stderr.strip() or f"out of memory or exit status {done.returncode}"
        raise ReplayError(f"{trace.name} {' '.join(options)}: {cause}")
    return result


def tight_mib(peak_requested: int) -> int:
    return int(peak_requested * 1.03 / MIB) + 8


def measure(program: Path, trace: Path, backend: str, quick: bool) -> tuple[int, Figures]:
    """Returns the trace's peak of requested bytes, and the figures."""
    on_backend = f"--backend={backend}"
    roomy = replay(program, trace, on_backend, f"--passes={WARM_PASS}")
    peak, cold, warm = roomy["peak_requested_bytes"], roomy["passes"][0], roomy["passes"][-1]
    if peak == 0:
        raise NotATraceError(f"{trace} allocates nothing")
    search = [] if quick else ["--find-capacity"]
    capacity = f"--capacity={tight_mib(peak)}MiB"
    tight = replay(program, trace, on_backend, "--passes=2", capacity, *search, may_run_out=True)
    if search and tight["min_capacity_bytes"] is None:
        raise ReplayError(f"{trace.name} {on_backend}: --find-capacity failed")
    ran_out = tight["oom"] is not None
    return peak, Figures(
        efficiency=peak / roomy["peak_committed_bytes"],
        cold_calls=cold["driver_calls"],
        cold_waits=cold["host_waits"],
        warm_calls=warm["driver_calls"],
        warm_waits=warm["host_waits"],
        fit=peak / tight["min_capacity_bytes"] if search else None,
        tight_oom=ran_out,
        tight_calls=None if ran_out else tight["passes"][1]["driver_calls"],
        tight_waits=None if ran_out else tight["passes"][1]["host_waits"],
    )


def read_baseline(folder: Path) -> dict[str, dict[str, str]]:
    for path in (folder / BASELINE_NAME, folder.resolve().parent / BASELINE_NAME):
        if path.exists():
            with path.open(newline="", encoding="utf-8-sig") as file:
                return {line["file"]: line for line in csv.DictReader(file, delimiter="\t")}
    return {}


def pytorch_figures(line: dict[str, str], mode: str) -> Figures:
    peak, tight = int(line["peak_requested"]), line[f"{mode}_tight_calls"]
    return Figures(
        efficiency=peak / int(line[f"{mode}_peak"]),
        cold_calls=int(line[f"{mode}_cold_calls"]),
        fit=peak / (int(line[f"{mode}_min_mib"]) * MIB),
        tight_oom=tight == "oom",
        tight_calls=None if tight == "oom" else int(tight),
    )


def measure_row(program: Path, trace: Path, line: dict[str, str] | None, quick: bool) -> Row:
    row = {}
    for backend in ("sim", "sim-plain"):
        peak, row[backend] = measure(program, trace, backend, quick)
    if line:
        if (peak, tight_mib(peak)) != (int(line["peak_requested"]), int(line["tight_mib"])):
            raise ReplayError(f"{trace.name}: peak requested {peak} disagrees with {BASELINE_NAME}")
        row |= {mode: pytorch_figures(line, mode) for mode in PYTORCH_MODES}
    return row


def cell(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else f"{value:,}"


def print_table(lines: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for label, *cells in lines:
        padded = (text.rjust(width) for text, width in zip(cells, widths[1:], strict=True))
        print(label.ljust(widths[0]), *padded, sep="  ")


def trace_cell(row: Row, allocator: str, field: str) -> str:
    if allocator not in row:
        return "-"
    if field == "tight_calls" and row[allocator].tight_oom:
        return "oom"
    return cell(getattr(row[allocator], field))


def print_traces(rows: dict[str, Row]) -> None:
    columns = [
        ("eff", "sim", "efficiency"),
        ("(def", "default", "efficiency"),
        ("exp)", "expandable", "efficiency"),
        ("cold", "sim", "cold_calls"),
        ("(exp)", "expandable", "cold_calls"),
        ("warm", "sim", "warm_calls"),
        ("waits", "sim", "warm_waits"),
        ("fit", "sim", "fit"),
        ("(exp)", "expandable", "fit"),
        ("tight", "sim", "tight_calls"),
        ("(exp)", "expandable", "tight_calls"),
        ("plain eff", "sim-plain", "efficiency"),
        ("plain fit", "sim-plain", "fit"),
        ("(def)", "default", "fit"),
    ]
    columns = [column for column in columns if any(column[1] in row for row in rows.values())]
    lines = [["trace", *(title for title, _, _ in columns)]]
    for name, row in rows.items():
        lines.append([name, *(trace_cell(row, who, field) for _, who, field in columns)])
    print_table(lines)


def print_summary(rows: Sequence[Row]) -> None:
    """Compares only allocators that have figures for every trace."""
    allocators = [name for name in rows[0] if all(name in row for row in rows)]
    lines = [[f"Over {len(rows)} traces", *allocators]]

    def add(
        label: str, field: str, combine: Callable[[Any], float], over: Iterable[Row] = rows
    ) -> None:
        columns = ([getattr(row[name], field) for row in over] for name in allocators)
        lines.append([label, *(cell(None if None in c else combine(c)) for c in columns)])

    add("Mean efficiency with room to spare", "efficiency", fmean)
    add("Worst efficiency", "efficiency", min)
    add("Driver calls in pass 1", "cold_calls", sum)
    add("Host waits in pass 1", "cold_waits", sum)
    add(f"Driver calls in pass {WARM_PASS}", "warm_calls", sum)
    add(f"Host waits in pass {WARM_PASS}", "warm_waits", sum)
    add("Mean fit: peak requested / smallest capacity", "fit", fmean)
    add("Traces out of memory at the tight capacity", "tight_oom", sum)
    has_pytorch = "expandable" in allocators
    reference = "expandable" if has_pytorch else "sim"
    completed = [row for row in rows if not row[reference].tight_oom]
    add(f"Tight pass 2, where {reference} completes: calls", "tight_calls", sum, completed)
    add(f"Tight pass 2, where {reference} completes: waits", "tight_waits", sum, completed)
    print_table(lines)
    if has_pytorch:
        margin = min(
            row["sim"].efficiency - max(row[mode].efficiency for mode in PYTORCH_MODES)
            for row in rows
        )
        print(f"\nWorst efficiency of sim against PyTorch's better mode: {margin:+.3f}")


def parse_arguments() -> argparse.Namespace:
    build = Path(os.environ.get("TALLYHEAP_BUILD_DIR", Path(__file__).parents[1] / "build"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="snapshots and lifetimes files")
    parser.add_argument("--program", type=Path, default=build / "bin" / "tallyheap")
    parser.add_argument("--quick", action="store_true", help="skip the smallest capacity")
    parser.add_argument("--json", action="store_true", help="print each trace's figures as JSON")
    arguments = parser.parse_args()
    if not arguments.folder.is_dir():
        parser.error(f"{arguments.folder} is not a folder")
    if not arguments.program.is_file():
        parser.error(f"{arguments.program} is missing: build it, or pass --program")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    program, baseline = arguments.program.resolve(), read_baseline(arguments.folder)
    rows: dict[str, Row] = {}
    failed = False
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = {
            path.name: pool.submit(
                measure_row, program, path, baseline.get(path.name), arguments.quick
            )
            for path in sorted(arguments.folder.iterdir())
            if path.is_file() and path.name != BASELINE_NAME
        }
    for name, job in jobs.items():
        try:
            rows[name] = job.result()
        except ReplayError as error:
            skipped = isinstance(error, NotATraceError) and name not in baseline
            failed |= not skipped
            print(f"{'skipped' if skipped else 'FAILED'}: {error}", file=sys.stderr)
    if not rows:
        print(f"no trace in {arguments.folder} was measured", file=sys.stderr)
        return 1 if failed else EXIT_BAD_INPUT
    if arguments.json:
        print(json.dumps(rows, default=asdict, indent=2))
    else:
        print_traces(rows)
        print()
        print_summary(list(rows.values()))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
