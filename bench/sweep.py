"""How full a card gets when its free memory lies in holes, by block size and by history."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

from allocators import Allocator
from corpus import CARD, GIB, LAG, MIB
from events import Events
from report import Table, cell, on_all_cores

# In MiB. Round sizes suit some allocator's pages, so as many others suit none.
ROUND_SIZES = 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 128
ODD_SIZES = 9, 11.3, 13.7, 17.5, 21, 27.1, 35, 43.9, 55, 69.7, 87, 101.2, 117.6
SIZES = tuple(sorted(ROUND_SIZES + ODD_SIZES))
HISTORIES = FRESH, AFTER_LARGE = "from empty", "after a large block"
FILLED = 70 * GIB

Results = dict[str, dict[str, list[int]]]  # live bytes, by history, allocator and size


def make_holes(size: int, history: str) -> Events:
    """Frees every other block, then asks for blocks that fit no hole, and for more than fit."""
    heap = Events()
    count = FILLED // size // 4 * 4
    if history == AFTER_LARGE:
        heap.free(heap.alloc(count * size))
    heap.free(*[heap.alloc(size) for _ in range(count)][::2])
    for _ in range(CARD // (2 * size)):
        heap.alloc(2 * size)
    return heap


def live_at_failure(allocator: Allocator, events: Path) -> int:
    [figures], _ = allocator.attempt(CARD, ["once", events, 1, LAG])
    return int(figures["requested"])


def measure(allocators: Sequence[Allocator], sizes: Sequence[float], scratch: Path) -> Results:
    results: Results = {}
    for history in HISTORIES:
        files = [
            make_holes(int(size * MIB), history).write(scratch / f"holes-{number}")
            for number, size in enumerate(sizes)
        ]
        results[history] = {
            one.name: list(on_all_cores(partial(live_at_failure, one), files).values())
            for one in allocators
        }
    return results


def table(results: Results, sizes: Sequence[float]) -> Table:
    def cells(history: str) -> list[str]:
        columns = [[*live, fmean(live), min(live)] for live in results[history].values()]
        rows = zip(*columns, strict=True)
        return [" / ".join(cell(live / GIB, 1) for live in row) for row in rows]

    header = [" / ".join(results[FRESH]), *(f"GiB live, {history}" for history in HISTORIES)]
    labels = [*(f"{size:g} MiB" for size in sizes), "Mean", "Least"]
    rows = zip(labels, *map(cells, HISTORIES), strict=True)
    return Table("sweep", header, [list(row) for row in rows])
