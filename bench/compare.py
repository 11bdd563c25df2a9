"""Runs the same traces and loops through tallyheap and its peers, and judges the targets.

Writes report.md and report.png to bench/ in the build folder. TALLYHEAP_CONF applies to tallyheap.
docs/benchmark-method.md has the method.
"""

import argparse
import os
import platform
import re
import sys
import tempfile
from pathlib import Path

import churn
import corpus
import memory
import options
import scale
import speed
import sweep
from allocators import (
    BOTH_RULES,
    COMPARED,
    DECLARED,
    ON_REQUEST,
    OURS,
    PLAIN,
    PYTORCH_MODES,
    Allocator,
    find_allocators,
)
from memory_tables import check_baseline, memory_tables
from pages import add_docs_argument, update_docs
from report import Report, Table, add_build_argument
from targets import (
    churn_targets,
    memory_targets,
    plain_targets,
    scale_targets,
    speed_targets,
    sweep_targets,
)
from verdicts import target_table

PARTS = "speed", "memory", "churn", "sweep", "scale", "options"
SPEED, MEMORY, CHURN, SWEEP, SCALE, OPTIONS = PARTS
WORKLOADS = *speed.WORKLOADS, *churn.WORKLOADS, *scale.COUNTS
DAY = 24 * 60 * 60


def setup_table(allocators: list[Allocator], missing: dict[str, str]) -> Table:
    rows = [[one.name, one.version] for one in allocators if one.version]
    rows += [[absent, f"missing: {reason}"] for absent, reason in missing.items()]
    if configured := os.environ.get("TALLYHEAP_CONF"):
        rows.append(["TALLYHEAP_CONF", configured])
    return Table("peers", ["Measured with", "Version"], rows)


def machine_table(runs: int) -> Table:
    models = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = models[0] if models else platform.machine()
    facts = {
        "Processor": processor,
        "Cores": str(len(os.sched_getaffinity(0))),
        "Load average": f"{os.getloadavg()[0]:.1f}",
        "C library": " ".join(platform.libc_ver()),
        "Timed runs, at least": str(runs),
    }
    return Table("machine", list(facts), [list(facts.values())])


def with_one_rule(allocators: list[Allocator]) -> list[Allocator]:
    """C's stream rule is measured beside the frameworks' only where many streams share memory."""
    has_ours = any(one.name == OURS for one in allocators)
    return [one for one in allocators if not (has_ours and one.name == DECLARED)]


def compare_speed(
    arguments: argparse.Namespace,
    allocators: list[Allocator],
    traces: list[corpus.Trace],
    report: Report,
) -> speed.Timings:
    report.show(machine_table(arguments.runs))
    counts = not arguments.quick
    timings = {
        workload: speed.time_workload(allocators, workload, traces, arguments.runs, counts)
        for workload in arguments.workloads
        if workload in speed.WORKLOADS and workload != speed.SCALING
    }
    if timings:
        report.show(*speed.timing_tables(timings))
    scaling = {}
    if speed.SCALING in arguments.workloads:
        scaling = speed.measure_scaling(allocators, counts)
        report.show(speed.scaling_table(scaling))
    report.show(target_table("speed-targets", speed_targets(timings, scaling)))
    return timings


def compare_memory(
    arguments: argparse.Namespace,
    allocators: list[Allocator],
    traces: list[corpus.Trace],
    report: Report,
) -> memory.Results:
    results = memory.measure(allocators, traces, searches=not arguments.quick)
    others = {name: memory_targets(results, name) for name in results if name != OURS}
    report.show(
        target_table("memory-targets", memory_targets(results), beside=others),
        target_table("plain-targets", plain_targets(results), PLAIN),
        *memory_tables(results),
    )
    report.say(*(check_baseline(arguments.traces, results) if arguments.traces else []))
    return results


def compare_generated(
    arguments: argparse.Namespace, allocators: list[Allocator], scratch: Path, report: Report
) -> None:
    compared = [one for one in allocators if one.name in (*BOTH_RULES, *PYTORCH_MODES)]
    workloads = [name for name in arguments.workloads if name in churn.WORKLOADS]
    if compared and workloads and CHURN in arguments.only:
        runs = churn.measure(compared, workloads, arguments.operations, scratch)
        report.show(*churn.tables(runs))
        report.show(target_table("churn-targets", churn_targets(runs, OURS)))
        report.show(target_table("churn-declared", churn_targets(runs, DECLARED), DECLARED))
    if (compared := with_one_rule(compared)) and SWEEP in arguments.only:
        live = sweep.measure(compared, arguments.block_sizes, scratch)
        table = sweep.table(live, arguments.block_sizes)
        report.show(table, target_table("sweep-targets", sweep_targets(live)))


