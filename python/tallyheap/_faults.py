"""Tells a recording's own faults, which must not reach the program, from the program's."""

from __future__ import annotations

from types import TracebackType


def is_from_a_signal(error: BaseException) -> bool:
    """Whether a signal's handler raised it. A handler is known by its argument, which is the frame
    that it interrupted, and so the one before it in the traceback."""
    outer = error.__traceback__
    while outer is not None and (inner := outer.tb_next) is not None:
        for value in inner.tb_frame.f_locals.values():
            if any(each is outer.tb_frame for each in (value if type(value) is tuple else [value])):
                return True
        outer = inner
    return False


class Ignoring:
    """Like contextlib.suppress, but it lets a timeout or a request to stop through."""

    def __init__(self, kind: type[Exception]) -> None:
        self._kind = kind

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> bool:
        return isinstance(error, self._kind) and not is_from_a_signal(error)
