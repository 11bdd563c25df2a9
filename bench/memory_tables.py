"""Sums of the memory figures, and their tables."""

import csv
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean

from allocators import DEFAULT, EXPANDABLE, OURS, PLAIN, PYTORCH_MODES
from corpus import WARM_PASS
from memory import COSTS, Figures, Pass, Results, modelled_milliseconds
from report import OUT_OF_MEMORY, Table, cell

BASELINE_NAME = "pytorch-baseline.tsv"


def mean(row: Iterable[Figures], field: str) -> float | None:
    values = [getattr(figures, field) for figures in row]
    return None if None in values else fmean(values)


def total(passes: Iterable[Pass], count: str) -> int:
    return sum(one[count] for one in passes)


def roomy_passes_from(row: Iterable[Figures], first: int) -> list[Pass]:
    return [one for figures in row for one in figures.roomy[first - 1 :]]


def out_of_memory(row: Iterable[Figures]) -> int:
    return sum(figures.tight is None for figures in row)


def tight_passes(row: list[Figures], reference: list[Figures], index: int) -> list[Pass] | None:
    """Over the traces that `reference` completes. None if `row` fails one of them."""
    chosen = [own.tight for own, other in zip(row, reference, strict=True) if other.tight]
    return None if None in chosen else [passes[index] for passes in chosen if passes]


def work_cells(passes: list[Pass] | None) -> list[str]:
    if passes is None:
        return (2 + len(COSTS)) * [OUT_OF_MEMORY]
    cells = [cell(total(passes, "driver_calls")), cell(total(passes, "host_waits"))]
    for gpu in COSTS:
        times = (modelled_milliseconds(passes, gpu, per_extent) for per_extent in (False, True))
        cells.append(" to ".join(dict.fromkeys(map(cell, times))))
    return cells


def driver_table(results: Results) -> Table:
    names = [name for name in (OURS, EXPANDABLE) if name in results]
    reference = results[names[-1]]
    tight = f"Tight, {len(reference) - out_of_memory(reference)} traces"
    cases: dict[str, Callable[[list[Figures]], list[Pass] | None]] = {
        "Room, pass 1": lambda row: [figures.cold for figures in row],
        f"{tight}, pass 1": lambda row: tight_passes(row, reference, 0),
        f"{tight}, pass 2": lambda row: tight_passes(row, reference, 1),
    }
    header = ["Case", "Allocator", "Driver calls", "Host waits"]
    header += [f"Modelled ms, {gpu}" for gpu in COSTS]
    rows = [
        [case, name, *work_cells(select(results[name]))]
        for case, select in cases.items()
        for name in names
    ]
    return Table("driver", header, rows)


def tight_cell(figures: Figures, index: int, count: str = "driver_calls") -> str:
    return cell(figures.tight[index][count]) if figures.tight else OUT_OF_MEMORY


Column = tuple[str, Sequence[str], Callable[[Figures], str]]
PER_TRACE: dict[str, list[Column]] = {
    "trace-memory": [
        ("Efficiency, pass 1", [OURS, *PYTORCH_MODES], lambda f: cell(f.cold_efficiency, 3)),
        (f"Pass {WARM_PASS}", [OURS, *PYTORCH_MODES], lambda f: cell(f.warm_efficiency, 3)),
        ("Fit", [OURS, *PYTORCH_MODES], lambda f: cell(f.fit, 3)),
    ],
    "trace-calls": [
        ("Calls, pass 1", [OURS, EXPANDABLE], lambda f: cell(f.cold["driver_calls"])),
        (
            f"Passes 2 to {WARM_PASS}",
            [OURS, EXPANDABLE],
            lambda f: cell(total(f.roomy[1:], "driver_calls")),
        ),
        ("Tight, pass 1", [OURS, EXPANDABLE], lambda f: tight_cell(f, 0)),
        ("Tight, pass 2", [OURS, EXPANDABLE], lambda f: tight_cell(f, 1)),
        ("Its host waits", [OURS, EXPANDABLE], lambda f: tight_cell(f, 1, "host_waits")),
    ],
    "trace-plain": [
        ("Efficiency, pass 1", [PLAIN, DEFAULT], lambda f: cell(f.cold_efficiency, 3)),
        ("Fit", [PLAIN, DEFAULT], lambda f: cell(f.fit, 3)),
    ],
}


