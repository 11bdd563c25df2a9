"""Writes measured tables into the manual, and derives the summaries from them."""

import argparse
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from allocators import DEFAULT, EXPANDABLE, OURS
from report import Table

CHECKOUT = Path(__file__).resolve().parents[1]
MANUAL = (
    Path("docs/benchmarks.md"),
    Path("docs/benchmark-results.md"),
    Path("docs/onnxruntime.md"),
)
README = Path("README.md")
MARKED_TABLE = re.compile(r"(?P<mark><!-- table: (?P<name>\S+) -->\n)(?P<lines>(\|.*\n)*)")
HEADLINE_COLUMNS = {
    OURS: "tallyheap",
    DEFAULT: "PyTorch",
    EXPANDABLE: "PyTorch, expandable segments",
}
# The README's words for rows of the manual's table of memory.
HEADLINE_ROWS = {
    "Peak requested over peak committed, mean after ten passes": "Mean efficiency after pass 10",
    "The same on the worst trace": "Worst trace",
    "Out of memory with 3% to spare, of {traces} traces": "Traces out of memory when tight",
    "Driver calls in the first pass, against expandable's": (
        "Driver calls in pass 1, against expandable's"
    ),
    "Driver calls in the next nine passes": "Driver calls with room, passes 2 to 10",
    "Host waits in all ten": "Host waits with room, all passes",
}


def add_docs_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--update-docs", action="store_true", help="rewrite the manual's tables")


def replace_tables(page: str, tables: Iterable[Table]) -> str:
    """Puts each table under its `<!-- table: NAME -->` line, in place of the one that is there."""
    by_name = {table.name: table for table in tables}

    def replace(match: re.Match[str]) -> str:
        table = by_name.get(match["name"])
        return f"{match['mark']}{table.markdown()}\n" if table else match[0]

    return MARKED_TABLE.sub(replace, page)


def read_manual(checkout: Path = CHECKOUT) -> str:
    return "\n".join((checkout / page).read_text() for page in MANUAL)


def read_table(page: str, name: str) -> dict[str, dict[str, str]]:
    """Its cells, by the first one of their row and then by their heading."""
    [lines] = (match["lines"] for match in MARKED_TABLE.finditer(page) if match["name"] == name)
    header, _, *rows = ([c.strip() for c in line.split("|")[1:-1]] for line in lines.splitlines())
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def headline(manual: str) -> Table:
    """From the page and not from the run, which may have measured only one part."""
    memory, speed = read_table(manual, "memory-targets"), read_table(manual, "speed")
    traces = len(read_table(manual, "trace-memory"))
    rows = [
        [words.format(traces=traces), *(memory[label][name] for name in HEADLINE_COLUMNS)]
        for words, label in HEADLINE_ROWS.items()
    ]
    rates = (speed[name]["traces"].split()[0] for name in HEADLINE_COLUMNS)
    rows.append(["Million warm operations per second", *rates])
    return Table("headline", ["", *HEADLINE_COLUMNS.values()], rows)


def missed(manual: str) -> Table:
    """Each row whose verdict is MISSED, with the title of the section that it stands in."""
    rows = []
    for section in manual.split("\n## ")[1:]:
        tables = (m["name"] for m in MARKED_TABLE.finditer(section) if "| MISSED |" in m["lines"])
        for row in (row for name in tables for row in read_table(section, name).values()):
            if row["Verdict"] == "MISSED":
                (_, target), (subject, figure), *_ = row.items()
                rows.append([section.splitlines()[0], target, subject, figure, row["Wanted"]])
    return Table("missed", ["Benchmark", "Target", "Allocator", "Measured", "Wanted"], rows)


def update_docs(tables: Sequence[Table], checkout: Path = CHECKOUT) -> None:
    pages = (*MANUAL, README)

    def write(new: Sequence[Table]) -> None:
        for page in pages:
            (checkout / page).write_text(replace_tables((checkout / page).read_text(), new))

    write(tables)
    manual = read_manual(checkout)
    write([headline(manual), missed(manual)])
    print("Updated", *pages)
    marked = {match["name"] for match in MARKED_TABLE.finditer(manual)}
    if lost := [table.name for table in tables if table.name not in marked]:
        sys.exit(f"The manual has no place for: {', '.join(lost)}")
