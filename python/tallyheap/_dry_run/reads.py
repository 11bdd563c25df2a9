"""Counts the program's reads of invented values, by its own lines."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections import Counter
from types import FrameType

from tallyheap._dry_run import notes

SHAPE = (
    "The size of a tensor depended on invented values at {lines}. Such a mask selects every "
    "element and choices are spread evenly, so the real peak may differ."
)
CHOICE = (
    "Invented integers or booleans were read at {lines}. If they choose a branch or a size, the "
    "real run may differ."
)
NUMBER = (
    "Invented floating-point values were read at {lines}. That does no harm where they are only "
    "logged, as a loss is."
)
FAULT = "A real GPU would fail a device-side assertion at {lines}."
HOLLOW = (
    "The CPU computed with large weights at {lines}. A dry run leaves those at zero, so whatever "
    "follows from the results is invented."
)
REPEATED = "The large random tensor made on the CPU at {lines} repeats every 4 million elements."

_LINES_NAMED = 3
_MOST_READS_IN_A_ROW = 200_000
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_STANDARD = os.path.dirname(os.__file__)

_counts: dict[str, Counter[str]] = {
    kind: Counter() for kind in (FAULT, SHAPE, CHOICE, HOLLOW, NUMBER, REPEATED)
}
_streak: Counter[str] = Counter()


@functools.cache
def _is_the_programs(file: str) -> bool:
    marks = ("/site-packages/", "/dist-packages/", "/torchinductor_")
    is_generated = file.startswith(("<frozen ", "<eval_with_key>"))
    return not (
        is_generated or file.startswith((_PACKAGE, _STANDARD)) or any(map(file.count, marks))
    )


def caller() -> FrameType | None:
    """The innermost frame outside this package."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame


def _place(frame: FrameType) -> str:
    file = frame.f_code.co_filename
    file = file.rpartition("-packages/")[2].removeprefix(os.path.join(os.getcwd(), ""))
    return f"{file}:{frame.f_lineno}"


def _programs_frame(frame: FrameType | None) -> FrameType | None:
    while frame is not None and not _is_the_programs(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def _line() -> str:
    """No variable may name its own frame: that cycle would keep the callers' tensors alive."""
    frame = (
        _programs_frame(caller())
        # Autograd's thread has no frames of its own, and works for one that waits.
        or _programs_frame(sys._current_frames().get(threading.main_thread().ident or 0))
        or caller()
    )
    return _place(frame) if frame else "an unknown line"


def count(kind: str) -> None:
    line = _line()
    _counts[kind][line] += 1
    if kind not in (CHOICE, NUMBER):
        return
    if line not in _streak:
        _streak.clear()
    _streak[line] += 1
    if _streak[line] == _MOST_READS_IN_A_ROW:
        notes.stop(
            f"{line} has read an invented value {_MOST_READS_IN_A_ROW:,} times in a row. If it "
            "waits for one to change, as a test of convergence does, give the loop a limit."
        )


def caveats() -> list[str]:
    sentences = []
    for kind, counts in _counts.items():
        lines = [
            f"{line} ({'once' if times == 1 else f'{times:,} times'})"
            for line, times in counts.most_common(_LINES_NAMED)
        ]
        rest = len(counts) - len(lines)
        others = f" and {rest} more line{'s' * (rest > 1)}" if rest else ""
        if lines:
            sentences.append(kind.format(lines=", ".join(lines) + others))
    return sentences
