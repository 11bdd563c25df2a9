"""Checks `replay --allocator pytorch` and `pytorch-expandable` against PyTorch's own allocator.

Each trace runs twice over on both, with room to spare and on devices that force a release and a
retry. Every pass must agree in its peak, its driver calls and its waits, and in whether it ends.
"""

import argparse
import json
import pickle
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path

from allocators import DEFAULT, EXPANDABLE, Allocator, find_allocators
from corpus import MIB, Trace, read_folder
from peers import Cache, find_pytorch
from report import Table, add_build_argument, on_all_cores

MODELS = {DEFAULT: "pytorch", EXPANDABLE: "pytorch-expandable"}
PASSES = 2
# Where a rule of the allocator changes.
EDGES = 512, MIB, 2 * MIB, 10 * MIB, 19 * MIB, 20 * MIB, 40 * MIB
# Parts of the way from peak requested to what the allocator takes with room to spare.
SQUEEZES = 0.05, 0.3, 0.6, 0.9

Entry = dict[str, object]
Passes = list[tuple[int, int, int]]  # those that complete: peak so far, driver calls, host waits


def history(seed: int) -> Iterator[Entry]:
    """The seed also picks the style: sizes, streams, the order of frees and how the heap swells."""
    chance = random.Random(seed)
    streams, largest = chance.choice([1, 1, 2, 5]), chance.choice([21, 24, 27, 30])

    def any_size() -> int:
        if chance.random() < 0.15:
            return max(1, chance.choice(EDGES) + chance.choice([-512, -1, 0, 0, 1, 512]))
        return int(2 ** chance.uniform(largest - chance.choice([4, 8, 20]), largest))

    usual = [any_size() for _ in range(chance.choice([3, 20, 1000]))]
    newest_first, most = chance.random(), chance.choice([10, 60, 400])
    live: list[Entry] = []
    address = 0
    for wanted in [*(chance.randint(1, most) for _ in range(12)), 0]:
        while len(live) != wanted:
            if not live or chance.random() < (0.7 if len(live) < wanted else 0.3):
                address += 1 << 32
                size, stream = chance.choice(usual), chance.randrange(streams)
                live.append({"addr": address, "size": size, "stream": stream})
                yield {"action": "alloc", **live[-1]}
            else:
                at = -1 if chance.random() < newest_first else chance.randrange(len(live))
                yield {"action": "free_completed", **live.pop(at)}


def write_generated(folder: Path, seeds: range) -> Path:
    folder.mkdir()
    for seed in seeds:
        snapshot = {"segments": [], "device_traces": [list(history(seed))]}
        (folder / f"seed-{seed}.pickle").write_bytes(pickle.dumps(snapshot))
    return folder


def really(allocator: Allocator, trace: Trace, capacity: int) -> Passes:
    """The stand-in's peak is not PyTorch's once it has pages that were given back unmapped."""
    passes, _ = allocator.attempt(capacity, trace.workload(PASSES))
    has_peaks = all(one["create"] == one["map"] for one in passes)
    return [
        (one["peak_committed"] if has_peaks else 0, one["driver_calls"], one["host_waits"])
        for one in passes
    ]


@cache
def model_options(allocator: Allocator) -> list[str]:
    """Releases that number their segments use the numbers to choose among equal blocks."""
    library = find_pytorch(Cache(Path(), may_download=False)).libraries[0]
    order = (
        ["--oldest-first"] if b"BlockComparatorSizeCounterAddress" in library.read_bytes() else []
    )
    return [f"--allocator={MODELS[allocator.name]}", f"--passes={PASSES}", "--json", *order]


def modelled(build: Path, allocator: Allocator, path: Path, capacity: int) -> Passes:
    options = *model_options(allocator), f"--capacity={capacity}"
    done = subprocess.run([build / "bin/tallyheap", "replay", path, *options], capture_output=True)
    if not done.stdout:
        sys.exit(done.stderr.decode())
    result = json.loads(done.stdout)
    passes = result["passes"][: -1 if result["oom"] else None]
    peaks = accumulate((one["peak_committed_bytes"] for one in passes), max)
    return [
        (peak, one["driver_calls"], one["host_waits"])
        for peak, one in zip(peaks, passes, strict=True)
    ]


@dataclass
class Run:
    trace: str
    capacity: int
    real: Passes
    model: Passes


def check(build: Path, allocator: Allocator, folder: Path, trace: Trace) -> list[Run]:
    def run(capacity: int) -> Run:
        model = modelled(build, allocator, folder / trace.file, capacity)
        real = really(allocator, trace, capacity)
        if real and not real[0][0]:
            model = [(0, calls, waits) for _, calls, waits in model]
        return Run(trace.name, capacity, real, model)

    roomy = run(trace.roomy_capacity)
    slack = roomy.real[0][0] - trace.peak_requested
    return [roomy, *(run(trace.peak_requested + int(part * slack)) for part in SQUEEZES)]


def compare(build: Path, allocator: Allocator, folder: Path, scratch: Path) -> list[Run]:
    traces = read_folder(folder, build, scratch)
    results = on_all_cores(lambda trace: check(build, allocator, folder, trace), traces)
    return [run for runs in results.values() for run in runs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    parser.add_argument(
        "--traces", type=Path, help="a folder of traces, in place of generated ones"
    )
    parser.add_argument("--seeds", type=int, default=200, help="how many traces to generate")
    options = parser.parse_args()
    allocators, missing = find_allocators(options.build, list(MODELS))
    if missing:
        sys.exit(f"PyTorch is missing: {missing[DEFAULT]}")
    rows, wrong = [], 0
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        folder = options.traces or write_generated(scratch / "generated", range(options.seeds))
        for allocator in allocators:
            runs = compare(options.build, allocator, folder, scratch)
            differing = [run for run in runs if run.real != run.model]
            for run in differing:
                print(f"{allocator.name}: {run}", file=sys.stderr)
            counts = len(runs), sum(len(run.real) < PASSES for run in runs), len(differing)
            rows.append([MODELS[allocator.name], *map(str, counts)])
            wrong += len(differing)
    header = ["Allocator", "Runs", "Out of memory", "Runs that differ"]
    print(Table("pytorch-model", header, rows).markdown(padded=True))
    sys.exit(wrong > 0)


if __name__ == "__main__":
    main()
