"""Instructions and time per warm operation, for every allocator that was built into bench/."""

import argparse
import json
import re
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

from report import add_build_argument, print_table, run

MIB = 1 << 20
TIMED_OPERATIONS = 2_000_000
COUNTED_OPERATIONS = 200_000
ON_REQUEST = {"cpu-front-door", "cpu-counted", "sim-scoped", "sim-tagged", "sim-segments"}


@dataclass(frozen=True)
class Workload:
    live: int
    smallest: int
    largest: int
    threads: int = 1

    def command(self, program: Path, operations: int) -> list[str]:
        numbers = (self.live, self.smallest, self.largest, self.threads, operations)
        return [str(program), *map(str, numbers)]


# A million blocks of the mix's own sizes would need 19 TiB, so the last two use smaller ones.
WORKLOADS = {
    "pair": Workload(0, 4096, 4096),
    "mix": Workload(1000, 512, 256 * MIB),
    "pair-2-threads": Workload(0, 4096, 4096, threads=2),
    "mix-2-threads": Workload(1000, 512, 256 * MIB, threads=2),
    "thousand-live": Workload(1000, 512, 2 * MIB),
    "million-live": Workload(1_000_000, 512, 2 * MIB),
}


def instructions_per_operation(program: Path, workload: Workload) -> float:
    with tempfile.TemporaryDirectory() as folder:
        counts = Path(folder, "counts")
        callgrind = ["valgrind", "--tool=callgrind", "--toggle-collect=measured_steps*"]
        callgrind.append(f"--callgrind-out-file={counts}")
        run(callgrind + workload.command(program, COUNTED_OPERATIONS))
        [total] = re.findall(r"^summary: (\d+)", counts.read_text(), re.MULTILINE)
    return int(total) / COUNTED_OPERATIONS


def count_instructions(program: Path, workload: Workload) -> str:
    if workload.threads > 1:
        return "-"  # callgrind runs one thread at a time, which hides contention
    return f"{instructions_per_operation(program, workload):.0f}"


def measure(name: str, programs: list[Path], runs: int) -> list[list[str]]:
    workload = WORKLOADS[name]
    samples: dict[Path, list[dict[str, float]]] = {program: [] for program in programs}
    for _ in range(runs):
        for program in programs:
            output = run(workload.command(program, TIMED_OPERATIONS)).stdout
            samples[program].append(json.loads(output))
    rows = []
    for program, results in samples.items():
        nanoseconds = statistics.median(1e9 * r["seconds"] / r["operations"] for r in results)
        rows.append(
            [
                name,
                program.name.removeprefix("ops-"),
                count_instructions(program, workload),
                f"{nanoseconds:.1f}",
                f"{1e3 / nanoseconds:.1f}",
                str(max(result["driver_allocs"] for result in results)),
            ]
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    parser.add_argument("--runs", type=int, default=5, help="timed runs to take the median of")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--allocators", nargs="+", help="default: all but those on the CPU")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs is at least 1")

    built = {path.name.removeprefix("ops-"): path for path in arguments.build.glob("bench/ops-*")}
    names = arguments.allocators or sorted({"tallyheap", *built} - ON_REQUEST)
    if missing := [name for name in names if name not in built]:
        parser.error(f"not built in {arguments.build}: {', '.join(missing)}")
    programs = [built[name] for name in names]
    print_table(
        ["Workload", "Allocator", "Instructions", "ns", "Mops/s", "Driver allocations"],
        (row for name in arguments.workloads for row in measure(name, programs, arguments.runs)),
    )


if __name__ == "__main__":
    main()
