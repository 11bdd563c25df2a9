"""Attaches an observer as PyTorch starts a device, and tells others how that went."""

from __future__ import annotations

from collections.abc import Callable

from tallyheap._library import warn


class Start:
    """`missing` says what the user loses if the observer cannot be attached."""

    def __init__(self, missing: str) -> None:
        self._missing = missing
        self._listeners: list[Callable[[Exception | None], None]] = []
        self._has_run = False
        self._problem: Exception | None = None

    def run(self, attach: Callable[[], None]) -> str | None:
        """Gives why it failed. PyTorch would hand an exception to the program, which must go on."""
        try:
            attach()
        except Exception as error:
            self._problem = error
            if not self._listeners:
                warn(f"{self._missing}: {error}")
        self._has_run = True
        for listener in self._listeners:
            listener(self._problem)
        return None if self._problem is None else str(self._problem).partition("\n")[0]

    def listen(self, listener: Callable[[Exception | None], None]) -> None:
        """Calls back once the allocator is known to have hooks, with why they could not be set."""
        self._listeners.append(listener)
        if self._has_run:
            listener(self._problem)
