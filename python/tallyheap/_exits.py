"""Forked workers leave through os._exit, which skips every kind of exit handler."""

import functools
import os
from collections.abc import Callable
from typing import NoReturn


class _Exit:
    """Like the builtin and unlike a function, it can be pickled, and a class does not bind it."""

    def __init__(self, action: Callable[[int], None]) -> None:
        self._action, self._exit_at_once = action, os._exit
        functools.update_wrapper(self, os._exit, updated=())
        self.__module__ = "os"

    def __call__(self, status: int) -> NoReturn:
        try:
            self._action(status)
        finally:
            self._exit_at_once(status)

    def __reduce__(self) -> str:
        return "_exit"


def before_abrupt_exit(action: Callable[[], None]) -> None:
    tell_of_abrupt_exit(lambda _: action())


def tell_of_abrupt_exit(listener: Callable[[int], None]) -> None:
    """The listener gets the status."""
    os._exit = _Exit(listener)
