"""What observing PyTorch's CUDA allocator adds to each of its events, beside its own history."""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from pages import add_docs_argument, update_docs
from report import Report, Table, add_build_argument, cell, run
from verdicts import AT_MOST, Target, target_table

HERE = Path(__file__).resolve().parent
PAIRS, ROUNDS, DEPTH, KEPT = 50_000, 41, 30, 100_000
EVENTS_PER_PAIR = 3  # alloc, free_requested and free_completed
PLAIN, BOOKS, NO_STACKS, FLIGHT = "plain", "Observed", "Observed and recorded", "Flight recorder"
STACKS, HISTORY = "Flight recorder, Python stacks", "PyTorch's history, Python stacks"
BARE_HISTORY = "PyTorch's history"


def prepare(mode: str, folder: str) -> None:
    import torch

    import tallyheap

    if mode in (HISTORY, BARE_HISTORY):
        # Like tallyheap, it then takes no stack at a free.
        context = "alloc" if mode == HISTORY else None
        torch.cuda.memory._record_memory_history(context=context, stacks="python", max_entries=KEPT)
    elif mode != PLAIN:
        tallyheap.torch.observe()
    if mode in (NO_STACKS, FLIGHT, STACKS):
        stacks, last = "python" if mode == STACKS else "none", 0 if mode == NO_STACKS else KEPT
        tallyheap.record(Path(folder, f"{os.getpid()}.tally"), stacks=stacks, last=last)
    torch.empty(1, device="cuda")
    if mode not in (PLAIN, HISTORY, BARE_HISTORY) and not tallyheap.stats("cuda:0").num_allocs:
        sys.exit("the allocator is not observed, so the cost would be understated")


def serve(mode: str, folder: str, loop: Callable[[int], None], pipe: Connection) -> None:
    def time_at(depth: int) -> float:
        if depth > 0:
            return time_at(depth - 1)
        started = time.process_time()
        loop(PAIRS)
        return 1e9 * (time.process_time() - started) / (EVENTS_PER_PAIR * PAIRS)

    prepare(mode, folder)
    time_at(DEPTH)
    while pipe.recv():
        pipe.send(time_at(DEPTH))


def measure() -> dict[str, list[float]]:
    """Each mode has a process, and they take turns so that a drift in speed falls on all alike."""
    from tallyheap._torch_cuda import header_flags
    from tallyheap._torch_shim import Shim, load_shim

    sources, libraries = (HERE / "observe_loop.cpp",), ("c10", "c10_cuda")
    loop = load_shim(
        Shim("observe-loop", (2, 10), None, sources, libraries, header_flags)
    ).run_pairs
    forking = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        pipes = {}
        for mode in PLAIN, BOOKS, NO_STACKS, FLIGHT, BARE_HISTORY, STACKS, HISTORY:
            pipes[mode], theirs = forking.Pipe()
            forking.Process(target=serve, args=(mode, folder, loop, theirs), daemon=True).start()
            theirs.close()
        times: dict[str, list[float]] = {mode: [] for mode in pipes}
        for _ in range(ROUNDS):
            for mode, pipe in pipes.items():
                pipe.send(True)
                times[mode].append(pipe.recv())
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    add_docs_argument(parser)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure()))
        return
    os.environ["TALLYHEAP_BUILD_DIR"] = str(arguments.build)
    standin = str(HERE.parent / "tests/torch_cuda/standin.py")
    times = json.loads(run([sys.executable, standin, sys.executable, __file__, "--measure"]).stdout)
    plain = times.pop(PLAIN)
    added = {
        mode: statistics.median(one - other for one, other in zip(each, plain, strict=True))
        for mode, each in times.items()
    }
    rows = [["PyTorch's allocator alone, in all", cell(statistics.median(plain))]]
    rows += [[mode, cell(cost)] for mode, cost in added.items()]
    report = Report()
    report.show(Table("observe", ["Mode", "Added ns per event"], rows))
    targets = [
        Target(
            "Added ns per event, recorded without stacks", lambda: added[NO_STACKS], AT_MOST, 150
        ),
        Target(
            "With stacks, over PyTorch's history",
            lambda: added[STACKS] / added[HISTORY],
            AT_MOST,
            1,
            2,
        ),
    ]
    report.show(target_table("observe-targets", targets))
    if arguments.update_docs:
        update_docs(report.tables)


if __name__ == "__main__":
    main()
