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
from speed import FEW, MANY, ONE_TURN, TURNS, WANTED_SPEEDUPS, Scaling, Timings
from verdicts import AT_LEAST, AT_MOST, Failure, Figure, Target, fixed

RowFigure = Callable[[dict[str, churn.Run]], float]


def quotient(above: float, below: float) -> float:
    return above / below if below else inf if above else 0


def memory_targets(results: Results) -> Iterator[Target]:
    def mean_of(name: str, field: str) -> Figure:
        return lambda: mean(results[name], field)

    def worst() -> float:
        return min(figures.warm_efficiency for figures in results[OURS])

    def worst_margin() -> float:
        return min(
            own.warm_efficiency - max(peer.warm_efficiency for peer in peers)
            for own, *peers in zip(*(results[n] for n in (OURS, *PYTORCH_MODES)), strict=True)
        )

    def with_room(count: str, first_pass: int) -> Figure:
        return lambda: total(roomy_passes_from(results[OURS], first_pass), count)

    def cold_calls(name: str) -> float:
        return total((figures.cold for figures in results[name]), "driver_calls")

    def tight_calls(name: str) -> float:
        passes = tight_passes(results[name], results[EXPANDABLE], 1)
        return inf if passes is None else total(passes, "driver_calls")

    def against_expandable(calls: Callable[[str], float]) -> Figure:
        return lambda: quotient(calls(OURS), calls(EXPANDABLE))

    yield Target("Host waits with room, all passes", with_room("host_waits", 1), AT_MOST, fixed(0))
    label = f"Driver calls with room, passes 2 to {WARM_PASS}"
    yield Target(label, with_room("driver_calls", 2), AT_MOST, fixed(0))
    label = f"Mean efficiency after pass {WARM_PASS}"
    yield Target(label, mean_of(OURS, "warm_efficiency"), AT_LEAST, fixed(0.975), 4)
    yield Target("Worst trace", worst, AT_LEAST, fixed(0.93), 4)
    label = "Worst trace less PyTorch's better mode"
    yield Target(label, worst_margin, AT_LEAST, fixed(-0.02), 4)
    label = "Driver calls in pass 1, against expandable's"
    yield Target(label, against_expandable(cold_calls), AT_MOST, fixed(2), 3)
    yield Target("Mean fit", mean_of(OURS, "fit"), AT_LEAST, fixed(0.99), 4)
    label = "Traces out of memory when tight"
    yield Target(label, lambda: out_of_memory(results[OURS]), AT_MOST, fixed(0))
    label = "Calls in the tight pass 2, against expandable's"
    yield Target(label, against_expandable(tight_calls), AT_MOST, fixed(0.5), 3)
    for what, field in (("efficiency", "cold_efficiency"), ("fit", "fit")):
        label = f"Mean {what} without virtual memory, against PyTorch's default"
        yield Target(label, mean_of(PLAIN, field), AT_LEAST, mean_of(DEFAULT, field), 4)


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
            yield Target(label, figure, AT_LEAST, fixed(wanted[DEFAULT]), 2)
        for peer in (name for name in wanted if name not in PYTORCH_MODES):
            label = f"Speed over {peer.upper()}: {workload}"
            yield Target(label, partial(speedup, workload, peer), AT_LEAST, fixed(wanted[peer]), 2)
    for workload, turns in TURNS.items():
        label = f"Instructions on {turns.streams} streams in turn over those on one"
        yield Target(label, partial(over_one_stream, workload), AT_MOST, fixed(1.25), 2)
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


def scale_targets(results: scale.Results) -> Iterator[Target]:
    def growth(costs: scale.Costs) -> float | Failure | None:
        if costs.failure:
            return Failure(costs.failure)
        return costs.instructions[1] / costs.instructions[0] if costs.instructions else None

    for case, costs in results.items():
        label = f"Growth of instructions: {case.label}"
        yield Target(label, partial(growth, costs), AT_MOST, fixed(2), 2)
