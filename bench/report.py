"""What the benchmark drivers share: finding the build, running programs, printing tables."""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")
OUT_OF_MEMORY = "oom"


def add_build_argument(parser: argparse.ArgumentParser) -> None:
    default = os.environ.get("TALLYHEAP_BUILD_DIR", Path(__file__).resolve().parents[1] / "build")
    parser.add_argument("--build", type=Path, default=default, help="the CMake build folder")


def run(
    command: list[str], environment: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Ends the benchmark if the command fails."""
    try:
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} ended with status {result.returncode}:\n{result.stderr}")
    return result


def on_all_cores(measure: Callable[[Key], Value], keys: Iterable[Key]) -> dict[Key, Value]:
    """For figures that do not depend on time."""
    listed = list(keys)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return dict(zip(listed, pool.map(measure, listed), strict=True))


def print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    """Prints a Markdown table, each row as soon as it is measured."""
    widths = [max(len(title), 14 if column < 2 else 6) for column, title in enumerate(header)]

    def print_row(cells: list[str]) -> None:
        padded = (cell.ljust(width) for cell, width in zip(cells, widths, strict=True))
        print(f"| {' | '.join(padded)} |", flush=True)

    print_row(header)
    print_row(["-" * width for width in widths])
    for row in rows:
        print_row(row)
    print()


def cell(value: float | None, digits: int = 0) -> str:
    return "-" if value is None else f"{value:,.{digits}f}"


@dataclass
class Table:
    name: str
    header: list[str]
    rows: list[list[str]]

    def markdown(self, padded: bool = False) -> str:
        lines = [self.header, len(self.header) * ["---"], *self.rows]
        widths = [max(map(len, column)) if padded else 0 for column in zip(*lines, strict=True)]
        return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def replace_tables(page: str, tables: Iterable[Table]) -> str:
    """Puts each table under its `<!-- table: NAME -->` line, in place of the one that is there."""
    by_name = {table.name: table for table in tables}

    def replace(match: re.Match[str]) -> str:
        table = by_name.get(match["name"])
        return f"{match['mark']}{table.markdown()}\n" if table else match[0]

    return re.sub(r"(?P<mark><!-- table: (?P<name>\S+) -->\n)(\|.*\n)*", replace, page)
