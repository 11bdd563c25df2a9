"""Forked workers leave through os._exit, which skips every kind of exit handler."""

import functools
import os
from collections.abc import Callable
from typing import NoReturn


def before_abrupt_exit(action: Callable[[], None]) -> None:
    exit_at_once = os._exit

    @functools.wraps(exit_at_once)
    def act_and_exit(status: int) -> NoReturn:
        try:
            action()
        finally:
            exit_at_once(status)

    os._exit = act_and_exit
