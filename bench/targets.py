"""The project's targets, each judged against peers that were measured in the same run."""

from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from statistics import fmean

import churn
import scale
import sweep
from allocators import DEFAULT, EXPANDABLE, OURS, PLAIN, PYTORCH_MODES
from confidence import Ratio, least
from corpus import CARD, GIB, MIB, WARM_PASS
from memory import Results
from memory_tables import mean, out_of_memory, roomy_passes_from, tight_passes, total
from report import OUT_OF_MEMORY
from speed import FEW, MANY, ONE_TURN, TURNS, WANTED_SPEEDUPS, Scaling, Timings
from verdicts import AT_LEAST, AT_MOST, Failure, Figure, Measured, Target

RowFigure = Callable[[dict[str, churn.Run]], float]


def quotient(above: float, below: float) -> float:
    return above / below if below else inf if above else 0


def memory_targets(results: Results, subject: str = OURS) -> Iterator[Target]:
    def mean_of(field: str) -> Figure:
        return lambda: mean(results[subject], field)

    def worst() -> float:
        return min(figures.warm_efficiency for figures in results[subject])

    def worst_margin() -> float:
        rows = zip(results[subject], results[DEFAULT], results[EXPANDABLE], strict=True)
        return min(
            own.warm_efficiency - max(default.warm_efficiency, expandable.warm_efficiency)
            for own, default, expandable in rows
        )

    def with_room(count: str, first_pass: int) -> Figure:
        return lambda: total(roomy_passes_from(results[subject], first_pass), count)

    def cold_calls() -> float:
        own, theirs = (
            total((figures.cold for figures in results[name]), "driver_calls")
            for name in (subject, EXPANDABLE)
        )
        return quotient(own, theirs)

    def tight_calls() -> Measured:
        own, theirs = (
            tight_passes(results[name], results[EXPANDABLE], 1) for name in (subject, EXPANDABLE)
        )
        if own is None:
            return Failure(OUT_OF_MEMORY)
        return (
            quotient(total(own, "driver_calls"), total(theirs, "driver_calls")) if theirs else None
        )

    yield Target("Host waits with room, all passes", with_room("host_waits", 1), AT_MOST, 0)
    label = f"Driver calls with room, passes 2 to {WARM_PASS}"
    yield Target(label, with_room("driver_calls", 2), AT_MOST, 0)
    label = f"Mean efficiency after pass {WARM_PASS}"
    yield Target(label, mean_of("warm_efficiency"), AT_LEAST, 0.975, 4)
    yield Target("Worst trace", worst, AT_LEAST, 0.93, 4)
    yield Target("Worst trace less PyTorch's better mode", worst_margin, AT_LEAST, -0.02, 4)
    yield Target("Driver calls in pass 1, against expandable's", cold_calls, AT_MOST, 2, 2)
    yield Target("Mean fit", mean_of("fit"), AT_LEAST, 0.99, 4)
    label = "Traces out of memory when tight"
    yield Target(label, lambda: out_of_memory(results[subject]), AT_MOST, 0)
    yield Target("Calls in the tight pass 2, against expandable's", tight_calls, AT_MOST, 0.5, 2)


def plain_targets(results: Results) -> Iterator[Target]:
    def lead(field: str) -> float | None:
        own, theirs = (mean(results[name], field) for name in (PLAIN, DEFAULT))
        return None if own is None or theirs is None else own - theirs

    for what, field in (("efficiency", "warm_efficiency"), ("fit", "fit")):
        label = f"Mean {what} less that of PyTorch's default"
        yield Target(label, partial(lead, field), AT_LEAST, 0, 4)


def speed_targets(timings: Timings, scaling: dict[str, Scaling]) -> Iterator[Target]:
    def speedup(workload: str, *peers: str) -> Ratio:
        row = timings[workload]
        return least([row[OURS].speedup_over(row[peer]) for peer in peers])

    def over_one_stream(workload: str) -> float | None:
        many, one = (timings[name][OURS].instructions for name in (workload, ONE_TURN))
        return many / one if many and one else None

    def growth() -> float | None:
        few, many = scaling[OURS].few_instructions, scaling[OURS].many_instructions
        return many / few if few and many else None

    for workload, wanted in WANTED_SPEEDUPS.items():
        if DEFAULT in wanted:
            label = f"Speed over PyTorch's faster mode: {workload}"
            figure = partial(speedup, workload, *PYTORCH_MODES)
            yield Target(label, figure, AT_LEAST, wanted[DEFAULT], 2)
        for peer in (name for name in wanted if name not in PYTORCH_MODES):
            label = f"Speed over {peer.upper()}: {workload}"
            yield Target(label, partial(speedup, workload, peer), AT_LEAST, wanted[peer], 2)
    for workload, turns in TURNS.items():
        label = f"Instructions on {turns.streams} streams in turn over those on one"
        yield Target(label, partial(over_one_stream, workload), AT_MOST, 1.25, 2)
    label = f"Instructions at {MANY.live:,} live blocks over those at {FEW.live:,}"
    yield Target(label, growth, AT_MOST, 1.5, 2)
    label = "Host bytes per block"
    yield Target(label, lambda: scaling[OURS].filled_bytes, AT_MOST, 128, 1)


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
        yield Target(label, over_workloads(sum, figure), AT_MOST, 0)
    mappings = over_workloads(max, lambda row: row[name].last["peak_mappings"])
    yield Target("Most mappings", mappings, AT_MOST, CARD // (4 * MIB))
    addresses = over_workloads(max, lambda row: row[name].last["peak_addresses"] / GIB)
    yield Target("Most addresses, GiB", addresses, AT_MOST, 16 * CARD // GIB)


def sweep_targets(results: sweep.Results) -> Iterator[Target]:
    def lead(history: str) -> float:
        return (fmean(results[history][OURS]) - fmean(results[history][EXPANDABLE])) / GIB

    for history in sweep.HISTORIES:
        label = f"Mean GiB live at the first failure less expandable's, {history}"
        yield Target(label, partial(lead, history), AT_LEAST, 0, 2)


def scale_targets(results: scale.Results) -> Iterator[Target]:
    def growth(costs: scale.Costs) -> Measured:
        if costs.failure:
            return Failure(costs.failure)
        return costs.instructions[1] / costs.instructions[0] if costs.instructions else None

    for case, costs in results.items():
        label = f"Growth of instructions: {case.label}"
        yield Target(label, partial(growth, costs), AT_MOST, 2, 2)
