"""One picture of a run: efficiency and fit by trace, and speed by workload."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from allocators import COMPARED, ON_REQUEST, OURS, PYTORCH_MODES
from corpus import WARM_PASS
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from memory import Results
from speed import Timings

COLOURS = {name: f"C{number}" for number, name in enumerate((*COMPARED, *ON_REQUEST))}
Series = Mapping[str, Sequence[float]]  # by allocator


def draw_bars(axes: Axes, title: str, groups: Sequence[str], series: Series) -> None:
    height = 0.8 / len(series)
    for place, (name, values) in enumerate(series.items()):
        rows = [row - 0.4 + (place + 0.5) * height for row in range(len(groups))]
        axes.barh(rows, values, height, label=name, color=COLOURS[name])
    axes.set_yticks(range(len(groups)), groups)
    axes.set_ylim(len(groups) - 0.5, -0.5)
    axes.set_title(title)
    axes.set_axisbelow(True)
    axes.grid(axis="x", alpha=0.4)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.04), ncols=2, frameon=False)


def write_plot(path: Path, results: Results, timings: Timings) -> bool:
    """False if there is nothing to draw."""
    panels: list[tuple[str, list[str], Series]] = []
    shown = {name: results[name] for name in (OURS, *PYTORCH_MODES) if name in results}
    for title, field in ((f"Efficiency after pass {WARM_PASS}", "warm_efficiency"), ("Fit", "fit")):
        series = {name: [getattr(one, field) for one in row] for name, row in shown.items()}
        if series and all(None not in values for values in series.values()):
            panels.append((title, [one.trace.name for one in next(iter(shown.values()))], series))
    if timings:
        names = next(iter(timings.values()))
        rates = {name: [1e3 / row[name].nanoseconds for row in timings.values()] for name in names}
        panels.append(("Million operations per second", list(timings), rates))
    if not panels:
        return False
    rows = max(len(groups) for _, groups, _ in panels)
    figure = Figure((6 * len(panels), max(6, 2 + 0.4 * rows)), layout="constrained")
    figure.suptitle("On a stand-in driver. Longer is better.")
    for number, panel in enumerate(panels, 1):
        draw_bars(figure.add_subplot(1, len(panels), number), *panel)
    figure.savefig(path)
    return True