def measure_scale(
    arguments: argparse.Namespace, allocators: list[Allocator], report: Report
) -> None:
    rules = [one for one in allocators if one.name in BOTH_RULES]
    cases = [name for name in arguments.workloads if name in scale.COUNTS]
    if costs := scale.measure(rules, cases, arguments.time_limit, counts=not arguments.quick):
        report.show(scale.table(costs), target_table("scale-targets", scale_targets(costs)))


def measure_options(arguments: argparse.Namespace, report: Report) -> None:
    if arguments.quick:
        return
    allocators, missing = find_allocators(arguments.build, options.ALLOCATORS)
    if missing:
        sys.exit(f"cannot go on without {', '.join(missing)}")
    report.show(options.table(allocators))


def load_traces(arguments: argparse.Namespace, scratch: Path, report: Report) -> list[corpus.Trace]:
    folder = arguments.traces or corpus.write_synthetic(scratch / "synthetic")
    traces = corpus.read_folder(folder, arguments.build, scratch)
    origin = f"in {folder}" if arguments.traces else "synthetic, since no folder was given"
    operations = sum(trace.operations for trace in traces)
    report.say(f"Traces: {len(traces)} {origin}, with {operations:,} operations in a pass.")
    return traces


def save(folder: Path, report: Report, results: memory.Results, timings: speed.Timings) -> None:
    (folder / "report.md").write_text("\n".join(report.parts))
    print(f"Wrote {folder / 'report.md'}")
    picture = folder / "report.png"
    picture.unlink(missing_ok=True)
    try:
        from plot import write_plot
    except ModuleNotFoundError as error:
        print(f"No plot: {sys.executable} has no {error.name}")
        return
    if write_plot(picture, results, timings):
        print(f"Wrote {picture}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    add = parser.add_argument
    add("--traces", type=Path, metavar="FOLDER", help="default: three synthetic traces")
    add("--only", nargs="+", choices=PARTS, default=PARTS)
    add("--allocators", nargs="+", choices=(*COMPARED, *ON_REQUEST), default=COMPARED)
    add("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    add("--operations", type=int, default=churn.OPERATIONS, help="of each workload of churn")
    add("--block-sizes", nargs="+", type=float, default=sweep.SIZES, metavar="MIB")
    add("--time-limit", type=float, default=scale.TIME_LIMIT, help="seconds for a case of scale")
    add("--runs", type=int, default=9, help="timed runs; a close result gets more")
    add("--quick", action="store_true", help="skip instruction counts and the smallest capacity")
    add_docs_argument(parser)
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs is at least 1")
    if not 0 < arguments.time_limit <= DAY:
        parser.error(f"--time-limit is above 0, and at most {DAY}")
    if arguments.operations < churn.TENTHS:
        parser.error(f"--operations is at least {churn.TENTHS}")
    if not all(1 <= size <= 1024 for size in arguments.block_sizes):
        parser.error("--block-sizes are from 1 to 1024 MiB")
    if arguments.traces and not arguments.traces.is_dir():
        parser.error(f"{arguments.traces} is not a folder")
    if not (arguments.build / "bench" / "flatten").exists():
        parser.error(f"{arguments.build} was not built with -DTALLYHEAP_BUILD_BENCH=ON")
    if set(arguments.allocators) & set(ON_REQUEST) and set(arguments.only) != {SPEED}:
        parser.error(f"{', '.join(ON_REQUEST)} are for timing: add --only speed")
    narrowing = "quick", "allocators", "workloads", "operations", "block_sizes"
    is_whole = all(getattr(arguments, name) == parser.get_default(name) for name in narrowing)
    lacks_traces = not arguments.traces and {SPEED, MEMORY} & set(arguments.only)
    if arguments.update_docs and (lacks_traces or not is_whole):
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in narrowing)
        parser.error(f"--update-docs needs --traces, and none of {flags}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    allocators, missing = find_allocators(
        arguments.build, list(dict.fromkeys(arguments.allocators))
    )
    report = Report()
    report.show(setup_table(allocators, missing))
    if not allocators or (missing and arguments.update_docs):
        sys.exit(f"cannot go on without {', '.join(missing)}")
    results: memory.Results = {}
    timings: speed.Timings = {}
    with tempfile.TemporaryDirectory() as scratch:
        needs_traces = {SPEED, MEMORY} & set(arguments.only)
        traces = load_traces(arguments, Path(scratch), report) if needs_traces else []
        if SPEED in arguments.only:
            timings = compare_speed(arguments, with_one_rule(allocators), traces, report)
        if MEMORY in arguments.only:
            results = compare_memory(arguments, with_one_rule(allocators), traces, report)
        compare_generated(arguments, allocators, Path(scratch), report)
    if SCALE in arguments.only:
        measure_scale(arguments, allocators, report)
    if OPTIONS in arguments.only:
        measure_options(arguments, report)
    save(arguments.build / "bench", report, results, timings)
    if arguments.update_docs:
        update_docs(report.tables)


if __name__ == "__main__":
    main()
