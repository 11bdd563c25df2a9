"""Lines for `tallyheap dry-run`, as src/dry_run/order.h describes."""

from __future__ import annotations

import functools
import os
from pathlib import Path

FOLDER = Path(os.environ.get("_TALLYHEAP_DRY_RUN", os.devnull))


def note(kind: str, text: str) -> None:
    line = " ".join([kind, str(os.getpid()), *text.splitlines()]) + "\n"
    with (FOLDER / "notes").open("ab", buffering=0) as file:
        file.write(line.encode(errors="backslashreplace"))


@functools.cache
def caveat(text: str) -> None:
    """Whole sentences on what this run's answer leaves out or invents."""
    note("caveat", text)


@functools.cache
def warning(text: str) -> None:
    """A caveat so grave that it is said beside the verdict."""
    note("warning", text)


def stop(reason: str) -> None:
    """Ends the run without a verdict."""
    note("stop", reason)
    os._exit(2)