def trace_table(name: str, columns: list[Column], results: Results) -> Table:
    """Each cell has the figures of several allocators, in the order of the first heading."""
    shown = [one for one in columns[0][1] if one in results]
    rows = [
        [row[0].trace.name, *(" / ".join(map(show, row)) for _, _, show in columns)]
        for row in zip(*(results[one] for one in shown), strict=True)
    ]
    return Table(name, [" / ".join(shown), *(title for title, _, _ in columns)], rows)


def losses_table(results: Results) -> Table:
    """Counts the traces on which PyTorch does better, and names the largest loss."""

    def calls(index: int) -> Callable[[Figures], float | None]:
        return lambda f: f.tight[index]["driver_calls"] if f.tight else None

    # The sign is that of a better figure.
    measures: list[tuple[str, str, Sequence[str], int, Callable[[Figures], float | None]]] = [
        ("Efficiency", OURS, PYTORCH_MODES, 1, lambda f: f.warm_efficiency),
        ("Fit", OURS, PYTORCH_MODES, 1, lambda f: f.fit),
        ("Calls in pass 1", OURS, [EXPANDABLE], -1, lambda f: f.cold["driver_calls"]),
        ("Calls in pass 1, tight", OURS, [EXPANDABLE], -1, calls(0)),
        ("Calls in pass 2, tight", OURS, [EXPANDABLE], -1, calls(1)),
        ("Efficiency, no virtual memory", PLAIN, [DEFAULT], 1, lambda f: f.warm_efficiency),
        ("Fit, no virtual memory", PLAIN, [DEFAULT], 1, lambda f: f.fit),
    ]
    rows = []
    for label, ours, peers, sign, value in measures:
        losses = []
        for own, *others in zip(*(results[name] for name in (ours, *peers)), strict=True):
            figure, known = value(own), [v for v in map(value, others) if v is not None]
            if figure is not None and known:
                best = sign * max(sign * one for one in known)
                losses.append((sign * (best - figure), own.trace.name, figure, best))
        losses = sorted((loss for loss in losses if loss[0] > 0), reverse=True)
        digits = 3 if sign > 0 else 0
        worst = [f"{t}: {cell(a, digits)} against {cell(b, digits)}" for _, t, a, b in losses[:1]]
        against = peers[0] if len(peers) == 1 else "PyTorch's better mode"
        rows.append([label, against, f"{len(losses)} of {len(results[ours])}", *(worst or ["-"])])
    return Table("losses", ["Measure", "Against", "Traces lost", "Largest loss"], rows)


def memory_tables(results: Results) -> list[Table]:
    tables = [driver_table(results)] if OURS in results else []
    tables += [
        trace_table(name, columns, results)
        for name, columns in PER_TRACE.items()
        if columns[0][1][0] in results
    ]
    if {OURS, PLAIN, *PYTORCH_MODES} <= results.keys():
        tables.append(losses_table(results))
    return tables


def baseline_figures(mode: str, figures: Figures) -> dict[str, object]:
    return {
        "peak_requested": figures.trace.peak_requested,
        "tight_mib": figures.trace.tight_mib,
        f"{mode}_peak": figures.cold["peak_committed"],
        f"{mode}_cold_calls": figures.cold["driver_calls"],
        f"{mode}_min_mib": figures.smallest_mib,
        f"{mode}_tight_calls": figures.tight[1]["driver_calls"] if figures.tight else OUT_OF_MEMORY,
    }


def check_baseline(folder: Path, results: Results) -> list[str]:
    """Compares PyTorch's figures with an earlier measurement that lies beside the traces."""
    paths = [place / BASELINE_NAME for place in (folder, folder.resolve().parent)]
    path = next(filter(Path.exists, paths), None)
    if path is None:
        return []
    with path.open(newline="", encoding="utf-8-sig") as file:
        recorded = {line.get("file"): line for line in csv.DictReader(file, delimiter="\t")}
    pairs = {
        (figures.trace.name, column): (str(value), recorded[figures.trace.file][column])
        for name in PYTORCH_MODES
        for figures in results.get(name, [])
        for column, value in baseline_figures(name.removeprefix("pytorch-"), figures).items()
        if value is not None and column in recorded.get(figures.trace.file, {})
    }
    differences = [
        f"- {trace}, {column}: {now} now, {then} there"
        for (trace, column), (now, then) in pairs.items()
        if now != then
    ]
    same = len(pairs) - len(differences)
    heading = f"PyTorch's figures equal {same} of the {len(pairs)} in {BASELINE_NAME}."
    return [heading, *differences] if pairs else []
