"""What tallyheap's options add to a warm operation."""

from collections.abc import Sequence

from allocators import ON_REQUEST, OURS, PLAIN, Allocator
from report import Table, cell, on_all_cores
from speed import TIMED_LOOPS, loop_instructions

ALLOCATORS = OURS, *ON_REQUEST, PLAIN


def table(allocators: Sequence[Allocator]) -> Table:
    """Each is compared with the first."""
    counts = on_all_cores(lambda one: loop_instructions(one, TIMED_LOOPS["pair"]), allocators)
    first, *others = allocators
    rows = [[one.name, cell(round(counts[one] - counts[first]))] for one in others]
    return Table("options", ["Allocator", f"Instructions per operation above {first.name}"], rows)
