"""What the benchmark drivers share: finding the build, running programs, printing tables."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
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


@dataclass
class Report:
    """Prints each part as soon as it is measured."""

    parts: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)

    def say(self, *lines: str) -> None:
        if lines:
            self.parts.append("\n".join(lines) + "\n")
            print(self.parts[-1], flush=True)

    def show(self, *tables: Table) -> None:
        self.tables += tables
        for table in tables:
            self.say(table.markdown(padded=True))
