"""Memory and driver work on workloads that never repeat. All but the times repeat exactly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import churn_workloads
from allocators import Allocator
from corpus import CARD, GIB, LAG
from memory import Pass
from report import OUT_OF_MEMORY, Table, cell

WORKLOADS = tuple(churn_workloads.WORKLOADS)
OPERATIONS = 1_000_000
TENTHS = 10
# Random work sets a new peak now and then, so a few late calls are no churn.
QUIET_CALLS_PER_OPERATION = 0.001


@dataclass
class Run:
    """One allocator on one workload. If it ran out of memory, the tenths end there."""

    tenths: Sequence[Pass]
    completed: bool

    def total(self, count: str) -> int:
        return sum(tenth[count] for tenth in self.tenths)

    @property
    def last(self) -> Pass:
        return self.tenths[-1]

    @property
    def efficiency(self) -> float:
        return self.last["peak_requested"] / self.last["peak_committed"]

    @property
    def releases(self) -> int:
        return self.total("release") + self.total("free")

    def dies_down_as(self, other: "Run") -> bool:
        allowed = QUIET_CALLS_PER_OPERATION * self.last["operations"]
        allowed += 2 * other.last["driver_calls"] if other.completed else 0
        return self.completed and self.last["driver_calls"] <= allowed


Results = dict[str, dict[str, Run]]  # by workload, then by allocator


def measure(
    allocators: Sequence[Allocator], workloads: Sequence[str], operations: int, scratch: Path
) -> Results:
    """One run at a time, since they are timed."""
    results = {}
    for name in workloads:
        events = churn_workloads.generate(name, operations).write(scratch / "churn", operations)
        workload = "once", events, TENTHS, LAG
        results[name] = {one.name: Run(*one.attempt(CARD, workload)) for one in allocators}
    return results


def efficiency_cell(run: Run) -> str:
    if run.completed:
        return cell(run.efficiency, 3)
    return f"{OUT_OF_MEMORY} after {run.total('operations'):,}"


def nanoseconds_cell(run: Run) -> str:
    return cell(1e9 * run.total("seconds") / max(1, run.total("operations")))


COLUMNS: dict[str, dict[str, Callable[[Run], str]]] = {
    "churn-memory": {
        "Efficiency": efficiency_cell,
        "Most mappings": lambda run: cell(run.last["peak_mappings"]),
        "Most addresses, GiB": lambda run: cell(run.last["peak_addresses"] / GIB),
        "Nanoseconds per operation": nanoseconds_cell,
    },
    "churn-driver": {
        "Calls, first tenth": lambda run: cell(run.tenths[0]["driver_calls"]),
        "Last tenth": lambda run: cell(run.last["driver_calls"]) if run.completed else "-",
        "Host waits": lambda run: cell(run.total("host_waits")),
        "Releases": lambda run: cell(run.releases),
        "Unmaps": lambda run: cell(run.total("unmap")),
    },
}


def tables(results: Results) -> list[Table]:
    """Each cell has the figures of all allocators, in the order of the first heading."""
    heading = " / ".join(next(iter(results.values())))
    return [
        Table(
            name,
            [heading, *columns],
            [
                [workload, *(" / ".join(map(show, row.values())) for show in columns.values())]
                for workload, row in results.items()
            ],
        )
        for name, columns in COLUMNS.items()
    ]
