"""Keeps work that a recording repeats to a small share of the program's time."""

from __future__ import annotations

import time


class Pace:
    """Do the work within `with`, when it is due: the first few times, and then seldom enough."""

    REST_PER_WORK = 200

    def __init__(self, free_turns: int = 1) -> None:
        self._free_turns = free_turns
        self._began = self._due_at = 0.0

    def is_due(self) -> bool:
        return self._free_turns > 0 or time.monotonic() >= self._due_at

    def __enter__(self) -> None:
        self._free_turns -= 1
        self._began = time.thread_time()

    def __exit__(self, *_: object) -> None:
        self._due_at = time.monotonic() + self.REST_PER_WORK * (time.thread_time() - self._began)
