"""What one operation of tallyheap costs when there is ten times as much of something."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from subprocess import TimeoutExpired

from allocators import DECLARED, OURS, Allocator
from corpus import CARD
from report import OUT_OF_MEMORY, Table, cell, on_all_cores
from speed import count_instructions

CAPACITY = 8 * CARD  # room for the larger count of every case
FACTOR = 10
TIME_LIMIT = 30
TIMED_OUT = "timed out"
COUNTS = {
    "holes": 1000,
    "segments": 2000,
    "warm-streams": 100,
    "cold-streams": 100,
    "pins": 2000,
    "private-pools": 400,
}


@dataclass(frozen=True)
class Case:
    name: str
    rule: str  # OURS or DECLARED

    @property
    def label(self) -> str:
        return self.name + (", uses declared" if self.rule == DECLARED else "")

    def workloads(self) -> list[list[object]]:
        options = f"undeclared_uses:{self.rule == OURS},virtual_memory:{self.name != 'segments'}"
        return [[self.name, factor * COUNTS[self.name], options] for factor in (1, FACTOR)]


@dataclass
class Costs:
    """Of one operation, at the smaller count and then the larger, as far as the case got."""

    nanoseconds: list[float] = field(default_factory=list)
    instructions: list[float] = field(default_factory=list)
    failure: str | None = None


Results = dict[Case, Costs]


def measure_case(program: Allocator, case: Case, seconds: float, counts: bool) -> Costs:
    """The plain runs come first, so that a case that is too slow to count still has its times."""
    program = replace(program, deadline=time.monotonic() + seconds)
    costs, operations = Costs(), []
    try:
        for workload in case.workloads():
            lines = program.try_run(CAPACITY, workload)
            if lines is None:
                return replace(costs, failure=OUT_OF_MEMORY)
            operations.append(lines[0]["operations"])
            costs.nanoseconds.append(1e9 * lines[0]["seconds"] / operations[-1])
        if counts:
            for workload, done in zip(case.workloads(), operations, strict=True):
                costs.instructions.append(count_instructions(program, CAPACITY, workload) / done)
    except TimeoutExpired:
        costs.failure = TIMED_OUT
    return costs


def measure(
    rules: Sequence[Allocator], names: Sequence[str], seconds: float, counts: bool
) -> Results:
    programs = {one.name: replace(one, program=one.program.with_name("scale")) for one in rules}
    cases = [Case(name, rule) for name in names for rule in programs]
    return on_all_cores(
        lambda case: measure_case(programs[case.rule], case, seconds, counts), cases
    )


def table(results: Results) -> Table:
    def cells(figures: list[float], failure: str | None) -> list[str]:
        return [*map(cell, figures), *(2 - len(figures)) * [failure or cell(None)]]

    more = f"At {FACTOR} times the count"
    rows = [
        [
            case.label,
            cell(COUNTS[case.name]),
            *cells(costs.instructions, costs.failure),
            *cells(costs.nanoseconds, costs.failure),
        ]
        for case, costs in results.items()
    ]
    return Table("scale", ["Case", "Count", "Instructions", more, "Nanoseconds", more], rows)
