"""The project's targets, each judged against peers that were measured in the same run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean

import churn
import sweep
from allocators import DEFAULT, EXPANDABLE, OURS, PLAIN, PYTORCH_MODES, VMA
from corpus import CARD, GIB, MIB, WARM_PASS
from memory import Results
from memory_tables import mean, out_of_memory, tight_passes, total
from report import Table, cell
from speed import FEW, MANY, TIMED_LOOPS, TRACES, Scaling, Timings

AT_LEAST, AT_MOST = "at least", "at most"
Figure = Callable[[], float | None]
RowFigure = Callable[[dict[str, churn.Run]], float]


@dataclass
class Target:
    """A figure is None, or raises KeyError, where something that it needs was not measured."""

    label: str
    measured: Figure
    relation: str
    bound: Figure
    digits: int = 0

    def row(self) -> list[str]:
        measured, bound = evaluate(self.measured), evaluate(self.bound)
        if measured is None or bound is None:
            verdict = "not measured"
        elif measured >= bound if self.relation == AT_LEAST else measured <= bound:
            verdict = "met"
        else:
            verdict = "MISSED"
        wanted = f"{self.relation} {cell(bound, self.digits)}"
        return [self.label, cell(measured, self.digits), wanted, verdict]


def evaluate(figure: Figure) -> float | None:
    try:
        return figure()
    except KeyError:
        return None


def fixed(value: float) -> Figure:
    return lambda: value


def memory_targets(results: Results) -> Iterator[Target]:
    def mean_of(name: str, field: str) -> Figure:
        return lambda: mean(results[name], field)

    def worst_margin(field: str) -> Figure:
        return lambda: min(
            getattr(own, field) - max(getattr(peer, field) for peer in peers)
            for own, *peers in zip(*(results[n] for n in (OURS, *PYTORCH_MODES)), strict=True)
        )

    def warm(count: str) -> Figure:
        return lambda: total((figures.warm for figures in results[OURS]), count)

    def cold_calls(name: str, factor: int) -> Figure:
        return lambda: factor * total((figures.cold for figures in results[name]), "driver_calls")

    def tight_calls(name: str) -> float:
        passes = tight_passes(results[name], results[EXPANDABLE], 1)
        return float("inf") if passes is None else total(passes, "driver_calls")

    for number, field in ((1, "cold_efficiency"), (WARM_PASS, "warm_efficiency")):
        after = f"after pass {number}"
        yield Target(f"Mean efficiency {after}", mean_of(OURS, field), AT_LEAST, fixed(0.96), 4)
        label = f"Worst trace less PyTorch's better mode, {after}"
        yield Target(label, worst_margin(field), AT_LEAST, fixed(-0.02), 4)
    yield Target(f"Driver calls in pass {WARM_PASS}", warm("driver_calls"), AT_MOST, fixed(0))
    yield Target(f"Host waits in pass {WARM_PASS}", warm("host_waits"), AT_MOST, fixed(0))
    label = "Driver calls in pass 1, against twice expandable's"
    yield Target(label, cold_calls(OURS, 1), AT_MOST, cold_calls(EXPANDABLE, 2))
    yield Target("Mean fit", mean_of(OURS, "fit"), AT_LEAST, fixed(0.99), 4)
    label = "Traces out of memory when tight"
    yield Target(label, lambda: out_of_memory(results[OURS]), AT_MOST, fixed(0))
    label = "Driver calls in tight pass 2, against half of expandable's"
    yield Target(label, lambda: tight_calls(OURS), AT_MOST, lambda: tight_calls(EXPANDABLE) // 2)
    for what, field in (("efficiency", "cold_efficiency"), ("fit", "fit")):
        label = f"Mean {what} without virtual memory, against PyTorch's default"
        yield Target(label, mean_of(PLAIN, field), AT_LEAST, mean_of(DEFAULT, field), 4)


def speed_targets(timings: Timings, scaling: dict[str, Scaling]) -> Iterator[Target]:
    def speedup(workload: str, *peers: str) -> Figure:
        row = timings.get(workload, {})
        return lambda: min(row[peer].nanoseconds for peer in peers) / row[OURS].nanoseconds

    def growth() -> float | None:
        few, many = scaling[OURS].few_instructions, scaling[OURS].many_instructions
        return many / few if few and many else None

    for workload in ("pair", "mix", TRACES):
        label = f"Speed over PyTorch's faster mode: {workload}"
        yield Target(label, speedup(workload, *PYTORCH_MODES), AT_LEAST, fixed(6), 2)
    for workload in TIMED_LOOPS:
        yield Target(f"Speed over VMA: {workload}", speedup(workload, VMA), AT_LEAST, fixed(1), 2)
    label = f"Instructions at {MANY.live:,} live blocks over those at {FEW.live:,}"
    yield Target(label, growth, AT_MOST, fixed(1.5), 2)
    label = "Host bytes per block"
    yield Target(label, lambda: scaling[OURS].filled_bytes, AT_MOST, fixed(128), 1)


def churn_targets(results: churn.Results, name: str) -> Iterator[Target]:
    def over_workloads(join: Callable[[list[float]], float], figure: RowFigure) -> Figure:
        return lambda: join([figure(row) for row in results.values()]) if results else None

    none_wanted: dict[str, RowFigure] = {
        "Workloads out of memory": lambda row: not row[name].completed,
        "Host waits": lambda row: row[name].total("host_waits"),
        "Releases of memory": lambda row: row[name].releases,
        "Workloads whose driver calls do not die down as expandable's": lambda row: (
            not row[name].dies_down_as(row[EXPANDABLE])
        ),
    }
    for label, figure in none_wanted.items():
        yield Target(label, over_workloads(sum, figure), AT_MOST, fixed(0))
    mappings = over_workloads(max, lambda row: row[name].last["peak_mappings"])
    yield Target("Most mappings", mappings, AT_MOST, fixed(CARD // (4 * MIB)))
    addresses = over_workloads(max, lambda row: row[name].last["peak_addresses"] / GIB)
    yield Target("Most addresses, GiB", addresses, AT_MOST, fixed(16 * CARD // GIB))


def sweep_targets(results: sweep.Results) -> Iterator[Target]:
    def mean_gib(name: str, history: str) -> Figure:
        return lambda: fmean(results[history][name]) / GIB

    for history in sweep.HISTORIES:
        label = f"Mean GiB live at the first failure, {history}, against expandable's"
        yield Target(label, mean_gib(OURS, history), AT_LEAST, mean_gib(EXPANDABLE, history), 2)


def target_table(name: str, targets: Iterator[Target], subject: str = OURS) -> Table:
    return Table(name, ["Target", subject, "Wanted", "Verdict"], [one.row() for one in targets])
