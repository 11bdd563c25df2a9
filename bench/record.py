"""What recording costs: for each event, and for a GPT-2 training step with stacks and kinds."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from confidence import Ratio, ratio
from pages import add_docs_argument, update_docs
from report import Report, Table, add_build_argument, cell, run
from verdicts import AT_MOST, Target, target_table

NO_STACKS = "stacks:none"
MODES = [NO_STACKS, "stacks:none,last:10000", "stacks:native"]
ARRAYS, DEPTH = 50_000, 30
# Single steps vary by far more than the 5% that the target allows.
PAIRS = 40
GPT2, TINY = "GPT-2", "Four layers of width 16"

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


def tiny_step() -> Callable[[], object]:
    """Its operators do next to no work, so it shows the most that recording can add."""
    import torch
    from torch import nn

    layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True)
    model, inputs = nn.TransformerEncoder(layer, 4), torch.randn(1, 4, 16)
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        model(inputs).sum().backward()
        optimizer.step()

    return step


@dataclass
class StepCost:
    slowdown: Ratio
    plain: float  # seconds, as is the next
    once: float  # what starting, the first step and stopping add

    def row(self, name: str) -> list[str]:
        return [
            name,
            cell(1e3 * self.plain, 1),
            cell(self.slowdown.median, 3),
            cell(1e3 * self.once),
        ]


def step_cost(step: Callable[[], object], steps: int, trace: Path, pairs: int) -> StepCost:
    """The first step of a recording searches for the models, so it is timed apart."""
    import tallyheap

    def run_steps() -> None:
        for _ in range(steps):
            step()

    def recorded() -> tuple[float, float]:
        started = time.process_time()
        with tallyheap.record(trace):
            step()
            steady = seconds(run_steps)
        return steady, time.process_time() - started - steady

    step()
    # In turns, so that a drift in the machine's speed falls on both alike.
    rounds = [(seconds(run_steps), *recorded()) for _ in range(pairs)]
    without, with_it, rest = zip(*rounds, strict=True)
    plain = statistics.median(without) / steps
    return StepCost(ratio(with_it, without), plain, statistics.median(rest) - plain)


def check_kinds(build: Path, trace: Path) -> None:
    peak = json.loads(run([f"{build}/bin/tallyheap", "report", str(trace), "--json"]).stdout)[
        "peak"
    ]
    if peak["kinds_inferred"] or not peak["modules"]:
        sys.exit("the recording has no kinds, so its cost would be understated")


def step_costs(build: Path, trace: Path, pairs: int) -> dict[str, StepCost]:
    import torch
    from models import training_step

    import tallyheap

    torch.set_num_threads(1)
    tallyheap.torch.install()
    # One text is short, so that there is time for enough pairs.
    programs = {GPT2: (training_step("gpt2", texts=1), 1), TINY: (tiny_step(), 100)}
    costs = {}
    for name, (step, steps) in programs.items():
        costs[name] = step_cost(step, steps, trace, pairs)
        check_kinds(build, trace)
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    add_docs_argument(parser)
    parser.add_argument("--pairs", type=int, default=PAIRS, help="of steps, with and without")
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
        steps = step_costs(arguments.build, trace, arguments.pairs)
    columns = ["Model", "Step, ms", "Recorded over unrecorded", "Once per recording, ms"]
    report.show(Table("record-steps", columns, [cost.row(name) for name, cost in steps.items()]))
    slowdown = steps[GPT2].slowdown
    targets = [
        Target("Added ns per event, without stacks", lambda: costs[NO_STACKS][0], AT_MOST, 100),
        Target("A GPT-2 step, recorded over unrecorded", lambda: slowdown, AT_MOST, 1.05, 3),
    ]
    report.show(target_table("record-targets", targets))
    if arguments.update_docs:
        update_docs(report.tables)


if __name__ == "__main__":
    main()
